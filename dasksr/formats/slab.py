"""Reading frame by frame from chunks that are many frames deep."""

import math
import os
from typing import IO, Any

import numpy as np

from dasksr.core.image import Index, Layout
from dasksr.core.window import Window


def _first_deep_axis(chunk: Layout) -> int:
    return next(axis for axis, depth in enumerate(chunk.frames) if depth > 1)


def slab_bytes(layout: Layout, chunk: Layout) -> int:
    """The most that a `Slab` keeps."""
    axis = _first_deep_axis(chunk)
    return layout.nbytes // math.prod(layout.frames[: axis + 1]) * chunk.frames[axis]


class Slab:
    """Keeps decoded chunks in a file, until the frames have moved past them."""

    def __init__(self, array: Any, layout: Layout, chunk: Layout, file: IO[bytes]) -> None:
        self._array, self._layout, self._chunk, self._file = array, layout, chunk, file
        self._layer: Index = ()
        self._offsets: dict[tuple[Index, Window], int] = {}

    def read(self, index: Index, window: Window) -> np.ndarray:
        layout, depths, (rows, columns) = self._layout, self._chunk.frames, self._chunk.bounds.shape
        first = tuple(at - at % depth for at, depth in zip(index, depths, strict=True))
        depths = tuple(np.minimum(depths, np.subtract(layout.frames, first)).tolist())
        plane = int(np.ravel_multi_index(tuple(np.subtract(index, first)), depths))
        if (layer := first[: _first_deep_axis(self._chunk) + 1]) != self._layer:
            self._layer, self._offsets = layer, {}
            self._file.truncate(0)
        pixels = np.empty((*window.shape, layout.channels), layout.dtype)
        for top in range(window.top // rows * rows, window.bottom, rows):
            for left in range(window.left // columns * columns, window.right, columns):
                area = Window(top, left, top + rows, left + columns).clipped(layout.bounds)
                stored = np.empty((*area.shape, layout.channels), layout.dtype)
                self._file.seek(self._offset(first, area) + plane * stored.nbytes)
                self._file.readinto(stored.view(np.uint8))  # type: ignore[attr-defined]
                part = area.clipped(window)
                pixels[part.within(window).slices] = stored[part.within(area).slices]
        return pixels

    def _offset(self, first: Index, area: Window) -> int:
        if (first, area) not in self._offsets:
            layout, key = self._layout, list(self._layout.key(first, area))
            for axis, start, depth in zip(
                layout.frame_axes, first, self._chunk.frames, strict=True
            ):
                key[axis] = slice(start, start + depth)
            self._offsets[first, area] = self._file.seek(0, os.SEEK_END)
            self._file.write(layout.channels_last(self._array[tuple(key)]).tobytes())
        return self._offsets[first, area]
