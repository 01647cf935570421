"""Pictures of any depth, in formats that have only 8 or 16 bits."""

import numpy as np
from numpy.typing import DTypeLike


def stretch(pixels: np.ndarray, bits: int, dtype: DTypeLike) -> np.ndarray:
    """White stays white, which a shift would miss."""
    white = 2**bits - 1
    return np.rint(np.minimum(pixels, white) * (np.iinfo(np.dtype(dtype).name).max / white)).astype(
        dtype
    )
