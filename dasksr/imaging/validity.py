"""Pixels that hold no data: finding them, keeping them out of the rest, and making no new ones."""

from typing import Any

import numpy as np

from dasksr.imaging.resampling import COMMON_TYPES
from dasksr.jit import inline, kernel

_UNREACHED = 1 << 14
#: Beyond this a float is a fill value, such as -3.4e38, and float32 arithmetic would overflow.
_LARGEST_DATUM = np.float64(1e30)


def as_marker(nodata: float | None, dtype: np.dtype) -> np.ndarray | None:
    """``nodata`` as a pixel value, if the dtype has one for it."""
    if nodata is None:
        return None
    if dtype.kind == "f":
        return (
            np.array(nodata, dtype)
            if not np.inf > abs(nodata) > float(np.finfo(dtype).max)
            else None
        )
    limits = np.iinfo(dtype)
    return np.array(int(nodata), dtype) if limits.min <= nodata <= limits.max else None


def find_invalid(plane: np.ndarray, nodata: float | None) -> np.ndarray:
    marker = as_marker(nodata, plane.dtype)
    invalid = np.zeros(plane.shape, bool) if marker is None else plane == marker
    return invalid | ~(np.abs(plane) < _LARGEST_DATUM) if plane.dtype.kind == "f" else invalid


def to_dtype(plane: np.ndarray, dtype: np.dtype, nodata: float | None = None) -> np.ndarray:
    """Round and clip. A value that lands on ``nodata`` moves to the next one."""
    if nodata is None and dtype in COMMON_TYPES and plane.dtype == np.float32:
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
    marker = as_marker(nodata, dtype)
    if marker is not None and (landed := values == marker).any():
        upwards = (marker < highest) & ((plane[landed] >= marker) | (marker <= lowest))
        if dtype.kind == "f":
            values[landed] = np.nextafter(marker, np.where(upwards, np.inf, -np.inf).astype(dtype))
        else:
            values[landed] = int(marker) + np.where(upwards, 1, -1).astype(object)
    return values


@inline
def rounded(value: Any, highest: Any) -> Any:
    return np.int32(np.rint(min(max(value, np.float32(0)), highest)))


@kernel
def _round(exact: np.ndarray, highest: float, values: np.ndarray) -> None:
    for i in range(len(exact)):
        values[i] = rounded(exact[i], highest)


def fill_invalid(plane: np.ndarray, invalid: np.ndarray, reach: int) -> np.ndarray:
    """As float32, with the valid area grown by ``reach`` pixels, ring by ring. The rest is 0."""
    if not invalid.any():
        return plane.astype(np.float32)
    filled = np.ascontiguousarray(np.where(invalid, 0, plane), np.float32)
    _grow(filled, np.ascontiguousarray(invalid * _UNREACHED, np.int16), reach)
    return filled


@kernel
def _grow(plane: np.ndarray, ring_of: np.ndarray, reach: int) -> None:
    height, width = plane.shape
    for ring in range(1, reach + 1):
        grew = False
        for y in range(height):
            for x in range(width):
                if ring_of[y, x] != _UNREACHED:
                    continue
                total, count = 0.0, 0
                for j in range(max(y - 1, 0), min(y + 2, height)):
                    for i in range(max(x - 1, 0), min(x + 2, width)):
                        if ring_of[j, i] < ring:
                            total += plane[j, i]
                            count += 1
                if count:
                    plane[y, x], ring_of[y, x], grew = total / count, ring, True
        if not grew:
            break
