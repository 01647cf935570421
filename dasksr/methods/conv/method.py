"""The method ``conv``: its settings, its arrays, and their use on a plane.

A 5 x 5 layer turns differences between pixels into non-negative codes. Each block then projects the
codes onto a narrow stream, which sums over the blocks, and expands the stream into new codes, both
3 x 3. A last 1 x 1 layer turns codes and stream into the details that bicubic lacks. There are no
biases, so ``f(a x + b) = a f(x) + b`` for any positive ``a``.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_range
from dasksr.core.window import Window
from dasksr.imaging.simd import LANES
from dasksr.methods.base import GpuMethod, Panel, Settings, Upscaler, as_squares
from dasksr.methods.conv.kernel import SIDE
from dasksr.methods.conv.layers import MIDDLE, Layers
from dasksr.methods.conv.on_card import CardLayers
from dasksr.methods.conv.winograd import CELL
from dasksr.methods.devices.device import CPU, Device, require
from dasksr.methods.training import Arrays, Trained, Training

_CHANNELS = ("width", "codes")


@dataclass(frozen=True)
class ConvSettings(Settings):
    #: The channels of the stream, the codes, and the number of blocks.
    width: int = 16
    codes: int = 32
    depth: int = 2
    #: Whether examples also get other blurs, JPEG, and scenes that photographs lack.
    mixed: bool = False
    #: If so, the share of them that get area averaging for a blur.
    area_share: float = 0.15
    #: And the share whose sharp scene has noise of its own.
    grain_share: float = 0.1
    #: Unless the sensor's noise is known, the share that get noise, and of those, dim light.
    noise_share: float = 0.22
    dim_share: float = 0.2
    #: In mixed training, the share that get JPEG.
    jpeg_share: float = 0.28
    #: The first learning rate. Zero picks one for a new network, or for a trained one.
    rate: float = 0
    minutes: float = 10
    #: If not zero, training takes this many steps, whatever the time.
    steps: int = 0

    INHERITED = (*_CHANNELS, "depth")

    def __post_init__(self) -> None:
        for name, channels in (("width", self.width), ("codes", self.codes)):
            check_range(name, channels, LANES, 256)
            if channels % LANES:
                raise InputError(f"{name} must be a multiple of {LANES}, not {channels}")
        check_range("depth", self.depth, 1, 16)
        check_range("steps", self.steps, 0, 10**9)
        if not isinstance(self.minutes, Real) or not 0 < self.minutes < math.inf:
            raise InputError(f"minutes must be a number above zero, not {self.minutes!r}")
        for name in ("area_share", "grain_share", "noise_share", "dim_share", "jpeg_share", "rate"):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= value <= 0.9:
                raise InputError(f"{name} must be a number from 0 to 0.9, not {value!r}")
        if self.mixed not in (False, True):
            raise InputError(f"mixed must be True or False, not {self.mixed!r}")


class Conv(GpuMethod):
    """Its models hold the network ``pass1``. A second, ``pass2``, enlarges the first's result."""

    Settings = ConvSettings
    resumes = True
    learns_from_pairs = True
    trains_on_cluster = False
    summary = "after {steps:,} steps on {device}"

    def new_weights(self, rng: np.random.Generator) -> Arrays:
        """Each is a stack of (outputs, inputs) matrices. Inputs go by row, column and channel."""
        width, codes, depth = self.settings.width, self.settings.codes, self.settings.depth

        def noise(gain: float, *shape: int) -> np.ndarray:
            return rng.normal(0, gain / math.sqrt(shape[-1]), shape).astype(np.float32)

        return {
            "first": noise(1, 1, codes, SIDE**2 - 1),
            "project": noise(0.3, depth, width, 9 * codes),
            "expand": noise(1, depth, codes, 9 * width),
            "last": noise(0.01, 1, self.degradation.scale**2, codes + width),
        }

    def inherit(self, trained: Arrays, rng: np.random.Generator) -> Arrays:
        """Weights to start from: ``trained``, fitted to this depth and scale."""
        weights, depth = self.new_weights(rng), self.settings.depth
        # An expansion and the next projection add one term to the stream, and stay together.
        terms = np.linspace(0, len(trained["expand"]) - 2, depth - 1).round().astype(int).clip(0)
        weights["first"] = trained["first"]
        weights["expand"] = trained["expand"][[*terms, -1]]
        weights["project"] = trained["project"].take([0, *terms + 1], axis=0, mode="clip")
        if trained["last"].shape == weights["last"].shape:
            weights["last"] = trained["last"]
        return weights

    def upscaler_on(self, device: Device, stored: dict[str, Arrays]) -> Upscaler:
        make: Any = Layers if device == CPU else partial(CardLayers, device)
        first = make(stored["pass1"])
        upscaler = TwoPasses(first, make(stored["pass2"])) if "pass2" in stored else first
        if upscaler.scale != self.degradation.scale:
            raise ValueError("its layers do not fit its scale")
        return upscaler

    @classmethod
    def default_start(cls, given: dict[str, Any]) -> str | None:
        """The built-in model for the same task, unless other channels are asked for."""
        if given.keys() & _CHANNELS:
            return None
        return "general" if given.get("mixed") else "clean"

    def train(self, training: Training) -> Trained:
        require("torch", "train", "training a conv model needs PyTorch")
        start, rng = training.start, np.random.default_rng(training.seed)
        if start and "pass2" in start.arrays:
            raise InputError(f"{start.name}: only a conv model of one pass can be trained further")
        if start and any(getattr(self.settings, key) != start.settings[key] for key in _CHANNELS):
            raise InputError(f"{start.name}: its width and codes cannot be changed")
        from dasksr.methods.conv.training import train_from

        weights = self.inherit(start.arrays["pass1"], rng) if start else self.new_weights(rng)
        return train_from(weights, self, training, rng)

    def panels(self, stored: dict[str, Arrays]) -> Iterator[Panel]:
        for name, weights in sorted(stored.items()):
            # They are stored as weights of the differences from the middle pixel.
            (differences,) = weights["first"]
            filters = np.insert(differences, MIDDLE, -differences.sum(axis=1), axis=1)
            which = f" of pass {name[-1]}" * (len(stored) > 1)
            yield f"The {len(filters)} first filters{which}, {SIDE} x {SIDE}", as_squares(filters)


class TwoPasses(Upscaler):
    period = CELL
    keeps_float64 = True

    def __init__(self, first: Layers | CardLayers, second: Layers | CardLayers) -> None:
        self._first, self._second = first, second
        self.scale = first.scale * second.scale
        self._between = math.ceil(second.halo / first.scale)
        self.halo = first.halo + self._between

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        bounds = Window.covering(recorded.shape)
        # The second pass's cells must lie on the image's grid too.
        area = wanted.grown(self._between, bounds).snapped(CELL).clipped(bounds)
        halfway = self._first(recorded, area)
        return self._second(halfway, wanted.within(area).scaled(self._first.scale))
