"""From CF's coordinates and grid mapping to GeoTIFF's tags."""

from contextlib import suppress
from typing import Any

import numpy as np
import rasterio

from dasksr.core.errors import InputError
from dasksr.core.layout import Layout
from dasksr.core.metadata import cf
from dasksr.core.metadata.netcdf import Description, Variable, fresh
from dasksr.core.metadata.record import Axis
from dasksr.core.metadata.units import UNIT_NAMES, UNITS
from dasksr.formats.gdal.geo_tags import geo_tags_of

#: How far a coordinate may lie from an even grid, in pixels. A Gaussian grid is within it.
_UNEVEN = 0.02
#: Attributes that name other variables, or that are no item of a band.
_NO_ITEMS = "coordinates|grid_mapping|ancillary_variables|_FillValue|dasksr.*|bidx|ns"


def unit_of(variable: Variable) -> str | None:
    units = str(variable.attributes.get("units", ""))
    return UNIT_NAMES.get(units) or UNIT_NAMES.get(units.lower().removesuffix("s"))


def even_axis(variable: Variable | None) -> Axis | None:
    """If a coordinate is evenly spaced."""
    if not variable or len(variable.dims) != 1 or variable.values.dtype.kind not in "uif":
        return None
    values = variable.unpacked()
    if len(values) < 2:
        return None
    if cf.is_in_degrees(variable.attributes):
        values = np.unwrap(values, period=360)
    # The shortest decimals of a float32 are nearly always what was meant.
    is_rounded = variable.values.dtype == np.float32
    first, last = (float(str(np.float32(n))) if is_rounded else float(n) for n in values[[0, -1]])
    step = (last - first) / (len(values) - 1)
    rounding = 2 * float(np.spacing(np.float32(np.abs(values).max()))) * is_rounded
    error = np.abs(values - np.linspace(first, last, len(values))).max()
    is_even = step and error <= max(_UNEVEN * abs(step), rounding)
    return Axis(step, unit_of(variable), first, first - step / 2) if is_even else None


def _mapping(description: Description) -> dict[str, Any]:
    name = str(description.attributes.get("grid_mapping", "")).partition(":")[0].strip()
    return description.companions[name].attributes if name in description.companions else {}


def _crs(mapping: dict[str, Any], is_in_degrees: bool) -> Any:
    if {"crs_wkt", "spatial_ref", "grid_mapping_name"} & {*mapping}:
        import pyproj

        with suppress(pyproj.exceptions.CRSError, KeyError, ValueError):
            return rasterio.CRS.from_wkt(pyproj.CRS.from_cf(mapping).to_wkt())
        return None
    return rasterio.CRS.from_epsg(4326) if is_in_degrees else None


def _place(description: Description) -> dict[str, Any]:
    """The coordinate system and the transform, as far as they are known."""
    names, mapping = [description.gridded[letter] for letter in "XY"], _mapping(description)
    lines = [description.companions.get(name) for name in names]
    is_in_degrees = all(
        line and cf.is_geographic(name, line.attributes)
        for name, line in zip(names, lines, strict=True)
    )
    crs, (x, y) = _crs(mapping, is_in_degrees), map(even_axis, lines)
    stated = str(mapping.get("GeoTransform", "")).split()
    if x and y:
        is_projected = any(
            str(line and line.attributes.get("standard_name")).startswith("projection_")
            for line in lines
        )
        if not (crs or is_projected):
            return {}
        gain = 1.0
        if crs and crs.is_projected and x.unit:
            gain = UNITS[x.unit][1] / crs.linear_units_factor[1]
        elif lines[0] and str(lines[0].attributes.get("units")).startswith("rad"):
            gain = float(mapping.get("perspective_point_height", 1))  # A satellite's scan angles.
        terms = gain * np.array([x.step, 0, x.edge, 0, y.step, y.edge])
        return {"crs": crs, "transform": rasterio.Affine(*terms)}
    if len(stated) == 6 and not any(lines):
        return {"crs": crs, "transform": rasterio.Affine.from_gdal(*map(float, stated))}
    return {}


def as_text(value: Any) -> str:
    """As GDAL spells an attribute."""
    return str(value) if np.ndim(value) == 0 else "{" + ",".join(map(str, value)) + "}"


def tags_of(description: Description, layout: Layout) -> dict[int, Any]:
    attributes, count = description.attributes, layout.channels
    items = {k: as_text(v) for k, v in fresh(attributes, _NO_ITEMS).items()}

    def tags(place: dict[str, Any]) -> dict[int, Any]:
        with rasterio.open("", "w+", "MEM", 1, 1, count, dtype="uint8", **place) as small:
            small.update_tags(**items)
            small.scales, small.offsets = ([n] * count for n in cf.packing(attributes))
            small.units = [items.get("units", "")] * count
            if isinstance(names := attributes.get("long_name"), list) and len(names) == count:
                small.descriptions = names
            return geo_tags_of(small)

    if place := _place(description):
        with suppress(InputError):  # GeoTIFF lacks some systems. NetCDF keeps them all the same.
            return tags(place)
    return tags({}) if items else {}
