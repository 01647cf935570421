"""A trained patch method as a function from one plane to a larger one."""

import numpy as np

from dasksr.errors import DasksrError
from dasksr.methods import simd
from dasksr.methods.base import Arrays, PatchMethod
from dasksr.methods.boundary import Correction
from dasksr.methods.products import multiply


class PatchUpscaler:
    """Interpolate, add the details of each patch's code, then correct for boundary blur."""

    def __init__(self, method: PatchMethod, dictionaries: dict[str, Arrays]) -> None:
        for arrays in dictionaries.values():
            analysis, details = arrays["analysis"], arrays["details"]
            if (len(analysis), details.shape[1]) != (method.window**2, method.grid.size**2):
                raise ValueError("the arrays do not fit the patch size")
        self._method = method
        plain = dictionaries["plain"]
        self._analysis, self._details = plain["analysis"], simd.whole_vectors(plain["details"])
        self._code = method.coder(plain)
        self._corrections = []
        if iterations := method.settings.boundary_iterations:
            if "mirrored" not in dictionaries:
                raise DasksrError("this model was trained without boundary correction")
            self._corrections = [Correction(method, dictionaries["mirrored"])] * iterations

    @property
    def halo(self) -> int:
        method = self._method
        patches = -(-(method.grid.reach + method.margin) // method.degradation.scale)
        return method.interpolation_halo + patches + sum(step.halo for step in self._corrections)

    def __call__(self, recorded: np.ndarray) -> np.ndarray:
        method = self._method
        interpolated = method.interpolate(recorded)
        bands = method.grid.cut(interpolated, method.margin)
        codes = (self._code(multiply(windows, self._analysis)) for windows in bands)
        estimate = method.grid.stitch(codes, self._details, interpolated.shape)
        estimate += method.foundation(interpolated)
        for correct in self._corrections:
            estimate = correct(estimate, recorded)
        return estimate
