"""Pictures of 9 to 15 bits, in formats that have only 16."""

import numpy as np


def to_16_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    """White stays white, which a shift would miss."""
    white = 2**bits - 1
    return np.rint(np.minimum(pixels, white) * (65_535 / white)).astype(np.uint16)
