"""Checking a TIFF file's directories, before tifffile trusts them."""

from typing import IO

from dasksr.core.metadata import ifd
from dasksr.core.metadata.budget import Budget

_WHOLE, _ANY = {1, 3, 4, 6, 8, 9, 13, 16, 17, 18}, 2**64
_NUMBERS, _BYTES = _WHOLE | {5, 10, 11, 12}, {ifd.BYTE, ifd.TEXT, ifd.BLOB}
_ONE, _SOME = range(1, 2), range(1, _ANY)
#: The kinds and counts that a tag may have, where pixels or their places depend on it.
_SOUND = {
    # The size, compression, colour, bit order, samples, their order, predictor and tile size.
    **dict.fromkeys((256, 257, 259, 262, 266, 277, 284, 317, 322, 323), (_WHOLE, _ONE)),
    # The depth, strips, orientation, unit, tiles, kind of number and subsampling.
    **dict.fromkeys((258, 273, 274, 278, 279, 296, 324, 325, 339, 530), (_WHOLE, _SOME)),
    320: ({ifd.BYTE, ifd.SHORT}, _SOME),  # The palette.
    338: (_WHOLE, range(_ANY)),  # Extra samples.
    **dict.fromkeys((282, 283), (_NUMBERS, _SOME)),  # The resolution.
    529: ({ifd.RATIONAL}, range(3, 4)),  # YCbCr's weights.
    532: (_NUMBERS, range(6, _ANY)),  # Its ranges.
    33550: (_NUMBERS, range(2, _ANY)),  # GeoTIFF's pixel scale.
    33922: (_NUMBERS, range(0, _ANY, 6)),  # Its tie points.
    34264: (_NUMBERS, range(16, 17)),  # Its transformation.
    34735: (_WHOLE, range(4, _ANY)),  # Its keys.
    34736: (_NUMBERS, range(_ANY)),  # Their numbers.
    50844: (_NUMBERS, range(92, 93)),  # RPCs.
    # JPEG's tables, GeoTIFF's text, GDAL's items and its nodata value.
    **dict.fromkeys((347, 34737, 42112, 42113), (_BYTES, range(_ANY))),
}
#: For the sizes of strips and of tiles, the tag that has an offset for each.
_OFFSETS_OF = {279: 273, 325: 324}


def check_directories(file: IO[bytes]) -> None:
    """Pages that share their values can claim far more than the file holds."""
    reader = ifd.Reader(file)
    budget, seen, at = Budget(extra=reader.end), set(), reader.first
    while at and at not in seen:
        seen.add(at)
        entries, at = reader.table(at)
        counts = {code: count for code, _, count, _ in entries}
        for code, kind, count, _ in entries:
            if code in _SOUND and not (
                kind in _SOUND[code][0]
                and count in _SOUND[code][1]
                and (kind < ifd.LONG8 or reader.word_size == 8)  # Only BigTIFF has those.
                and count == counts.get(_OFFSETS_OF.get(code, code), count)
            ):
                raise ValueError(f"its tag {code} has the wrong type or count")
        lengths = (ifd.length_of(kind, count) for _, kind, count, _ in entries)
        stored = sum(length for length in lengths if 8 < length <= reader.end)
        budget.spend(stored + 12 * len(entries), fields=0)
