"""Rectangles of pixels."""

from collections.abc import Iterator
from typing import NamedTuple


class Window(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def covering(cls, shape: tuple[int, ...]) -> Window:
        """All of an array whose first two axes are rows and columns."""
        return cls(0, 0, shape[0], shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int, bounds: Window) -> Window:
        """Widen by ``margin`` on every side, but not past ``bounds``."""
        return Window(
            max(self.top - margin, bounds.top),
            max(self.left - margin, bounds.left),
            min(self.bottom + margin, bounds.bottom),
            min(self.right + margin, bounds.right),
        )

    def clipped(self, bounds: Window) -> Window:
        return self.grown(0, bounds)

    def snapped(self, step: int, origin: tuple[int, int] = (0, 0)) -> Window:
        """Widen until every edge, with ``origin`` added, is a multiple of ``step``."""
        top, left, bottom, right = (
            edge + start for edge, start in zip(self, origin * 2, strict=True)
        )
        return Window(
            self.top - top % step,
            self.left - left % step,
            self.bottom + -bottom % step,
            self.right + -right % step,
        )

    def within(self, outer: Window) -> Window:
        """The same pixels, counted from the corner of ``outer``."""
        return self.moved(-outer.top, -outer.left)

    def moved(self, down: int, across: int) -> Window:
        return Window(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def reduced(self, step: int) -> Window:
        """The squares of ``step`` pixels that start inside it."""
        return Window(*(-(-edge // step) for edge in self))

    def scaled(self, scale: int) -> Window:
        return Window(*(edge * scale for edge in self))

    def split(self, side: int, width: int | None = None) -> Iterator[Window]:
        """Squares, or parts of this ``width``, in reading order and cut short at the edges."""
        width = width or side
        for top in range(self.top, self.bottom, side):
            for left in range(self.left, self.right, width):
                yield Window(top, left, min(top + side, self.bottom), min(left + width, self.right))
