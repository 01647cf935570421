"""A method from outside dasksr: one linear filter for each output phase, by least squares."""

from dataclasses import dataclass

import numpy as np

from dasksr.methods import Method, Settings, Upscaler


@dataclass(frozen=True)
class LinearSettings(Settings):
    radius: int = 1


def differences(plane, radius):
    """For each pixel, its neighbours less itself: (rows, columns, neighbours)."""
    padded, side = np.pad(plane, radius, "symmetric"), 2 * radius + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side))
    return windows.reshape(*plane.shape, -1) - plane[..., None]


class LinearUpscaler(Upscaler):
    def __init__(self, filters, radius):
        self.filters, self.halo = filters, radius

    def __call__(self, recorded, wanted):
        around = np.moveaxis(differences(recorded, self.halo)[wanted.slices], -1, 0)
        blocks = recorded[wanted.slices][..., None, None]
        for difference, weights in zip(around, self.filters, strict=True):  # In a fixed order.
            blocks = blocks + difference[..., None, None] * weights
        return blocks.swapaxes(1, 2).reshape(wanted.scaled(len(self.filters[0])).shape)


class Linear(Method):
    Settings = LinearSettings

    def train(self, training):
        scale, normal, moments = training.scale, 0, 0
        for sharp, _ in training.planes():
            recorded = self.degradation(sharp)
            blocks = sharp.reshape(len(recorded), scale, -1, scale).swapaxes(1, 2)
            x = differences(recorded, self.settings.radius).reshape(recorded.size, -1)
            y = (blocks - recorded[..., None, None]).reshape(recorded.size, -1)
            x, y = (part[np.isfinite(x.sum(1) + y.sum(1))].astype(float) for part in (x, y))
            normal, moments = normal + x.T @ x, moments + x.T @ y
        filters = np.linalg.lstsq(normal, moments)[0].reshape(-1, scale, scale)
        return {"linear": {"filters": filters.astype(np.float32)}}, {}

    def upscaler(self, stored):
        return LinearUpscaler(stored["linear"]["filters"], self.settings.radius)

    def panels(self, stored):
        side, filters = 2 * self.settings.radius + 1, stored["linear"]["filters"]
        yield "The filter of each phase", filters.T.reshape(-1, side, side, 1)
