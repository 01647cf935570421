"""What enlarging makes untrue in EXIF, IPTC, Photoshop's resources and PNG's text."""

import re

from dasksr.core.grid import Grid
from dasksr.core.metadata import ifd, maker_notes

IPTC, WIDTH, HEIGHT, _ICC_PROFILE = 1028, 40962, 40963, 34675
#: The focal plane's resolution, across and down, as EXIF and TIFF/EP number it.
_PER_UNIT = (41486, 41487, 37390, 37391)
#: The subject's area and its centre.
_SUBJECT = (37396, 41492)
#: TIFF's sizes, strips and thumbnails, a related picture's size, the sensor's response and mosaic.
_TAGS = {256, 257, 273, 278, 279, 282, 283, 330, 513, 514, 4097, 4098, 41484, 41730}
#: The picture's own size, which a writer states again.
_TAGS |= {WIDTH, HEIGHT}
#: Windows' thumbnail and its like, and DNG's description of raw pixels around Panasonic's titles.
_TAGS |= {*range(0x5001, 0x5114), *range(50707, 50898), *range(50900, 53000)}
#: Photoshop's resolution, guides, thumbnails, slices and copies of other metadata.
_RESOURCES = {1005, 1032, 1033, 1036, 1039, 1050, 1058, 1059, 1060}
#: Its colour samplers, ruler, timeline, counted points, live shapes and plug-ins' data.
_RESOURCES |= {1038, 1073, 1074, 1075, 1080, 3000, *range(4000, 5000)}
#: Its paths, which count in fractions of the whole picture.
_PATHS = {1025, 1088, *range(2000, 3000)}
#: IPTC's preview and rasterised caption. Its records after the second describe or hold pixels.
_DATASETS = (125, 200, 201, 202)
#: ImageMagick's copies of fields, a thumbnailer's notes, and other profiles in hexadecimal.
_TEXT_KEYS = r"""(?ix) (exif|tiff|xmp|png|jpeg|GPano|Thumb):.*
    (Dimension | Width | Height | ImageLength | Resolution | Pixels | Subject(Area|Location)
        | MakerNote | thumbnail.* | JPEGInterchange.*)
    | Raw\ profile\ type\ (exif|app\d+|xmp|8bim)"""


def enlarged_tags(fields: ifd.Directory, grid: Grid, keeps_places: bool) -> ifd.Directory:
    new, scales = {}, (grid.columns.scale, grid.rows.scale)
    for code, field in fields.items():
        if isinstance(field, list):
            field = [enlarged_tags(inner, grid, keeps_places) for inner in field]
        elif code == ifd.MAKER_NOTE:
            field = field._replace(data=maker_notes.without_previews(field.data, field.home))
        elif code in _PER_UNIT:
            per_unit = field.first * scales[code % 2]
            field = ifd.rational(per_unit) if 0 < per_unit < 2**32 else None
        elif code in _SUBJECT:
            is_sound = keeps_places and field.kind == ifd.SHORT and len(field.data) <= 8
            numbers = enumerate(field.numbers if is_sound else ())
            places = [round(n * scales[at % 2]) for at, n in numbers]
            field = ifd.numbers(ifd.SHORT, places) if places and max(places) < 2**16 else None
        elif code == ifd.DESCRIPTION:
            field = field._replace(data=_enlarged_slide(field.data, min(scales)))
        elif code in _TAGS or (code != _ICC_PROFILE and any(maker_notes.previews(field.data))):
            field = None
        if field:
            new[code] = field
    return new


def _enlarged_slide(description: bytes, scale: float) -> bytes:
    """Aperio's apparent magnification."""
    return re.sub(
        rb"((?:^|\|) *AppMag *= *)(\d+(?:[.,]\d+)?)",
        lambda found: b"%s%g" % (found[1], float(found[2].replace(b",", b".")) * scale),
        description,
    )


def fresh_resources(resources: dict[int, bytes], keeps_places: bool) -> dict[int, bytes]:
    stale = _RESOURCES if keeps_places else _RESOURCES | _PATHS
    return {
        number: _fresh_iptc(data) if number == IPTC else data
        for number, data in resources.items()
        if number == IPTC or not (number in stale or any(maker_notes.previews(data)))
    }


def _fresh_iptc(data: bytes) -> bytes:
    kept, at = bytearray(), 0
    while data[at : at + 1] == b"\x1c" and at + 5 <= len(data):
        start, length = at + 5, int.from_bytes(data[at + 3 : at + 5])
        if length >= 2**15:  # The length of the true length.
            start += length - 2**15
            length = int.from_bytes(data[at + 5 : start])
        if data[at + 1] == 1 or (data[at + 1] == 2 and data[at + 2] not in _DATASETS):
            kept += data[at : start + length]
        at = start + length
    return bytes(kept) + data[at:]


def fresh_text(text: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in text.items() if not re.fullmatch(_TEXT_KEYS, key[:80])}
