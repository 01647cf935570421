"""Pictures of any depth, in formats that have only 8 or 16 bits."""

from typing import Any

import numpy as np


def stretch(pixels: np.ndarray, bits: int, dtype: Any) -> np.ndarray:
    """White stays white, which a shift would miss."""
    white = 2**bits - 1
    return np.rint(np.minimum(pixels, white) * (np.iinfo(dtype).max / white)).astype(dtype)
