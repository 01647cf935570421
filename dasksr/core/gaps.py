"""The values that mark a pixel as missing."""

from typing import Any

import numpy as np

_HUGE = 1e30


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


def exact_number(value: Any) -> float:
    """From text or any kind of number. A whole one stays an int, as no float holds 2**64 - 1."""
    text = str(value)
    is_whole = text.strip().lstrip("+-").isdecimal() and len(text) < 24
    return int(text) if is_whole else float(value)


def find_invalid(plane: np.ndarray, nodata: float | None) -> np.ndarray:
    marker = as_marker(nodata, plane.dtype)
    invalid = np.zeros(plane.shape, bool) if marker is None else plane == marker
    if plane.dtype.kind != "f":
        return invalid
    if nodata is not None and _HUGE < abs(nodata) < np.inf:
        # Programs round such a mark when they write it down: -3.4e38 stands for -3.4028235e38.
        size = min(abs(nodata), largest := float(np.finfo(plane.dtype).max))
        sizes = plane if nodata > 0 else -plane
        invalid |= (sizes >= size * 0.999) & (sizes <= min(size * 1.001, largest))
    return invalid | ~np.isfinite(plane)
