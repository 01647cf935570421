"""Upscaling xarray's objects, with their coordinates moved to the new pixel centres."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from dasksr.engine.arrays.containers import Enlarge
from dasksr.errors import DasksrError, blaming
from dasksr.imaging.window import Window
from dasksr.io import cf, geo
from dasksr.io.image import ArrayImage, Layout, check_dtype
from dasksr.io.options import SourceOptions
from dasksr.models import Model
from dasksr.version import __version__

_ROWS = ("y", "lat", "latitude", "row", "rows", "northing", "height")
_COLUMNS = ("x", "lon", "longitude", "column", "columns", "col", "easting", "width")
_COLORS = ("rgb", "rgba", "s")
#: These parts of an encoding say what the values mean. The rest is about the old storage.
_KEPT_ENCODING = (
    "_FillValue",
    "missing_value",
    "dtype",
    "_Unsigned",
    "scale_factor",
    "add_offset",
    "grid_mapping",
)


def upscale_xarray(
    image: Any, meaning: SourceOptions, model: Model, enlarge: Enlarge
) -> tuple[Any, Any]:
    """Of a Dataset, each variable with both spatial dimensions. Its reports come as a dict."""
    is_single = isinstance(image, xr.DataArray)
    variables = {image.name: image} if is_single else dict(image.data_vars)
    if not variables:
        raise DasksrError("the Dataset has no variables")
    spatial = _spatial_dimensions(list(variables.values()), meaning)
    area, scale = Window.covering(tuple(image.sizes[d] for d in spatial)), model.scale
    attributes = geo.enlarged_attributes(image.attrs, scale, area)
    attributes["dasksr"] = f"dasksr {__version__}, {model!r}"
    coordinates = {name: _resampled(c, spatial, scale, area) for name, c in image.coords.items()}
    _fill_single_steps(coordinates, image, spatial, scale)
    if is_single:
        check_dtype("array", image.dtype)
    enlarged, reports = {}, {}
    for name, array in variables.items():
        if {*spatial} <= {*array.dims} and array.dtype.kind in "uif":
            enlarged[name], reports[name] = _upscale_variable(array, spatial, meaning, enlarge)
            enlarged[name].attrs = geo.enlarged_attributes(array.attrs, scale, area)
        else:
            enlarged[name] = _resampled(array, spatial, scale, area)
    for dimension in {*spatial} & {*image.coords}:  # CF's cell bounds must narrow as well as move.
        name = (image[dimension].attrs | image[dimension].encoding).get("bounds")
        for group in (g for g in (coordinates, enlarged) if name in g):
            middle = group[name].mean(group[name].dims[-1:])
            group[name].data = ((group[name] - middle) / scale + middle).data
    if not is_single:
        return xr.Dataset(enlarged, coordinates, attributes), reports
    result = xr.DataArray(enlarged[image.name], coordinates, name=image.name, attrs=attributes)
    result.encoding = enlarged[image.name].encoding
    return result, reports[image.name]


def _spatial_dimensions(
    arrays: list[xr.DataArray], meaning: SourceOptions
) -> tuple[Hashable, Hashable]:
    """By their names or CF's axis attribute, and failing those by position, as in a bare array."""

    def find(array: xr.DataArray, names: tuple[str, ...], axis: str) -> list[Hashable]:
        named = [d for name in names for d in array.dims if str(d).lower() == name]
        return [d for d in array.dims if array[d].attrs.get("axis") == axis] or named

    arrays = sorted(arrays, key=lambda array: array.size, reverse=True)
    for array in arrays:
        if (rows := find(array, _ROWS, "Y")) and (columns := find(array, _COLUMNS, "X")):
            return rows[0], columns[0]
    layout = Layout.of_array(arrays[0], "array", meaning.channel_axis, meaning.alpha)
    first, second = layout.spatial_axes
    return arrays[0].dims[first], arrays[0].dims[second]


def _upscale_variable(
    array: xr.DataArray,
    spatial: tuple[Hashable, Hashable],
    meaning: SourceOptions,
    enlarge: Enlarge,
) -> tuple[xr.Variable, Any]:
    others = [d for d in array.dims if d not in spatial]
    channels = _channel_dimension(array, others, meaning)
    order = [*(d for d in others if d != channels), *spatial]
    if channels is None:
        pixels = array.variable.transpose(*order).data
        layout = Layout(pixels.shape, array.dtype)
    else:
        pixels = array.variable.transpose(*order, channels).data
        order.append(channels)
        is_rgba = str(channels).lower() == "rgba" and array.sizes[channels] == 4
        layout = Layout.of_array(pixels, "array", -1, meaning.alpha or is_rgba)
    with blaming("array", "its mark for missing values is not a number"):
        nodata = cf.nodata(array.attrs)
    is_labels = bool(meaning.labels) or cf.holds_classes(array.attrs)
    result, report = enlarge(
        ArrayImage(pixels, layout=replace(layout, nodata=nodata, labels=is_labels))
    )
    encoding = {name: value for name, value in array.encoding.items() if name in _KEPT_ENCODING}
    if array.dtype.kind == "f" and np.dtype(encoding.get("dtype", "f4")).kind in "iu":
        result = _packable(result, pixels, encoding)
    return xr.Variable(order, result, encoding=encoding).transpose(*array.dims), report


def _packable(result: Any, source: Any, encoding: dict[Any, Any]) -> Any:
    """Saved as the integers that it came from, an overshoot would wrap round or become nodata."""
    dtype = np.dtype(encoding["dtype"])
    fill = encoding.get("_FillValue", encoding.get("missing_value"))
    if encoding.get("_Unsigned") == "true":
        stored, dtype = dtype, np.dtype(f"u{dtype.itemsize}")
        fill = fill and np.array(fill).astype(stored).view(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = np.array([low + bool(np.any(fill == low)), high - bool(np.any(fill == high))], float)
    ends = ends * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
    low, high = np.sort(ends).astype(result.dtype)
    fits = (low <= source) & (source <= high)  # The encoding may be older than the values.
    for axis, length in enumerate(source.shape):
        fits = fits.repeat(result.shape[axis] // length, axis)
    fits = fits.rechunk(result.chunks) if hasattr(result, "dask") else fits
    return np.where(fits, result.clip(low, high), result)


def _channel_dimension(array: xr.DataArray, others: list[Hashable], meaning: SourceOptions) -> Any:
    """The dimension whose entries are colours, if any. Other bands go on their own."""
    if meaning.channel_axis is not None and others:
        axis = Layout.of_array(array, "array", meaning.channel_axis).channel_axis
        if array.dims[axis or 0] not in others:
            raise DasksrError(
                f"array: axis {meaning.channel_axis} is {array.dims[axis or 0]}, not channels"
            )
        return array.dims[axis or 0]
    for dimension in others:
        entries = [str(entry).lower() for entry in array[dimension].values[:5]]
        is_named = entries[:3] in (["r", "g", "b"], ["red", "green", "blue"])
        is_last = dimension == array.dims[-1] and str(dimension).lower() not in ("t", "time", "z")
        if array.sizes[dimension] in (3, 4) and (
            is_named or is_last or str(dimension).lower() in _COLORS
        ):
            return dimension
    if meaning.alpha and others:
        return others[-1]
    return None


def _resampled(
    array: xr.DataArray, spatial: tuple[Hashable, ...], scale: int, area: Window
) -> xr.Variable:
    """Numbers and times are interpolated linearly, and carried on at the ends. The rest repeats."""
    variable = array.variable
    result = variable.to_base_variable()
    units = str(variable.attrs.get("units", "degrees"))
    is_named = str(array.name).lower() in ("lon", "longitude") and units.startswith("deg")
    is_longitude = variable.dtype.kind in "uif" and (is_named or units == "degrees_east")
    for dimension in (d for d in spatial if d in variable.dims):
        length = variable.sizes[dimension]
        positions = (np.arange(length * scale) + 0.5) / scale - 0.5
        if variable.dtype.kind not in "uifmM" or length == 1:
            result = result.isel({dimension: np.arange(length).repeat(scale)})
            continue
        if result.dtype.kind in "uif":
            result = result.astype(np.float64)
        before = np.clip(np.floor(positions).astype(int), 0, length - 2)
        start, end = (result.isel({dimension: before + n}) for n in (0, 1))
        step = end - start
        if is_longitude:  # From 179 to -179 is two degrees east.
            step = step - 360 * (step / 360).round()
        result = start + step * xr.Variable(dimension, positions - before)
    attributes = geo.enlarged_attributes(variable.attrs, scale, area)
    if array.name in spatial and isinstance(attributes.get("resolution"), Real):  # From odc-geo.
        attributes["resolution"] /= scale
    is_same = not {*spatial} & {*variable.dims}
    return xr.Variable(result.dims, result.data, attributes, variable.encoding if is_same else None)


def _fill_single_steps(
    coordinates: dict[Any, Any], image: Any, spatial: tuple[Hashable, ...], scale: int
) -> None:
    """One row or column gives no step, but rioxarray's transform does."""
    for holder in image.coords.values():
        terms = str(holder.attrs.get("GeoTransform", "")).split()
        for dimension, term in zip(spatial, (5, 1), strict=True):
            if len(terms) == 6 and image.sizes[dimension] == 1 and dimension in coordinates:
                offsets = ((np.arange(scale) + 0.5) / scale - 0.5) * float(terms[term])
                old = coordinates[dimension]
                coordinates[dimension] = old.copy(data=image[dimension].values + offsets)
