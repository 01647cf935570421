"""What a job was asked to do, and how that differs from an earlier run."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.digest import digest
from dasksr.core.options import Options, split_options
from dasksr.engine.jobs.ledger import Entry
from dasksr.engine.plan import Running
from dasksr.models import Model, load_model
from dasksr.version import PIXEL_VERSION


@dataclass(frozen=True)
class Request:
    """All that was asked for, apart from which files."""

    options: Running
    reading: Options
    writing: Options
    overwrite: bool
    model_files: tuple[Path, ...]

    @classmethod
    def of(
        cls,
        scale: int | None,
        model: Model | PathLike,
        overwrite: bool = False,
        tile: int | None = None,
        ibp_iterations: int | None = None,
        ibp_tolerance: float | None = None,
        **settings: Any,
    ) -> "Request":
        reading, settings = split_options(settings)
        loaded = load_model(model, scale).with_settings(**settings)
        is_saved = not isinstance(model, Model) and Path(model).exists()
        files = (Path(str(model)).absolute(),) if is_saved else ()
        options = Running(loaded, tile, ibp_iterations, ibp_tolerance)
        return cls(options, reading, reading, overwrite, files)

    def fingerprint(self, source: str) -> Entry:
        """All that decides the output, as JSON gives it back. The tile and the workers do not."""
        options = self.options
        # What was not asked for is left out, so that a later release can add options.
        settings = {
            field.name: value
            for group in (self.reading, self.writing)
            for field in fields(group)
            if repr(value := _plain(getattr(group, field.name))) != repr(_plain(field.default))
        }
        settings["ibp_iterations"] = int(options.most_iterations)
        if options.ibp_tolerance is not None:
            settings["ibp_tolerance"] = _plain(options.ibp_tolerance)
        return {
            "pixel_version": PIXEL_VERSION,
            "source": source,
            "model": options.model.identity,
            "settings": settings,
        }

    @cached_property
    def digest(self) -> str:
        return digest(self.fingerprint(""))


def _plain(value: Any) -> Any:
    """As a value that JSON gives back, and that equals itself, which NaN does not."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ",".join(repr(_plain(part)) for part in value)
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else str(value)


def is_outdated(job: Entry) -> bool:
    """Whether a fingerprint is from a release whose tiles this one cannot go on from."""
    return job.get("pixel_version", 1) < PIXEL_VERSION


def differences(before: Entry, now: Entry) -> str:
    """Between two fingerprints, in words."""
    old, new = before["settings"], now["settings"]
    changed = (n for n in old | new if repr(old.get(n)) != repr(new.get(n)))  # False is not 0.
    changes = [f"{name} was {old.get(name, 'not set')}" for name in changed]
    if before["model"] != now["model"]:
        changes.insert(0, f"the model, with its settings, was {before['model']}")
    if before["source"] != now["source"]:
        changes.insert(0, "the source has changed")
    if before["pixel_version"] != now["pixel_version"]:
        changes = ["it was begun by a newer dasksr, whose pixels differ"]
    return "; ".join(changes)
