"""Adding planes along z, by running the model on the xz and the yz planes of a brick."""

import math
import tempfile
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dasksr.core.grid import Grid, Span
from dasksr.core.image import Fetch, Image, Reader
from dasksr.core.layout import Index
from dasksr.core.machine import check_space
from dasksr.core.pieces import cut_from
from dasksr.core.residual import Tally
from dasksr.core.window import Window
from dasksr.formats.spool import Spool
from dasksr.imaging.resampling import COMMON_TYPES
from dasksr.imaging.validity import to_dtype
from dasksr.models import Model
from dasksr.stages.enlarging import Route, enlarged
from dasksr.stages.stage import Need, Stage, Unread

#: The latest brick of each running task, keyed by the task's `Fetch`. Each value holds what
#: identifies the brick, and then its planes.
_latest: WeakKeyDictionary[Fetch, tuple[Any, list[np.ndarray]]] = WeakKeyDictionary()


class Deepened(Stage):
    """A brick is a window of several planes. It is computed at once, when one of them is pulled."""

    def __init__(
        self,
        source: Image,
        axis: int,
        span: Span,
        model: Model,
        counts: Sequence[int],
        edges: Sequence[int],
        measures: bool,
    ) -> None:
        """``axis`` is that of an `Index`, and ``edges`` are the planes at which bricks meet.

        If it ``measures``, a tally gets the error of the side views along x.
        """
        self.measures = measures
        old, self._axis, self._span, self._edges = source.layout, axis, span, edges
        frames = (*old.frames[:axis], span.length, *old.frames[axis + 1 :])
        #: Side views, with z for their rows: along y, and along x.
        self._views, halos = [], []
        for along, length in enumerate(old.bounds.shape):
            grid = Grid(span, Span.covering(length, 1))
            route = Route.to(grid, model, old.labels, counts)
            side = Unread(old.sized((span.source_length, length)))
            if measures and along:
                view, halo = enlarged(side, grid, route, 512, counts)
            else:
                view, halo = route.suiting(counts[-1:]).stages(side, grid, 512, counts[-1:])
            self._views.append(view)
            halos.append(halo)
        #: How much of the source a brick needs around it, along any axis.
        self.halo, self.gain = max(halos), max(route.gain, 1)
        if source.files and not source.random_access:
            planes = math.ceil(max(np.diff(edges)) / span.scale) + 2 * self.halo + 2
            source = _Slab(source, min(planes, span.source_length))
        super().__init__(source, old.sized(old.bounds.shape, frames))

    def _areas(self, index: Index, window: Window) -> tuple[range, list[Window]]:
        """The brick's planes, and what each side view needs for it."""
        planes = brick_of(index[self._axis], self._edges)
        wanted = (
            Window(planes.start, part.start, planes.stop, part.stop) for part in window.slices
        )
        return planes, [
            next(view.leaves(index, each))[2]
            for view, each in zip(self._views, wanted, strict=True)
        ]

    def needs(self, index: Index, window: Window) -> list[Need]:
        (along_y, along_x), axis = self._areas(index, window)[1], self._axis
        place = Window(along_y.left, along_x.left, along_y.right, along_x.right)
        depths = range(min(along_y.top, along_x.top), max(along_y.bottom, along_x.bottom))
        return [(self.source, (*index[:axis], z, *index[axis + 1 :]), place) for z in depths]

    def pull(
        self, index: Index, window: Window, fetch: Fetch, tally: Tally | None = None
    ) -> np.ndarray:
        planes = brick_of(index[self._axis], self._edges)
        key = id(self), index[: self._axis], planes, index[self._axis + 1 :], window
        # A brick's error goes with its first plane, so that a resumed job counts it once.
        tally = tally if self.measures and index[self._axis] == planes.start else None
        if tally or _latest.get(fetch, [None])[0] != key:
            _latest.pop(fetch, None)
            _latest[fetch] = key, self._brick(index, window, fetch, planes, tally)
        return _latest[fetch][1][index[self._axis] - planes.start]

    def _brick(
        self, index: Index, window: Window, fetch: Fetch, planes: range, tally: Tally | None
    ) -> Any:
        needs, layout = self.needs(index, window), self.layout
        join: Any = np.ma.stack if layout.is_masked else np.stack
        stack = join([image.pull(frame, part, fetch) for image, frame, part in needs])
        top, place = needs[0][1][self._axis], needs[0][2]
        brick = (np.ma if layout.is_masked else np).empty(
            (len(planes), *window.shape, layout.channels), layout.dtype
        )
        for along, view in enumerate(self._views):
            part, held = window.slices[along], place.slices[along]
            wanted = Window(planes.start, part.start, planes.stop, part.stop)
            at = Window(top, held.start, top + len(stack), held.stop)
            # Each is a stack of side views.
            inputs, outputs = (np.moveaxis(each, 2 - along, 0) for each in (stack, brick))
            for row, number in enumerate(range(*window.slices[1 - along].indices(2**62))):
                own = _seen_from_the_side(tally, planes, number) if along else None
                side = view.pull(
                    index, wanted, cut_from(inputs[number - place[1 - along]], at), own
                )
                outputs[row] = _mean(outputs[row], side, wanted, number, layout) if along else side
        return brick


def brick_of(plane: int, edges: Sequence[int]) -> range:
    at = bisect(edges, plane)
    return range(edges[at - 1], edges[at])


def _seen_from_the_side(tally: Tally | None, planes: range, row: int) -> Tally | None:
    if not tally or not tally.window.top <= row < tally.window.bottom:
        return None
    window = tally.window._replace(top=planes.start, bottom=planes.stop)
    return Tally(window, tally.residuals)


def _mean(first: np.ndarray, second: np.ndarray, at: Window, row: int, layout: Any) -> np.ndarray:
    """Gaps and classes are the same in both, and stay so."""
    with np.errstate(invalid="ignore"):
        half = np.float32(0.5) if layout.dtype in COMMON_TYPES else np.float64(0.5)
        mean = np.ma.getdata(first) * half + np.ma.getdata(second) * half
    if layout.dtype.kind != "f":
        # Exact halves are rounded up and down by turns, so that faint signals keep their sum.
        rows, columns = np.arange(at.top, at.bottom), np.arange(at.left, at.right) + row
        mean += np.outer(rows % 2 - 0.5, 0.5 - columns % 2)[..., None].astype(mean.dtype)
    differs, result = np.ma.getdata(first) != np.ma.getdata(second), second.copy()
    np.copyto(np.ma.getdata(result), to_dtype(mean, layout.dtype, *layout.marks), where=differs)
    return result


class _Slab(Image):
    """Keeps the latest planes of a source that is decoded plane by plane, in a temporary file."""

    def __init__(self, source: Image, count: int) -> None:
        super().__init__(source.name, source.format_name, source.layout, source.metadata)
        self._source, self._count, self.files = source, count, source.files

    @contextmanager
    def open(self) -> Iterator[Reader]:
        layout, slots = self.layout, dict[Index, int]()
        height, width = layout.bounds.shape
        held = replace(layout, shape=(self._count, height, width, layout.channels), channel_axis=3)
        check_space(self.name, held.nbytes, None)
        with self._source.open() as decode, tempfile.TemporaryFile(buffering=512) as file:
            spool = Spool(file, held)

            def read(index: Index, window: Window) -> np.ndarray:
                if (slot := slots.pop(index, None)) is None:
                    slot = len(slots) if len(slots) < self._count else slots.pop(next(iter(slots)))
                    for top in range(0, height, 512):
                        band = Window(top, 0, min(top + 512, height), width)
                        spool.write((slot,), band, decode(index, band))
                slots[index] = slot  # The latest to be used comes last.
                return spool.read((slot,), window)

            yield read
