"""What the attributes of Zarr, xarray and GDAL say of an array's values, by the CF conventions."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.gaps import exact_number
from dasksr.core.layout import Layout

Attributes = Mapping[Any, Any]
_GEOGRAPHIC = r"(?i)(nav_|x)?(lon(s|g|gitudes?)?|lat(s|itudes?)?)(_\w{1,3})?"
_BY_UNITS = {"X": r"(?i)degrees?_?e(ast)?", "Y": r"(?i)degrees?_?n(orth)?"}
_BY_STANDARD_NAME = {
    "X": r"(grid_)?longitude|projection_x_.*coordinate",
    "Y": r"(grid_)?latitude|projection_y_.*coordinate",
}


def declared(layout: Layout, attributes: Attributes, encoding: Attributes | None = None) -> Layout:
    """With the missing values, range and classes that are stated. ``encoding`` is xarray's."""
    marks = [m for m in dict.fromkeys([layout.nodata, *marks_in(attributes)]) if m is not None]
    return replace(
        layout,
        nodata=marks[0] if marks else None,
        other_nodata=tuple(marks[1:]),
        valid_range=_valid_range(layout.dtype, attributes, encoding or {}) or layout.valid_range,
        labels=layout.labels or holds_classes(attributes),
    )


def marks_in(attributes: Attributes) -> list[float]:
    """The values that stand for missing data."""
    names = ("_FillValue", "missing_value", "nodata")
    return [mark for name in names for mark in numbers(attributes.get(name))]


def holds_classes(attributes: Attributes) -> bool:
    return "flag_values" in attributes or "flag_masks" in attributes


def packing(attributes: Attributes) -> tuple[float, float]:
    """What stored values are multiplied by, and what is then added."""
    gain, offset = (numbers(attributes.get(name)) for name in ("scale_factor", "add_offset"))
    return [*gain, 1][0] or 1, [*offset, 0][0]


def letter_for(name: str, attributes: Attributes) -> str | None:
    """Which axis a coordinate runs along, by what it declares or else by its name."""
    for letter in "XY":
        if (
            str(attributes.get("axis")).upper() == letter
            or re.fullmatch(_BY_UNITS[letter], str(attributes.get("units")))
            or re.fullmatch(_BY_STANDARD_NAME[letter], str(attributes.get("standard_name")))
        ):
            return letter
    return letter_of(name)


def is_in_degrees(attributes: Attributes) -> bool:
    return str(attributes.get("units", "")).lower().startswith("deg")


def is_geographic(name: str, attributes: Attributes) -> bool:
    """Whether a variable holds latitudes or longitudes."""
    units = str(attributes.get("units", "degrees"))
    return (
        attributes.get("standard_name") in ("latitude", "longitude")
        or any(re.fullmatch(pattern, units) for pattern in _BY_UNITS.values())
        or (bool(re.fullmatch(_GEOGRAPHIC, name)) and units.lower().startswith("deg"))
    )


def numbers(value: Any) -> list[float]:
    """GDAL gives a list as text. What holds no numbers, such as "none", says nothing."""
    parts = re.findall(r"[^\s,{}\[\]]+", value) if isinstance(value, str) else np.ravel(value)
    with suppress(ValueError, TypeError):
        return [*map(exact_number, parts)]
    return []


def _valid_range(
    dtype: np.dtype, attributes: Attributes, encoding: Attributes
) -> tuple[float, float] | None:
    """In the units of the values at hand. CF gives a range in the type of what it is meant for."""
    stated = numbers(attributes.get("valid_range"))
    if len(stated) != 2:
        stated = [*numbers(attributes.get("valid_min")), -math.inf][:1]
        stated += [*numbers(attributes.get("valid_max")), math.inf][:1]
    if not stated[0] < stated[1] or stated == [-math.inf, math.inf]:
        return None
    is_whole = all(isinstance(end, int) or math.isinf(end) for end in stated)
    if {"scale_factor", "add_offset"} & {*encoding} and dtype.kind == "f":
        if is_whole or np.dtype(encoding.get("dtype", "i2")).kind == "f":
            ends = np.array(stated, dtype)  # Step by step as xarray unpacks, so that ends match.
            ends *= encoding.get("scale_factor", 1)
            ends += encoding.get("add_offset", 0)
            stated = ends.tolist()
    elif dtype.kind != "f" and not is_whole:
        gain, offset = packing(attributes)
        stated = [round((end - offset) / gain, 3) for end in stated]
    return min(stated), max(stated)
