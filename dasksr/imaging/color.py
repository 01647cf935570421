"""Luma and chroma. Models see luma alone, where nearly all visible detail lies."""

from collections.abc import Sequence

import numpy as np

from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.resampling import as_samples, working_type

# ITU-R BT.601
_RED, _BLUE = np.float32(0.299), np.float32(0.114)


def split(rgb: np.ndarray) -> np.ndarray:
    """Three planes: luma in the range of the input, and two of chroma that are zero for grey."""
    planes = np.empty((3, *rgb.shape[:2]), working_type(rgb.dtype))
    _split(as_samples(rgb), planes)
    return planes


@kernel
def _split(rgb: np.ndarray, planes: np.ndarray) -> None:
    as_float = planes.dtype.type
    for y in range(len(rgb)):
        for x in range(rgb.shape[1]):
            green = as_float(rgb[y, x, 1])
            redness, blueness = as_float(rgb[y, x, 0]) - green, as_float(rgb[y, x, 2]) - green
            planes[0, y, x] = green + (_RED * redness + _BLUE * blueness)
            planes[1, y, x], planes[2, y, x] = redness, blueness


def merge(planes: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Undo :func:`split` in place, so that contiguous planes become red, green and blue."""
    _merge(*(plane.reshape(-1) for plane in planes))
    return planes


@kernel
def _merge(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    merge_runs(first, second, third)


@inline
def merge_runs(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> None:
    for i in range(len(first)):
        luma, redness, blueness = first[i], second[i], third[i]
        green = luma - (_RED * redness + _BLUE * blueness)
        first[i], second[i], third[i] = green + redness, green, green + blueness


def luma(rgb: np.ndarray) -> np.ndarray:
    """Of (rows, columns, channels) that start with red, green and blue."""
    return split(rgb)[0].copy()


def ycbcr_to_rgb(
    samples: np.ndarray,
    bits: int,
    weights: np.ndarray | None = None,
    ranges: np.ndarray | None = None,
) -> np.ndarray:
    """As section 21 of the TIFF standard gives it. The defaults are JPEG's."""
    top = 2**bits - 1
    half = top // 2
    red, green, blue = (0.299, 0.587, 0.114) if weights is None else weights
    black, white = (
        np.array([[0, half + 1, half + 1], [top] * 3]) if ranges is None else ranges.reshape(3, 2).T
    )
    scaled = (samples[..., :3] - black) * ([top, half, half] / (white - black))
    luma, cb, cr = np.moveaxis(scaled, -1, 0)
    r, b = luma + cr * (2 - 2 * red), luma + cb * (2 - 2 * blue)
    rgb = np.dstack([r, (luma - red * r - blue * b) / green, b])
    return np.dstack([np.rint(rgb).clip(0, top).astype(samples.dtype), samples[..., 3:]])
