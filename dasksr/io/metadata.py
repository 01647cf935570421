"""What travels with the pixels, and how enlarging changes it."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
#: GeoTIFF's tags, with GDAL's for band metadata.
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, _RPC, 42112)

NODATA_TAG = 42113
_SIDE_CARS = (".tfw", ".tifw", ".pgw", ".jgw", ".wld", ".rpb", ".RPB")


class Resolution(NamedTuple):
    """Pixels per unit."""

    across: float
    down: float
    #: As in TIFF: 1 for none that is stated, 2 for the inch, and 3 for the centimetre.
    unit: int = 2

    @property
    def per_inch(self) -> tuple[float, float] | None:
        factor = {2: 1, 3: 2.54}.get(self.unit)
        return (self.across * factor, self.down * factor) if factor else None


@dataclass(frozen=True)
class Metadata:
    icc_profile: bytes | None = None
    resolution: Resolution | None = None
    #: As in EXIF. Pixels stay as they are stored, and the tag stays with them.
    orientation: int = 1
    #: The names of the axes, if the file gives them.
    axes: tuple[str, ...] | None = None
    #: Fields that only the source's own family of formats can hold: values by TIFF tag number,
    #: by libvips field name, or by Zarr attribute.
    tiff_tags: dict[int, Any] = field(default_factory=dict)
    vips_fields: dict[str, Any] = field(default_factory=dict)
    zarr_attributes: dict[str, Any] = field(default_factory=dict)
    #: PNG's chunks that say how to display the values, as they are stored.
    png_color_chunks: bytes = b""
    #: Things in the source that no output keeps, in words.
    unread: tuple[str, ...] = ()
    #: What made the file.
    software: str = ""

    @property
    def is_georeferenced(self) -> bool:
        return any(code in self.tiff_tags for code in (_TIE_POINTS, _TRANSFORMATION, _RPC))

    def scaled(self, scale: int, software: str) -> "Metadata":
        """For an enlargement that prints at the same size and covers the same ground."""
        old = self.resolution
        resolution = old and Resolution(old.across * scale, old.down * scale, old.unit)
        tags = self.tiff_tags | _scaled_geo_tags(self.tiff_tags, scale)
        return replace(self, resolution=resolution, tiff_tags=tags, software=software)

    def resolution_in(self, format_name: str) -> Resolution | None:
        """The resolution, if the format's fields can hold it."""
        if not self.resolution or format_name == "Zarr":
            return None
        values = self.resolution[:2] if format_name == "TIFF" else self.resolution.per_inch
        highest = {"TIFF": 2**32 - 1, "PNG": 25_000_000, "JPEG": 65_535}[format_name]
        return self.resolution if values and 0 < min(values) <= max(values) <= highest else None

    def lost_in(self, format_name: str, nodata: float | None) -> list[str]:
        """In words, what an output of this format will lack."""
        is_geo = [code in GEO_TAGS for code in self.tiff_tags]
        held = [
            ("georeferencing", any(is_geo), "TIFF"),
            ("the nodata value", nodata is not None, "TIFF Zarr"),
            ("the resolution", self.resolution and not self.resolution_in(format_name), ""),
            ("PNG's gamma and primaries", self.png_color_chunks, "PNG"),
            ("XMP and IPTC fields", {"xmp-data", "iptc-data"} & {*self.vips_fields}, "JPEG"),
            ("PNG text", any(n.startswith("png-") for n in self.vips_fields), "PNG"),
            ("descriptive TIFF tags", not all(is_geo), "TIFF"),
            ("EXIF fields", "exif-data" in self.vips_fields, "PNG JPEG"),
            ("Zarr attributes", self.zarr_attributes, "Zarr"),
            ("the ICC profile", self.icc_profile, "TIFF PNG JPEG"),
            ("the orientation", self.orientation != 1, "TIFF PNG JPEG"),
        ]
        lost = [what for what, present, holders in held if present and format_name not in holders]
        return [*lost, *self.unread]


def side_cars(path: Path) -> list[str]:
    """The files beside an image that georeference it, in words."""
    names = [*map(path.with_suffix, _SIDE_CARS), Path(f"{path}.aux.xml"), Path(f"{path}.msk")]
    return [f"what {name.name} says" for name in names if os.path.lexists(name)]


def _scaled_geo_tags(tags: dict[int, Any], scale: int) -> dict[int, Any]:
    keys = np.reshape(tags.get(_GEO_KEYS, ()), (-1, 4)).tolist()
    # Under PixelIsPoint, position 0 is the centre of the first pixel, which moves.
    shift = (scale - 1) / 2 if [1025, 0, 1, 2] in keys else 0
    scaled = {}
    if _PIXEL_SCALE in tags:
        scaled[_PIXEL_SCALE] = np.divide(tags[_PIXEL_SCALE], [scale, scale, 1])
    if _TIE_POINTS in tags:
        scaled[_TIE_POINTS] = points = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
        points[:, :2] = points[:, :2] * scale + shift
    if _TRANSFORMATION in tags:
        to_input = np.diag([1 / scale, 1 / scale, 1, 1])
        to_input[:2, 3] = -shift / scale
        scaled[_TRANSFORMATION] = np.reshape(tags[_TRANSFORMATION], (4, 4)) @ to_input
    if _RPC in tags:
        scaled[_RPC] = rpc = np.array(tags[_RPC], float)
        rpc[2:4] = (rpc[2:4] + 0.5) * scale - 0.5  # The line and sample offsets,
        rpc[7:9] *= scale  # and their scales.
    return {code: tuple(values.ravel().tolist()) for code, values in scaled.items()}
