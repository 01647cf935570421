"""Enlarging chroma so that it follows the detail that a model gave to luma.

Chroma is interpolated, and then gets what the model added to luma's interpolation, times the local
slope of chroma against luma. Without that, a sharpened red stroke on white would turn maroon.

The kernel works row by row, in the cache, and each loop is plain enough for LLVM to vectorise.
"""

from functools import cache
from typing import Any

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.color import merge_runs
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.resampling import as_plane, lanczos, mirrored
from dasksr.imaging.simd import LANES, aligned

#: Lanczos looks this far, and the slopes one pixel less.
REACH = 3
#: Chroma's own changes count this much beside luma's. That keeps slopes under 3.6, with no
#: threshold that would depend on the range of the values.
_DAMPING = np.float32(0.02)
_ROWS = 2 * REACH + 1
_lanczos = cache(lanczos)
_at = np.uintp  # An unsigned index spares a check.


def follow_luma(
    planes: np.ndarray,
    luma: np.ndarray,
    wanted: Window,
    followers: np.ndarray | None = None,
    merges: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Two planes of chroma for ``luma``, which is the enlargement of ``wanted`` in ``planes[0]``.

    ``planes`` are as `color.split` gives them. ``followers`` are two others to treat as chroma.
    ``merges`` saves the pass of `color.merge`: ``luma`` becomes red, and the result green and blue.
    """
    (height, width), dtype = wanted.shape, planes.dtype
    interpolator = _lanczos(scale := len(luma) // height)
    needed = Window(-REACH, -REACH, height + REACH, width + REACH).moved(*wanted[:2])
    # All is kept, since the kernel would need a copy of a part.
    rows, columns = planes.shape[1:]
    whole = Window(*np.minimum(needed[:2], 0), *np.maximum(needed[2:], (rows, columns)))
    planes, needed = as_plane(mirrored(planes, whole), dtype), needed.within(whole)
    inputs = (
        planes,
        planes[1:] if followers is None else as_plane(mirrored(followers, whole), dtype),
    )
    offsets, taps = interpolator.offsets + REACH, interpolator.taps.astype(dtype)
    pitch = (width * scale // LANES + 1) * LANES
    wide = aligned((4 * _ROWS, pitch), dtype.type).reshape(4, _ROWS, pitch)
    sums = np.empty((3, 5, width + 3), dtype)
    memory = wide, sums, tuple(np.empty((scale, width), dtype))
    chroma = np.empty(luma.shape, dtype), np.empty(luma.shape, dtype)  # Small enough to be reused.
    _follow(*inputs, luma, needed.top, needed.left, offsets, taps, *memory, chroma, merges)
    return chroma


@inline
def _interpolate(values: np.ndarray, starts: tuple, taps: np.ndarray, result: np.ndarray) -> None:
    """Summing differences from one of the six runs keeps a flat area exactly flat."""
    a, b, c, d, e, f = starts
    at_a, at_b, at_c, at_e, at_f = taps[0], taps[1], taps[2], taps[4], taps[5]
    for x in range(len(result)):
        level = values[_at(d + x)]
        before = at_a * (values[_at(a + x)] - level) + at_b * (values[_at(b + x)] - level)
        after = at_e * (values[_at(e + x)] - level) + at_f * (values[_at(f + x)] - level)
        result[x] = level + (at_c * (values[_at(c + x)] - level) + (before + after))


@inline
def _interleave(phases: tuple, wide: np.ndarray) -> None:
    for x in range(len(phases[0])):
        for phase in range(len(phases)):
            wide[x * len(phases) + phase] = phases[phase][x]


@inline
def _product(first: np.ndarray, second: np.ndarray, y: int, x: int) -> float:
    """Of two planes' gradients, taken along the diagonals of a square of four pixels."""
    top, bottom, left, right = _at(y), _at(y + 1), _at(x), _at(x + 1)
    falling = (first[top, left] - first[bottom, right]) * (
        second[top, left] - second[bottom, right]
    )
    rising = (first[top, right] - first[bottom, left]) * (second[top, right] - second[bottom, left])
    return falling + rising


@inline
def _binomial(a: float, b: float, c: float, d: float) -> Any:
    return (a + d) + np.float32(3) * (b + c)


@inline
def _add_sums(
    planes: np.ndarray, followers: np.ndarray, y: int, left: int, sums: np.ndarray
) -> None:
    """Keep the last four rows of each follower's product with luma, and of their divisor."""
    luma, redness, blueness = planes[0], planes[1], planes[2]
    for which in range(3):
        row, kept = sums[which, 4], sums[which, y % 4]
        if which < 2:
            follower = followers[which]
            for x in range(len(row)):
                row[x] = _product(follower, luma, y, left + x)
        else:
            for x in range(len(row)):
                own = _product(redness, redness, y, left + x)
                row[x] = _DAMPING * (own + _product(blueness, blueness, y, left + x))
            for x in range(len(row)):
                row[x] += _product(luma, luma, y, left + x)
        for x in range(len(row) - 3):
            kept[x] = _binomial(row[x], row[x + 1], row[x + 2], row[x + 3])


@inline
def _find_slopes(sums: np.ndarray, y: int, phases: tuple, slopes: np.ndarray) -> None:
    """From the four rows of sums that end with ``y``, for each pixel of a row of the output."""
    for which in range(3):
        rows, total = sums[which], sums[which, 4]
        a, b, c, d = rows[(y + 1) % 4], rows[(y + 2) % 4], rows[(y + 3) % 4], rows[y % 4]
        for x in range(len(phases[0])):
            total[x] = _binomial(a[x], b[x], c[x], d[x])
    for which in range(2):
        products, divisors, row, wide = sums[which, 4], sums[2, 4], phases[0], slopes[which]
        for x in range(len(row)):
            slope = products[x] / divisors[x]
            row[x] = slope if abs(slope) < np.inf else np.float32(0)  # Flat, or past all range.
        for x in range(len(row)):
            for phase in range(len(phases)):
                wide[x * len(phases) + phase] = row[x]


@kernel
def _follow(
    planes: np.ndarray,
    followers: np.ndarray,
    luma: np.ndarray,
    top: int,
    left: int,
    offsets: np.ndarray,
    taps: np.ndarray,
    wide: np.ndarray,
    sums: np.ndarray,
    phases: tuple,
    chroma: tuple,
    merges: bool,
) -> None:
    """``wide`` has a ring of widened rows for luma and for each follower, and then spare rows."""
    scale, width, rings = len(phases), luma.shape[1], wide.reshape(len(wide), -1)
    slopes, smooth = wide[3, :2], wide[3, 2, :width]
    for y in range(len(luma) // scale + 2 * REACH):
        for which in range(3):
            row = followers[which - 1, top + y] if which else planes[0, top + y]
            for phase in range(scale):
                x = left + offsets[phase, 0]
                starts = x, x + 1, x + 2, x + 3, x + 4, x + 5
                _interpolate(row, starts, taps[phase], phases[phase])
            _interleave(phases, wide[which, y % _ROWS])
        if y >= 3:
            _add_sums(planes, followers, top + y - 2, left + 1, sums)
        if y < 2 * REACH:
            continue
        _find_slopes(sums, top + y - 2, phases, slopes)
        for phase in range(scale):
            starts = _ring_starts(y - 2 * REACH + offsets[phase, 0], wide.shape[2])
            line = (y - 2 * REACH) * scale + phase
            sharp = luma[line]
            _interpolate(rings[0], starts, taps[phase], smooth)
            for which in range(2):
                result, slope = chroma[which][line], slopes[which]
                _interpolate(rings[which + 1], starts, taps[phase], result)
                for x in range(width):
                    result[x] += slope[x] * (sharp[x] - smooth[x])
            if merges:
                merge_runs(sharp, chroma[0][line], chroma[1][line])


@inline
def _ring_starts(y: int, width: int) -> tuple:
    a, b, c = y % _ROWS * width, (y + 1) % _ROWS * width, (y + 2) % _ROWS * width
    return a, b, c, (y + 3) % _ROWS * width, (y + 4) % _ROWS * width, (y + 5) % _ROWS * width
