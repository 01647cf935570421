"""A WebP file's chunks."""

from typing import IO

import imagecodecs

from dasksr.core.metadata import exif
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata

#: A margin over the 2 bytes or so that libwebp's encoder leaves and its decoder does not need.
_SPARE = 16


def chunk(kind: bytes, data: bytes | None) -> bytes:
    return kind + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2) if data else b""


def read_metadata(file: IO[bytes]) -> Metadata:
    """All but the ICC profile and an animation's timing."""
    at, chunks, budget = 12, dict[bytes, bytes](), Budget()
    while file.seek(at) and len(head := file.read(8)) == 8 and any(head):
        kind, length = head[:4], int.from_bytes(head[4:], "little")
        if kind in (b"EXIF", b"XMP ", b"ICCP"):
            budget.spend(length)
            chunks.setdefault(kind, file.read(length))
        at += 8 + length + length % 2
    return Metadata(xmp=chunks.get(b"XMP ", b""), **exif.parse(chunks.get(b"EXIF", b"")))


def check_ending(file: IO[bytes]) -> None:
    """A copy that was cut off may have its full length, in zeros. Those decode as pixels.

    A flat area can be a megabyte of zeros too, but the decoder then needs them all.
    """
    size = min(int.from_bytes(file.read(8)[4:], "little") + 8, file.seek(0, 2))
    file.seek(max(size - 2 * _SPARE, 0))
    if any(file.read(2 * _SPARE)):
        return
    at, kind, pixels = 12, b"", b""
    while at + 8 <= size:
        file.seek(at)
        kind, length = file.read(4), int.from_bytes(file.read(4), "little")
        if not any(kind):  # The zeros have replaced a chunk's header.
            break
        pixels = file.read(length) if kind in (b"VP8 ", b"VP8L") else b""
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)  # A frame holds chunks.
    if not any(kind) or (pixels and _decodes(kind, pixels[:-_SPARE])):
        raise ValueError("it ends in zeros, as a cut-off copy does")


def _decodes(kind: bytes, pixels: bytes) -> bool:
    try:
        imagecodecs.webp_decode(chunk(b"RIFF", b"WEBP" + chunk(kind, pixels)))
    except imagecodecs.WebpError:
        return False
    return True
