"""The facts that ``dasksr info`` prints."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from dasksr import formats
from dasksr.core.errors import DasksrError
from dasksr.core.image import Image, channel_count
from dasksr.core.location import as_location
from dasksr.core.options import Options
from dasksr.engine.jobs.unfinished import Unfinished
from dasksr.models import BUILTIN_NAMES, is_network, load_model
from dasksr.models.store import holds_model
from dasksr.stages import opening, places


def describe(
    path: str, scale: int | None = None, channel_axis: int | None = None
) -> dict[str, Any]:
    """Of an image, the header and a sample are read. A model is read whole and verified."""
    location = as_location(path)
    is_model = isinstance(location, Path) and (is_network(location) or holds_model(location))
    if path in BUILTIN_NAMES or is_model:
        model = load_model(path, scale)
        groups = model.dictionaries.items()
        return {
            "kind": "model",
            "method": model.method,
            "scale": model.scale,
            "psf": model.degradation.psf,
            "halo": model.halo,
            "atoms": {name: len(pair["details"]) for name, pair in groups} or None,
            "ibp_iterations": model.ibp_iterations,
            "settings": model.settings,
            "training": model.training,
            "hash": model.hash,
        }
    if unfinished := Unfinished(location).describe():
        return unfinished
    image = formats.open_image(location, channel_axis)
    with suppress(DasksrError):  # The header of a damaged or huge file is still worth showing.
        image = opening.open_source(location, Options(channel_axis))
    layout, metadata = image.layout, image.metadata
    per_inch = metadata.resolution and metadata.resolution.per_inch
    width, height = metadata.displayed(layout.bounds.shape)
    return {
        "kind": "image",
        "format": image.format_name,
        "width": width,
        "height": height,
        "channels": channel_count(image),
        "shape": layout.shape,
        "axes": metadata.axes and " ".join(metadata.axes),
        "dtype": layout.dtype.name,
        "color": layout.color,
        "alpha": layout.alpha,
        "nodata": layout.nodata,
        "valid_range": layout.valid_range,
        "labels": layout.labels,
        "class_bands": [band + 1 for band in layout.class_bands] or None,
        "channel_names": [channel.name for channel in metadata.channels if channel.name] or None,
        "spacing": {
            letter.lower(): f"{axis.step:g} {axis.unit}"
            for letter, axis in metadata.grid.items()
            if axis.unit
        }
        or None,
        "orientation": metadata.orientation,
        "pixels_per_inch": per_inch and [round(n, 3) for n in per_inch],
        "icc_profile": metadata.icc_profile is not None,
        "georeferenced": metadata.is_georeferenced,
        **_place(image),
        "not_read": list(metadata.unread) or None,
    }


def _place(image: Image) -> dict[str, Any]:
    """What a user needs to choose a ``--resolution``."""
    facts: dict[str, Any] = {"pixel_size": None, "crs": None, "crs_unit": None}
    if transform := places.transform_of(image):
        from pyproj import CRS

        a, b, _, d, e, _ = transform
        facts["pixel_size"] = [float(f"{math.hypot(*step):.9g}") for step in ((a, d), (b, e))]
        with suppress(DasksrError, RuntimeError):  # The system may be missing, or unknown to PROJ.
            crs = CRS(places.place_of(image, "info").crs)
            facts |= {"crs": crs.name, "crs_unit": crs.axis_info[0].unit_name}
    return facts
