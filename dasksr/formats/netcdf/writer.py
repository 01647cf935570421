"""Writing NetCDF-4, a chunk at a time."""

from typing import Any

import h5netcdf
import h5py
import numpy as np

from dasksr.core.gaps import as_marker
from dasksr.core.metadata.netcdf import Description, Variable, fresh, strips
from dasksr.formats.netcdf.files import DEFAULT_FILLS, TYPED
from dasksr.formats.spooled_writer import SpooledWriter

_CHUNK = 512


def _set(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        # Many programs read only attributes of characters, and not those of strings.
        is_chars = isinstance(value, str) and value and value.isascii()
        value = int(value) if isinstance(value, bool) else value
        target.attrs[name] = np.bytes_(value) if is_chars else value


def _in_dtype(value: Any, dtype: np.dtype) -> Any:
    """If that changes no number. CF takes a range of floats to be meant for unpacked values."""
    given = np.asarray(value)
    if given.dtype.kind not in ("uif" if dtype.kind == "f" else "ui"):
        return value
    with np.errstate(over="ignore"):
        cast = given.astype(dtype)
    return cast if dtype.kind == "f" or np.array_equal(cast, given) else value


class NetcdfWriter(SpooledWriter):
    def finish(self) -> None:
        layout, metadata = self.output.layout, self.output.metadata
        description: Description = metadata.netcdf
        sizes = dict(zip(description.dims, layout.shape, strict=True))
        companions = description.moved(metadata.grid, sizes)
        for each in companions.values():
            sizes |= zip(each.dims, each.values.shape, strict=True)
        with h5netcdf.File(str(self.path), "w") as file:
            for dim, length in sizes.items():
                file.dimensions[dim] = None if dim in description.unlimited else length
                if dim in description.unlimited:
                    file.resize_dimension(dim, length)
            _set(file, fresh(description.file_attributes) | {"dasksr": metadata.software})
            for name, each in companions.items():
                self._write_companion(file, name, each)
            self._write_image(file, description, {*companions})

    def _write_companion(self, file: Any, name: str, companion: Variable) -> None:
        values, attributes = companion.values, dict(companion.attributes)
        is_text = values.dtype.kind == "O" or (
            values.dtype.kind == "S" and values.dtype.itemsize > 1
        )
        dtype = h5py.string_dtype() if is_text else values.dtype
        fill = attributes.pop("_FillValue", None)
        fill = fill if values.dtype.kind in "uif" else None
        variable = file.create_variable(name, companion.dims, dtype, fillvalue=fill)
        _set(variable, attributes)
        for key in strips(values.shape) if values.shape else [...]:
            variable[key] = values[key].astype(dtype)

    def _write_image(self, file: Any, description: Description, names: set[str]) -> None:
        layout, attributes = self.output.layout, self._attributes(description, names)
        bands = [axis for axis in [layout.channel_axis] if axis is not None]
        # GDAL takes the last two axes for rows and columns.
        dims = [
            description.dims[axis] for axis in (*layout.frame_axes, *bands, *layout.spatial_axes)
        ]
        chunks = (*[1] * (len(dims) - 2), *(min(_CHUNK, n) for n in layout.bounds.shape))
        is_deflated = self.output.options.compression == "deflate"
        codec = (
            {"compression": "gzip", "compression_opts": 1, "shuffle": True} if is_deflated else {}
        )
        marker = as_marker(layout.nodata, layout.dtype)
        variable = file.create_variable(
            description.name, dims, layout.dtype, fillvalue=marker, chunks=chunks, **codec
        )
        is_unstated = "_FillValue" not in description.attributes and description.gridded
        if is_unstated and marker is not None and marker == DEFAULT_FILLS.get(layout.dtype.name):
            del variable.attrs["_FillValue"]  # Or xarray would turn whole numbers into floats.
        _set(variable, attributes)
        for index in np.ndindex(layout.frames):
            for window in layout.bounds.split(_CHUNK):
                pixels = np.moveaxis(self.read(index, window), -1, 0)
                variable[(*index, ..., *window.slices)] = pixels if bands else pixels[0]

    def _attributes(self, description: Description, names: set[str]) -> dict[str, Any]:
        layout, gain = self.output.layout, self.output.metadata.value_gain
        remade = "_FillValue|dasksr_channels|ancillary_variables|cell_measures"
        attributes = fresh(description.attributes, remade)
        listed = (
            each.rpartition("/")[2] for each in str(attributes.pop("coordinates", "")).split()
        )
        if kept := " ".join(each for each in listed if each in names):
            attributes["coordinates"] = kept
        if gain != 1 and "scale_factor" in attributes:
            attributes["scale_factor"] = attributes["scale_factor"] / gain
        if layout.color != "bands" or layout.alpha:
            attributes["dasksr_channels"] = f"{layout.color} {layout.alpha or ''}".strip()
        return {k: _in_dtype(v, layout.dtype) if k in TYPED else v for k, v in attributes.items()}
