"""Moving xarray's coordinates to the new pixel centres."""

import re
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from dasksr.core.grid import TOLERANCE, Grid, Place
from dasksr.core.metadata import cf, geo
from dasksr.core.metadata.record import Axis
from dasksr.core.metadata.units import UNIT_NAMES
from dasksr.stages.places import SYSTEM, TRANSFORM

_LONGITUDE, _LATITUDE = (
    rf"(nav_|x|t|u|grid_)?{word}(_\w{{1,3}})?" for word in ("lon(s|g|gitudes?)?", "lat(s|itudes?)?")
)
_STANDARD_NAMES = r"(grid_)?(longitude|latitude)|projection_[xy]_coordinate"


def _matches(pattern: str, text: object) -> bool:
    return bool(re.fullmatch(pattern, str(text), re.IGNORECASE))


def is_declared_position(array: xr.DataArray) -> bool:
    """Whether CF's attributes say that it holds where the pixels lie."""
    is_degrees = _matches("degrees?_?(e|east|n|north)", array.attrs.get("units"))
    return is_degrees or _matches(_STANDARD_NAMES, array.attrs.get("standard_name"))


def _is_position(array: xr.DataArray) -> bool:
    return is_declared_position(array) or _matches(f"{_LONGITUDE}|{_LATITUDE}", array.name)


def _turn(array: xr.DataArray) -> float | None:
    """If it holds longitudes: how much they rise once around the Earth."""
    units, names = (
        array.attrs.get("units", "degrees"),
        (array.name, array.attrs.get("standard_name")),
    )
    is_named = any(_matches(_LONGITUDE, name) for name in names) and _matches("deg.*", units)
    if array.dtype.kind in "uif" and (is_named or _matches("degrees?_?e(ast)?", units)):
        return 360 / float(array.attrs.get("scale_factor", 1))
    return None


def _parents_of_bounds(image: Any) -> dict[Hashable, xr.DataArray]:
    arrays = {**getattr(image, "data_vars", {}), **image.coords}
    named = (((a.attrs | a.encoding).get("bounds"), a) for a in arrays.values())
    return {name: a for name, a in named if isinstance(name, str) and name in {*arrays} - {a.name}}


def coordinate_variables(dataset: xr.Dataset) -> set[Hashable]:
    """The data variables that are no pictures, since they say where the pixels lie."""
    variables = dataset.data_vars
    listed = (str(array.attrs.get("coordinates", "")).split() for array in variables.values())
    positions = {name for name, array in variables.items() if _is_position(array)}
    return positions.union(_parents_of_bounds(dataset), *listed)


def axis_of(image: Any, dimension: Hashable) -> Axis | None:
    """If its coordinates are evenly spaced, to the precision that they have."""
    if (
        dimension not in image.coords
        or image[dimension].dtype.kind not in "uif"
        or image.sizes[dimension] < 2
    ):
        return None
    values = image[dimension].values.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    errors = np.abs(values - values[0] - step * np.arange(len(values)))
    unit = UNIT_NAMES.get(str(image[dimension].attrs.get("units")))
    return Axis(step, unit, values[0]) if errors.max() < 50 * TOLERANCE * abs(step) else None


def georeferencing(image: Any, grid: dict[str, Axis]) -> dict[str, Any]:
    """As GeoZarr's attributes. rioxarray's transform is the more exact, unless it is stale."""
    said: Any = next(
        (c.attrs for c in image.coords.values() if {"crs_wkt", "GeoTransform"} & {*c.attrs}), {}
    )
    terms = [*map(float, str(said.get("GeoTransform", "")).split())]
    transform = [terms[n] for n in (1, 2, 0, 4, 5, 3)] if len(terms) == 6 else None
    if (x := grid.get("X")) and (y := grid.get("Y")):
        own = [x.step, 0.0, x.centre - x.step / 2, 0.0, y.step, y.centre - y.step / 2]
        is_current = transform and np.allclose(transform, own, 0, 1e-6 * abs(x.step))
        transform = transform if is_current else own
    return {TRANSFORM: transform, SYSTEM: said.get("crs_wkt")}


class Resampler:
    """Numbers and times are interpolated linearly, and carried on at the ends. The rest repeats."""

    def __init__(
        self, image: Any, dimensions: list[Hashable], grid: Grid, like: Place | None
    ) -> None:
        """``dimensions`` are those of the grid's spans."""
        self._image, self._grid, self._like = image, grid, like
        self._spans: dict[Hashable, Any] = dict(zip(dimensions, grid, strict=False))
        self._parents = _parents_of_bounds(image)

    def attributes(self, old: dict[Any, Any]) -> dict[Any, Any]:
        new = geo.enlarged_attributes(old, self._grid)
        if self._like and "GeoTransform" in new:
            new["GeoTransform"] = " ".join(
                repr(float(self._like.transform[n])) for n in (2, 0, 1, 5, 3, 4)
            )
        return new

    def __call__(self, array: xr.DataArray) -> xr.Variable:
        result, attributes = array.variable.to_base_variable(), self.attributes(array.attrs)
        if not (dimensions := [d for d in self._spans if d in array.dims]):
            return xr.Variable(result.dims, result.data, attributes, array.encoding)
        parent = self._parents.get(array.name)
        corners = [d for d in array.dims if parent is not None and d not in parent.dims]
        described = array if parent is None else parent
        is_numbering = (
            array.dtype.kind in "ui" and len(dimensions) > 1 and not _is_position(described)
        )
        if array.dtype.kind not in "uifmM" or is_numbering or cf.holds_classes(array.attrs):
            result = result.isel({d: self._spans[d].nearest() for d in dimensions})
            return xr.Variable(result.dims, result.data, attributes)
        marks, turn = cf.marks_in(array.attrs), _turn(described)
        if array.dtype.kind in "uif":
            known = ~np.isin(result.data, np.array(marks).astype(array.dtype)) if marks else True
            result = result.copy(data=np.where(known, result.data.astype(np.float64), np.nan))
        for dimension in dimensions:
            result = self._along(result, dimension, array.name, turn)
        for corner in corners[:1]:
            result = self._narrowed(result, corner, dimensions, turn)
        result = result.fillna(marks[0]) if marks else result
        if array.name in self._spans and isinstance(attributes.get("resolution"), Real):
            attributes["resolution"] /= self._spans[array.name].scale  # From odc-geo.
        bounds = {key: value for key, value in array.encoding.items() if key == "bounds"}
        return xr.Variable(array.dims, result.transpose(*array.dims).data, attributes, bounds)

    def _narrowed(
        self, bounds: Any, corner: Hashable, dimensions: list[Hashable], turn: float | None
    ) -> Any:
        """CF's cell bounds must narrow as well as move. Four corners go round a cell."""
        offsets = _shortest(bounds - bounds.isel({corner: 0}), turn)
        offsets, scales = offsets - offsets.mean(corner), [self._spans[d].scale for d in dimensions]
        if len(scales) == 2 and bounds.sizes[corner] == 4:
            across = (offsets + offsets.isel({corner: [3, 2, 1, 0]})) / 2
            return bounds - offsets + across / scales[1] + (offsets - across) / scales[0]
        return bounds - offsets * (1 - 1 / scales[0])

    def _along(self, values: Any, dimension: Hashable, name: Hashable, turn: float | None) -> Any:
        length, positions = values.sizes[dimension], self._spans[dimension].centres() - 0.5
        before = np.floor(positions).astype(int).clip(0, max(length - 2, 0))
        start = values.isel({dimension: before})
        if length == 1:
            step = self._single_step(dimension) if name == dimension else 0
            return start + step * xr.Variable([dimension], positions) if step else start
        step = _shortest(values.isel({dimension: before + 1}) - start, turn)
        return start + step * xr.Variable([dimension], positions - before)

    def _single_step(self, dimension: Hashable) -> float:
        """One row or column gives no step, but rioxarray's transform does."""
        for holder in self._image.coords.values():
            if len(terms := str(holder.attrs.get("GeoTransform", "")).split()) == 6:
                return float(terms[5 if dimension == next(iter(self._spans)) else 1])
        return 0


def _shortest(step: Any, turn: float | None) -> Any:
    """From 179 to -179 is two degrees east."""
    return step - turn * (step / turn).round() if turn else step
