"""The noise that a sensor adds to what it records."""

from typing import NamedTuple

import numpy as np


class Noise(NamedTuple):
    """Both are in the image's own values."""

    #: The standard deviation of what is added everywhere.
    sigma: float = 0
    #: The value of one photon. Zero means no shot noise.
    quantum: float = 0

    def added_to(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """NaN stays NaN, and a value below zero holds no photons."""
        if self.quantum:
            photons = np.fmax(values, 0, dtype=np.float64) / self.quantum
            values = values + (rng.poisson(photons) - photons) * self.quantum
        if self.sigma:
            values = values + rng.normal(0, self.sigma, values.shape)
        return values.astype(np.float32)
