"""Which planes of a guide go with a frame of the source, and reading them onto the grid."""

import math
from itertools import product

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.errors import InputError
from dasksr.core.guide import Guide
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.stages.stage import Need

#: Over all guides. The work grows with its square.
MOST_BANDS = 16


def paired_axes(source: Image, guide: Image) -> dict[int, int]:
    """From axes of the guide's `Index` to the source's: time and depth. The others hold bands."""
    own, theirs = (
        [*zip(map(letter_of, i.layout.frame_names(i.metadata.axes)), i.layout.frames, strict=True)]
        for i in (source, guide)
    )
    pairs: dict[int, int] = {}
    for axis, (letter, length) in enumerate(theirs):
        if length == 1 or not (letter in ("T", "Z") or (not letter and length > MOST_BANDS)):
            continue
        alike = [
            at
            for at, (other, count) in enumerate(own)
            if count == length and at not in pairs.values()
            if other == letter or not (other and letter)
        ]
        if not alike:
            raise InputError(
                f"{guide.name}: has {length} frames along an axis, and {source.name} has not; "
                f"a guide has one frame or the source's, and up to {MOST_BANDS} bands"
            )
        pairs[axis] = alike[0]
    return pairs


class GuideBands:
    """``place`` is where the guides lie on the grid. Beyond it they are missing."""

    def __init__(self, source: Image, guides: tuple[Guide, ...], place: Window) -> None:
        self._guides, self._place = guides, place
        self._pairs = [paired_axes(source, guide) for guide in guides]
        self.count = sum(
            guide.layout.color_channels
            * math.prod(n for axis, n in enumerate(guide.layout.frames) if axis not in pairs)
            for guide, pairs in zip(guides, self._pairs, strict=True)
        )
        if self.count > MOST_BANDS:
            raise InputError(
                f"{guides[-1].name}: that makes {self.count} bands of guides, "
                f"and the most is {MOST_BANDS}"
            )

    def needs(self, index: Index, window: Window) -> list[Need]:
        """None if the window lies beside the guides."""
        part = window.clipped(self._place).within(self._place)
        return [
            (guide, frame, part)
            for guide, pairs in zip(self._guides, self._pairs, strict=True)
            for frame in product(
                *(
                    [index[pairs[axis]]] if axis in pairs else range(length)
                    for axis, length in enumerate(guide.layout.frames)
                )
            )
            if min(part.shape) > 0
        ]

    def planes(
        self, index: Index, window: Window, inputs: list[np.ndarray]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each band over the window, from what it needs, and where any of them is missing."""
        part = window.clipped(self._place).within(window)
        margins = [(s.start, n - s.stop) for s, n in zip(part.slices, window.shape, strict=True)]
        planes, gaps = [], np.zeros(part.shape, bool)
        for (guide, _, _), pixels in zip(self.needs(index, window), inputs, strict=True):
            layout, values = guide.layout, np.ma.getdata(pixels)
            planes += [values[..., c] for c in range(layout.color_channels)]
            if layout.may_have_gaps and (own := layout.gaps(pixels)).any():
                gaps |= own.any(axis=-1)
            if layout.alpha:
                gaps |= values[..., -1] == 0
        if part.shape == window.shape:
            return planes, gaps
        return [np.pad(p, margins) for p in planes], np.pad(gaps, margins, constant_values=True)
