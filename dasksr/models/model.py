"""A trained model."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import methods
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, check_choice
from dasksr.core.location import local_path
from dasksr.core.window import Window
from dasksr.imaging.degradation import Degradation
from dasksr.methods.base import Panel
from dasksr.methods.devices.device import CPU, Device
from dasksr.methods.training import Arrays
from dasksr.models import store


class Model:
    """A pure function from one plane of floats to a larger one, with all that defines it."""

    def __init__(
        self,
        method: str,
        degradation: Degradation,
        settings: dict[str, Any],
        arrays: dict[str, Arrays],
        training: dict[str, Any],
        name: str | None = None,
        path: Path | None = None,
        device: Device = CPU,
    ) -> None:
        self._configured = configured = methods.set_up(method, degradation, settings)
        self.method = method
        self.degradation = degradation
        self.settings = asdict(configured.settings)
        #: What is stored, by group.
        self.arrays = arrays
        #: How it was made: the seed, the number of images, and so on.
        self.training = training
        #: A built-in model's name, or else the method. Outputs record it, so it is no file's name.
        self.name = name or method
        #: The file or folder that it was loaded from.
        self.path = path and path.absolute()
        #: The default number of back-projection iterations.
        self.ibp_iterations: int = training.get("ibp_iterations", configured.ibp_iterations)
        #: Where it runs, which is no part of what it is.
        self.device, self.runs_on_gpu = device, configured.runs_on_gpu
        self._elsewhere: dict[Device, Model] = {}
        self.upscaler = (
            configured.upscaler(arrays) if device == CPU else configured.upscaler_on(device, arrays)
        )

    def _parts(self, settings: dict[str, Any], device: Device) -> tuple[Any, ...]:
        return (
            self.method,
            self.degradation,
            settings,
            self.arrays,
            self.training,
            self.name,
            self.path,
            device,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers are sent the stored arrays alone, and rebuild their tables from them.
        return Model, self._parts(self.settings, self.device)

    def __repr__(self) -> str:
        return f"{self.name} x{self.scale} [{self.hash[:12]}]"

    @property
    def identity(self) -> str:
        """The same for equal models, whatever they are called and wherever they are kept."""
        return f"{self.method} x{self.scale} [{self.hash[:12]}]"

    @property
    def files(self) -> list[Path]:
        """What no output may replace."""
        return [self.path] if self.path else []

    @property
    def dictionaries(self) -> dict[str, Arrays]:
        """The dictionary pairs of a patch method, with every atom. Other methods have none."""
        return getattr(self.upscaler, "dictionaries", {})

    @property
    def run_time_settings(self) -> tuple[str, ...]:
        return self._configured.Settings.RUN_TIME

    def panels(self) -> list[Panel]:
        """What it has learned, as titled patches."""
        return list(self._configured.panels(self.arrays))

    def __call__(
        self, plane: np.ndarray, wanted: Window | None = None, unit: float = 1
    ) -> np.ndarray:
        """Enlarge a plane, or a part of it, without the final back-projection.

        The method sees values in ``unit``, which matters only to a user's own network.
        """
        return self.upscaler.enlarge(plane, wanted, unit)

    @property
    def scale(self) -> int:
        return self.degradation.scale

    @property
    def halo(self) -> int:
        """An output pixel depends on no input pixel further away than this."""
        return self.upscaler.halo

    def with_settings(self, **changes: Any) -> Model:
        """The same arrays under other run-time settings."""
        method, allowed = self._configured, self.run_time_settings
        for key in changes:
            if not allowed:
                raise InputError(f"{self!r} has no setting {key}; name a model that has it")
            check_choice(f"a run-time setting of {self.method}", key, allowed)
        settings = self.settings | changes
        if settings == self.settings:
            return self
        if objection := method.objection(method.Settings(**settings), self.arrays, self.training):
            raise InputError(f"{self!r}: {objection}")
        return Model(*self._parts(settings, self.device))

    def on(self, device: Device) -> Model:
        """The same model on another device. It is kept, so that a card is sent its weights once."""
        if device == self.device:
            return self
        if device not in self._elsewhere:
            self._elsewhere[device] = Model(*self._parts(self.settings, device))
        return self._elsewhere[device]

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        header = {
            "method": self.method,
            "scale": self.scale,
            "psf": self.degradation.psf,
            "settings": self.settings,
            "training": self.training,
        }
        arrays = {"kernel": self.degradation.kernel}
        for group, members in self.arrays.items():
            arrays |= {f"{group}/{name}": array for name, array in members.items()}
        return header, arrays

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the settings and arrays."""
        return store.content_hash(*self._contents())

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        store.write(local_path(path), *self._contents(), overwrite)

    @classmethod
    def load(cls, path: Path, name: str | None = None) -> Model:
        with store.reading(path) as (header, arrays):
            degradation = Degradation(header["scale"], header["psf"], arrays.pop("kernel"))
            groups: dict[str, Arrays] = {}
            for key, array in arrays.items():
                group, member = key.split("/")
                groups.setdefault(group, {})[member] = array
            method, settings, training = header["method"], header["settings"], header["training"]
            methods.find(method, f"{path}: the model")
            return cls(method, degradation, settings, groups, training, name, path)
