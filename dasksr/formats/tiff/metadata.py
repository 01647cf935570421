"""A TIFF file's tags and descriptions as `Metadata`."""

import json
import re
from dataclasses import replace
from typing import IO, Any

import numpy as np

from dasksr.core.metadata import exif, geo, ifd
from dasksr.core.metadata.record import COLOR_TAGS, Axis, Channel, Metadata
from dasksr.core.metadata.units import UNIT_NAMES

COLOR_MAP, XMP, IPTC, PHOTOSHOP, ICC_PROFILE = 320, 700, 33723, 34377, 34675
_WANTED = {*exif.DESCRIPTIVE, *exif.DISPLAY, *geo.TAGS, *COLOR_TAGS, XMP, IPTC, PHOTOSHOP}
#: tifffile decodes without these if they are cut off: depth, palette, kinds of samples, and so on.
_NEEDED = {258, COLOR_MAP, 338, 339, 347, 529, 532, geo.NODATA_TAG}
#: The last numbers are the depth of a volume, ImageJ's blocks and LERC's settings.
_UNDERSTOOD = {*_WANTED, *_NEEDED, 32997, 32998, 50838, 50839, 50674}
_POSITION = {286, 287}
_STALE_IN_SLIDES = r"(?i)\s*(MPP|StripeWidth|Original(Width|Height))\b"
_IMAGEJ_SHAPES = ("ROI", "Overlays", "Plot")


def from_tags(file: IO[bytes], page: Any) -> Metadata:
    fields = ifd.read(file, _WANTED | _NEEDED | _POSITION, page.offset)
    private = sorted(code for code in {*page.tags.keys()} - _UNDERSTOOD if code >= 2**15)
    unread = [f"the private TIFF tags {', '.join(map(str, private))}"] if private else []
    if any(fields[code].first for code in _POSITION & {*fields}):
        unread.append("the position on the page (XPosition and YPosition)")

    def data(code: int) -> bytes:
        return fields[code].data if code in fields else b""

    resources = exif.parse_resources(data(PHOTOSHOP))
    if iptc := data(IPTC):
        # IPTC is plain bytes, but TIFF often declares it as longs. Undo any swapping of those.
        words = (iptc[at : at + 4][::-1] for at in range(0, len(iptc), 4))
        resources[exif.IPTC] = iptc if iptc.startswith(b"\x1c") else b"".join(words)
    metadata = Metadata(
        icc_profile=data(ICC_PROFILE) or None,
        tiff_color_tags={code: fields[code] for code in COLOR_TAGS[:-1] if code in fields},
        xmp=data(XMP).rstrip(b"\0"),
        photoshop=resources,
        geo_tags=geo.from_fields(fields),
        unread=tuple(unread),
        **exif.interpret(fields),
    )
    return _without_shape(metadata, page) if page.shaped_description else metadata


def _without_shape(metadata: Metadata, page: Any) -> Metadata:
    """tifffile describes a page by its old size, and puts the user's text beside that."""
    text = page.shaped_description
    record = json.loads(text) if text.startswith("{") else {}
    if {*record} - {"shape", "axes", "description", "truncated"}:
        metadata = replace(metadata, unread=(*metadata.unread, "tifffile's JSON metadata"))
    notes = page.description if page.description != text else record.get("description")
    return with_description(metadata, notes and str(notes))


def own_tags(page: Metadata) -> ifd.Directory:
    """What can differ from page to page of a document, and be copied as it is."""
    profile = {ICC_PROFILE: ifd.Field(ifd.BLOB, page.icc_profile)} if page.icc_profile else {}
    return page.exif | page.tiff_color_tags | profile


def with_description(metadata: Metadata, description: str | None) -> Metadata:
    """In place of one that is about the old size and order of pages."""
    fields = {code: field for code, field in metadata.exif.items() if code != exif.DESCRIPTION}
    if description:
        fields[exif.DESCRIPTION] = ifd.text(description)
    return replace(metadata, exif=fields)


def with_imagej(metadata: Metadata, settings: dict[str, Any]) -> Metadata:
    unit, grid = UNIT_NAMES.get(settings.get("unit", "")), {}
    for letter, per_unit in zip("XY", metadata.resolution or (1, 1), strict=False):
        origin = settings.get(f"{letter.lower()}origin")
        edge = None if origin is None else -origin / per_unit
        centre = 0 if edge is None else edge + 0.5 / per_unit
        own = UNIT_NAMES.get(settings.get(f"{letter.lower()}unit", ""), unit)
        grid[letter] = Axis(1 / per_unit, own, centre, edge)
    if unit is None and metadata.resolution and metadata.resolution.per_inch:
        grid = {}  # The tags say it.
    if "spacing" in settings:
        grid["Z"] = Axis(settings["spacing"], UNIT_NAMES.get(settings.get("zunit", ""), unit))
    if settings.get("finterval"):
        grid["T"] = Axis(settings["finterval"], UNIT_NAMES.get(settings.get("tunit", "sec")))
    kept = {name: value for name, value in settings.items() if name not in _IMAGEJ_SHAPES}
    unread = metadata.unread + ("ImageJ's regions and overlays",) * (len(kept) < len(settings))
    tables = np.reshape(settings.get("LUTs", []), (-1, 3, 256))
    channels = tuple(Channel(color=bytes(table[:, -1].tolist()).hex().upper()) for table in tables)
    metadata = with_description(metadata, None)
    return replace(metadata, grid=grid, channels=channels, imagej=kept, unread=unread)


def with_aperio(metadata: Metadata, description: str) -> Metadata:
    """Keep the slide's own fields. Those about its pixels would mislead readers."""
    fields = description.split("|")[1:]
    kept = [field for field in fields if not re.match(_STALE_IN_SLIDES, field)]
    grid = {}
    if found := re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", description):
        grid = dict.fromkeys("XY", Axis(float(found[1].replace(",", ".")), "micrometer"))
        metadata = replace(metadata, resolution=None)
    return replace(with_description(metadata, "|".join(kept)), grid=grid)
