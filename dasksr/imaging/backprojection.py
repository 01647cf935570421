"""Iterative back-projection (IBP), and the enhanced interpolation built on it.

One iteration is ``X += P(Z - H X)``, where ``H`` degrades and ``P`` spreads a low-resolution
residual over the output (Bevilacqua et al. 2013, equation 5). With ``A = H P``, N iterations add
``P F (Z - H X)``, where ``F`` is the sum of ``(1 - A)**k`` for k below N. ``F`` decays fast, so it
is applied as one short low-resolution filter, and the halo hardly grows with N.
"""

from functools import cached_property

import numpy as np

from dasksr.imaging.degradation import Degradation
from dasksr.imaging.resampling import Filter, Interpolator, bicubic, lanczos

DEFAULT_ITERATIONS = 20
#: The root sum of squares of the weights that may be cut from a filter.
_CUT = 2e-3


class BackProjection:
    """A fixed number of iterations. ``spread`` is the back-projection filter ``P``."""

    def __init__(
        self, degradation: Degradation, iterations: int, spread: Interpolator | None = None
    ) -> None:
        self.degradation = degradation
        self.iterations = iterations
        self.spread = spread or lanczos(degradation.scale)
        #: How far :meth:`refine` reaches, in low-resolution pixels.
        self.halo = (
            degradation.radius + self.filter.radius + self.spread.radius if iterations else 0
        )

    @cached_property
    def filter(self) -> Filter:
        response = self._round_trip()
        step = np.ones_like(response)
        if np.abs(1 - response).max() > 1.001:
            # Motion blur and defocus invert some frequencies, which plain IBP would amplify
            # without end. Landweber's step converges for every PSF.
            step = response.conj() / np.abs(response).max() ** 2
        spectrum = np.zeros_like(response)
        for _ in range(self.iterations):
            spectrum += step * (1 - response * spectrum)
        #: ``F``.
        return _short_filter(spectrum)

    def _round_trip(self) -> np.ndarray:
        """The frequency response of ``A``."""
        side = 64 + 8 * self.degradation.radius
        impulse = np.zeros((side, side), np.float32)
        impulse[side // 2, side // 2] = 1
        response = self.degradation(self.spread(impulse)).astype(np.float64)
        return np.fft.rfft2(np.fft.ifftshift(response / response.sum()))

    def refine(self, estimate: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        """Move ``estimate`` towards a plane that degrades to ``recorded``."""
        if not self.iterations:
            return estimate
        correction = self.spread(self.filter(recorded - self.degradation(estimate)))
        correction += estimate
        return correction

    def interpolate(self, recorded: np.ndarray) -> np.ndarray:
        """The enhanced interpolation: bicubic, then refined."""
        return self.refine(bicubic(self.degradation.scale)(recorded), recorded)


def _short_filter(spectrum: np.ndarray) -> Filter:
    """The smallest square filter with nearly this response, and exactly its gain on flat areas."""
    weights = np.fft.fftshift(np.fft.irfft2(spectrum))[1:, 1:]
    allowed = np.sum(weights**2) - _CUT**2
    while len(weights) > 1 and np.sum(weights[1:-1, 1:-1] ** 2) >= allowed:
        weights = weights[1:-1, 1:-1]
    weights = weights + (spectrum[0, 0].real - weights.sum()) / weights.size
    return Filter(weights[::-1, ::-1], tolerance=1e-4)
