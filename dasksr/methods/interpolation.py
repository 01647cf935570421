"""Plain interpolation, as a control for the methods that learn."""

from dataclasses import dataclass

import numpy as np

from dasksr.core.errors import check_choice
from dasksr.core.window import Window
from dasksr.imaging.resampling import KERNELS, Interpolator
from dasksr.methods.base import Method, Settings, Upscaler
from dasksr.methods.training import Arrays


@dataclass(frozen=True)
class InterpolationSettings(Settings):
    kernel: str = "lanczos"

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)


class Interpolation(Method):
    Settings = InterpolationSettings

    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        return _Interpolating(Interpolator(*KERNELS[self.settings.kernel], self.degradation.scale))


class _Interpolating(Upscaler):
    keeps_float64 = True

    def __init__(self, interpolate: Interpolator) -> None:
        self._interpolate, self.halo = interpolate, interpolate.radius

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        return self._interpolate(recorded, wanted)
