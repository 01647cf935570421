"""A trained patch method as a function from one plane to a larger one."""

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging import simd
from dasksr.methods.base import Upscaler
from dasksr.methods.patches.base import PatchCoding
from dasksr.methods.patches.boundary import Correction
from dasksr.methods.patches.products import Product
from dasksr.methods.training import Arrays


class PatchUpscaler(Upscaler):
    """Interpolate, add the details of each patch's code, then correct for boundary blur."""

    def __init__(self, method: PatchCoding, dictionaries: dict[str, Arrays]) -> None:
        self.dictionaries = {name: method.unpack(stored) for name, stored in dictionaries.items()}
        for arrays in self.dictionaries.values():
            analysis, details = arrays["analysis"], arrays["details"]
            if (len(analysis), details.shape[1]) != (method.window**2, method.grid.size**2):
                raise ValueError("the arrays do not fit the patch size")
        self._method = method
        plain = self.dictionaries["plain"]
        self._analyse, self._details = (
            Product(plain["analysis"]),
            simd.whole_vectors(plain["details"]),
        )
        self._code = method.coder(plain)
        self._corrections = []
        if iterations := method.settings.boundary_iterations:
            self._corrections = [Correction(method, self.dictionaries["mirrored"])] * iterations
        patches = -(-(method.grid.reach + method.margin) // method.degradation.scale)
        self._halo_after_interpolation = patches + sum(step.halo for step in self._corrections)
        self.halo = method.interpolation_halo + self._halo_after_interpolation

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """Enlarge the ``wanted`` part. Each step covers only what the later steps look at."""
        method, scale = self._method, self._method.degradation.scale
        area = wanted.grown(self._halo_after_interpolation, Window.covering(recorded.shape))
        interpolated = method.interpolate(recorded)[area.scaled(scale).slices]
        bands = method.grid.cut(interpolated, method.margin)
        codes = (self._code(self._analyse(windows)) for windows in bands)
        estimate = method.grid.stitch(codes, self._details, interpolated.shape)
        estimate += method.foundation(interpolated)
        for done, correct in enumerate(self._corrections):
            before, area = area, wanted.grown(correct.halo * (len(self._corrections) - done), area)
            estimate = correct(
                estimate[area.within(before).scaled(scale).slices], recorded[area.slices]
            )
        return estimate[wanted.within(area).scaled(scale).slices]
