"""Luma and chroma. Models see luma alone, where nearly all visible detail lies."""

import numpy as np

from dasksr.imaging.resampling import as_plane
from dasksr.jit import kernel

# ITU-R BT.601
_RED, _BLUE = np.float32(0.299), np.float32(0.114)


def split(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> list[np.ndarray]:
    """Luma in the range of the input, then two chroma planes that are exactly zero for grey."""
    redness, blueness = red - green, blue - green
    return [green + (_RED * redness + _BLUE * blueness), redness, blueness]


def merge(luma: np.ndarray, redness: np.ndarray, blueness: np.ndarray) -> list[np.ndarray]:
    """Undo :func:`split`."""
    green = luma - (_RED * redness + _BLUE * blueness)
    return [green + redness, green, green + blueness]


def merge_rounded(*planes: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    """:func:`merge`, round and clip to uint8 or uint16, in one pass."""
    bands = np.empty((3, *planes[0].shape), dtype)
    flat = (as_plane(plane).ravel() for plane in planes)
    _merge_rounded(*flat, np.float32(np.iinfo(dtype).max), *bands.reshape(3, -1))
    return [*bands]


@kernel
def _merge_rounded(
    luma: np.ndarray,
    redness: np.ndarray,
    blueness: np.ndarray,
    highest: float,
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
) -> None:
    lowest = np.float32(0)
    for i in range(len(luma)):
        level = luma[i] - (_RED * redness[i] + _BLUE * blueness[i])
        red[i] = np.int32(np.rint(min(max(level + redness[i], lowest), highest)))
        green[i] = np.int32(np.rint(min(max(level, lowest), highest)))
        blue[i] = np.int32(np.rint(min(max(level + blueness[i], lowest), highest)))


def luma(rgb: np.ndarray) -> np.ndarray:
    """The luma of an array whose last axis starts with red, green and blue."""
    return split(*(rgb[..., band].astype(np.float32) for band in range(3)))[0]
