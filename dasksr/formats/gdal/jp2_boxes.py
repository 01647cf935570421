"""What a JPEG 2000 file says of its colours. GDAL reports only sRGB and grey."""

from typing import IO, NamedTuple

from dasksr.core.errors import LimitError

_NAMED = {12: "cmyk", 16: "rgb", 17: "bands", 18: "ycbcr"}
_IN_PROFILES = {b"RGB ": "rgb", b"CMYK": "cmyk", b"GRAY": "bands"}
#: Where a codestream says how its second component is subsampled.
_SUBSAMPLING = 46


class Colors(NamedTuple):
    #: None where the file does not say.
    space: str | None = None
    profile: bytes | None = None


def read_colors(file: IO[bytes]) -> Colors:
    colors = Colors()
    while len(head := file.read(8)) == 8 and head[:2] != b"\xff\x4f":
        kind, size = head[4:], int.from_bytes(head[:4]) - 8
        if size == -7:  # The true length follows.
            size = int.from_bytes(file.read(8)) - 16
        if kind == b"jp2c":
            is_subsampled = file.read(_SUBSAMPLING + 1)[_SUBSAMPLING:] == b"\2"
            # GDAL converts YCbCr if, and only if, it is subsampled.
            return Colors("rgb") if colors.space == "ycbcr" and is_subsampled else colors
        if kind == b"colr" and colors.space is None:
            method, data = file.read(3)[0], file.read(min(size - 3, 2**24))
            space = (
                _NAMED.get(int.from_bytes(data[:4]))
                if method == 1
                else _IN_PROFILES.get(data[16:20])
            )
            if space is None:
                raise LimitError(
                    "is JPEG 2000 in a colour space that is not read; export it as TIFF"
                )
            colors = Colors(space, None if method == 1 else data)
        elif kind != b"jp2h":  # That box holds the others that describe the image.
            file.seek(max(size, 0), 1)
    return colors
