"""One variable of a NetCDF or HDF5 file as an image."""

import math
import posixpath
import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dasksr.core.axes import letter_of, named
from dasksr.core.errors import InputError
from dasksr.core.image import Layout, Reader
from dasksr.core.location import Location
from dasksr.core.machine import check_space
from dasksr.core.metadata import cf, geo
from dasksr.core.metadata.netcdf import Description, Variable
from dasksr.core.metadata.record import SAMPLES, Axis, Metadata
from dasksr.core.options import Options
from dasksr.formats.netcdf import placing
from dasksr.formats.netcdf.files import Contents, read_contents
from dasksr.formats.reader import FileImage
from dasksr.formats.record import ALPHAS
from dasksr.formats.series import choose, listed
from dasksr.formats.slab import Slab, slab_bytes

#: Attributes that name the variables which place another.
_REFERENCES = ("coordinates", "grid_mapping", "bounds", "climatology", "formula_terms")
#: A chunk of more frames, or with a longer side, is too dear to decode for each window.
_DEEP, _WIDE = 4, 1024


def _find(variables: dict[str, Variable], beside: str, name: str) -> str | None:
    """As CF says: in the same group, or the nearest one above it."""
    while beside:
        beside = posixpath.dirname(beside)
        if (path := posixpath.normpath(posixpath.join(beside, name)).lstrip("/")) in variables:
            return path
    return None


def _referred(variables: dict[str, Variable], path: str, keys: Any = _REFERENCES) -> list[str]:
    attributes = variables[path].attributes
    names = re.findall(r"[^\s,:]+", " ".join(str(attributes.get(key, "")) for key in keys))
    return [found for name in names if (found := _find(variables, path, name)) and found != path]


def _pictures(variables: dict[str, Variable]) -> list[str]:
    """Those with two named spatial axes come first, and quality flags and the like last."""
    placers = {found for path in variables for found in _referred(variables, path, _REFERENCES[:4])}
    asides = {f for path in variables for f in _referred(variables, path, ["ancillary_variables"])}
    ranks = {}
    for path, each in variables.items():
        name, shape = posixpath.basename(path), each.values.shape
        is_placer = path in placers or cf.is_geographic(name, each.attributes)
        is_placer |= bool(re.search(r"(?i)(^|_)(bnds|bounds|vertices)($|_)", name))
        if each.values.dtype.kind in "uif" and sum(n > 1 for n in shape) > 1 and not is_placer:
            is_map = {"Y", "X"} <= {*_letters(variables, path)}
            is_table = sum(n > 4 for n in shape) < 2
            ranks[path] = not is_map, is_table, path in asides
    return sorted(ranks, key=ranks.__getitem__)


def _letters(variables: dict[str, Variable], path: str) -> list[str | None]:
    def letter(dim: str) -> str | None:
        line = _find(variables, path, dim) if dim else None
        return cf.letter_for(dim, variables[line].attributes if line else {})

    return [*map(letter, variables[path].dims)]


def _companions(variables: dict[str, Variable], path: str) -> dict[str, Variable]:
    dims = variables[path].dims
    found = [line for dim in dims if dim and (line := _find(variables, path, dim))]
    found = [line for line in found if variables[line].dims == (posixpath.basename(line),)]
    found += _referred(variables, path)
    found += [  # A swath's positions are not always listed.
        other
        for other, each in variables.items()
        if cf.is_geographic(posixpath.basename(other), each.attributes)
        and posixpath.dirname(other) == posixpath.dirname(path)
        and {*each.dims} <= {*dims}
    ]
    found += [more for each in found for more in _referred(variables, each)]
    return {
        posixpath.basename(each): variables[each]
        for each in found
        if each != path and all(variables[each].dims) and variables[each].values.dtype.kind != "V"
    }


def _arranged(
    name: str, variable: Variable, letters: list[str | None], options: Options
) -> tuple[list[int], Layout]:
    """The order in which the stored axes are read, and their layout then."""
    values, order = variable.values, list(range(len(letters)))
    if options.channel_axis is not None or options.alpha or not all(variable.dims[-2:]):
        return order, Layout.of_array(values, name, options.channel_axis, options.alpha)
    bands = [axis for axis in order if letters[axis] in ("C", "S")][-1:] * (len(order) > 2)
    spatial = [axis for axis in order if axis not in bands][-2:]
    if "Y" in letters and "X" in letters:
        spatial = [letters.index("Y"), letters.index("X")]
    elif not bands and len(order) > 2 and values.shape[-1] in (3, 4):
        bands, spatial = order[-1:], order[-3:-1]
    is_last = bands == order[-1:]
    order = [axis for axis in order if axis not in spatial + bands]
    order += spatial + bands if is_last else bands + spatial
    layout = Layout(tuple(values.shape[axis] for axis in order), values.dtype)
    if not bands:
        return order, layout
    layout = replace(layout, channel_axis=order.index(bands[0]))
    color = "rgb" if layout.channels == 3 and (is_last or letters[bands[0]] == "S") else "bands"
    color, _, alpha = str(variable.attributes.get("dasksr_channels", color)).partition(" ")
    layout = replace(layout, alpha=alpha if alpha in ALPHAS and layout.channels > 1 else None)
    return order, replace(
        layout, color=color if SAMPLES.get(color, math.inf) <= layout.color_channels else "bands"
    )


def _metadata(contents: Contents, path: str, order: list[int], layout: Layout) -> Metadata:
    variable, companions = contents.variables[path], _companions(contents.variables, path)
    names = dict(zip(layout.spatial_axes, "yx", strict=True)) | {layout.channel_axis: "band"}
    name = posixpath.basename(path)
    names = {at: f"{dim}_" if dim == name else dim for at, dim in names.items()}
    dims = tuple(variable.dims[n] or names.get(at, f"dim_{at}") for at, n in enumerate(order))
    gridded: Any = dict(zip("YX", (dims[axis] for axis in layout.spatial_axes), strict=True))
    frames = layout.frame_names(dims)
    declared = [
        d for d in frames if d in companions and companions[d].attributes.get("axis") == "Z"
    ]
    unnamed = [d for d in frames[-1:] if d.startswith("dim_")]
    gridded |= dict(zip("Z", declared or named("Z", frames) or unnamed, strict=False))
    description = Description(
        name, dims, variable.attributes, companions, contents.attributes, contents.unlimited
    )
    description = replace(description, gridded=gridded)
    tags = placing.tags_of(description, layout)
    is_placed, grid, in_tags = geo.places_pixels(tags), {}, set()
    for letter, dim in gridded.items():
        axis = placing.even_axis(companions.get(dim))
        is_on_map = is_placed and letter != "Z"
        grid[letter] = axis if axis and axis.unit and axis.step > 0 and not is_on_map else Axis()
        if axis and (is_on_map or grid[letter].unit):
            in_tags |= {dim, companions[dim].attributes.get("bounds")}
    if is_placed:
        in_tags.add(str(variable.attributes.get("grid_mapping")))
    lost = [name for name in companions if name not in in_tags and letter_of(name) != "C"]
    words = [f"the coordinates {listed(lost)}"] * bool(lost)
    words += ["the file's attributes"] * bool(contents.attributes)
    description = replace(description, grid=grid, beyond_tags=" and ".join(words))
    axes = dims if all(variable.dims) else None
    return Metadata(axes=axes, geo_tags=tags, grid=grid, name=name, netcdf=description)


def _chosen(location: Location, contents: Contents, wanted: Any) -> tuple[str, tuple[str, ...]]:
    variables = contents.variables
    pictures = _pictures(variables)
    if isinstance(wanted, str):  # Any variable can be asked for by its name.
        pictures += [
            path for path in [wanted.lstrip("/")] if path in variables.keys() - {*pictures}
        ]
    if not pictures:
        raise InputError(f"{location}: has no variable of numbers with two axes longer than 1")
    # NetCDF keeps its variables in their maker's order, but HDF5 in that of the alphabet.
    if wanted is None and len(pictures) > 1 and not contents.is_netcdf:
        raise InputError(f"{location}: holds {listed(pictures)}; name one with --series")
    path, others = choose(location, pictures, wanted)
    if len(variables[path].dims) < 2:
        raise InputError(f"{location}: {path} is no image, as it has fewer than two axes")
    if any(name.startswith("HDFEOS INFORMATION/") for name in variables):
        others += ("the position that HDF-EOS gives",)
    return path, others


class _Transposed:
    def __init__(self, read: Any, order: list[int]) -> None:
        self._read, self._order = read, order

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._read(tuple(key[at] for at in np.argsort(self._order))).transpose(self._order)


class VariableImage(FileImage):
    """Rows come before columns, and in their stored order, whichever way north is."""

    def __init__(self, location: Location, options: Options) -> None:
        contents = read_contents(location)
        path, others = _chosen(location, contents, options.series)
        variable, letters = contents.variables[path], _letters(contents.variables, path)
        self._values, attributes = variable.values, variable.attributes
        if self._values.problem:
            raise InputError(f"{location}: {path} {self._values.problem}")
        self._order, layout = _arranged(str(location), variable, letters, options)
        layout = cf.declared(layout, attributes)
        if layout.nodata is None:
            layout = replace(layout, nodata=self._values.default_fill)
        metadata = replace(_metadata(contents, path, self._order, layout), unread=others)
        super().__init__(location, "NetCDF" if contents.is_netcdf else "HDF5", layout, metadata)
        self.may_hold_classes = self.wide_means_classes = cf.packing(attributes) == (1, 0)
        chunks = self._values.chunks or (1,) * len(layout.shape)
        self._chunk = chunk = replace(layout, shape=tuple(chunks[axis] for axis in self._order))
        self.is_spooled = math.prod(chunk.frames) < _DEEP
        self.random_access = self.is_spooled and max(chunk.bounds.shape) <= _WIDE
        self.band_rows = chunk.bounds.bottom
        is_banded = self.is_spooled and not self.random_access
        across = math.ceil(layout.bounds.right / chunk.bounds.right) if is_banded else 1
        self.held = "its chunks", (1 + across) * chunk.nbytes

    def check_room(self) -> None:
        super().check_room()
        if not self.is_spooled:
            check_space(self.name, slab_bytes(self.layout, self._chunk), None)

    def decoder(self, closing: ExitStack) -> Reader:
        array = _Transposed(closing.enter_context(self._values.open()), self._order)
        if self.is_spooled:
            return partial(self.layout.read, array)
        file = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return Slab(array, self.layout, self._chunk, file).read
