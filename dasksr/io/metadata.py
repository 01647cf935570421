"""What travels with the pixels, and how enlarging changes it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
#: GeoTIFF's tags, with GDAL's for band metadata and nodata.
GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, _RPC, 42112, 42113)


@dataclass(frozen=True)
class Metadata:
    icc_profile: bytes | None = None
    #: Pixels per inch, across and down.
    resolution: tuple[float, float] | None = None
    #: As in EXIF. Pixels stay as they are stored, and the tag stays with them.
    orientation: int = 1
    #: The names of the axes, if the file gives them.
    axes: tuple[str, ...] | None = None
    #: Fields that only the source's own family of formats can hold: values by TIFF tag number,
    #: by libvips field name, or by Zarr attribute.
    tiff_tags: dict[int, Any] = field(default_factory=dict)
    vips_fields: dict[str, Any] = field(default_factory=dict)
    zarr_attributes: dict[str, Any] = field(default_factory=dict)
    #: Things in the source that no output keeps, in words.
    unread: tuple[str, ...] = ()
    #: What made the file.
    software: str = ""

    @property
    def is_georeferenced(self) -> bool:
        return any(code in self.tiff_tags for code in (_TIE_POINTS, _TRANSFORMATION, _RPC))

    def scaled(self, scale: int, software: str) -> "Metadata":
        """For an enlargement that prints at the same size and covers the same ground."""
        resolution = self.resolution and (self.resolution[0] * scale, self.resolution[1] * scale)
        tags = self.tiff_tags | _scaled_geo_tags(self.tiff_tags, scale)
        return replace(self, resolution=resolution, tiff_tags=tags, software=software)

    def lost_in(self, format_name: str) -> list[str]:
        """In words, what an output of this format will lack."""
        is_geo = [code in GEO_TAGS for code in self.tiff_tags]
        held = [
            ("georeferencing and nodata", any(is_geo), "TIFF"),
            ("descriptive TIFF tags", not all(is_geo), "TIFF"),
            ("EXIF, XMP and text fields", self.vips_fields, "PNG JPEG"),
            ("Zarr attributes", self.zarr_attributes, "Zarr"),
            ("the ICC profile", self.icc_profile, "TIFF PNG JPEG"),
            ("the orientation", self.orientation != 1, "TIFF PNG JPEG"),
        ]
        lost = [what for what, present, holders in held if present and format_name not in holders]
        return [*lost, *self.unread]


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
