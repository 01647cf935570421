"""Resampling to any grid. As at whole scales, every value is summed in one fixed order."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dasksr.core.grid import Grid, Span
from dasksr.core.window import Window
from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.resampling import as_samples, mirror, mix, new_floats
from dasksr.imaging.simd import LANES


class Resampler:
    """Takes planes to any grid, as Pillow does. A pixel's weights follow from its own position."""

    def __init__(
        self, function: Callable[[np.ndarray], np.ndarray], radius: float, grid: Grid
    ) -> None:
        self._function, self._grid = function, grid
        # A kernel widens to what it reduces, so that nothing aliases.
        self._widths = [max(1, 1 / span.scale) for span in (grid.rows, grid.columns)]
        self._radii = [math.ceil(radius * width) for width in self._widths]
        #: How far it looks beyond the source's pixel that is nearest.
        self.reach = max(self._radii)

    def taking(self, place: Window, wanted: Window) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a plane that lies at ``place`` in the source to the ``wanted`` window.

        It also takes (rows, columns, channels), and then gives (channels, rows, columns).
        """
        passes = []
        for axis, span in enumerate((self._grid.rows, self._grid.columns)):
            part, shape = wanted.slices[axis], (self._radii[axis], self._widths[axis])
            positions, taps = _weigh(self._function, *shape, span, part.start, part.stop)
            passes.append((positions - place[axis], taps))
        (rows, down), (columns, across) = passes

        def resample(pixels: np.ndarray) -> np.ndarray:
            shape, samples = pixels.shape[2:], as_samples(np.atleast_3d(pixels), "C")
            if samples.dtype == np.float64:
                planes = _mix_rows(_mix_rows(samples, rows, down), columns, across)
                return np.moveaxis(planes, -1, 0).copy().reshape(*shape, *wanted.shape)
            width, count = samples[0].size, samples.shape[2]
            band = simd.aligned((2 * LANES, (width // LANES + 1 | 1) * LANES)).reshape(2, LANES, -1)
            band[:], planes = 0, new_floats(count, *wanted.shape)
            taps = rows * width, down, columns * count * LANES, across.astype(np.float32)
            _resample(samples.ravel(), width, *taps, band, simd.aligned((LANES, LANES)), planes)
            return planes.reshape(*shape, *wanted.shape)

        return resample


@lru_cache(maxsize=32)  # A row of tiles has the same, and so have all side views of a brick.
def _weigh(
    function: Callable, radius: int, width: float, span: Span, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each output position along an axis, those that it is mixed from and their weights."""
    centres = span.centres(slice(start, stop)) - 0.5
    taken = np.floor(centres).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
    taps = function((taken - centres[:, None]) / width)
    return mirror(taken, span.source_length), taps / taps.sum(axis=1, keepdims=True)


@kernel
def _resample(
    source: np.ndarray,
    length: int,
    row_starts: np.ndarray,
    down: np.ndarray,
    column_starts: np.ndarray,
    across: np.ndarray,
    band: np.ndarray,
    square: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Sixteen rows at a time. They are turned, so that one vector holds a column of them."""
    (count, height, width), rows, turned = planes.shape, band[0], band[1]
    for top in range(0, height, LANES):
        tall = min(LANES, height - top)
        for y in range(tall):
            mix(source, row_starts[top + y], down[top + y], rows[y, :length])
        for x in range(0, length, LANES):
            simd.transpose(rows, x, rows.shape[1], turned, x * LANES, LANES)
        for channel in range(count):
            for left in range(0, width, LANES):
                wide = min(LANES, width - left)
                for x in range(wide):
                    column = _mix_column(turned, channel, column_starts[left + x], across[left + x])
                    simd.store(square, x * LANES, column)
                if tall == wide == LANES:
                    at = (channel * height + top) * width + left
                    simd.transpose(square, 0, LANES, planes, at, width)
                    continue
                for y in range(tall):
                    for x in range(wide):
                        planes[channel, top + y, left + x] = square[x, y]


@inline
def _mix_column(turned: np.ndarray, channel: int, starts: np.ndarray, taps: np.ndarray) -> Any:
    level, total = simd.load(turned, starts[len(taps) // 2] + channel * LANES), simd.splat(0.0)
    for k in range(len(taps)):
        difference = simd.load(turned, starts[k] + channel * LANES) - level
        total = simd.add_product(total, difference, taps[k])
    return level + total


def _mix_rows(pixels: np.ndarray, positions: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """For float64. Rows become columns, so two calls resample both axes."""
    level = pixels[positions[:, positions.shape[1] // 2]]  # Differences keep a flat area flat.
    runs = zip(positions.T, taps.T[..., None, None], strict=True)
    return (level + sum((pixels[run] - level) * weights for run, weights in runs)).swapaxes(0, 1)
