"""What a user can choose about reading and writing files."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.core.gaps import exact_number

_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")


@dataclass(frozen=True)
class Options:
    #: These two describe a Zarr array. Other formats declare their own.
    channel_axis: int | None = None
    alpha: bool = False
    #: Whether the values are classes. By default the file decides.
    labels: bool | None = None
    #: Left, top, width and height, in pixels as they are stored. "X,Y,W,H" is read too.
    region: Any = None
    #: Which of a file's images. By default the first, and the run reports the others as dropped.
    series: int | None = None
    #: What the pixels are converted to as they are read, and so the output's dtype.
    dtype: Any = None
    #: "rgb" joins the first three channels as colour, and "bands" keeps them apart.
    color: str | None = None
    #: Whether a last channel that is marked as alpha is a band like any other.
    no_alpha: bool = False
    #: The least and greatest value of the output. "LOW,HIGH" is read too.
    range: Any = None
    #: The value that marks missing data, in place of what the source says.
    nodata: Any = None
    #: The bands to enlarge, counted from 1. "4,3,2" is read too.
    bands: Any = None

    # How the output is written. None leaves the choice to the format.
    compression: str | None = None
    quality: int | None = None
    pyramid: bool | None = None
    #: The same as a name that ends in .cog.tif.
    cog: bool = False
    ome_version: str | None = None
    shard: bool = False
    strip_metadata: bool = False

    def __post_init__(self) -> None:
        if self.quality is not None:
            check_range("quality", self.quality, 1, 100)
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
        if self.series is not None:
            check_range("series", self.series, 0, 1_000_000)
        if self.dtype is not None:
            name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
            check_choice("dtype", name, _DTYPES)
            object.__setattr__(self, "dtype", name)


def split_options(given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """Sort keyword arguments. Those that are no options come last."""
    rest = dict(given)
    known = {field.name: rest.pop(field.name) for field in fields(Options) if field.name in rest}
    return Options(**known), rest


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
