"""Georeferencing, held as GeoTIFF's tags, and how enlarging changes it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dasksr.core.grid import Grid
from dasksr.core.location import Location
from dasksr.core.metadata import ifd

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
_KEY_TEXT, GDAL_METADATA, NODATA_TAG = 34737, 42112, 42113
TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, 34736, _KEY_TEXT, _RPC, GDAL_METADATA)
_TEXTS = (_KEY_TEXT, GDAL_METADATA)
_ITEM = re.compile(r"<Item\b([^<>]*?)(?:/>|>([^<]*)</Item>)")
#: Items of GDAL's that describe the old pixels, or how they were stored.
_STALE_DOMAINS = r"IMAGE_STRUCTURE|TILING_SCHEME|GEOLOCATION|OVERVIEWS|RPC|xml:XMP"
_STALE_NAMES = r"""(?ix) STATISTICS_.* | OVR_RESAMPLING.* | TIFFTAG_.RESOLUTION
    | EXIF_(Pixel.Dimension | Subject(Area|Location) | (FocalPlane)?.Resolution | MakerNote)
    | NITF_(ICHIP|BLOCKA|RPC|CCS|ILOC|IGEOLO).*
    | (.*[#._])? (GeoTransform | map_info | geo_points | rpc_info | [xy]_start | ChunkSizes
        | (LINE|SAMP)_(OFF|SCALE) | (image|raster)_?(width|height|length|[xy]_?size)
        | (n|num|number_?of|data|reflective|thermal)?_?(rows|cols|columns|lines|samples))"""
#: Items that give values their meaning.
_MEANINGS = r"""(?x) (.*\#)? (valid_(range|min|max) | flag_(values|masks) | scale_factor
    | add_offset | units | _FillValue | missing_value | _Unsigned)
    | NBITS | PIXELTYPE | NODATA_VALUES | AREA_OR_POINT | COORDINATE_EPOCH
    | wavelength(_units)? | fwhm | CENTRAL_WAVELENGTH_UM | FWHM_UM"""
_HARMLESS_ROLES = ("description", "scale", "offset", "unittype", "colorinterp")
#: The keys that name the file's, the geographic, the projected and the vertical system.
_CITATIONS = (1026, 2049, 3073, 4097)
_DEFINITION = rb"(?s)(ESRI PE String = |LUnits = ).*"


def _as_value(text: bytes) -> str | tuple[int, ...]:
    """Keys index their text by byte, so what is not UTF-8 is held as numbers, and not recoded."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return tuple(text)


def _as_bytes(value: Any) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else bytes(value)


def from_fields(fields: ifd.Directory) -> dict[int, Any]:
    return {
        code: _as_value(field.data.rstrip(b"\0")) if code in _TEXTS else tuple(field.numbers)
        for code, field in fields.items()
        if code in TAGS
    }


def to_fields(tags: dict[int, Any]) -> ifd.Directory:
    return {
        code: ifd.Field(ifd.TEXT, _as_bytes(value) + b"\0")
        if code in _TEXTS
        else ifd.numbers(ifd.SHORT if code == _KEYS else ifd.DOUBLE, value)
        for code, value in tags.items()
    }


class _Item(NamedTuple):
    """One of GDAL's items, still escaped, with a character for each of its bytes."""

    attributes: dict[str, str]
    text: str

    def matches(self, attribute: str, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.attributes.get(attribute, "")))

    @property
    def band(self) -> int | None:
        return int(self.attributes["sample"]) if self.matches("sample", r"[0-9]{1,9}") else None


def _items(tags: dict[int, Any]) -> list[_Item]:
    """GDAL writes whatever bytes it is given, which an XML parser would refuse."""
    xml = _as_bytes(tags.get(GDAL_METADATA, "")).decode("latin-1")
    attribute = r"""\s(\w+)\s*=\s*(["'])(.*?)\2"""
    return [
        _Item({k: v.replace('"', "&quot;") for k, _, v in re.findall(attribute, head)}, text)
        for head, text in _ITEM.findall(xml)
    ]


def _with_items(tags: dict[int, Any], items: Iterable[_Item]) -> dict[int, Any]:
    lines = ""
    for attributes, text in items:
        head = "".join(f' {name}="{value}"' for name, value in attributes.items())
        lines += f"  <Item{head}>{text}</Item>\n"
    xml = f"<GDALMetadata>\n{lines}</GDALMetadata>\n".encode("latin-1")
    others = {code: value for code, value in tags.items() if code != GDAL_METADATA}
    return others | ({GDAL_METADATA: _as_value(xml)} if lines else {})


def band_names(tags: dict[int, Any]) -> dict[int, str]:
    """The descriptions of the bands that have one, counted from 0."""
    from html import unescape

    return {  # GDAL escapes a value twice.
        item.band: unescape(unescape(ifd.decode_text(item.text.encode("latin-1"))))
        for item in _items(tags)
        if item.band is not None and item.matches("role", "description") and item.text
    }


def shared_items(tags: dict[int, Any]) -> dict[str, str]:
    """By name, the items that have one value for the file and all of its bands."""
    values: dict[str, set[str]] = defaultdict(set)
    for item in _items(tags):
        if item.matches("domain", ""):
            values[item.attributes.get("name", "")].add(item.text)
    return {name: texts.pop() for name, texts in values.items() if len(texts) == 1}


def band_items(tags: dict[int, Any], bands: Sequence[int]) -> dict[int, Any]:
    """The tags of an image that is made of these bands, counted from 0, in this order."""
    by_band: dict[int | None, list[_Item]] = defaultdict(list)
    for item in _items(tags):
        by_band[item.band].append(item)
    # These list a value for each of the old bands.
    kept = [i for i in by_band[None] if not i.matches("name", r"NODATA_VALUES|NETCDF_DIM_.*")]
    for new, old in enumerate(bands):
        kept += [_Item(item.attributes | {"sample": str(new)}, item.text) for item in by_band[old]]
    return _with_items(tags, kept)


def places_pixels(tags: dict[int, Any]) -> bool:
    return any(code in tags for code in (_TIE_POINTS, _TRANSFORMATION, _RPC))


def has_geolocation(tags: dict[int, Any]) -> bool:
    """Whether GDAL places a swath by other rasters, which hold each old pixel's position."""
    return any(item.matches("domain", "GEOLOCATION") for item in _items(tags))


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


def without_free_text(tags: dict[int, Any]) -> dict[int, Any]:
    """Only what places the pixels and gives their values a meaning."""
    kept = (
        item
        for item in _items(tags)
        if item.attributes.get("role") in _HARMLESS_ROLES
        or (item.matches("name", _MEANINGS) and item.matches("domain", "|IMAGE_STRUCTURE|IMAGERY"))
    )
    return _without_citations(_with_items(tags, kept))


def _without_citations(tags: dict[int, Any]) -> dict[int, Any]:
    """A system that GeoTIFF has no keys for is defined in its citation, and that has to stay."""
    if _KEYS not in tags:
        return {code: value for code, value in tags.items() if code != _KEY_TEXT}
    old, text, keys = _as_bytes(tags.get(_KEY_TEXT, "")), b"", []
    header, *entries = (tags[_KEYS][at : at + 4] for at in range(0, len(tags[_KEYS]) - 3, 4))
    for key, place, length, at in entries[: header[3]]:
        if place != _KEY_TEXT:
            keys += [key, place, length, at]
        elif key in _CITATIONS and (found := re.match(_DEFINITION, old[at : at + length])):
            keys += [key, place, len(found[0]), len(text)]
            text += found[0]
    others = {code: value for code, value in tags.items() if code != _KEY_TEXT}
    others[_KEYS] = (*header[:3], len(keys) // 4, *keys)
    return others | ({_KEY_TEXT: _as_value(text)} if text else {})


def _raster_type(tags: dict[int, Any]) -> int | None:
    """Where in the keys it says whether position 0 is the first pixel's corner or its centre."""
    keys = tags.get(_KEYS, ())
    return next(
        (i + 3 for i in range(4, len(keys), 4) if tuple(keys[i : i + 3]) == (1025, 0, 1)), None
    )


def _is_point(tags: dict[int, Any]) -> bool:
    return (at := _raster_type(tags)) is not None and tags[_KEYS][at] == 2


def transform_of(tags: dict[int, Any]) -> tuple[float, ...] | None:
    """The six numbers of an affine transform from the corner of a pixel, in rasterio's order."""
    if _PIXEL_SCALE in tags and len(tags.get(_TIE_POINTS, ())) >= 6:
        (a, down), (column, row, _, x, y) = tags[_PIXEL_SCALE][:2], tags[_TIE_POINTS][:5]
        b, c, d, e, f = 0.0, x - column * a, 0.0, -down, y + row * down
    elif _TRANSFORMATION in tags:
        a, b, _, c, d, e, _, f = tags[_TRANSFORMATION][:8]
    else:
        return None
    half = _is_point(tags) / 2
    return a, b, c - (a * half + b * half), d, e, f - (d * half + e * half)


def with_transform(tags: dict[int, Any], transform: Sequence[float]) -> dict[int, Any]:
    """Stated from the corner, so that it reads back to the last bit."""
    a, b, c, d, e, f = transform
    new = {k: v for k, v in tags.items() if k not in (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION)}
    if at := _raster_type(tags):
        new[_KEYS] = (*tags[_KEYS][:at], 1, *tags[_KEYS][at + 1 :])
    if b or d or e > 0:
        return new | {_TRANSFORMATION: (a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1)}
    return new | {_PIXEL_SCALE: (a, -e, 0), _TIE_POINTS: (0, 0, 0, c, f, 0)}


def system_of(tags: dict[int, Any]) -> dict[int, Any]:
    """The tags that define the coordinate system."""
    return {code: tags[code] for code in (_KEYS, 34736, _KEY_TEXT) if code in tags}


def enlarged_tags(tags: dict[int, Any], grid: Grid) -> dict[int, Any]:
    scale = np.array([grid.columns.scale, grid.rows.scale])
    start = np.array([grid.columns.start, grid.rows.start])
    # A position in the output is scale * its position in the source + shift. Under PixelIsPoint,
    # position 0 is the centre of the first pixel, which moves.
    shift = _is_point(tags) * (scale - 1) / 2 - scale * start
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
        to_source = np.diag([*(1 / scale), 1, 1])
        to_source[:2, 3] = -shift / scale
        new[_TRANSFORMATION] = np.reshape(tags[_TRANSFORMATION], (4, 4)) @ to_source
    if _RPC in tags:
        new[_RPC] = rpc = np.array(tags[_RPC], float)
        # The offsets of line and sample, which count from a pixel's centre, and their scales.
        rpc[2:4] = (rpc[2:4] + 0.5 - start[::-1]) * scale[::-1] - 0.5
        rpc[7:9] *= scale[::-1]
    moved = {code: tuple(values.ravel().tolist()) for code, values in new.items()}
    fresh = (
        item
        for item in _items(tags)
        if not (item.matches("domain", _STALE_DOMAINS) or item.matches("name", _STALE_NAMES))
    )
    return _with_items(tags, fresh) | moved


def enlarged_attributes(attributes: dict[Any, Any], grid: Grid) -> dict[Any, Any]:
    """Update the attributes in which GDAL, rioxarray, STAC and GeoZarr place the pixels."""

    def moved(a: float, b: float, c: float, d: float, e: float, f: float) -> list[float]:
        (down, top, *_), (across, left, *_) = grid.rows, grid.columns
        x, y = c + a * left + b * top, f + d * left + e * top
        return [a / across, b / down, x, d / across, e / down, y]

    def moved_in_pixels(record: dict[str, Any]) -> dict[str, Any]:
        """One of rioxarray's control points, or its RPCs, which count from a pixel's centre."""
        for point, rpc, span in (("row", "line", grid.rows), ("col", "samp", grid.columns)):
            if point in record:
                record[point] = span.to_output(record[point])
            if f"{rpc}_off" in record:
                record[f"{rpc}_off"] = span.to_output(record[f"{rpc}_off"] + 0.5) - 0.5
                record[f"{rpc}_scale"] *= span.scale
        return record

    new = {k: v for k, v in attributes.items() if not re.match("STATISTICS_|actual_range$", str(k))}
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
            new[name] = list(grid.shape)
        elif name == "res" and _holds(value, 2):
            new[name] = value[0] / grid.columns.scale, value[1] / grid.rows.scale
    return new


def _holds(value: Any, *counts: int) -> bool:
    """Whether it is a sequence of this many numbers."""
    items = list(value) if hasattr(value, "__len__") and np.iterable(value) else []
    return len(items) in counts and all(isinstance(n, int | float | np.number) for n in items)
