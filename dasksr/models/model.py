"""A trained model."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import methods
from dasksr.destination import PathLike
from dasksr.errors import DasksrError, check_choice
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.resampling import as_plane
from dasksr.imaging.window import Window
from dasksr.methods.base import Arrays
from dasksr.methods.upscaler import PatchUpscaler
from dasksr.models import store

#: The key in `Model.training` of the most boundary iterations that are safe, if there is a most.
ITERATION_LIMIT = "boundary_iteration_limit"


class Model:
    """A pure function from one float32 plane to a larger one, with all that defines it."""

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
        #: The seed, and how many images and pairs were used.
        self.training = training
        self._upscaler = PatchUpscaler(configured, dictionaries)
        #: The arrays of the ``plain`` dictionary pair and, if there is one, the ``mirrored`` pair.
        self.dictionaries = self._upscaler.dictionaries

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers are sent the stored arrays alone, and rebuild their tables from them.
        parts = self.method, self.degradation, self.settings, self._stored, self.training
        return Model, parts

    def __repr__(self) -> str:
        return f"{self.method} x{self.scale} [{self.hash[:12]}]"

    def __call__(self, plane: np.ndarray, wanted: Window | None = None) -> np.ndarray:
        """Enlarge a plane, or a part of it, without the final back-projection."""
        return self._upscaler(as_plane(plane), wanted or Window.covering(plane.shape))

    @property
    def scale(self) -> int:
        return self.degradation.scale

    @property
    def halo(self) -> int:
        """An output pixel depends on no input pixel further away than this."""
        return self._upscaler.halo

    def with_settings(self, **changes: Any) -> "Model":
        """The same dictionaries under other run-time settings."""
        allowed = methods.METHODS[self.method].Settings.RUN_TIME
        for key in changes:
            check_choice(f"a run-time setting of {self.method}", key, allowed)
        settings = self.settings | changes
        if settings == self.settings:
            return self
        if settings["boundary_iterations"] and "mirrored" not in self._stored:
            raise DasksrError(f"{self!r} was trained without boundary correction")
        changed = Model(self.method, self.degradation, settings, self._stored, self.training)
        if settings["boundary_iterations"] > (limit := self.training.get(ITERATION_LIMIT, np.inf)):
            raise DasksrError(
                f"{self!r}: boundary correction diverges for its PSF after {limit} iterations"
            )
        return changed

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
        store.write(Path(path), *self._contents(), overwrite)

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
