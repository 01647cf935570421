"""Several models that are to be set side by side."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import local_path
from dasksr.core.options import Options
from dasksr.models import BUILTIN_NAMES, Model, load_model
from dasksr.stages.upscaled import Upscaled

Models = Model | PathLike | Iterable[Model | PathLike]


def listed(models: Models) -> list[Model | PathLike]:
    several = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    if not several:
        raise InputError("no models were given")
    return list(dict.fromkeys(several))


def baseline(source: Image, options: Options, usual_scale: int | None = None) -> Upscaled:
    """Plain Lanczos, on the grid that the options ask for."""
    plain = replace(options, ibp_iterations=0, ibp_tolerance=None, psf=None, noise=None)
    return Upscaled(source, load_model("lanczos", usual_scale), plain).unguided()


def load_contenders(
    models: Iterable[Model | PathLike], scale: int | None, **settings: Any
) -> dict[str, Model]:
    """By their shortest names, and all at one scale, which a trained model may set.

    Each takes those of the settings that it has.
    """
    loaded = {}
    for model in sorted(models := list(models), key=lambda model: model in BUILTIN_NAMES):
        loaded[model] = load_model(model, scale)
        scale = loaded[model].scale
    takes = {model: loaded[model].run_time_settings for model in models}
    unknown = settings.keys() - set().union(*takes.values())  # The first model refuses these.
    names = [repr(m) if isinstance(m, Model) else local_path(m).absolute().name for m in models]
    contenders: dict[str, Model] = {}
    for model, name in zip(models, names, strict=True):
        name = name if names.count(name) == 1 else str(model)
        own = {key: value for key, value in settings.items() if key in (*takes[model], *unknown)}
        contenders[name] = loaded[model].with_settings(**own)
    return contenders
