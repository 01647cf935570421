"""The ``dasksr upscale`` that makes what is on screen."""

import os
import shlex
from typing import Any

import numpy as np

from dasksr.core.location import Url, as_location
from dasksr.core.window import Window
from dasksr.models import BUILTIN_NAMES, DEFAULT_MODEL, Model
from dasksr.stages.upscaled import Upscaled

#: The keywords that the command line lacks.
PYTHON_ONLY = ("taper", "neighbors", "effort")


def command_for(
    src: Any, keywords: dict[str, Any], image: Upscaled, window: Window
) -> dict[str, Any]:
    """For a window of ``image`` as it is stored. ``keywords`` are as the user gave them."""
    taken = ("model", *vars(image.options), *image.model.run_time_settings)
    given = {name: value for name, value in keywords.items() if value is not None and name in taken}
    grid, remarks = image.grid, []
    if given.pop("size", None):  # With a region, it would be the size of the region.
        given["scale"] = grid.rows.scale, grid.columns.scale
    if "ibp_tolerance" in given and not grid.depth:  # A region alone could settle on another count.
        given["ibp_iterations"] = image.counts[-1]
        del given["ibp_tolerance"]
    if "like" in given or image.metadata.pages:
        cause = "--like sets the extent" if "like" in given else "its pages differ"
        remarks.append(f"This enlarges the whole image, since {cause}.")
    else:
        rows, columns = grid.rows.nearest(window.slices[0]), grid.columns.nearest(window.slices[1])
        given["region"] = columns[0], rows[0], np.ptp(columns) + 1, np.ptp(rows) + 1

    source = as_location(src).absolute()
    stem = source.name.partition(".")[0].lstrip("-") or "image"
    suffix = ".ome.tif" if image.metadata.ome_xml or image.metadata.ngff else ".tif"
    words: list[Any] = ["dasksr", "upscale", source, f"{stem}-region{suffix}"]
    for name, value in given.items():
        try:
            words += _option(name, value)
        except TypeError:
            remarks.append(f"It lacks {name}, which the command line cannot give as Python did.")
    if any(isinstance(word, Url) and str(word) != word.text for word in words):
        remarks.append("The login and the query of a URL are left out, as they may be secret.")
    return {"command": shlex.join(map(str, words)), "remarks": remarks}


def _option(name: str, value: Any) -> list[Any]:
    """With absolute paths. It raises TypeError for what has no words, as an array has not."""
    flag = f"--{name.replace('_', '-')}"
    if name in PYTHON_ONLY or (name == "psf" and not isinstance(value, str | os.PathLike)):
        raise TypeError
    if isinstance(value, bool):
        return [flag] if value else ["--no-labels"] * (name == "labels")
    if name == "model" and value in BUILTIN_NAMES:
        return [] if value == DEFAULT_MODEL else [flag, value]
    if name in ("model", "like", "guide") or (name == "psf" and os.path.isfile(value)):  # noqa: PTH113
        value = value.path if isinstance(value, Model) else value
        files = value if isinstance(value, list | tuple) else [value]
        return [word for file in files for word in (flag, as_location(file).absolute())]
    if name == "dtype":
        return [flag, np.dtype(value).name]
    return [flag, ",".join(map(str, np.ravel(np.array(value, object))))]
