"""Finding out whether boundary correction converges for a trained model.

The correction feeds on its own result. If the PSF is much wider than a patch, or inverts some
frequencies as defocus does, each iteration can amplify the error of the last.
"""

from dataclasses import replace

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import bicubic
from dasksr.methods.patches.base import MAX_BOUNDARY_ITERATIONS, PatchCoding
from dasksr.methods.patches.boundary import Correction
from dasksr.methods.patches.upscaler import PatchUpscaler
from dasksr.methods.training import Arrays

#: A stable result settles within four iterations, and ten more move it by hundredths of a decibel.
_SETTLING, _STEPS, _DIVERGED_DB = 4, 10, 0.3


def _probe_image(scale: int) -> np.ndarray:
    """Flat shapes of every size with sharp edges, as in a photograph. It degrades to 96 x 96."""
    rng, side = np.random.default_rng(0), 96 * scale
    image = np.zeros((side, side), np.float32)
    for size in (8, 16, 32, 64):
        smooth = bicubic(size)(rng.normal(size=(side // size + 1,) * 2))[:side, :side]
        image += np.sqrt(size) * (smooth > 0.4)
    return image


def iteration_limit(method: PatchCoding, dictionaries: dict[str, Arrays]) -> int | None:
    """None if the correction converges, and otherwise the count that does best."""
    truth = _probe_image(method.degradation.scale)
    recorded = method.degradation(truth)
    uncorrected = type(method)(method.degradation, replace(method.settings, boundary_iterations=0))
    upscaler = PatchUpscaler(uncorrected, dictionaries)
    estimate = upscaler(recorded, Window.covering(recorded.shape))
    correct = Correction(method, upscaler.dictionaries["mirrored"])
    projection = BackProjection(method.degradation, DEFAULT_ITERATIONS)
    scores: list[float] = []
    for count in range(MAX_BOUNDARY_ITERATIONS + 1):
        scores.append(psnr(truth, projection.refine(estimate, recorded)))
        if count >= _STEPS + _SETTLING and not scores[-1] > scores[-1 - _STEPS] - _DIVERGED_DB:
            return scores.index(max(scores))
        estimate = correct(estimate, recorded)
    return None
