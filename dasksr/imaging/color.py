"""Luma and chroma. Models see luma alone, where nearly all visible detail lies."""

import numpy as np

from dasksr.imaging.resampling import COMMON_TYPES, as_plane, as_samples
from dasksr.imaging.validity import rounded, to_dtype
from dasksr.jit import kernel

# ITU-R BT.601
_RED, _BLUE = np.float32(0.299), np.float32(0.114)


def split(rgb: np.ndarray) -> np.ndarray:
    """Three planes: luma in the range of the input, and two of chroma that are zero for grey."""
    planes = np.empty((3, *rgb.shape[:2]), np.float32)
    _split(as_samples(rgb), planes)
    return planes


@kernel
def _split(rgb: np.ndarray, planes: np.ndarray) -> None:
    for y in range(len(rgb)):
        for x in range(rgb.shape[1]):
            green = np.float32(rgb[y, x, 1])
            redness, blueness = np.float32(rgb[y, x, 0]) - green, np.float32(rgb[y, x, 2]) - green
            planes[0, y, x] = green + (_RED * redness + _BLUE * blueness)
            planes[1, y, x], planes[2, y, x] = redness, blueness


def merge(planes: list[np.ndarray], dtype: np.dtype, nodata: float | None = None) -> np.ndarray:
    """Undo :func:`split`, and round as :func:`to_dtype` does. It is one pass for most images."""
    rounds = nodata is None and dtype in COMMON_TYPES
    rgb = np.empty((*planes[0].shape, 3), dtype if rounds else np.float32)
    highest = np.float32(np.iinfo(dtype).max if rounds else 0)
    _merge(*(as_plane(plane).ravel() for plane in planes), highest, rgb.ravel())
    return rgb if rounds else to_dtype(rgb, dtype, nodata)


@kernel
def _merge(
    luma: np.ndarray, redness: np.ndarray, blueness: np.ndarray, highest: float, rgb: np.ndarray
) -> None:
    for i in range(len(luma)):
        green = luma[i] - (_RED * redness[i] + _BLUE * blueness[i])
        red, blue = green + redness[i], green + blueness[i]
        if highest:
            rgb[3 * i] = rounded(red, highest)
            rgb[3 * i + 1] = rounded(green, highest)
            rgb[3 * i + 2] = rounded(blue, highest)
        else:
            rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2] = red, green, blue


def luma(rgb: np.ndarray) -> np.ndarray:
    """Of (rows, columns, channels) that start with red, green and blue."""
    return split(rgb)[0].copy()
