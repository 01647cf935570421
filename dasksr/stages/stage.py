"""An image that is made from another, window by window."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dasksr.core.image import Fetch, Image, Reader
from dasksr.core.layout import Index, Layout
from dasksr.core.metadata.record import Metadata
from dasksr.core.pieces import fetching
from dasksr.core.residual import Tally
from dasksr.core.window import Window

Need = tuple[Image, Index, Window]


class Stage(Image):
    """By default a window needs the same window of the source, and leaves it as it is."""

    #: Whether it is the stage that fills in a `Tally`. Any other passes that on to its source.
    measures = False

    def __init__(self, source: Image, layout: Layout, metadata: Metadata | None = None) -> None:
        self.name, self.format_name = source.name, source.format_name
        self.layout, self.metadata = layout, metadata or source.metadata
        self.source, self.files, self.may_hold_classes = (
            source,
            source.files,
            source.may_hold_classes,
        )
        self.focus = source.focus
        self.random_access, self.in_order = source.random_access, source.in_order
        self.shares_reader = source.shares_reader

    def needs(self, index: Index, window: Window) -> list[Need]:
        """The pixels that a window is made from."""
        return [(self.source, index, self.under(window))]

    def under(self, window: Window) -> Window:
        """The part of the source that a window stands for. Windows that meet have parts that do."""
        return window

    def make(
        self, index: Index, window: Window, inputs: list[np.ndarray], tally: Tally | None
    ) -> np.ndarray:
        """``inputs`` are what :meth:`needs` asked for. The tally's window lies on the source."""
        return inputs[0]

    def leaves(self, index: Index, window: Window) -> Iterator[Need]:
        for image, frame, part in self.needs(index, window):
            yield from image.leaves(frame, part)

    def pull(
        self, index: Index, window: Window, fetch: Fetch, tally: Tally | None = None
    ) -> np.ndarray:
        tally = tally and Tally(self.under(tally.window), tally.residuals)
        own, passed = (tally, None) if self.measures else (None, tally)
        inputs = [image.pull(i, w, fetch, passed) for image, i, w in self.needs(index, window)]
        return self.make(index, window, inputs, own)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with fetching() as fetch:
            yield lambda index, window: self.pull(index, window, fetch)


class Cropped(Stage):
    """What the area takes in beyond the source is missing."""

    def __init__(self, source: Image, area: Window, frames: list[np.ndarray] | None = None) -> None:
        """``frames`` has the positions to keep along each axis of an `Index`. By default, all."""
        self._area, self._frames = area, frames or [*map(np.arange, source.layout.frames)]
        super().__init__(source, source.layout.sized(area.shape, [*map(len, self._frames)]))

    def under(self, window: Window) -> Window:
        return window.moved(*self._area[:2]).clipped(self.source.layout.bounds)

    def needs(self, index: Index, window: Window) -> list[Need]:
        picked = tuple(int(kept[i]) for kept, i in zip(self._frames, index, strict=True))
        return [(self.source, picked, part)] if min((part := self.under(window)).shape) > 0 else []

    def make(
        self, _index: Index, window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        if inputs and inputs[0].shape[:2] == window.shape:
            return inputs[0]
        pixels = self.layout.blank(window.shape)
        for part in inputs:
            pixels[self.under(window).within(window.moved(*self._area[:2])).slices] = part
        return pixels


class Unread(Image):
    """Stands for pixels that whoever pulls has at hand."""

    def __init__(self, layout: Layout, name: str = "") -> None:
        self.name, self.format_name, self.layout, self.metadata = name, "", layout, Metadata()

    def open(self) -> Any:
        raise NotImplementedError
