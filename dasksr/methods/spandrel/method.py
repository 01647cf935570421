"""The method ``spandrel``. Its models hold their weights as the bytes of a safetensors file."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from dasksr.core.errors import check_range
from dasksr.methods.base import GpuMethod, Panel, Upscaler
from dasksr.methods.devices.device import Device, require
from dasksr.methods.networks.upscaler import (
    Network,
    NetworkSettings,
    NetworkUpscaler,
    filters_panel,
)
from dasksr.methods.training import Arrays

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card


def require_spandrel(subject: object) -> None:
    require("spandrel", "networks", f"{subject} needs spandrel")


@dataclass(frozen=True)
class SpandrelSettings(NetworkSettings):
    """With these, a process that only hands out tiles need not build the network."""

    channels: int = 3
    #: About its working memory for each input pixel.
    pixel_bytes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("channels", self.channels, 1, 3)
        check_range("pixel_bytes", self.pixel_bytes, 1, 2**30)


class SpandrelUpscaler(NetworkUpscaler):
    takes_any_size = True

    def __init__(
        self, device: Device, scale: int, settings: SpandrelSettings, stored: Arrays
    ) -> None:
        super().__init__(device, scale, settings, settings.channels, settings.pixel_bytes)
        self._weights = stored["weights"]

    def build(self, card: Card | None) -> Network:
        from dasksr.methods.spandrel.network import Built, OnOneCore

        weights = self._weights.tobytes()
        return Built(weights, card, self.device.half) if card else OnOneCore(weights)


class Spandrel(GpuMethod):
    Settings = SpandrelSettings

    def upscaler_on(self, device: Device, stored: dict[str, Arrays]) -> Upscaler:
        require_spandrel("a model of PyTorch weights")
        return SpandrelUpscaler(device, self.degradation.scale, self.settings, stored["network"])

    def panels(self, stored: dict[str, Arrays]) -> Iterable[Panel]:
        from dasksr.methods.spandrel.network import Built

        layers = Built(stored["network"]["weights"].tobytes()).layers()
        return islice(filter(None, map(filters_panel, layers)), 1)
