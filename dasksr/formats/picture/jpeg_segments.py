"""A JPEG file's metadata. libvips decodes its pixels, and only some of its segments."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import IO

from dasksr.core.image import Layout
from dasksr.core.metadata import exif
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.metadata.xmp import unread_video

_START, END, _SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
_FRAME, _RESTART, _INTERVAL = 0xC0, 0xD0, 0xDD
#: Between restart markers. In the widest image, these are the most squares that a marker counts.
INTERVAL_ROWS = 64
#: Each is a marker, and what its data starts with.
_JFIF, _EXIF, _COMMENT = (0xE0, b"JFIF\0"), (0xE1, b"Exif\0\0"), (0xFE, b"")
_XMP, _ICC = (0xE1, b"http://ns.adobe.com/xap/1.0/\0"), (0xE2, b"ICC_PROFILE\0")
_PHOTOSHOP = (0xED, b"Photoshop 3.0\0")
_UNREAD = {
    (0xE1, b"http://ns.adobe.com/xmp/extension/"): "extended XMP",
    (0xE2, b"MPF\0"): "the other pictures in the file, such as a gain map",
}
#: What programs write when they know nothing.
_DEFAULT_DENSITIES = (1, 72, 96)


def _walk(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    budget = Budget()
    file.seek(len(_START))
    while byte := file.read(1):
        marker = file.read(1) if byte == b"\xff" else b""
        if marker == b"\xff":  # Padding.
            file.seek(-1, 1)
        elif marker > b"\1":
            budget.spend(length := max(int.from_bytes(file.read(2)) - 2, 0))
            yield marker[0], file.read(length)
            if marker[0] == _SCAN:
                return


def _segment(marker: int, data: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, 2 + len(data)) + data


def ending_with(record: bytes) -> bytes:
    """A comment, and the end-of-image marker."""
    return _segment(_COMMENT[0], record) + END


def tidy_header(file: IO[bytes]) -> bytes:
    """What to put before the rest of the file, if its own header would make libjpeg warn.

    Phones and scanners leave stray bytes, and numbers that mean nothing. With those gone, any
    warning is about the pixels.
    """
    segments = list(_walk(file))
    end, is_sequential = file.tell(), any(marker in (0xC0, 0xC1) for marker, _ in segments)
    header = bytearray(_START)
    for marker, data in segments:
        if (marker, data[:5]) == _JFIF:
            data = data[:5] + b"\1" + data[6:]  # The major version.
        elif marker == _SCAN and is_sequential:
            data = data[:-3] + b"\0\x3f\0"  # Which coefficients the scan holds.
        header += _segment(marker, data)
    file.seek(0)
    return b"" if file.read(end) == header else bytes(header)


def check_ending(file: IO[bytes]) -> None:
    """A copy that was cut off may have its full length, in zeros. Those decode as pixels.

    The search for the end marker, which JPEG 2000 shares, starts where the file stands.
    """
    start, last = file.tell(), b""
    file.seek(max(file.seek(0, 2) - 32, 0))
    if any(file.read()):
        return
    file.seek(start)
    while data := file.read(1024**2):
        if END in last + data:
            return
        last = data[-1:]
    raise ValueError("it ends in zeros, before its end marker")


def read_metadata(file: IO[bytes]) -> Metadata:
    """All but the ICC profile."""
    segments = list(_walk(file))
    check_ending(file)

    def find(kind: tuple[int, bytes]) -> list[bytes]:
        marker, start = kind
        return [
            data[len(start) :] for m, data in segments if m == marker and data.startswith(start)
        ]

    comment = b"\n".join(data.rstrip(b"\0") for data in find(_COMMENT)).decode(
        errors="surrogateescape"
    )
    xmp = b"".join(find(_XMP)[:1])
    metadata = Metadata(
        xmp=xmp,
        photoshop=exif.parse_resources(b"".join(find(_PHOTOSHOP))),
        text={"Comment": comment} if comment else {},
        unread=tuple(what for kind, what in _UNREAD.items() if find(kind)) + unread_video(xmp),
        **exif.parse(b"".join(find(_EXIF)[:1])),
    )
    for jfif in find(_JFIF)[:1]:
        unit, across, down = struct.unpack(">BHH", jfif[2:7].ljust(5, b"\0"))
        is_stated = across and down and (unit in (1, 2) or (unit == 0 and across != down))
        if is_stated and not (metadata.resolution and (not unit or across in _DEFAULT_DENSITIES)):
            metadata = replace(metadata, resolution=Resolution(across, down, unit + 1))
    return metadata


def coded_rows(jpeg: bytes, number: int) -> bytes:
    """The pixels of a whole file, as the restart interval of this number in another."""
    deque(_walk(file := BytesIO(jpeg)), 0)
    marker = bytes([0xFF, _RESTART + (number - 1) % 8]) if number else b""
    return marker + jpeg[file.tell() : -len(END)]


def new_header(sample: bytes, layout: Layout, metadata: Metadata) -> bytes:
    """For intervals of `INTERVAL_ROWS` that are coded with the same tables as ``sample``."""
    height, width = layout.bounds.shape
    coding = b""
    for marker, data in _walk(BytesIO(sample)):
        if marker == _FRAME:
            data = data[:1] + struct.pack(">HH", height, width) + data[5:]
            side = 8 * (data[7] >> 4)  # Of the squares that are coded together.
        elif marker == _SCAN:
            coding += _segment(_INTERVAL, (INTERVAL_ROWS // side * -(-width // side)).to_bytes(2))
        coding += _segment(marker, data) * (marker != _JFIF[0])
    return _START + _described(layout, metadata) + coding


def _described(layout: Layout, metadata: Metadata) -> bytes:
    across, down, unit = metadata.resolution or Resolution(1, 1, 1)
    if unit == 3 and (across % 1 or down % 1):  # JFIF holds whole numbers, and inches lose less.
        across, down, unit = across * 2.54, down * 2.54, 2
    density = struct.pack(">BHH", unit - 1, max(round(across), 1), max(round(down), 1))
    profile = metadata.icc_profile or b""
    parts = [
        profile[at : at + exif.JPEG_SEGMENT] for at in range(0, len(profile), exif.JPEG_SEGMENT)
    ]
    segments = [
        (_JFIF, b"" if layout.color == "cmyk" else b"\1\1" + density + b"\0\0"),
        (_EXIF, exif.block(metadata, layout.bounds.shape, is_jpeg=True)),
        (_XMP, metadata.xmp),
        *((_ICC, bytes([n, len(parts)]) + part) for n, part in enumerate(parts, 1)),
        (_PHOTOSHOP, exif.pack_resources(metadata.photoshop)),
        (_COMMENT, metadata.text.get("Comment", "").encode(errors="surrogateescape")),
    ]
    return b"".join(_segment(m, start + data) for (m, start), data in segments if data)
