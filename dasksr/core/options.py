"""All that a user can choose about one image, but for the model."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.core.gaps import exact_number
from dasksr.core.grid import Place
from dasksr.core.guide import Guide
from dasksr.core.metadata.units import UNIT_NAMES, UNITS

_RANGES = {
    "tile": (1, 16_384),
    "ibp_iterations": (0, 100),
    "quality": (1, 100),
}
MOST_SCALE = 16
#: Of each group, only one can be given.
_RIVALS = (
    ("scale", "size", "resolution", "like"),
    ("like", "region", "mosaic"),
    ("size", "mosaic"),
    ("ibp_tolerance", "mosaic"),  # Each tile would settle on its own count, and joins would show.
    *(("guide", other) for other in ("mosaic", "isotropic", "a scale for z", "ibp_tolerance")),
    ("isotropic", "a scale for z"),
    ("alpha", "no_alpha"),
)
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

    # The output's grid.
    scale: Any = None
    size: Any = None
    resolution: Any = None
    like: Place | None = None
    guide: tuple[Guide, ...] = ()
    isotropic: bool = False
    mosaic: bool = False

    # How it is enlarged.
    #: A `Psf`, once a public function has read it.
    psf: Any = None
    noise: float | None = None
    tile: int | None = None
    ibp_iterations: int | None = None
    ibp_tolerance: float | None = None
    #: As it was asked for. The public functions put the model there.
    device: str = "cpu"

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
        self._check_grid()
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_range(name, value, low, high)
        if isinstance(self.series, str) and self.series.removeprefix("-").isdecimal():
            object.__setattr__(self, "series", int(self.series))
        if self.series is not None and not (self.series and isinstance(self.series, str)):
            check_range("series", self.series, 0, 10**6)
        for name in ("ibp_tolerance", "noise"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise InputError(f"{name} must be a number, zero or more, not {value!r}")
        if self.noise is not None:
            if self.psf is None:
                raise InputError("noise sets how far a PSF is undone, so it needs psf (--psf)")
            object.__setattr__(self, "noise", float(self.noise))
        if self.ome_version is not None:
            object.__setattr__(self, "ome_version", str(self.ome_version))
            check_choice("ome_version", self.ome_version, ("0.5", "0.4"))
        object.__setattr__(self, "device", str(self.device))  # It may be a torch.device.
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", self.device):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        if self.color is not None:
            check_choice("color", self.color, ("rgb", "bands"))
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

    @property
    def files(self) -> list[Any]:
        """Those that were read for these options, which no output may replace."""
        return [
            file for given in (self.like, self.psf, *self.guide) if given for file in given.files
        ]

    def _check_grid(self) -> None:
        if self.scale is not None:
            factors = _numbers(self.scale)
            if not 1 <= len(factors) <= 3 or not all(1 <= n <= MOST_SCALE for n in factors):
                form = f"a number from 1 to {MOST_SCALE}, or such numbers as Y,X or Z,Y,X"
                raise InputError(f"scale must be {form}, not {self.scale!r}")
            object.__setattr__(
                self, "scale", tuple(map(float, factors)) * (1 + (len(factors) == 1))
            )
        if self.size is not None:
            object.__setattr__(self, "size", _width_and_height(self.size))
        if self.resolution is not None:
            object.__setattr__(self, "resolution", _length(self.resolution))
        given = {name for name, value in vars(self).items() if value}
        given |= set() if self.ibp_tolerance is None else {"ibp_tolerance"}
        given |= {"a scale for z"} if len(self.scale or ()) == 3 else set()
        for rivals in _RIVALS:
            if len(both := [name for name in rivals if name in given]) > 1:
                raise InputError(f"{both[0]} and {both[1]} contradict each other; give one of them")


def _width_and_height(size: Any) -> tuple[int | None, ...]:
    parts = size.lower().split("x") if isinstance(size, str) else size if np.iterable(size) else ()
    sides = [None if part in ("", None) else (*_numbers([part]), 0)[0] for part in parts]
    if (
        len(sides) != 2
        or not any(sides)
        or not all(isinstance(n, int) and n > 0 for n in sides if n is not None)
    ):
        raise InputError(f"size must be WxH, Wx or xH in pixels, such as 1920x, not {size!r}")
    return tuple(sides)


def _length(given: Any) -> tuple[float, str | None]:
    """A pixel's size and its unit, if it has one."""
    if isinstance(given, tuple) and len(given) == 2 and given[1] in (None, *UNITS):  # Read before.
        return given
    found = re.fullmatch(r"\s*([\d.]+(?:[eE][-+]?\d+)?)\s*(\D*?)\s*", str(given))
    (number, *_), symbol = (*_numbers(found[1]), 0) if found else (0,), found[2] if found else ""
    if 0 < number < np.inf and symbol.lower() in ("dpi", "ppi"):
        return 1 / number, "inch"
    unit = UNIT_NAMES.get(symbol, "")
    if not 0 < number < np.inf or (symbol and (not unit or "second" in unit)):
        raise InputError(
            f"resolution must be one size of a pixel, such as 20, 0.1um or 600dpi, not {given!r}"
        )
    return number, unit or None


def _numbers(given: Any) -> tuple[Any, ...]:
    """Of text with commas, a sequence or one number. Anything else has none."""
    parts = given.split(",") if isinstance(given, str) else given if np.iterable(given) else [given]
    try:
        return tuple(map(exact_number, parts))
    except TypeError, ValueError:
        return ()


def _four_numbers(region: Any) -> tuple[int, ...]:
    numbers = _numbers(region)
    if len(numbers) != 4 or not all(isinstance(n, int) for n in numbers):
        raise InputError(f"region must be four whole numbers X,Y,W,H, not {region!r}")
    if min(numbers[:2]) < 0 or min(numbers[2:]) < 1:
        raise InputError(f"region needs X and Y from 0, and W and H from 1, not {region!r}")
    return numbers
