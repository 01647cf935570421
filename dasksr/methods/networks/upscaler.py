"""Showing pixels to a network that was trained elsewhere."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Protocol

import numpy as np

from dasksr.core.errors import InputError, check_range
from dasksr.core.window import Window
from dasksr.imaging.color import luma
from dasksr.methods.base import MOST_SHOWN, Panel, Settings
from dasksr.methods.devices.device import Device
from dasksr.methods.devices.upscaler import DeviceUpscaler

MAX_HALO, MAX_PERIOD = 1024, 128


class Network(Protocol):
    """A function of (channels, rows, columns) arrays of float32."""

    channels: int

    def __call__(self, planes: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class NetworkSettings(Settings):
    halo: int = 0
    #: The sides and the position of a window are multiples of this.
    period: int = 1
    #: The pixel value that the network is shown as 1. Zero means the dtype's largest, or 1.0.
    white_level: float = 0

    RUN_TIME: ClassVar[tuple[str, ...]] = ("halo", "white_level")

    def __post_init__(self) -> None:
        check_range("halo", self.halo, 0, MAX_HALO)
        check_range("period", self.period, 1, MAX_PERIOD)
        if not isinstance(self.white_level, Real) or not 0 <= self.white_level < math.inf:
            raise InputError(f"white_level must be a positive number, not {self.white_level!r}")


class NetworkUpscaler(DeviceUpscaler):
    takes_any_range = False
    #: Whether the network takes sides that are no multiples of its period.
    takes_any_size = False

    def __init__(
        self, device: Device, scale: int, settings: NetworkSettings, channels: int, pixel_bytes: int
    ) -> None:
        super().__init__(device, scale, pixel_bytes)
        self.halo, self.period = settings.halo, settings.period
        self._white_level, self._channels = settings.white_level, channels
        self.takes_rgb = channels == 3

    def unit(self, dtype: np.dtype) -> float:
        return self._white_level or (1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max))

    def at_once(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """The network sees the edges of an image as they are, and pads them in its own way."""
        planes = np.broadcast_to(recorded, (self._channels, *recorded.shape[-2:]))
        if not self.takes_any_size:
            padding = [(0, 0), *((0, -side % self.period) for side in planes.shape[1:])]
            planes = np.pad(planes, padding, "symmetric")
        result = self.run(planes)
        if result.shape[1:] != tuple(side * self.scale for side in planes.shape[1:]):
            raise ValueError(f"it gave {result.shape[1:]}")
        if not np.isfinite(result).all():
            raise ValueError("it gave values that are not finite; check --white-level")
        result = result[:, *wanted.scaled(self.scale).slices]
        if recorded.ndim == 3:
            return result
        return luma(np.moveaxis(result, 0, -1)) if self.takes_rgb else result[0]


def filters_panel(weights: np.ndarray) -> Panel | None:
    """Of a convolution's weights. One of 1 x 1 only mixes colours, and has nothing to show."""
    if weights.ndim != 4 or weights[0, 0].size == 1:
        return None
    count, inputs, rows, columns = weights.shape
    shown = weights[:MOST_SHOWN, : 3 if inputs == 3 else 1].astype(np.float32)
    title = f"{len(shown)} of {count} first filters, {rows} x {columns}"
    title += f", on the first of {inputs} inputs" * (inputs not in (1, 3))
    return title, np.moveaxis(shown, 1, -1)
