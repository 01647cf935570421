"""One network on a GPU: the PyTorch network of training, with the edges of the kernel."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.resampling import mirrored
from dasksr.methods.conv.kernel import RADIUS, SIDE
from dasksr.methods.conv.layers import Layers
from dasksr.methods.devices.device import Device
from dasksr.methods.devices.upscaler import DeviceUpscaler, Function
from dasksr.methods.training import Arrays

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card


class CardLayers(DeviceUpscaler):
    keeps_float64 = True

    def __init__(self, device: Device, weights: Arrays) -> None:
        on_cpu, self._weights = Layers(weights), weights  # It checks them, too.
        self.halo, self.period = on_cpu.halo, on_cpu.period
        depth, codes, _ = weights["expand"].shape
        #: How far the layers look. Each block has two of 3 x 3.
        self._margin = RADIUS + 2 * depth
        # Copies of the windows, of the layers' outputs and of the result, in float32.
        pixel_bytes = 4 * (3 * SIDE**2 + 6 * codes + 4 * on_cpu.scale**2)
        super().__init__(device, on_cpu.scale, pixel_bytes)

    def build(self, card: Card | None) -> Function:
        import torch

        from dasksr.methods.conv.network import enlarge

        assert card is not None
        # Not bfloat16, as in training, which is up to two levels of 255 off.
        dtype = torch.float16 if self.device.half else torch.float32
        weights = {k: torch.tensor(v).to(card.place, dtype) for k, v in self._weights.items()}
        return partial(card.run, partial(enlarge, weights, dtype=dtype, margin=self._margin))

    def at_once(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        # One more pixel for the details' local mean, which ends where the plane does.
        area, margin = wanted.grown(1, Window.covering(recorded.shape)), self._margin
        padded = mirrored(recorded, Window(*np.add(area, [-margin, -margin, margin, margin])))
        enlarged = self.run(padded[None])[0]
        return np.ascontiguousarray(enlarged[wanted.within(area).scaled(self.scale).slices])
