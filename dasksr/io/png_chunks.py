"""The chunks of a PNG file that libvips neither reports nor writes."""

import shutil
import struct
from pathlib import Path

_SIGNATURE_SIZE, _HEADER_END = 8, 33
_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"cICP")
_AS_IN_SRGB = (
    b"gAMA" + struct.pack(">I", 45455),
    b"cHRM" + struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000),
)


def read_chunks(path: Path) -> dict[bytes, bytes]:
    """The start of each kind of chunk before the pixels. Those about colour are whole."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(_SIGNATURE_SIZE)
        while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
            rest = struct.unpack(">I", head[:4])[0] + 4
            chunks[head[4:]] = head + file.read(min(rest, 64))
            file.seek(max(0, rest - 64), 1)
    return chunks


def color_chunks(chunks: dict[bytes, bytes]) -> bytes:
    """Those that change how the image looks. Viewers assume sRGB, and prefer a profile."""
    kinds = [b"cICP"] if b"sRGB" in chunks or b"iCCP" in chunks else _COLOR_CHUNKS
    found = (chunks.get(kind, b"") for kind in kinds)
    return b"".join(chunk for chunk in found if chunk[4:-4] not in _AS_IN_SRGB)


def insert_chunks(path: Path, chunks: bytes) -> None:
    """Rewrite an unfinished output with ``chunks`` after its header."""
    plain = path.rename(path.with_name("without-chunks"))
    with plain.open("rb") as source, path.open("wb") as target:
        target.write(source.read(_HEADER_END) + chunks)
        shutil.copyfileobj(source, target)
