"""A NetCDF variable with all that describes it, and how its coordinates follow the pixels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dasksr.core.metadata import cf

#: Attributes that say what the values are, or where they lie.
_HARMLESS = r"""(?x) units | standard_name | calendar | axis | positive | scale_factor | add_offset
    | valid_(range|min|max) | _FillValue | missing_value | flag_(values|masks|meanings)
    | coordinates | bounds | climatology | formula_terms | grid_mapping(_name)? | cell_methods
    | crs_wkt | spatial_ref | GeoTransform | (sweep|fixed)_angle_axis | Conventions | dasksr_.*"""
#: Attributes that describe the old pixels, or how they were stored.
_STALE = r"""(?x) actual_range | STATISTICS_.* | _ChunkSizes | res | transform
    | geospatial_(lat|lon)_.* | GRIB_(N[xy] | numberOfPoints | .*InDegrees)"""
_STRIP_VALUES = 2**19


def fresh(attributes: Mapping[str, Any], also_stale: str = "") -> dict[str, Any]:
    stale = f"{_STALE}|{also_stale}"
    return {name: value for name, value in attributes.items() if not re.fullmatch(stale, name)}


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    attributes: dict[str, Any]
    #: It has a shape and a dtype, and can be sliced.
    values: Any

    def unpacked(self, key: Any = ...) -> np.ndarray:
        """As floats, with NaN in the gaps."""
        stored = np.asarray(self.values[key])
        marks = np.array(cf.marks_in(self.attributes)).astype(stored.dtype)
        values = np.where(np.isin(stored, marks), np.nan, stored.astype(np.float64))
        gain, offset = cf.packing(self.attributes)
        return values * gain + offset


@dataclass(frozen=True)
class Description:
    name: str
    #: In the order of the image's axes.
    dims: tuple[str, ...]
    attributes: dict[str, Any]
    #: Its coordinates, their bounds and its grid mapping, by name.
    companions: dict[str, Variable] = field(default_factory=dict)
    file_attributes: dict[str, Any] = field(default_factory=dict)
    unlimited: tuple[str, ...] = ()
    #: The source's `Metadata.grid`. An output's then shows where in the source its pixels lie.
    grid: Mapping[str, Any] = field(default_factory=dict)
    #: For each letter of the grid, its dimension.
    gridded: Mapping[str, str] = field(default_factory=dict)
    #: What only NetCDF can hold of all this, in words.
    beyond_tags: str = ""

    def stripped(self) -> Description:
        def harmless(attributes: dict[str, Any]) -> dict[str, Any]:
            is_mapping = "grid_mapping_name" in attributes  # Its numbers define the projection.
            return {
                name: value
                for name, value in attributes.items()
                if re.fullmatch(_HARMLESS, name)
                or (is_mapping and np.asarray(value).dtype.kind in "uif")
            }

        return replace(
            self,
            attributes=harmless(self.attributes),
            file_attributes=harmless(self.file_attributes),
            companions={
                name: replace(each, attributes=harmless(each.attributes))
                for name, each in self.companions.items()
            },
        )

    def picked(self, axis: int, places: Sequence[int]) -> Description:
        """With only these places along an axis."""
        dim = self.dims[axis]
        taken = {
            name: replace(each, values=each.values[...].take(places, each.dims.index(dim)))
            for name, each in self.companions.items()
            if dim in each.dims
        }
        names = self.attributes.get("long_name")  # As rioxarray names bands.
        is_listed = isinstance(names, list) and max(places) < len(names)
        own = {"long_name": [names[n] for n in places]} if is_listed and names else {}
        return replace(self, companions=self.companions | taken, attributes=self.attributes | own)

    def without(self, axis: int) -> Description:
        return replace(self, dims=self.dims[:axis] + self.dims[axis + 1 :])

    def moved(self, grid: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Variable]:
        """The companions, for an image with this grid and these lengths of its dimensions."""
        places = {}
        for letter, dim in self.gridded.items():
            if (old := self.grid[letter]) != (new := grid[letter]):
                ratio = new.step / old.step
                first = (new.centre - old.centre) / old.step
                places[dim] = first + ratio * np.arange(sizes[dim]), ratio
        parents = {each.attributes.get("bounds"): each for each in self.companions.values()}
        moved = {}
        for name, each in self.companions.items():
            if not {*each.dims} & {*places}:
                moved[name] = replace(each, attributes=self._placed(each.attributes, places))
                continue
            values = _Resampled(each, places, parents.get(name))
            stale = "valid_.*|resolution|step|point_spacing"
            if values.is_continuous:
                stale += "|scale_factor|add_offset|_FillValue|missing_value"
            moved[name] = Variable(each.dims, fresh(each.attributes, stale), values)
        return moved

    def _placed(self, attributes: dict[str, Any], places: dict[str, Any]) -> dict[str, Any]:
        """With the transform that GDAL and rioxarray keep in a grid mapping."""
        if len(terms := str(attributes.get("GeoTransform", "")).split()) != 6:
            return attributes
        affine = np.array(terms, float).reshape(2, 3)
        for column, letter in enumerate("XY", 1):
            centres, ratio = places.get(self.gridded.get(letter, ""), ([0], 1))
            affine[:, 0] += affine[:, column] * (centres[0] + (1 - ratio) / 2)
            affine[:, column] *= ratio
        return attributes | {"GeoTransform": " ".join(map(repr, affine.ravel().tolist()))}


class _Resampled:
    """Positions are interpolated linearly, and carried on at the ends. The rest repeats."""

    def __init__(self, source: Variable, places: dict[str, Any], parent: Variable | None) -> None:
        self._source, self._places = source, [places.get(dim) for dim in source.dims]
        described, kind = (parent or source).attributes, source.values.dtype.kind
        is_placing = len(source.dims) == 1 or parent or "scale_factor" in described
        self.is_continuous = kind == "f" or (kind in "ui" and bool(is_placing))
        self.dtype = np.dtype(np.float64) if self.is_continuous else source.values.dtype
        self._turns = cf.letter_for("", described) == "X" and cf.is_in_degrees(described)
        self._is_bounds = parent is not None
        lengths = zip(self._places, source.values.shape, strict=True)
        self.shape = tuple(len(along[0]) if along else length for along, length in lengths)

    def _shortest(self, step: np.ndarray) -> np.ndarray:
        """From 179 to -179 is two degrees east."""
        return step - 360 * np.round(step / 360) if self._turns else step

    def __getitem__(self, key: Any) -> np.ndarray:
        """By a slice for each axis, or whole."""
        key = [slice(None)] * len(self.shape) if key is ... else list(key)
        wanted = {}
        for axis, along in enumerate(self._places):
            if along:
                at = along[0][key[axis]]
                key[axis] = slice(max(int(at[0]) - 1, 0), int(at[-1]) + 2)
                wanted[axis] = at - key[axis].start
        values = (self._source.unpacked if self.is_continuous else self._source.values.__getitem__)(
            tuple(key)
        )
        for axis, at in wanted.items():
            last = values.shape[axis] - 1
            if not self.is_continuous or not last:
                values = values.take(np.rint(at).astype(int).clip(0, last), axis)
                continue
            before = np.floor(at).astype(int).clip(0, last - 1)
            start = values.take(before, axis)
            share = (at - before).reshape(-1, *[1] * (values.ndim - axis - 1))
            values = start + self._shortest(values.take(before + 1, axis) - start) * share
        if self._is_bounds:  # Cells narrow as well as move.
            offsets = self._shortest(values - values[..., :1])
            ratio = np.mean([along[1] for along in self._places if along])
            values = values - (offsets - offsets.mean(-1, keepdims=True)) * (1 - ratio)
        return values


def strips(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Keys that cover an array in parts of bounded size."""
    axis = next(n for n in range(len(shape) + 1) if np.prod(shape[n + 1 :]) <= _STRIP_VALUES)
    step, rest = _STRIP_VALUES // max(int(np.prod(shape[axis + 1 :])), 1), shape[axis + 1 :]
    for index in np.ndindex(*shape[:axis]):
        for first in range(0, shape[axis], step):
            own = slice(first, min(first + step, shape[axis]))
            yield (*(slice(n, n + 1) for n in index), own, *(slice(0, n) for n in rest))
