"""EXIF and IPTC, as photographs and TIFF files carry them."""

import struct
from io import BytesIO
from typing import Any

from dasksr.io import geo
from dasksr.io.metadata import Metadata, Resolution
from dasksr.io.tiff import ifd

DESCRIPTION, IPTC = 270, 1028
_ORIENTATION, _ACROSS, _DOWN, _UNIT, _SOFTWARE = 274, 282, 283, 296, 305
_WIDTH, _HEIGHT, _CHROMA_PLACE = 40962, 40963, 531
#: The size, the order of components and the bits per pixel. TIFF has tags of its own for these.
_NOT_IN_TIFF = (_WIDTH, _HEIGHT, 37121, 37122)
#: White point and primaries, with which a camera marks Adobe RGB.
_PRIMARIES = {318, 319}
#: Document name, description, make, model, page name and number, date, artist, host, rating,
#: copyright, and Windows' title, comment, author, keywords and subject.
DESCRIPTIVE = {269, 270, 271, 272, 285, 297, 306, 315, 316, 18246, 18249, 33432}
DESCRIPTIVE |= {*range(40091, 40096), ifd.EXIF, ifd.GPS}
DISPLAY = {_ORIENTATION, _ACROSS, _DOWN, _UNIT}
#: All else that a photograph's block holds, but for TIFF's own tags, GeoTIFF's and DNG's mark.
_PRIVATE = {*range(40_000, 2**16)} - {*geo.TAGS, geo.NODATA_TAG, 50706}
_IN_BLOCKS = DESCRIPTIVE | DISPLAY | _PRIMARIES | _PRIVATE
#: The largest block that a JPEG holds.
_LARGEST_BLOCK = 65_500
#: The focal plane's resolution, and the subject's area and place. They count in pixels.
_FOCAL_PLANE, _SUBJECT = (41486, 41487), (37396, 41492)
#: Photoshop's resolution, guides, thumbnails, slices and copies of other metadata.
_STALE_RESOURCES = {1005, 1032, 1033, 1036, 1039, 1050, 1058, 1059, 1060}


def _number(fields: ifd.Directory, code: int, default: int) -> Any:
    return fields[code].numbers[0] if code in fields else default


def interpret(fields: ifd.Directory) -> dict[str, Any]:
    """The `Metadata` fields that a directory gives."""
    across, unit = _number(fields, _ACROSS, 0), _number(fields, _UNIT, 2)
    resolution = Resolution(across, _number(fields, _DOWN, across), unit if unit in (1, 3) else 2)
    is_stated = 0 < min(resolution) <= max(resolution) < 2**32 and resolution != (1, 1, 1)
    orientation = _number(fields, _ORIENTATION, 1)
    return {
        "resolution": resolution if is_stated else None,
        "orientation": int(orientation) if orientation in range(1, 9) else 1,
        "exif": {
            code: field
            for code, field in fields.items()
            if code in _IN_BLOCKS and code not in DISPLAY
        },
    }


def parse(block: bytes) -> dict[str, Any]:
    """As :func:`interpret`, from a photograph's EXIF block."""
    return interpret(
        ifd.read(BytesIO(block.removeprefix(b"Exif\0\0")), _IN_BLOCKS) if block else {}
    )


def display_fields(resolution: Resolution | None, orientation: int) -> ifd.Directory:
    fields = {_ORIENTATION: ifd.numbers(ifd.SHORT, orientation)}
    if resolution:
        fields[_ACROSS], fields[_DOWN] = map(ifd.rational, resolution[:2])
        fields[_UNIT] = ifd.numbers(ifd.SHORT, resolution.unit)
    return fields


def descriptive_fields(metadata: Metadata, size: tuple[int, int] | None) -> ifd.Directory:
    """For a block, which repeats the image's ``size``, or else for a TIFF page."""
    fields: ifd.Directory = metadata.exif | {_SOFTWARE: ifd.text(metadata.software)}
    if ifd.EXIF in fields:
        stale = (*_SUBJECT, *(() if size else _NOT_IN_TIFF))
        inner = {k: v for k, v in fields[ifd.EXIF][0].items() if k not in stale}
        if size:
            inner[_HEIGHT], inner[_WIDTH] = (ifd.numbers(ifd.LONG, length) for length in size)
        for code in _FOCAL_PLANE:
            if 0 < (per_unit := _number(inner, code, 0) * metadata.scale) < 2**32:
                inner[code] = ifd.rational(per_unit)
        fields[ifd.EXIF] = [inner]
    return fields


def block(metadata: Metadata, size: tuple[int, int], is_jpeg: bool = False) -> bytes:
    fields = descriptive_fields(metadata, size)
    if is_jpeg:
        fields[_CHROMA_PLACE] = ifd.numbers(ifd.SHORT, 1)  # Centred.
    fields |= display_fields(metadata.resolution, metadata.orientation)
    others = len(ifd.pack([fields], 2**16, placed=2**16))
    lead_in = ifd.lead_in(fields, _LARGEST_BLOCK - others)
    start = len(lead_in)
    return ifd.header(start, big=False) + lead_in[8:] + ifd.pack([fields], start, placed=start)


def parse_resources(data: bytes) -> dict[int, bytes]:
    """Split Photoshop's block of resources."""
    resources, at = {}, 0
    while data[at : at + 4] == b"8BIM" and at + 12 <= len(data):
        number = int.from_bytes(data[at + 4 : at + 6])
        at += 6 + (data[at + 6] + 2) // 2 * 2  # A name, padded to an even length.
        size = int.from_bytes(data[at : at + 4])
        if number not in _STALE_RESOURCES:
            resources[number] = data[at + 4 : at + 4 + size]
        at += 4 + size + size % 2
    return resources


def pack_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack(">4sHHI", b"8BIM", number, 0, len(data)) + data + bytes(len(data) % 2)
        for number, data in resources.items()
    )
