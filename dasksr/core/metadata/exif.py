"""EXIF and IPTC, as photographs and TIFF files carry them."""

import struct
from io import BytesIO
from typing import Any

from dasksr.core.metadata import geo, ifd, stale
from dasksr.core.metadata.record import Metadata, Resolution

DESCRIPTION, IPTC = ifd.DESCRIPTION, stale.IPTC
_ORIENTATION, _ACROSS, _DOWN, _UNIT, _SOFTWARE = 274, 282, 283, 296, 305
_CHROMA_PLACE = 531
#: The size, the order of components and the bits per pixel. TIFF has tags of its own for these.
_NOT_IN_TIFF = (stale.WIDTH, stale.HEIGHT, 37121, 37122)
#: White point and primaries, with which a camera marks Adobe RGB.
_PRIMARIES = {318, 319}
#: Document name, description, make, model, page name and number, date, artist, host, rating,
#: copyright, and Windows' title, comment, author, keywords and subject.
DESCRIPTIVE = {269, 270, 271, 272, 285, 297, 306, 315, 316, 18246, 18249, 33432}
DESCRIPTIVE |= {*range(40091, 40096), ifd.EXIF, ifd.GPS}
DISPLAY = {_ORIENTATION, _ACROSS, _DOWN, _UNIT}
#: The other tags of a photograph's EXIF block. TIFF's own, GeoTIFF's and DNG's mark are left out.
_PRIVATE = {*range(40_000, 2**16)} - {*geo.TAGS, geo.NODATA_TAG, 50706}
_IN_BLOCKS = DESCRIPTIVE | DISPLAY | _PRIMARIES | _PRIVATE
#: The most that is put in one of a JPEG's segments.
JPEG_SEGMENT = 65_500


def _number(fields: ifd.Directory, code: int, default: int) -> Any:
    return fields[code].first if code in fields else default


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
        inner = {k: v for k, v in fields[ifd.EXIF][0].items() if size or k not in _NOT_IN_TIFF}
        if size:
            inner[stale.HEIGHT], inner[stale.WIDTH] = (ifd.numbers(ifd.LONG, n) for n in size)
        fields[ifd.EXIF] = [inner]
    return fields


def block(metadata: Metadata, size: tuple[int, int], is_jpeg: bool = False) -> bytes:
    fields = descriptive_fields(metadata, size)
    if is_jpeg:
        fields[_CHROMA_PLACE] = ifd.numbers(ifd.SHORT, 1)  # Centred.
    fields |= display_fields(metadata.resolution, metadata.orientation)
    # A maker note's numbers are in the byte order of the file that it came from.
    order = note.order if (note := ifd.maker_note(fields)) else "<"
    others = len(ifd.pack([fields], 2**16, placed=2**16))
    lead_in = ifd.lead_in(fields, JPEG_SEGMENT - others, order)
    start = len(lead_in)
    directories = ifd.pack([fields], start, placed=start, order=order)
    return ifd.header(start, big=False, order=order) + lead_in[8:] + directories


def parse_resources(data: bytes) -> dict[int, bytes]:
    """Split Photoshop's block of resources."""
    resources, at = {}, 0
    while data[at : at + 4] == b"8BIM" and at + 12 <= len(data):
        number = int.from_bytes(data[at + 4 : at + 6])
        at += 6 + (data[at + 6] + 2) // 2 * 2  # A name, padded to an even length.
        size = int.from_bytes(data[at : at + 4])
        resources[number] = data[at + 4 : at + 4 + size]
        at += 4 + size + size % 2
    return resources


def pack_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack(">4sHHI", b"8BIM", number, 0, len(data)) + data + bytes(len(data) % 2)
        for number, data in resources.items()
    )
