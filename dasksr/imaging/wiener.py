"""The filter that makes an image look as if it had been recorded through another PSF.

With ``K`` for its own PSF, ``B`` for the wanted one, ``P`` for the scene's spectrum and ``N`` for
the noise's, the response is ``(sum(B K* P) + kept N) / (sum(K K* P) + N)``, where the sums run over
aliases. ``P`` is a power law. Wiener's own filter keeps no noise, but models remove noise
better than a filter does, as long as it is white. So in heavy noise the filter fades to nothing.
The constants were chosen on training pictures.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dasksr.imaging.degradation import Degradation
from dasksr.imaging.jit import kernel

#: The side of the patches whose spectra are measured.
PATCH = 16
_EXPONENTS = np.arange(2, 4.01, 0.25)
#: With this much noise (see `Spectrum`), the filter has half its strength.
_HALF_STRENGTH = 0.2
#: Noise is read from this share of the patches, from the smoothest up.
_QUIET = 0.7
#: At most this share of their middle power is taken to reach the finest frequencies as texture.
_MOST_TEXTURE = 0.1
#: As shares of the scene's power at Nyquist: the least noise, since no PSF is known exactly, and
#: the noise of an image that has no patch to measure.
_LEAST_NOISE, _UNKNOWN_NOISE = 1e-4, 0.1
_MOST_RADIUS = 16

_FREQUENCIES = np.abs(np.fft.fftfreq(PATCH))
_IS_FINE = np.minimum.outer(_FREQUENCIES, _FREQUENCIES) >= 0.25
_RADII = np.hypot.outer(_FREQUENCIES, _FREQUENCIES)
_IS_MIDDLE = (_RADII >= 0.2) & (_RADII < 0.35)
_RINGS = np.rint(_RADII * PATCH).astype(int).ravel()


@dataclass(frozen=True)
class Patches:
    """What the patches of a sample hold. White noise has its variance at every frequency."""

    power: np.ndarray = field(default_factory=lambda: np.zeros((PATCH, PATCH)))
    #: Each patch's mean power at the finest frequencies, and at middle ones.
    grain: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    @classmethod
    def of(cls, plane: np.ndarray) -> Patches:
        """Those that are flat, or hold a NaN, say nothing."""
        rows, columns = (length // PATCH for length in plane.shape)
        cut = plane[: rows * PATCH, : columns * PATCH].reshape(rows, PATCH, columns, PATCH)
        patches, taper = cut.swapaxes(1, 2).reshape(-1, PATCH, PATCH), np.hanning(PATCH + 2)
        taper = np.outer(taper, taper)[1:-1, 1:-1] / np.sum(taper**2)
        with np.errstate(all="ignore"):
            patches = patches[np.ptp(patches, (1, 2)) > 0]
            power = np.abs(np.fft.fft2((patches - patches.mean((1, 2), keepdims=True)) * taper))
            power = power[(power.max((1, 2)) < 1e100) & (power.max((1, 2)) > 1e-100)] ** 2
        return cls(power.sum(0), np.stack([power[:, b].mean(1) for b in (_IS_FINE, _IS_MIDDLE)], 1))

    def __add__(self, other: Patches) -> Patches:
        return Patches(self.power + other.power, np.concatenate([self.grain, other.grain]))


class Spectrum(NamedTuple):
    """Of a scene. It is rounded, so that the last bits of a measurement change no pixel."""

    exponent: float = 2.5
    #: The noise's variance, as a share of the scene's power at Nyquist.
    noise: float = _UNKNOWN_NOISE


class Wiener:
    """From the PSF ``own`` to ``wanted``, which has the same scale."""

    def __init__(self, own: Degradation, wanted: Degradation) -> None:
        self._own, self._wanted = own, wanted
        #: Set by the PSFs alone, so that halos are known before anything is measured.
        self.radius = min(max(own.radius, wanted.radius) + 4, _MOST_RADIUS)
        self._side = 64 if max(own.radius, wanted.radius) < _MOST_RADIUS else 144

    def _response(self, degradation: Degradation) -> np.ndarray:
        side = self._side * degradation.scale
        margins = [((side - n) // 2, (side - n + 1) // 2) for n in degradation.kernel.shape]
        return np.fft.fft2(np.pad(degradation.kernel, margins))

    def _recorded(self, transfer: np.ndarray, exponent: float) -> np.ndarray:
        """The scene's power through ``transfer``, summed over aliases."""
        side, scale = self._side, self._own.scale
        squares = (2 * scale * np.fft.fftfreq(side * scale)) ** 2
        scene = (np.add.outer(squares, squares) + 0.05**2) ** (-exponent / 2)
        return (transfer * scene).reshape(scale, side, scale, side).sum((0, 2))

    def fit(self, patches: Patches, sigma: float | None, least_variance: float = 0) -> Spectrum:
        """The spectrum that best explains a sample. ``sigma`` is its noise, if that is known."""
        if not len(patches.grain):
            return Spectrum(noise=_LEAST_NOISE) if sigma == 0 else Spectrum()
        seen, step = _by_ring(patches.power) / len(patches.grain), self._side // PATCH
        seen = np.maximum(seen, 1e-12 * seen.max())
        blur = np.abs(self._response(self._own)) ** 2
        shapes = np.array([_by_ring(self._recorded(blur, e)[::step, ::step]) for e in _EXPONENTS])
        variance = self._noise_variance(patches, blur) if sigma is None else sigma**2
        variance = max(variance, least_variance)
        # Every exponent, level and floor is tried. The floor is noise as the mean patch has it.
        levels = seen[0] / shapes[:, :1] * 2 ** np.arange(-8, 3, 0.125)
        floors = seen[-1] * 2 ** np.arange(-6, 1, 0.25)
        expected = levels[..., None, None] * shapes[:, None, None] + floors[:, None]
        misfit = np.sum(np.log(expected / seen) ** 2, -1)
        exponent, level, _ = np.unravel_index(misfit.argmin(), misfit.shape)
        share = np.clip(variance / levels[exponent, level], _LEAST_NOISE, 1e6)
        return Spectrum(float(_EXPONENTS[exponent]), float(f"{share:.2g}"))

    def _noise_variance(self, patches: Patches, blur: np.ndarray) -> float:
        """The finest power, less the texture that the PSF lets through. Noise is in both bands."""
        step = self._side // PATCH
        scene = self._recorded(blur, Spectrum().exponent)[::step, ::step]
        texture = min(scene[_IS_FINE].mean() / scene[_IS_MIDDLE].mean(), _MOST_TEXTURE)
        roughness = patches.grain @ (1, texture)
        fine, middle = patches.grain[roughness <= np.quantile(roughness, _QUIET)].mean(0)
        return max((fine - texture * middle) / (1 - texture), 0)

    def weights(self, spectrum: Spectrum) -> np.ndarray:
        """For :func:`sharpened`: the square filter with the least error that keeps a flat area."""
        own, (exponent, noise) = self._response(self._own), spectrum
        power = self._recorded(np.abs(own) ** 2, exponent) + noise
        kept = 1 / (1 + noise / 2)
        cross = self._recorded(self._response(self._wanted) * own.conj(), exponent) + kept * noise
        offsets = np.arange(-self.radius, self.radius + 1)
        y, x = (each.ravel() for each in np.meshgrid(offsets, offsets, indexing="ij"))
        covariance = np.fft.ifft2(power).real[np.subtract.outer(y, y), np.subtract.outer(x, x)]
        targets = np.stack([np.fft.ifft2(cross).real[-y, -x], np.ones(len(y))], 1)
        free, spread = np.linalg.solve(covariance, targets).T
        weights = free + spread * (1 - free.sum()) / spread.sum()
        strength = 1 / (1 + (noise / _HALF_STRENGTH) ** 2)
        weights *= strength
        weights[len(weights) // 2] += 1 - strength
        return (np.rint(weights * 2**14) / 2**14).reshape(len(offsets), -1)


def _by_ring(power: np.ndarray) -> np.ndarray:
    """Without the coarsest rings, which a patch is too small to measure."""
    return (np.bincount(_RINGS, power.ravel()) / np.bincount(_RINGS))[2:-1]


def sharpened(plane: np.ndarray, weights: np.ndarray) -> np.ndarray:
    result = np.zeros(plane.shape, plane.dtype)
    padded = np.ascontiguousarray(np.pad(plane, len(weights) // 2, "symmetric"))
    _correlate(padded, weights.astype(plane.dtype), result)
    return result


@kernel
def _correlate(padded: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    """Summing differences from the middle gives a gain of exactly one, at any offset."""
    radius, width = len(weights) // 2, result.shape[1]
    for y in range(len(result)):
        total, middle = result[y], padded[y + radius, radius : radius + width]
        for down in range(len(weights)):
            for across in range(len(weights)):
                weight, run = weights[down, across], padded[y + down, across : across + width]
                if weight:
                    for x in range(width):
                        total[x] += weight * (run[x] - middle[x])
        for x in range(width):
            total[x] += middle[x]
