"""Describing an image from any other format as CF asks."""

import json
import re
import warnings
from typing import Any

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.metadata import cf
from dasksr.core.metadata.netcdf import Description, Variable
from dasksr.core.metadata.units import UNITS
from dasksr.formats.gdal.geo_tags import opening_tags
from dasksr.formats.output import Output

_MAPPING = "spatial_ref"
#: What the writer states by itself, or is no longer true.
_REMADE = r"grid_mapping|coordinates|_FillValue|AREA_OR_POINT|NETCDF_.*|_CRS|proj:.*|spatial:.*"
_NUMERIC = r"scale_factor|add_offset|missing_value|valid_(range|min|max)|flag_(values|masks)"


def _dims(output: Output) -> list[str]:
    layout = output.layout
    names = dict(zip(layout.spatial_axes, "yx", strict=True)) | {layout.channel_axis: "band"}
    for axis, name in zip(layout.frame_axes, layout.frame_names(output.metadata.axes), strict=True):
        name = {"T": "time", "Z": "z", "C": "channel"}.get(name, name)
        names[axis] = name if name.isidentifier() and name not in names.values() else f"dim_{axis}"
    return [names[axis] for axis in range(len(layout.shape))]


def _as_attributes(items: dict[str, Any]) -> dict[str, Any]:
    """GDAL's items are text, even where CF wants numbers."""
    attributes = {}
    for name, value in items.items():
        if re.fullmatch(_NUMERIC, name) and (numbers := cf.numbers(value)):
            value = np.array(numbers)[0 if len(numbers) == 1 else slice(None)]
        elif not isinstance(value, str | int | float):
            value = json.dumps(value)
        if not re.fullmatch(_REMADE, name):
            attributes[re.sub(r"[^\w.#-]", "_", name)] = value
    return attributes


def _placed(output: Output, dataset: Any) -> dict[str, Variable]:
    import pyproj

    a, b, c, d, e, f = dataset.transform[:6]
    if b or d or dataset.transform.is_identity:
        raise output.cannot_hold("a rotated grid, control points or RPCs", "write .tif instead")
    axes = {n: {"axis": n, "standard_name": f"projection_{n.lower()}_coordinate"} for n in "XY"}
    mapping = {}
    if dataset.crs:
        crs = pyproj.CRS.from_wkt(dataset.crs.to_wkt(version="WKT2_2019"))
        with warnings.catch_warnings(action="ignore"):  # What CF has no term for is in the WKT.
            mapping = crs.to_cf() | {"spatial_ref": dataset.crs.to_wkt()}
        axes |= {each["axis"]: each for each in crs.cs_to_cf()}
        for each in axes.values():
            each |= {"units": "m"} if each.get("units") == "metre" else {}
    mapping["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
    height, width = output.layout.bounds.shape
    return {
        "y": Variable(("y",), axes["Y"], f + e * (np.arange(height) + 0.5)),
        "x": Variable(("x",), axes["X"], c + a * (np.arange(width) + 0.5)),
        _MAPPING: Variable((), mapping, np.array(0, np.int32)),
    }


def _of_bands(output: Output, dataset: Any) -> tuple[Output, dict[str, Any]]:
    """One variable has one set of attributes for all of its bands."""
    bands = range(output.layout.color_channels)
    packings = {(dataset.scales[n], dataset.offsets[n]) for n in bands}
    if len(packings) > 1:
        instead = "write .tif instead, or pick one with --bands"
        raise output.cannot_hold("bands that differ in scale or offset", instead)
    items = [dataset.tags(n + 1) | ({"units": u} if (u := dataset.units[n]) else {}) for n in bands]
    shared = {k: v for k, v in items[0].items() if all(each.get(k) == v for each in items)}
    has_domains = {*dataset.tag_namespaces()} - {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS"}
    if has_domains or any(each != shared for each in items):
        output = output.dropping("GDAL's items for single bands or other domains")
    attributes = _as_attributes(dataset.tags() | shared)
    if (packing := packings.pop()) != (1, 0):
        attributes |= {"scale_factor": packing[0], "add_offset": packing[1]}
    if any(dataset.descriptions):
        attributes["long_name"] = [name or "" for name in dataset.descriptions]
    return output, attributes


def described(output: Output) -> tuple[Output, Description]:
    layout, metadata, dims = output.layout, output.metadata, _dims(output)
    attributes, companions = _as_attributes(metadata.zarr_attributes), {}
    for dim, length in zip(dims, layout.shape, strict=True):
        along = metadata.grid.get(letter_of(dim) or "")
        if along and along.unit in UNITS:
            centres = along.centre + along.step * np.arange(length)
            companions[dim] = Variable((dim,), {"units": along.unit}, centres)
        elif letter_of(dim) == "C":
            companions[dim] = Variable((dim,), {}, np.arange(1, length + 1, dtype=np.int32))
    if any(channel.name for channel in metadata.channels) and layout.color != "rgb":
        attributes["long_name"] = [channel.name or "" for channel in metadata.channels]
    if metadata.geo_tags:
        with opening_tags(metadata.geo_tags, layout.channels) as dataset:
            output, own = _of_bands(output, dataset)
            attributes |= own
            if metadata.is_georeferenced:
                companions |= _placed(output, dataset)
                attributes["grid_mapping"] = _MAPPING
                output = output.dropping("the RPCs") if dataset.rpcs else output
    return output, Description(
        "image", tuple(dims), attributes, companions, {"Conventions": "CF-1.9"}
    )
