"""What a job was asked to do, and how that differs from an earlier run."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import io
from dasksr.destination import PathLike
from dasksr.engine.jobs.fingerprint import digest
from dasksr.engine.jobs.ledger import Entry
from dasksr.engine.plan import Options
from dasksr.models import Model, load_model


@dataclass(frozen=True)
class Request:
    """All that was asked for, apart from which files."""

    options: Options
    reading: io.SourceOptions
    writing: io.OutputOptions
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
        reading, writing, settings = io.split_options(settings)
        loaded = load_model(model, scale).with_settings(**settings)
        is_saved = not isinstance(model, Model) and Path(model).exists()
        files = (Path(str(model)).absolute(),) if is_saved else ()
        options = Options(loaded, tile, ibp_iterations, ibp_tolerance)
        return cls(options, reading, writing, overwrite, files)

    def fingerprint(self, source: str) -> Entry:
        """All that decides the output, as JSON gives it back. The tile and the workers do not."""
        options, region = self.options, self.reading.region
        settings = asdict(self.reading) | asdict(self.writing)
        settings["region"] = region and ",".join(map(str, region))
        settings["ibp_iterations"] = int(options.most_iterations)
        settings["ibp_tolerance"] = options.ibp_tolerance
        # What was not asked for is left out, so that a later release can add options.
        given = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in settings.items()
            if value is not None and (value is not False or name in ("labels", "pyramid"))
        }
        return {"source": source, "model": repr(options.model), "settings": given}

    @cached_property
    def digest(self) -> str:
        return digest(self.fingerprint(""))


def differences(before: Entry, now: Entry) -> str:
    """Between two fingerprints, in words."""
    old, new = before["settings"], now["settings"]
    changes = [f"{n} was {old.get(n, 'not set')}" for n in old | new if old.get(n) != new.get(n)]
    if before["model"] != now["model"]:
        changes.insert(0, f"the model, with its settings, was {before['model']}")
    if before["source"] != now["source"]:
        changes.insert(0, "the source has changed")
    return "; ".join(changes)
