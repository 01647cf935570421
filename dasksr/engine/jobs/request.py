"""What a job was asked to do, and how that differs from an earlier run."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from dasksr.core.digest import digest
from dasksr.core.grid import Place
from dasksr.core.options import Options
from dasksr.engine.jobs.ledger import Entry
from dasksr.methods.devices.device import CPU
from dasksr.models import Model
from dasksr.stages.upscaled import iteration_counts
from dasksr.version import PIXEL_VERSION

#: These change nothing in the output. Of a device, only its kind does.
_NO_SETTINGS = ("tile", "device", "overwrite")


def job_record(model: Model, options: Options, source: str = "") -> Entry:
    """All that decides the output, as JSON gives it back. ``source`` is its fingerprint."""
    # What was not asked for is left out, so that a later release can add options.
    settings = {
        field.name: value
        for field in fields(options)
        if repr(value := _plain(getattr(options, field.name))) != repr(_plain(field.default))
        and field.name not in _NO_SETTINGS
    }
    if options.scale == (model.scale, model.scale):
        del settings["scale"]
    if model.device != CPU:
        settings["device"] = model.device.kind
    settings["ibp_iterations"] = int(iteration_counts(model, options)[-1])
    return {
        "pixel_version": PIXEL_VERSION,
        "source": source,
        "model": model.identity,
        "settings": settings,
    }


def _plain(value: Any) -> Any:
    """As a value that JSON gives back, and that equals itself, which NaN does not."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Place):
        return digest(value[:3])
    if isinstance(value, tuple | list):
        return ",".join(repr(_plain(part)) for part in value)
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else str(value)


def is_outdated(job: Entry) -> bool:
    """Whether a fingerprint is from a release whose tiles this one cannot go on from."""
    return job.get("pixel_version", 1) < PIXEL_VERSION


def differences(before: Entry, now: Entry) -> str:
    """Between two fingerprints, in words."""
    old, new = ({"device": CPU.kind} | job["settings"] for job in (before, now))
    changed = (n for n in old | new if repr(old.get(n)) != repr(new.get(n)))  # False is not 0.
    changes = [f"{name} was {old.get(name, 'not set')}" for name in changed]
    if before["model"] != now["model"]:
        changes.insert(0, f"the model, with its settings, was {before['model']}")
    if before["source"] != now["source"]:
        changes.insert(0, "the source has changed")
    if before["pixel_version"] != now["pixel_version"]:
        changes = ["it was begun by a newer dasksr, whose pixels differ"]
    return "; ".join(changes)
