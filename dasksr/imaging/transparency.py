"""Getting colours back from the enlargement of colour times alpha."""

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.extremes import highest_around
from dasksr.imaging.resampling import Interpolator, repeat_pixels

#: How far the ringing of an edge in alpha matters, in input pixels. It halves with each.
RINGING_REACH = 6


class Unweighting:
    """Divides by the enlarged alpha, except where that is so faint that ringing would swamp it.

    There it fades to a mean of the colours nearby, in which each counts by its alpha.
    """

    def __init__(self, alpha: np.ndarray, wanted: Window, scale: int) -> None:
        self._wanted = wanted
        self._smooth = Interpolator(lambda x: np.maximum(2 - np.abs(x), 0), 2, scale)
        self._coverage = self._smooth(alpha, wanted)
        ringing = alpha / 2
        for _ in range(RINGING_REACH):
            ringing = np.maximum(ringing, highest_around(ringing, 1) / 2)
        self._faintest = repeat_pixels(ringing[wanted.slices], scale)

    def __call__(self, weighted: np.ndarray, enlarged: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """``enlarged`` was made from ``weighted``, and ``alpha`` was enlarged in the same way."""
        mean = ratio(self._smooth(weighted, self._wanted), self._coverage)
        divisor = np.maximum(alpha, self._faintest)
        return ratio(enlarged + mean * (divisor - alpha), divisor)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
