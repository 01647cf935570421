"""Pictures of any depth, in formats that have only 8 or 16 bits."""

import numpy as np


def stretch(pixels: np.ndarray, bits: int, dtype: np.dtype) -> np.ndarray:
    """White stays white, which a shift would miss."""
    white = 2**bits - 1
    return np.rint(np.minimum(pixels, white) * (np.iinfo(dtype).max / white)).astype(dtype)


def to_16_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    return stretch(pixels, bits, np.dtype(np.uint16))
