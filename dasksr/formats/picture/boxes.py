"""The boxes that AVIF, JPEG XL and JPEG 2000 files are made of."""

from collections.abc import Iterator
from io import BytesIO
from typing import IO

from dasksr.formats.record import Seal


def head(kind: bytes, length: int) -> bytes:
    """What comes before ``length`` bytes of content."""
    if length + 8 < 2**32:
        return (length + 8).to_bytes(4) + kind
    return (1).to_bytes(4) + kind + (length + 16).to_bytes(8)


def box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join([head(kind, sum(map(len, parts))), *parts])


def walk(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The kind and length of each box, with the file at its content."""
    at, size = 0, file.seek(0, 2)
    while at + 8 <= size:
        file.seek(at)
        length, kind = int.from_bytes(file.read(4)), file.read(4)
        at += int.from_bytes(file.read(8)) if length == 1 else length or size - at
        if not file.tell() <= at <= size:
            if kind.strip().isalnum():
                raise ValueError("the file is cut off")
            return  # Phones append data of their own.
        yield kind, at - file.tell()


def inside(content: bytes) -> list[tuple[bytes, bytes]]:
    """The kind and content of the boxes within a box."""
    file = BytesIO(content)
    return [(kind, file.read(length)) for kind, length in walk(file)]


def exif_in(content: bytes) -> bytes:
    """AVIF and JPEG XL first say how far into the rest it starts."""
    return content[4 + int.from_bytes(content[:4]) :]


def _free(record: bytes) -> bytes:
    return box(b"free", record)


SEAL = Seal(_free)
