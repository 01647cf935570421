"""Pixels that hold no data: keeping them out of the rest, and making no new ones."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from dasksr.core.gaps import as_marker
from dasksr.core.image import Layout
from dasksr.core.window import Window
from dasksr.imaging.extremes import lowest_around
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.resampling import COMMON_TYPES, working_type

_UNREACHED = 1 << 14


def to_dtype(plane: np.ndarray, dtype: np.dtype, *marks: float | None) -> np.ndarray:
    """Round and clip. A value that lands on a mark of missing data moves to the next one."""
    markers = [marker for mark in marks if (marker := as_marker(mark, dtype)) is not None]
    if not markers and dtype in COMMON_TYPES and plane.dtype == np.float32:
        values = np.empty(plane.shape, dtype)
        _round(plane.ravel(), np.float32(np.iinfo(dtype).max), values.ravel())
        return values
    if dtype.kind == "f":
        highest = min(float(np.finfo(dtype).max), float(np.finfo(plane.dtype).max))
        lowest, nearest = -highest, plane
    else:
        # The largest int64 has no float, so the limit is the float just under it.
        lowest, highest = np.iinfo(dtype).min, np.floor(np.nextafter(np.iinfo(dtype).max + 1.0, 0))
        nearest = np.rint(plane, dtype=np.float32 if dtype.itemsize <= 2 else np.float64)
    values = np.clip(nearest, float(lowest), float(highest)).astype(dtype, copy=False)
    for marker in markers:
        if not (landed := values == marker).any():
            continue
        upwards = (marker < highest) & ((plane[landed] >= marker) | (marker <= lowest))
        if dtype.kind == "f":
            values[landed] = np.nextafter(marker, np.where(upwards, np.inf, -np.inf).astype(dtype))
        else:
            taken = {*map(int, markers)}
            above, below = (
                next(n for n in count(int(marker), step) if n not in taken) for step in (1, -1)
            )
            above, below = above if above <= highest else below, below if below >= lowest else above
            values[landed] = np.where(upwards, dtype.type(above), dtype.type(below))
    return values


def to_samples(
    planes: Sequence[np.ndarray], area: Window, dtype: np.dtype, marks: Sequence[float]
) -> np.ndarray:
    """:func:`to_dtype` of a part of some planes, as (rows, columns, channels)."""
    if not marks and dtype in COMMON_TYPES:
        values = np.empty((*area.shape, len(planes)), dtype)
        highest = np.float32(np.iinfo(dtype).max)
        _round_planes(tuple(planes), area.top, area.left, highest, values.reshape(len(values), -1))
        return values
    return np.dstack([to_dtype(plane[area.slices], dtype, *marks) for plane in planes])


@inline
def _rounded(value: Any, highest: Any) -> Any:
    return np.int32(np.rint(min(max(value, np.float32(0)), highest)))


@kernel
def _round(exact: np.ndarray, highest: float, values: np.ndarray) -> None:
    for i in range(len(exact)):
        values[i] = _rounded(exact[i], highest)


@kernel
def _round_planes(planes: tuple, top: int, left: int, highest: float, values: np.ndarray) -> None:
    """A tuple's length is known at compile time, which lets its rows be interleaved in vectors."""
    for y in range(len(values)):
        row = values[y]
        for x in range(len(row) // len(planes)):
            for channel in range(len(planes)):
                exact = planes[channel][np.uintp(top + y), np.uintp(left + x)]
                row[x * len(planes) + channel] = _rounded(exact, highest)


def fill_invalid(plane: np.ndarray, invalid: np.ndarray, reach: int) -> np.ndarray:
    """As floats, with the valid area grown by ``reach`` pixels, ring by ring. The rest is 0."""
    if not invalid.any():
        return plane.astype(working_type(plane.dtype))
    filled = np.ascontiguousarray(np.where(invalid, 0, plane), working_type(plane.dtype))
    rings = np.ascontiguousarray(invalid * np.int16(_UNREACHED))
    queue = np.empty(np.count_nonzero(invalid), np.int64)
    shore = np.flatnonzero(invalid & ~lowest_around(invalid, 1))
    queue[: len(shore)], rings.ravel()[shore] = shore, 1
    _grow(filled, rings, queue, len(shore) * (reach > 0), reach)
    return filled


@kernel
def _grow(plane: np.ndarray, ring_of: np.ndarray, queue: np.ndarray, end: int, reach: int) -> None:
    """``queue`` starts with the first ring, and each pixel adds its neighbours in the next."""
    (height, width), done = plane.shape, 0
    while done < end:
        y, x = divmod(queue[done], width)
        # As differences from one of them, which keeps a flat area exactly flat.
        ring, level, total, known = ring_of[y, x], 0.0, 0.0, 0
        for j in range(max(y - 1, 0), min(y + 2, height)):
            for i in range(max(x - 1, 0), min(x + 2, width)):
                if ring_of[j, i] < ring:
                    level = level if known else plane[j, i]
                    total += plane[j, i] - level
                    known += 1
                elif ring_of[j, i] == _UNREACHED and ring < reach:
                    ring_of[j, i], queue[end] = ring + 1, j * width + i
                    end += 1
        plane[y, x] = level + total / known
        done += 1


def with_gaps_as_nan(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """The channels other than alpha, as float32."""
    colors = pixels[..., : layout.color_channels]
    invalid = layout.gaps(pixels)[..., : layout.color_channels]
    if colors.dtype.kind == "f":  # Squares of such values would overflow.
        invalid |= np.abs(colors) > np.float64(1e30)
    if layout.alpha:
        invalid = invalid | (pixels[..., -1:] == 0)
    return np.where(invalid, np.nan, colors).astype(np.float32)
