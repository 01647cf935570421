"""An image's metadata as xarray's names, coordinates and attributes."""

from typing import Any

import numpy as np
import xarray as xr

from dasksr.core.axes import letter_of
from dasksr.core.image import Image
from dasksr.core.metadata import geo
from dasksr.core.metadata.netcdf import fresh


def labelled(image: Image, pixels: Any) -> xr.DataArray:
    layout, metadata = image.layout, image.metadata
    if metadata.netcdf:
        return _as_in_netcdf(image, pixels)
    names = {layout.channel_axis: "band"} | dict(zip(layout.spatial_axes, "yx", strict=True))
    for axis, name in zip(layout.frame_axes, layout.frame_names(metadata.axes), strict=True):
        names[axis] = name.lower() if name and name.lower() not in names.values() else f"dim_{axis}"
    dims = [names[axis] for axis in range(len(layout.shape))]
    coordinates: dict[str, Any] = {}
    labels = [channel.name for channel in metadata.channels]
    for name, length in zip(dims, layout.shape, strict=True):
        along = metadata.grid.get(letter_of(name) or name.upper())
        if along and (along.unit or along.edge is not None):
            units = {"units": along.unit} if along.unit else {}
            coordinates[name] = (name, along.centre + along.step * np.arange(length), units)
        elif letter_of(name) == "C" and len(labels) == length and all(labels):
            coordinates[name] = labels
    attributes = metadata.zarr_attributes | {"dasksr": metadata.software}
    if layout.nodata is not None:
        attributes["_FillValue"] = layout.nodata
    if described := geo.band_names(metadata.geo_tags):
        attributes["long_name"] = tuple(described.get(n, "") for n in range(layout.channels))
    if metadata.is_georeferenced:
        coordinates |= _placed(image)
    return xr.DataArray(pixels, coordinates, dims, attrs=attributes)


def _as_in_netcdf(image: Image, pixels: Any) -> xr.DataArray:
    """Times are decoded, and the values stay as they are stored."""
    own, sizes = image.metadata.netcdf, zip(image.metadata.netcdf.dims, pixels.shape, strict=True)
    coordinates = {
        name: (each.dims, each.values[...], each.attributes)
        for name, each in own.moved(image.metadata.grid, dict(sizes)).items()
        if {*each.dims} <= {*own.dims}
    }
    attributes = fresh(own.attributes, "coordinates") | {"dasksr": image.metadata.software}
    decoded = xr.decode_cf(xr.Dataset(coords=coordinates)).coords
    return xr.DataArray(pixels, decoded, own.dims, own.name, attributes)


def _placed(image: Image) -> dict[str, Any]:
    """As rioxarray reads it."""
    from dasksr.formats.gdal.geo_tags import crs_and_transform

    (wkt, transform), (height, width) = (
        crs_and_transform(image.metadata.geo_tags),
        image.layout.bounds.shape,
    )
    reference, centres = {"crs_wkt": wkt} if wkt else {}, {}
    if transform:
        a, b, c, d, e, f = transform
        reference["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        if not b and not d:
            centres = {
                "x": c + a * (np.arange(width) + 0.5),
                "y": f + e * (np.arange(height) + 0.5),
            }
    return centres | {"spatial_ref": ((), 0, reference)}
