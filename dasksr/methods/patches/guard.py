"""Keeping a model that has seen no noise from amplifying it.

A patch's code does not depend on its contrast, so a dictionary cannot tell faint noise from strong
detail, and one that is trained on noise blurs clean input too. The guard compares what the model
adds to Lanczos with what it would add to the local noise alone, and fades it out where the two are
alike.
"""

import math
from functools import cached_property

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.resampling import Filter, bicubic, lanczos
from dasksr.methods.base import Upscaler
from dasksr.methods.patches.upscaler import PatchUpscaler

#: Of back-projection. More amplify noise so much that the guard must drop real detail too.
ITERATIONS = 4
_TENT = np.bartlett(23)[1:-1]
_AROUND = Filter(np.outer(_TENT, _TENT) / _TENT.sum() ** 2)
#: Immerkaer's filter passes little of a picture, and white noise at its own strength.
_FINEST = Filter(np.outer([1, -2, 1], [1, -2, 1]) / 6)
#: The mean root of the size of a standard normal number. Edges sway a mean of roots little.
_MEAN_ROOT = 2**0.25 * math.gamma(0.75) / math.sqrt(math.pi)


class Guarded(Upscaler):
    """A patch model with its back-projection, which amplifies noise most of all."""

    def __init__(self, inner: PatchUpscaler, degradation: Degradation, iterations: int) -> None:
        self.dictionaries = inner.dictionaries
        self._inner, self._scale = inner, (scale := degradation.scale)
        self._projection = BackProjection(degradation, iterations)
        self._smooth, self._spread = lanczos(scale), bicubic(scale)
        self._block_means = Filter(np.full((scale, scale), scale**-2.0), scale)
        self._reach = self._projection.halo + _AROUND.radius + self._spread.radius
        self.halo = inner.halo + self._reach

    @cached_property
    def _threshold(self) -> float:
        """The variance of what the model adds to white noise of variance one, with a margin."""
        noise = np.random.default_rng(0).standard_normal((96, 96), np.float32)
        gain = float(self._parts(noise, Window.covering(noise.shape))[1].var())
        # The noise is only estimated, and the greater the gain, the more a mistake costs.
        return gain * (1.4 + 0.1 * math.log1p(gain))

    def _parts(self, recorded: np.ndarray, area: Window) -> tuple[np.ndarray, np.ndarray]:
        """Lanczos, and what the model adds to it."""
        smooth = self._smooth(recorded, area)
        sharp = self._projection.refine(self._inner(recorded, area), recorded[area.slices])
        return smooth, sharp - smooth

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        area = wanted.grown(self._reach, Window.covering(recorded.shape))
        smooth, added = self._parts(recorded, area)
        # Squares need the range of float64.
        energy = _AROUND(self._block_means(np.square(added, dtype=np.float64)))
        roots = _AROUND(np.sqrt(np.abs(_FINEST(recorded[area.slices]))))
        from_noise = self._threshold * (roots.astype(np.float64) / _MEAN_ROOT) ** 4
        share = np.divide(from_noise, energy, out=np.ones_like(energy), where=energy > from_noise)
        kept = self._spread((1 - share**2).astype(np.float32))
        return (smooth + kept * added)[wanted.within(area).scaled(self._scale).slices]
