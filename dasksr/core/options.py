"""All that a user can choose about one image, but for the model."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.core.gaps import exact_number

_RANGES = {
    "tile": (1, 16_384),
    "ibp_iterations": (0, 100),
    "quality": (1, 100),
}
_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")


@dataclass(frozen=True)
class Options:
    """:func:`dasksr.upscale` and :func:`dasksr.upscale_file` explain each."""

    # What the source holds, and which part of it is taken.
    channel_axis: int | None = None
    alpha: bool = False
    labels: bool | None = None
    region: Any = None
    series: int | str | None = None
    dtype: Any = None
    color: str | None = None
    no_alpha: bool = False
    range: Any = None
    nodata: Any = None
    bands: Any = None

    # How it is enlarged.
    tile: int | None = None
    ibp_iterations: int | None = None
    ibp_tolerance: float | None = None

    # How the output is written. None leaves the choice to the format.
    compression: str | None = None
    quality: int | None = None
    pyramid: bool | None = None
    cog: bool = False
    ome_version: str | None = None
    shard: bool = False
    strip_metadata: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_range(name, value, low, high)
        if isinstance(self.series, str) and self.series.removeprefix("-").isdecimal():
            object.__setattr__(self, "series", int(self.series))
        if self.series is not None and not (self.series and isinstance(self.series, str)):
            check_range("series", self.series, 0, 10**6)
        tolerance = self.ibp_tolerance
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < np.inf):
            raise InputError(f"ibp_tolerance must be a number, zero or more, not {tolerance!r}")
        if self.ome_version is not None:
            object.__setattr__(self, "ome_version", str(self.ome_version))
            check_choice("ome_version", self.ome_version, ("0.5", "0.4"))
        if self.color is not None:
            check_choice("color", self.color, ("rgb", "bands"))
        if self.alpha and self.no_alpha:
            raise InputError("alpha and no_alpha contradict each other; give one of them")
        if self.range is not None:
            ends = _numbers(self.range)
            if len(ends) != 2 or not ends[0] < ends[1]:
                raise InputError(f"range must be two numbers LOW,HIGH, not {self.range!r}")
            object.__setattr__(self, "range", ends)
        if self.nodata is not None:
            if len(marks := _numbers(self.nodata)) != 1:
                raise InputError(f"nodata must be a number, not {self.nodata!r}")
            object.__setattr__(self, "nodata", marks[0])
        if self.bands is not None:
            bands = _numbers(self.bands)
            if not bands or not all(isinstance(n, int) and n > 0 for n in bands):
                raise InputError(f"bands must be numbers from 1, such as 4,3,2, not {self.bands!r}")
            object.__setattr__(self, "bands", bands)
        if self.region is not None:
            object.__setattr__(self, "region", _four_numbers(self.region))
        if self.dtype is not None:
            name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
            check_choice("dtype", name, _DTYPES)
            object.__setattr__(self, "dtype", name)


def _numbers(given: Any) -> tuple[Any, ...]:
    """Of text with commas, a sequence or one number. Anything else has none."""
    parts = given.split(",") if isinstance(given, str) else given if np.iterable(given) else [given]
    try:
        return tuple(map(exact_number, parts))
    except (TypeError, ValueError):
        return ()


def _four_numbers(region: Any) -> tuple[int, ...]:
    numbers = _numbers(region)
    if len(numbers) != 4 or not all(isinstance(n, int) for n in numbers):
        raise InputError(f"region must be four whole numbers X,Y,W,H, not {region!r}")
    if min(numbers[:2]) < 0 or min(numbers[2:]) < 1:
        raise InputError(f"region needs X and Y from 0, and W and H from 1, not {region!r}")
    return numbers
