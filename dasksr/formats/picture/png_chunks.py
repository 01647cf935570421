"""A PNG file's chunks. libvips decodes the pixels, but knows only some of the metadata."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
from isal import isal_zlib

from dasksr.core.errors import LimitError
from dasksr.core.image import Layout
from dasksr.core.metadata import exif, ifd
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata, Resolution

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"cICP")
_AS_IN_SRGB = (
    struct.pack(">I", 45455),
    struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000),
)
#: H.273's primaries and transfer curves that viewers show as sRGB. 2 is "unspecified".
_SRGB_PRIMARIES, _SRGB_CURVES = (1, 2), (1, 2, 6, 13)
_XMP, _RAW = "XML:com.adobe.xmp", "Raw profile type "
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_READ = (*_COLOR_CHUNKS, *_TEXT_CHUNKS, *b"IHDR PLTE tRNS sRGB iCCP eXIf pHYs".split())
_GREY, _INDEXED = b"\0", b"\3"
#: By number of channels.
_COLOR_TYPES = {1: _GREY, 2: b"\4", 3: b"\2", 4: b"\6"}
_LESS_THE_PIXEL_BEFORE, _LESS_THE_ROW_ABOVE = 1, 2
_ZLIB_HEADER, _LAST_BLOCK, _ADLER_BASE = b"\x78\x01", b"\3\0", 65_521
_STRIP_BYTES = 2 * 1024**2


def _chunk(kind: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(kind))
    return b"".join([len(data).to_bytes(4), kind, data, checksum.to_bytes(4)])


def _walk(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The kind and length of each chunk, with the file at its data."""
    at, kind = len(SIGNATURE), b""
    while kind != b"IEND":
        file.seek(at)
        if len(head := file.read(8)) < 8:
            return
        length, kind = struct.unpack(">I4s", head)
        yield kind, length
        at += length + 12


def _inflate(data: bytes, budget: Budget) -> bytes:
    whole = zlib.decompressobj().decompress(data, budget.left + 1)
    budget.spend(len(whole))
    return whole


def _text(kind: bytes, data: bytes, budget: Budget) -> tuple[str, str]:
    """The key of a translation is followed by its language and its own key, after NULs."""
    name, _, rest = data.partition(b"\0")
    key = name.decode("latin-1")
    if kind != b"iTXt":
        return key, (_inflate(rest[1:], budget) if kind == b"zTXt" else rest).decode("latin-1")
    language, translated, body = [*rest[2:].split(b"\0", 2), b"", b""][:3]
    if language and key != _XMP:
        key += b"\0".join([b"", language, translated]).decode(errors="replace")
    return key, (_inflate(body, budget) if rest[:1] == b"\1" else body).decode(errors="replace")


def _text_chunk(key: str, value: str) -> tuple[bytes, bytes]:
    name, _, translation = key.partition("\0")
    body = ifd.decode_text(value.encode(errors="surrogateescape")).encode()
    if body.isascii() and not translation and key != _XMP:
        return b"tEXt", name.encode("latin-1") + b"\0" + body
    return b"iTXt", name.encode("latin-1") + bytes(3) + (
        translation or "\0"
    ).encode() + b"\0" + body


def _raw_profile(text: dict[str, str], *names: str) -> bytes:
    """ImageMagick's and exiftool's form: three lines of header, then hexadecimal digits."""
    found = [text.pop(_RAW + name) for name in names if _RAW + name in text]
    return bytes.fromhex("".join(found[0].split("\n")[3:])) if found else b""


def to_per_inch(per_metre: int) -> float:
    """PNG's 11,811 stands for 300."""
    whole = round(per_metre * 0.0254)
    return whole if abs(whole / 0.0254 - per_metre) < 1 else per_metre * 0.0254


def read_metadata(file: IO[bytes]) -> Metadata:
    """Text may follow the pixels, which are skipped."""
    chunks, texts, unread, profile = {}, dict[str, list[str]](), set(), None
    budget = Budget()
    for kind, length in _walk(file):
        if kind == b"acTL":
            raise LimitError(
                "is an animated PNG, which is not read; convert it to a lossless animated WebP"
            )
        if kind in _READ:
            budget.spend(length)
            chunks[kind] = data = file.read(length)
            try:
                if kind in _TEXT_CHUNKS:
                    key, value = _text(kind, data, budget)
                    texts.setdefault(key, []).append(value)
                elif kind == b"iCCP":  # libvips drops a profile that it finds fault with.
                    profile = _inflate(data.partition(b"\0")[2][1:], budget)
            except zlib.error:
                unread.add(f"a damaged {kind.decode()} chunk")
    text = {key: "\n".join(values) for key, values in texts.items()}
    old_exif, resources = _raw_profile(text, "exif", "APP1"), _raw_profile(text, "iptc", "8bim")
    metadata = Metadata(
        xmp=text.pop(_XMP, "").encode() or _raw_profile(text, "xmp"),
        photoshop=exif.parse_resources(resources) or ({exif.IPTC: resources} if resources else {}),
        text=text,
        icc_profile=profile,
        unread=tuple(unread),
        **exif.parse(chunks.get(b"eXIf", old_exif)),
    )
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, is_metric = struct.unpack(">IIB", chunks[b"pHYs"])
        if across and down and (is_metric or across != down):
            stated = (
                Resolution(to_per_inch(across), to_per_inch(down))
                if is_metric
                else Resolution(across, down, 1)
            )
            metadata = replace(metadata, resolution=stated)
    if chunks.get(b"IHDR", b"")[9:10] == _INDEXED:
        colors, alphas = chunks.get(b"PLTE", b""), chunks.get(b"tRNS", b"").ljust(256, b"\xff")
        entries = (colors[3 * n : 3 * n + 3] + alphas[n : n + 1] for n in range(len(colors) // 3))
        metadata = replace(metadata, palette=b"".join(entries))
    # Viewers assume sRGB, and prefer a profile.
    kinds = [b"cICP"] if b"sRGB" in chunks or b"iCCP" in chunks else _COLOR_CHUNKS
    shown = (_chunk(k, chunks[k]) for k in kinds if k in chunks and chunks[k] not in _AS_IN_SRGB)
    return replace(metadata, png_color_chunks=b"".join(shown))


def code_points(primaries: int, curve: int) -> bytes:
    """The chunk that names full-range RGB's colours by the numbers of H.273. sRGB needs none."""
    if primaries in _SRGB_PRIMARIES and curve in _SRGB_CURVES:
        return b""
    return _chunk(b"cICP", bytes([primaries, curve, 0, 1]))


def ending_with(record: bytes) -> bytes:
    """A private chunk, which editors must drop, and IEND."""
    return _chunk(b"dsCK", record) + _chunk(b"IEND", b"")


def with_profile(png: bytes, profile: bytes) -> bytes:
    """For a file that has none."""
    at = len(SIGNATURE) + 25  # After IHDR.
    return png[:at] + _chunk(*_profile_chunk(profile)) + png[at:]


def _profile_chunk(profile: bytes) -> tuple[bytes, bytes]:
    return b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)


def header_as_grey(file: IO[bytes]) -> tuple[bytes, int]:
    """A start for the rest of the file under which its palette indices decode, and their bits."""
    file.seek(len(SIGNATURE) + 8)
    header = file.read(13)
    next(kind for kind, _ in _walk(file) if kind == b"IDAT")
    file.seek(-8, 1)
    return SIGNATURE + _chunk(b"IHDR", header[:9] + _GREY + header[10:]), header[8]


def deflated(pixels: np.ndarray, is_first: bool) -> tuple[list[bytes], int]:
    """The chunks of a band of rows, which any others can follow, and the Adler-32 of their data.

    ISA-L deflates four times as fast as libvips' PNG writer, for a tenth more bytes.
    """
    deflate, adler, chunks = isal_zlib.compressobj(2, wbits=-15), 1, []
    data, step = _ZLIB_HEADER * is_first, 1 + _STRIP_BYTES // pixels[0].nbytes
    big_endian, left = pixels.dtype.newbyteorder(">"), pixels[0, 0].nbytes
    for top in range(0, len(pixels), step):
        rows = np.ascontiguousarray(pixels[max(top - 1, 0) : top + step], big_endian)
        rows = rows.view(np.uint8).reshape(len(rows), -1)
        lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        lines[:, 0] = _LESS_THE_ROW_ABOVE
        np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
        if top:
            lines = lines[1:]
        else:  # The row above belongs to another task.
            lines[0, 0], lines[0, 1:] = _LESS_THE_PIXEL_BEFORE, rows[0]
            lines[0, 1 + left :] -= rows[0, :-left]
        adler, data = isal_zlib.adler32(lines, adler), data + deflate.compress(lines)
        if top + step >= len(pixels):
            data += deflate.flush(isal_zlib.Z_SYNC_FLUSH)
        chunks.append(_chunk(b"IDAT", data) if data else b"")
        data = b""
    return chunks, adler


def ending(bands: Iterable[tuple[int, int]]) -> bytes:
    """After `deflated` bands. Each is the length of its data and the Adler-32 of that."""
    low, high = 1, 0
    for length, adler in bands:
        high = (high + (adler >> 16) + length * (low - 1)) % _ADLER_BASE
        low = (low + (adler & 0xFFFF) - 1) % _ADLER_BASE
    return _chunk(b"IDAT", _LAST_BLOCK + struct.pack(">HH", high, low)) + _chunk(b"IEND", b"")


def new_header(layout: Layout, metadata: Metadata) -> bytes:
    size = struct.pack(">IIB", *layout.bounds.shape[::-1], 8 * layout.dtype.itemsize)
    header, chunks = size + _COLOR_TYPES[layout.channels] + bytes(3), []
    if metadata.icc_profile:
        chunks.append(_profile_chunk(metadata.icc_profile))
    if (palette := metadata.palette) and layout.channels == 1:
        header = header[:9] + _INDEXED + header[10:]
        colors = b"".join(palette[n : n + 3] for n in range(0, len(palette), 4))
        chunks.append((b"PLTE", colors))
        if alphas := palette[3::4].rstrip(b"\xff"):
            chunks.append((b"tRNS", alphas))
    if resolution := metadata.resolution:
        per_inch = resolution.per_inch
        values = [n / 0.0254 for n in per_inch] if per_inch else resolution[:2]
        chunks.append((b"pHYs", struct.pack(">IIB", *map(round, values), bool(per_inch))))
    chunks.append((b"eXIf", exif.block(metadata, layout.bounds.shape)))
    text = metadata.text | {"Software": metadata.software}
    if metadata.xmp:
        text[_XMP] = metadata.xmp.decode(errors="replace")
    if resources := exif.pack_resources(metadata.photoshop):
        text[f"{_RAW}iptc"] = f"\niptc\n{len(resources):8}\n{resources.hex()}\n"
    chunks += [_text_chunk(key, value) for key, value in text.items()]
    start = SIGNATURE + _chunk(b"IHDR", header) + metadata.png_color_chunks
    return start + b"".join(_chunk(kind, data) for kind, data in chunks)
