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
from dasksr.imaging.precision import enlarge_any_range
from dasksr.imaging.resampling import as_plane, working_type
from dasksr.methods.base import Arrays
from dasksr.models import store


class Model:
    """A pure function from one plane of floats to a larger one, with all that defines it."""

    def __init__(
        self,
        method: str,
        degradation: Degradation,
        settings: dict[str, Any],
        dictionaries: dict[str, Arrays],
        training: dict[str, Any],
    ) -> None:
        configured = methods.set_up(method, degradation, settings)
        self.method = method
        self.degradation = degradation
        self.settings = asdict(configured.settings)
        self._stored = dictionaries
        #: How it was made: the seed, the number of images, and so on.
        self.training = training
        #: The default number of back-projection iterations.
        self.ibp_iterations: int = training.get("ibp_iterations", configured.ibp_iterations)
        self.upscaler = configured.upscaler(dictionaries)
        #: The arrays, by group.
        self.dictionaries = self.upscaler.dictionaries

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers are sent the stored arrays alone, and rebuild their tables from them.
        parts = self.method, self.degradation, self.settings, self._stored, self.training
        return Model, parts

    def __repr__(self) -> str:
        return f"{self.method} x{self.scale} [{self.hash[:12]}]"

    def __call__(
        self, plane: np.ndarray, wanted: Window | None = None, unit: float = 1
    ) -> np.ndarray:
        """Enlarge a plane, or a part of it, without the final back-projection.

        The method sees values in ``unit``, which matters only to an ONNX network.
        """
        upscaler, wanted = self.upscaler, wanted or Window.covering(plane.shape[-2:])
        plane = as_plane(plane, working_type(plane.dtype))
        if upscaler.takes_any_range:
            return enlarge_any_range(upscaler, plane, wanted, self.halo, upscaler.keeps_float64)
        enlarged = upscaler(as_plane(plane / np.float32(unit)), wanted) * np.float32(unit)
        return enlarged.astype(plane.dtype, copy=False)

    @property
    def scale(self) -> int:
        return self.degradation.scale

    @property
    def halo(self) -> int:
        """An output pixel depends on no input pixel further away than this."""
        return self.upscaler.halo

    def with_settings(self, **changes: Any) -> "Model":
        """The same arrays under other run-time settings."""
        method = methods.METHODS[self.method]
        allowed = method.Settings.RUN_TIME
        for key in changes:
            if not allowed:
                raise InputError(f"{self!r} has no setting {key}; name a model that has it")
            check_choice(f"a run-time setting of {self.method}", key, allowed)
        settings = self.settings | changes
        if settings == self.settings:
            return self
        if objection := method.objection(method.Settings(**settings), self._stored, self.training):
            raise InputError(f"{self!r}: {objection}")
        return Model(self.method, self.degradation, settings, self._stored, self.training)

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        header = {
            "method": self.method,
            "scale": self.scale,
            "psf": self.degradation.psf,
            "settings": self.settings,
            "training": self.training,
        }
        arrays = {"kernel": self.degradation.kernel}
        for group, members in self._stored.items():
            arrays |= {f"{group}/{name}": array for name, array in members.items()}
        return header, arrays

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the settings and arrays."""
        return store.content_hash(*self._contents())

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        store.write(local_path(path), *self._contents(), overwrite)

    @classmethod
    def load(cls, path: Path) -> "Model":
        with store.reading(path) as (header, arrays):
            degradation = Degradation(header["scale"], header["psf"], arrays.pop("kernel"))
            dictionaries: dict[str, Arrays] = {}
            for key, array in arrays.items():
                group, name = key.split("/")
                dictionaries.setdefault(group, {})[name] = array
            method, settings, training = header["method"], header["settings"], header["training"]
            return cls(method, degradation, settings, dictionaries, training)
