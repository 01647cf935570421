"""Where a point of the source lies, and how large its pixels are."""

import math
from functools import cached_property
from typing import Any

from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.metadata.units import UNITS
from dasksr.stages import places

#: Cameras and editors write 72 or 96 dots per inch, and mean nothing by it.
_LEAST_DPI = 100


class Measures:
    """Positions are the source's columns and rows, counted from its outer corner."""

    def __init__(self, source: Image) -> None:
        self._source, self._transform = source, places.transform_of(source)

    @cached_property
    def _crs(self) -> Any:
        import pyproj

        stated = places.place_of(self._source, "a map").crs
        return stated and pyproj.CRS.from_user_input(stated)

    @cached_property
    def _to_degrees(self) -> Any:
        import pyproj

        if not self._crs or not self._crs.geodetic_crs:
            return None
        return pyproj.Transformer.from_crs(self._crs, self._crs.geodetic_crs, always_xy=True)

    def _on_map(self, x: float, y: float) -> tuple[float, float]:
        assert self._transform
        a, b, c, d, e, f = self._transform
        return a * x + b * y + c, d * x + e * y + f

    def place_in_words(self, x: float, y: float) -> str:
        words = f"x {math.floor(x)}  y {math.floor(y)}"
        if not self._transform:
            return words
        size = math.hypot(*self._transform[::3])
        digits = max(0, math.ceil(1 - math.log10(size))) if size else 0
        east, north = self._on_map(x, y)
        return f"{words}  \u00b7  {east:.{digits}f}, {north:.{digits}f}"

    def pixel_size(self, index: Index, x: float, y: float, is_turned: bool) -> tuple[float, str]:
        """Across the page: in metres and with a remark, or else as (0, "")."""
        metadata, beside = self._source.metadata, (x, y + 1) if is_turned else (x + 1, y)
        if self._transform and self._to_degrees:  # On the ground, which a projection stretches.
            ends = [self._to_degrees.transform(*self._on_map(*at)) for at in ((x, y), beside)]
            metres = self._crs.get_geod().inv(*ends[0], *ends[1])[2]
            return metres if math.isfinite(metres) else 0, ""
        axis = metadata.grid.get("Y" if is_turned else "X")
        if axis and axis.unit in UNITS:
            return abs(axis.step) * UNITS[axis.unit][1], ""
        resolution = metadata.pages[index[0]].resolution if metadata.pages else metadata.resolution
        if (
            resolution
            and resolution.per_inch
            and (dpi := resolution.per_inch[is_turned]) >= _LEAST_DPI
        ):
            return 0.0254 / dpi, f"at {dpi:.0f} dpi"
        return 0, ""
