"""Luma and chroma. Models see luma alone, where nearly all visible detail lies."""

import numpy as np

# ITU-R BT.601
_RED, _BLUE = 0.299, 0.114


def split(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> list[np.ndarray]:
    """Luma in the range of the input, then two chroma planes that are exactly zero for grey."""
    redness, blueness = red - green, blue - green
    return [green + (_RED * redness + _BLUE * blueness), redness, blueness]


def merge(luma: np.ndarray, redness: np.ndarray, blueness: np.ndarray) -> list[np.ndarray]:
    """Undo :func:`split`."""
    green = luma - (_RED * redness + _BLUE * blueness)
    return [green + redness, green, green + blueness]


def luma(rgb: np.ndarray) -> np.ndarray:
    """The luma of an array whose last axis starts with red, green and blue."""
    return split(*(rgb[..., band].astype(np.float32) for band in range(3)))[0]
