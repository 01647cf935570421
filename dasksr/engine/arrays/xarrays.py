"""Upscaling xarray's objects."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dasksr.core import axes
from dasksr.core.errors import InputError
from dasksr.core.grid import Place
from dasksr.core.image import ArrayImage, Image, check_dtype
from dasksr.core.layout import Layout
from dasksr.core.metadata import cf
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.engine.arrays.containers import Enlarge
from dasksr.engine.arrays.coordinates import (
    Resampler,
    axis_of,
    coordinate_variables,
    georeferencing,
    is_declared_position,
)
from dasksr.models import Model
from dasksr.stages.meaning import as_told, names_stains
from dasksr.stages.places import place_of
from dasksr.stages.stage import Unread
from dasksr.stages.target import like_of, plan_grid
from dasksr.version import __version__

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


def upscale_xarray(image: Any, meaning: Options, model: Model, enlarge: Enlarge) -> tuple[Any, Any]:
    """Of a Dataset, each picture with both spatial dimensions. Its reports come as a dict."""
    if isinstance(image, xr.Dataset) and not image.data_vars:
        raise InputError("the Dataset has no variables")
    is_single = isinstance(image, xr.DataArray)
    spatial = spatial_dimensions([image] if is_single else [*image.data_vars.values()], meaning)
    if meaning.bands:
        image, meaning = _with_bands(image, spatial, meaning)
    if like := like_of(described(image, "array", spatial), meaning):
        image = _turned_like(image, spatial, like)
    whole = described(image, "array", spatial)
    full, window = plan_grid(whole, meaning, model.scale)
    dimensions = [
        *spatial,
        *(d for d in image.sizes if full.depth and str(d) == whole.metadata.name),
    ]
    resample = Resampler(image, dimensions, full.cut(window), like)
    coordinates = {name: resample(array) for name, array in image.coords.items()}
    for dimension, centres in zip(spatial, like.centres if like else (), strict=False):
        if dimension in coordinates:
            # Copy the exact values, or xarray would not align the result with ``like``.
            coordinates[dimension] = coordinates[dimension].copy(data=centres)
    if is_single:
        check_dtype("array", image.dtype)
        variables, positions = (
            {image.name: image},
            {image.name} if is_declared_position(image) else set(),
        )
    else:
        variables, positions = dict(image.data_vars), coordinate_variables(image)
    enlarged, reports = {}, {}
    for name, array in variables.items():
        if {*spatial} <= {*array.dims} and array.dtype.kind in "uif" and name not in positions:
            enlarged[name], reports[name] = _upscale_variable(
                array, spatial, meaning, whole, enlarge
            )
            enlarged[name].attrs = resample.attributes(array.attrs) | enlarged[name].attrs
        else:
            enlarged[name] = resample(array)
    attributes = resample.attributes(image.attrs) | (
        enlarged[image.name].attrs if is_single else {}
    )
    attributes["dasksr"] = f"dasksr {__version__}, {model!r}"
    if not is_single:
        return xr.Dataset(enlarged, coordinates, attributes), reports
    result = xr.DataArray(enlarged[image.name], coordinates, name=image.name, attrs=attributes)
    result.encoding, result.name = enlarged[image.name].encoding, image.name
    return result, reports.get(image.name)


def described(image: Any, name: str, spatial: tuple[Hashable, Hashable]) -> Image:
    """Its axes of space and where they lie, as a file would state them. It has no pixels.

    It is named after its dimension of depth.
    """
    arrays = [image] if isinstance(image, xr.DataArray) else [*image.data_vars.values()]
    rows, columns = spatial
    others = [d for d in image.sizes if d not in (rows, columns)]
    declared = [d for d in others if image[d].attrs.get("axis") == "Z"]
    unnamed = [d for d in others if str(d).startswith("dim_") and d == arrays[0].dims[-3:][0]]
    depth = (declared or axes.named("Z", others) or unnamed)[:1]
    dimensions = dict(zip("XYZ", (columns, rows, *depth), strict=False))
    grid = {letter: axis for letter, d in dimensions.items() if (axis := axis_of(image, d))}
    found = Unread(
        Layout(tuple(image.sizes[d] for d in (*depth, rows, columns)), np.dtype("u1")), name
    )
    names = ("z",) * len(depth) + ("y", "x")
    found.metadata = Metadata(
        axes=names,
        grid=grid,
        zarr_attributes=georeferencing(image, grid),
        name=str(depth[0]) if depth else None,
    )
    return found


def place_of_xarray(image: Any) -> Place:
    arrays = [image] if isinstance(image, xr.DataArray) else [*image.data_vars.values()]
    spatial = spatial_dimensions(arrays, Options())
    place = place_of(described(image, "like", spatial), "like")
    return place._replace(coordinates=tuple(image[d].values for d in spatial if d in image.coords))


def _turned_like(image: Any, spatial: tuple[Hashable, Hashable], like: Place) -> Any:
    """Latitudes may run either way."""
    for dimension, step in zip(spatial, (like.transform[4], like.transform[0]), strict=True):
        if (axis := axis_of(image, dimension)) and axis.step * step < 0:
            image = image.isel({dimension: slice(None, None, -1)})
    return image


def _with_bands(
    image: Any, spatial: tuple[Hashable, Hashable], meaning: Options
) -> tuple[Any, Options]:
    others = [d for d in image.sizes if d not in spatial]
    named = [d for d in others if axes.letter_of(d, "CS")]
    if len(found := named or others) != 1:
        raise InputError("array: it is unclear which dimension holds the bands; use isel")
    if max(meaning.bands) > (count := image.sizes[found[0]]):
        raise InputError(f"array: has no band {max(meaning.bands)}; the last is {count}")
    picked = [number - 1 for number in meaning.bands]
    image = image.isel({found[0]: picked})
    if isinstance(names := image.attrs.get("long_name"), tuple | list) and len(names) == count:
        image = image.assign_attrs(long_name=tuple(names[n] for n in picked))
    is_colour = count == 3 and picked == [0, 1, 2]
    return image, replace(meaning, color=meaning.color or (None if is_colour else "bands"))


def spatial_dimensions(arrays: list[xr.DataArray], meaning: Options) -> tuple[Hashable, Hashable]:
    """By their names or CF's axis attribute, and failing those by position, as in a bare array."""

    def find(array: xr.DataArray, letter: str) -> list[Hashable]:
        declared = [d for d in array.dims if array[d].attrs.get("axis") == letter]
        return declared or axes.named(letter, array.dims)

    arrays = sorted(arrays, key=lambda array: array.size, reverse=True)
    for array in arrays:
        if (rows := find(array, "Y")) and (columns := find(array, "X")):
            return rows[0], columns[0]
    layout = Layout.of_array(arrays[0], "array", meaning.channel_axis, meaning.alpha)
    first, second = layout.spatial_axes
    return arrays[0].dims[first], arrays[0].dims[second]


def _upscale_variable(
    array: xr.DataArray,
    spatial: tuple[Hashable, Hashable],
    meaning: Options,
    whole: Image,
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
        names = array.attrs.get("long_name")
        names = names if isinstance(names, tuple | list) else []
        if names_stains(names) or names_stains(
            [n for n in array[channels].values.tolist() if isinstance(n, str)]
        ):
            layout = replace(layout, joined="network")
    layout = as_told("array", cf.declared(layout, array.attrs, array.encoding), meaning)
    letters = dict.fromkeys(axes.named("C", others), "c")
    names = tuple(
        "z" if str(d) == whole.metadata.name else letters.get(d, f"dim {d}") for d in order
    )
    if "z" not in names:  # A Dataset may hold a surface beside its volumes.
        meaning = replace(meaning, scale=meaning.scale and meaning.scale[-2:], isotropic=False)
    source = ArrayImage(pixels, layout, replace(whole.metadata, axes=names))
    result, report = enlarge(source, meaning)
    encoding = {name: value for name, value in array.encoding.items() if name in _KEPT_ENCODING}
    if array.dtype.kind == "f" and np.dtype(encoding.get("dtype", "f4")).kind in "iu":
        result = _packable(result, source, encoding, lambda image: enlarge(image, meaning)[0])
    told = {} if meaning.nodata is None else {"_FillValue": meaning.nodata}
    encoding = {name: value for name, value in encoding.items() if name not in told}
    return xr.Variable(order, result, told, encoding).transpose(*array.dims), report


def _packable(result: Any, source: ArrayImage, encoding: dict[Any, Any], enlarge: Any) -> Any:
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
    # The encoding may be older than the values.
    fits = ((low <= source.array) & (source.array <= high)).astype(np.uint8)
    layout = Layout(fits.shape, fits.dtype, source.layout.channel_axis, nodata=2, labels=True)
    return np.where(
        enlarge(ArrayImage(fits, layout, source.metadata)) == 1, result.clip(low, high), result
    )


def _channel_dimension(array: xr.DataArray, others: list[Hashable], meaning: Options) -> Any:
    """The dimension whose entries are colours, if any. Other bands go on their own."""
    if meaning.channel_axis is not None and others:
        axis = Layout.of_array(array, "array", meaning.channel_axis).channel_axis
        if array.dims[axis or 0] not in others:
            raise InputError(
                f"array: axis {meaning.channel_axis} is {array.dims[axis or 0]}, not channels"
            )
        return array.dims[axis or 0]
    for dimension in others:
        entries = [str(entry).lower() for entry in array[dimension].values[:5]]
        is_named = entries[:3] in (["r", "g", "b"], ["red", "green", "blue"])
        is_last = dimension == array.dims[-1] and not axes.letter_of(dimension, "TZ")
        if array.sizes[dimension] in (3, 4) and (
            is_named or is_last or axes.letter_of(dimension, "S")
        ):
            return dimension
    if meaning.color == "rgb":
        return next((d for d in reversed(others) if array.sizes[d] in (3, 4)), None)
    if meaning.alpha and others:
        return others[-1]
    return None
