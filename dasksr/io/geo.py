"""Georeferencing, held as GeoTIFF's tags, and how enlarging changes it."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.imaging.window import Window
from dasksr.io.tiff import ifd
from dasksr.location import Location

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
GDAL_METADATA, NODATA_TAG = 42112, 42113
TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, 34736, 34737, _RPC, GDAL_METADATA)
#: Items of GDAL's that describe the old pixels, or how they were stored.
_STALE = r'name="(STATISTICS_|OVR_RESAMPLING)|domain="(IMAGE_STRUCTURE|TILING_SCHEME|GEOLOCATION)'


def from_fields(fields: ifd.Directory) -> dict[int, Any]:
    return {
        code: field.text if field.kind == ifd.TEXT else tuple(field.numbers)
        for code, field in fields.items()
        if code in TAGS
    }


def to_fields(tags: dict[int, Any]) -> ifd.Directory:
    return {
        code: ifd.text(value)
        if isinstance(value, str)
        else ifd.numbers(ifd.SHORT if code == _KEYS else ifd.DOUBLE, value)
        for code, value in tags.items()
    }


def places_pixels(tags: dict[int, Any]) -> bool:
    return any(code in tags for code in (_TIE_POINTS, _TRANSFORMATION, _RPC))


def has_geolocation(tags: dict[int, Any]) -> bool:
    """Whether GDAL places a swath by other rasters, which hold each old pixel's position."""
    return 'domain="GEOLOCATION"' in tags.get(GDAL_METADATA, "")


def find_beside(image: Path, ending: str) -> Path | None:
    """The file whose name has this ending, in either case, in place of the image's suffix."""
    stem = os.fspath(image).removesuffix(image.suffix)
    names = (stem + ending, stem + ending.upper())
    return next((Path(name) for name in names if os.path.lexists(name)), None)


def unread_side_cars(image: Location) -> tuple[str, ...]:
    """In words: a vendor's description of a scene, and Esri's metadata, classes and colours."""
    if not isinstance(image, Path):
        return ()
    own = image.suffix
    endings = (".imd", ".xml", "_metadata.xml", ".clr", f"{own}.xml", f"{own}.vat.dbf")
    found = (find_beside(image, ending) for ending in endings)
    return tuple(f"the side-car {path.name}" for path in found if path)


def _without_items(tags: dict[int, Any], pattern: str) -> dict[int, Any]:
    """Drop those of GDAL's items whose attributes match."""
    item = rf"\s*<Item (?=[^>]*?(?:{pattern}))[^>]*(?:/>|>[^<]*</Item>)"
    xml = re.sub(item, "", tags.get(GDAL_METADATA, ""))
    others = {code: value for code, value in tags.items() if code != GDAL_METADATA}
    return others | ({GDAL_METADATA: xml} if "<Item" in xml else {})


def without_free_text(tags: dict[int, Any]) -> dict[int, Any]:
    """What is said of the bands stays, and what is said of the whole file goes."""
    return _without_items(tags, r"(?<=<Item )(?![^>]*sample=)")


def enlarged_tags(tags: dict[int, Any], scale: int, area: Window) -> dict[int, Any]:
    keys = tags.get(_KEYS, ())
    # Under PixelIsPoint, position 0 is the centre of the first pixel, which moves.
    is_point = any(tuple(keys[i : i + 4]) == (1025, 0, 1, 2) for i in range(0, len(keys), 4))
    # A position in the output is scale * its position in the source + shift.
    shift = is_point * (scale - 1) / 2 - scale * np.array([area.left, area.top])
    new = {}
    if _PIXEL_SCALE in tags:
        new[_PIXEL_SCALE] = np.array(tags[_PIXEL_SCALE], float)
        new[_PIXEL_SCALE][:2] /= scale
    if _TIE_POINTS in tags:
        new[_TIE_POINTS] = points = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
        points[:, :2] = points[:, :2] * scale + shift
        if _PIXEL_SCALE in tags and len(points) == 1:  # Many readers assume that it ties (0, 0).
            points[0, 3:5] -= points[0, :2] * new[_PIXEL_SCALE][:2] * [1, -1]
            points[0, :2] = 0
    if _TRANSFORMATION in tags:
        to_source = np.diag([1 / scale, 1 / scale, 1, 1])
        to_source[:2, 3] = -shift / scale
        new[_TRANSFORMATION] = np.reshape(tags[_TRANSFORMATION], (4, 4)) @ to_source
    if _RPC in tags:
        new[_RPC] = rpc = np.array(tags[_RPC], float)
        # The offsets of line and sample, which count from a pixel's centre, and their scales.
        rpc[2:4] = (rpc[2:4] + 0.5 - [area.top, area.left]) * scale - 0.5
        rpc[7:9] *= scale
    moved = {code: tuple(values.ravel().tolist()) for code, values in new.items()}
    return _without_items(tags, _STALE) | moved


def enlarged_attributes(attributes: dict[Any, Any], scale: int, area: Window) -> dict[Any, Any]:
    """Update the attributes in which GDAL, rioxarray, STAC and GeoZarr place the pixels."""

    def moved(a: float, b: float, c: float, d: float, e: float, f: float) -> list[float]:
        x, y = c + a * area.left + b * area.top, f + d * area.left + e * area.top
        return [a / scale, b / scale, x, d / scale, e / scale, y]

    def moved_in_pixels(record: dict[str, Any]) -> dict[str, Any]:
        """One of rioxarray's control points, or its RPCs, which count from a pixel's centre."""
        for point, rpc, first in (("row", "line", area.top), ("col", "samp", area.left)):
            if point in record:
                record[point] = (record[point] - first) * scale
            if f"{rpc}_off" in record:
                record[f"{rpc}_off"] = (record[f"{rpc}_off"] + 0.5 - first) * scale - 0.5
                record[f"{rpc}_scale"] *= scale
        return record

    new = dict(attributes)
    for name, value in attributes.items():
        if name == "GeoTransform" and len(str(value).split()) == 6:
            c, a, b, f, d, e = map(float, value.split())
            a, b, c, d, e, f = moved(a, b, c, d, e, f)
            new[name] = " ".join(map(repr, (c, a, b, f, d, e)))
        elif name in ("transform", "proj:transform", "spatial:transform") and _holds(value, 6, 9):
            values = moved(*map(float, list(value)[:6]))
            is_affine = hasattr(value, "to_gdal")
            new[name] = type(value)(*values) if is_affine else (*values, *value[6:])
        elif name in ("gcps", "rpcs") and isinstance(value, str) and value.startswith("{"):
            new[name] = json.dumps(json.loads(value, object_hook=moved_in_pixels))
        elif name in ("proj:shape", "spatial:shape") and _holds(value, 2):
            new[name] = list(area.scaled(scale).shape)
        elif name == "res" and _holds(value, 2):
            new[name] = tuple(step / scale for step in value)
    return new


def _holds(value: Any, *counts: int) -> bool:
    """Whether it is a sequence of this many numbers."""
    items = list(value) if hasattr(value, "__len__") and np.iterable(value) else []
    return len(items) in counts and all(isinstance(n, int | float | np.number) for n in items)
