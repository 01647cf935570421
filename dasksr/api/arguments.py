"""From a public function's arguments to a model and options."""

import os
from typing import Any

from dasksr import formats
from dasksr.api.guides import open_guides
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.grid import Place
from dasksr.core.keywords import Scale, sort_keywords
from dasksr.core.location import as_location
from dasksr.core.options import Options
from dasksr.formats.psf_files import read_psf
from dasksr.models import BUILTIN_NAMES, Model, first_scale, load_model
from dasksr.stages.places import place_of


def options_and_settings(
    scale: Scale, keywords: Any, is_job: bool = True
) -> tuple[Options, dict[str, Any]]:
    if keywords.get("guide") is not None:
        keywords = keywords | {"guide": open_guides(keywords["guide"], is_job)}
    like = keywords.get("like")
    if keywords.get("psf") is not None:
        keywords = keywords | {"psf": read_psf(keywords["psf"])}
    return sort_keywords(
        keywords | {"scale": scale, "like": None if like is None else _place(like)}
    )


def model_and_options(
    scale: Scale, model: Model | PathLike, keywords: Any, is_job: bool = True
) -> tuple[Model, Options]:
    options, settings = options_and_settings(scale, keywords, is_job)
    first = None
    if model in BUILTIN_NAMES and options.scale:
        first = first_scale(str(model), max(options.scale[-2:]))
    return load_model(model, first).with_settings(**settings), options


def _place(like: Any) -> Place:
    if hasattr(like, "coords"):
        from dasksr.engine.arrays.xarrays import place_of_xarray

        return place_of_xarray(like)
    if not isinstance(like, str | os.PathLike):
        raise InputError("like must be a raster's path or an xarray object; for a shape, give size")
    return place_of(formats.open_image(as_location(like)), "like")
