"""A GIF file's metadata. libvips handles its pixels and its timing."""

from collections.abc import Iterator
from typing import IO

from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata, Resolution

_EXTENSION, _PICTURE, _END, _COMMENT = b"!", b",", b";", b"\xfe"


def _take(file: IO[bytes], length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise ValueError("the file is cut off")
    return data


def _take_palette(file: IO[bytes], flags: int) -> bytes:
    return _take(file, 6 << flags % 8 if flags & 128 else 0)


def _parts(file: IO[bytes]) -> Iterator[bytes]:
    while length := _take(file, 1)[0]:
        yield _take(file, length)


def read_metadata(file: IO[bytes]) -> Metadata:
    """Its palette is only the first colour, which tells whether it may be a mask."""
    head, budget = _take(file, 13), Budget()
    first_color = _take_palette(file, head[10])[:3]
    comments, profile, packet = [], None, b""
    while (kind := file.read(1)) not in (_END, b""):  # Many programs leave the end out.
        if kind == _PICTURE:
            _take_palette(file, _take(file, 9)[8])
            _take(file, 1)
            for _ in _parts(file):
                pass
            continue
        if kind != _EXTENSION:
            raise ValueError("a block is of no known kind, as in a cut-off copy")
        label, parts = _take(file, 1), list(_parts(file))
        budget.spend(sum(map(len, parts)), fields=0)
        if label == _COMMENT:
            comments.append(b"".join(parts).decode(errors="surrogateescape"))
        elif parts[:1] == [b"ICCRGBG1012"]:
            profile = b"".join(parts[1:])
        elif parts[:1] == [b"XMP DataXMP"]:
            # XMP is stored as plain text, so the bytes that were read as lengths are text too.
            packet = b"".join(bytes([len(part)]) + part for part in parts[1:]).partition(b"\1")[0]
    width = head[12] + 15  # Of a pixel that is 64 high.
    return Metadata(
        icc_profile=profile,
        resolution=Resolution(64, width, 1) if head[12] and width != 64 else None,
        palette=first_color,
        xmp=packet,
        text={"Comment": "\n".join(comments)} if comments else {},
    )
