"""Where the page's pixels, which are upright, lie in the enlarged image as it is stored."""

import math

import numpy as np

from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.reports.look import orientation_of, upright
from dasksr.stages.upscaled import Upscaled


class Geometry:
    """Of one frame. Level 0 has the output's pixels, and each further level halves them."""

    def __init__(self, image: Upscaled, index: Index) -> None:
        self._metadata, self._index, self.grid = image.metadata, index, image.grid
        self._orientation = orientation_of(image.metadata, index)
        pages, self.is_turned = image.metadata.pages, self._orientation >= 5
        shape = pages[index[0]].size if pages else image.layout.bounds.shape
        self.bounds = Window.covering(shape[::-1] if self.is_turned else shape)
        #: The levels before this one are finer than the source, and so are computed.
        most = max(image.grid.rows.scale, image.grid.columns.scale)
        self.source_level = max(1, math.ceil(math.log2(most) - 0.01))

    def level_holding(self, window: Window, side: int) -> int:
        """The first in which ``window`` is no larger than ``side``."""
        return ((max(window.shape) - 1) // side).bit_length()

    def tile(self, level: int, row: int, column: int, side: int) -> Window | None:
        """In that level's pixels. None if there is no such tile."""
        window = Window(row, column, row + 1, column + 1).scaled(side)
        window = window.clipped(self.bounds.reduced(2**level))
        return window if min(window.shape) > 0 else None

    def stored(self, window: Window) -> Window:
        (top, left, bottom, right), (height, width) = window, self.bounds.shape
        if self._orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        if self._orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        turned = Window(left, top, right, bottom)
        return turned if self.is_turned else Window(top, left, bottom, right)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        return upright(pixels, self._metadata, self._index)

    def on_source(self, x: int, y: int) -> tuple[float, float]:
        """The column and row of the source at which a pixel of the page has its centre."""
        rows, columns = self.stored(Window(y, x, y + 1, x + 1)).slices
        return self.grid.columns.centres(columns).item(), self.grid.rows.centres(rows).item()
