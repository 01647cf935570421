"""What the attributes of Zarr, xarray and GDAL say of an array's values, by the CF conventions."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.gaps import exact_number
from dasksr.core.image import Layout

Attributes = Mapping[Any, Any]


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
    return [mark for name in names for mark in _numbers(attributes.get(name))]


def holds_classes(attributes: Attributes) -> bool:
    return "flag_values" in attributes or "flag_masks" in attributes


def _numbers(value: Any) -> list[float]:
    """GDAL gives a list as text. What holds no numbers, such as "none", says nothing."""
    parts = re.findall(r"[^\s,{}\[\]]+", value) if isinstance(value, str) else np.ravel(value)
    with suppress(ValueError, TypeError):
        return [*map(exact_number, parts)]
    return []


def _valid_range(
    dtype: np.dtype, attributes: Attributes, encoding: Attributes
) -> tuple[float, float] | None:
    """In the units of the values at hand. CF gives a range in the type of what it is meant for."""
    stated = _numbers(attributes.get("valid_range"))
    if len(stated) != 2:
        stated = [*_numbers(attributes.get("valid_min")), -math.inf][:1]
        stated += [*_numbers(attributes.get("valid_max")), math.inf][:1]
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
        gain = [*_numbers(attributes.get("scale_factor")), 1][0] or 1
        offset = [*_numbers(attributes.get("add_offset")), 0][0]
        stated = [round((end - offset) / gain, 3) for end in stated]
    return min(stated), max(stated)
