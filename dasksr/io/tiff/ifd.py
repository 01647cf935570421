"""TIFF's directories of tags, which are also the form of EXIF.

tifffile cannot write a directory inside another, or put all of them before the pixels.
"""

import struct
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import IO, Any, NamedTuple

import numpy as np

BYTE, TEXT, SHORT, LONG, RATIONAL, BLOB, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
EXIF, GPS, INTEROPERABILITY = 34665, 34853, 40965
#: For each kind of field, the dtype of its numbers and how many of them make one value.
_KINDS = {
    **{kind: (np.dtype(f"<{code}"), 1) for kind, code in enumerate("BBHI.bBhi.fdI..QqQ", 1)
       if code != "."},
    RATIONAL: (np.dtype("<u4"), 2),
    10: (np.dtype("<i4"), 2),
}  # fmt: skip
_MAKER_NOTE = 37500
_LARGEST_FIELD = 64 * 1024**2
#: Longer values go after all the directories, so that a reader over HTTP finds those together.
_LONG_VALUE = 512


class Field(NamedTuple):
    kind: int
    #: Little-endian.
    data: bytes
    #: Where a maker note lay. It holds offsets of its own, which are right only there.
    home: int = 0

    @property
    def numbers(self) -> list[Any]:
        dtype, parts = _KINDS[self.kind]
        values = np.frombuffer(self.data, dtype).tolist()
        if parts == 1:
            return values
        return [a / b if b else 0 for a, b in zip(values[::2], values[1::2], strict=True)]

    @property
    def text(self) -> str:
        return decode_text(self.data.partition(b"\0")[0])


#: By tag number: a `Field`, or a list of the directories that the tag points to.
Directory = dict[int, Any]


def decode_text(data: bytes) -> str:
    """Fields that are meant to be ASCII hold UTF-8 or Latin-1."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def text(value: str) -> Field:
    return Field(TEXT, value.encode(errors="replace") + b"\0")


def numbers(kind: int, values: Any) -> Field:
    return Field(kind, np.asarray(values).astype(_KINDS[kind][0]).tobytes())


def rational(value: float) -> Field:
    fraction = Fraction(value).limit_denominator(max(1, min(10**9, int(2**31 / max(value, 1)))))
    return numbers(RATIONAL, fraction.as_integer_ratio())


def header(first: int, big: bool) -> bytes:
    """The start of a file whose first directory lies at ``first``."""
    return (
        b"II+\0\x08\0\0\0" + struct.pack("<Q", first) if big else struct.pack("<4sI", b"II*", first)
    )


def lead_in(directory: Directory, limit: int) -> bytes:
    """The start of a file, up to ``limit`` bytes: room for a header, and any maker note at home."""
    note = directory.get(EXIF, [{}])[0].get(_MAKER_NOTE)
    if note is None or not 16 <= note.home <= limit - len(note.data):
        return bytes(8)
    return bytes(note.home) + note.data + bytes((note.home + len(note.data)) % 2)


def pack(chain: Sequence[Directory], start: int, big: bool = False, placed: int = 0) -> bytearray:
    """Linked directories, as they are stored from the even offset ``start``.

    ``placed`` is the length of the file's :func:`lead_in`.
    """
    count_format, word = ("<Q", "Q") if big else ("<H", "I")
    entry, pointer = struct.Struct(f"<HH{word}{struct.calcsize(word)}s"), struct.Struct(f"<{word}")
    packed = bytearray()
    postponed: list[tuple[int, bytes]] = []

    def add_value(slot: int, data: bytes) -> None:
        pointer.pack_into(packed, slot, start + len(packed))
        packed.extend(data)
        packed.extend(bytes(len(data) % 2))

    def add_directory(directory: Directory) -> tuple[int, int]:
        """Return its offset in the file, and where in ``packed`` its link to the next one is."""
        offset = start + len(packed)
        packed.extend(struct.pack(count_format, len(directory)))
        slot = len(packed)
        packed.extend(bytes(len(directory) * entry.size + pointer.size))
        for code, field in sorted(directory.items()):
            if isinstance(field, list):
                field = numbers(LONG8 if big else LONG, [add_directory(d)[0] for d in field])
            dtype, parts = _KINDS[field.kind]
            count = len(field.data) // (dtype.itemsize * parts)
            entry.pack_into(packed, slot, code, field.kind, count, field.data[: pointer.size])
            slot += entry.size
            if field.home and field.home + len(field.data) <= placed:
                pointer.pack_into(packed, slot - pointer.size, field.home)
            elif len(field.data) > _LONG_VALUE:
                postponed.append((slot - pointer.size, field.data))
            elif len(field.data) > pointer.size:
                add_value(slot - pointer.size, field.data)
        return offset, slot

    link = None
    for directory in chain:
        offset, next_link = add_directory(directory)
        if link is not None:
            pointer.pack_into(packed, link, offset)
        link = next_link
    for slot, data in postponed:
        add_value(slot, data)
    return packed


def read(file: IO[bytes], wanted: Collection[int], offset: int | None = None) -> Directory:
    """These tags of a TIFF page's directory or, with no ``offset``, of an EXIF block.

    Damage to EXIF is common and changes no pixel, so such fields are left out.
    """
    file.seek(0)
    start = file.read(16)
    order: Any = "<" if start[:2] == b"II" else ">"
    count_format, word = ("Q", "Q") if b"+" in start[2:4] else ("H", "I")
    size = struct.calcsize(word)
    entry = struct.Struct(f"{order}HH{word}{size}s")
    end = file.seek(0, 2)

    def fetch(at: int, length: int) -> bytes:
        if at + length > end or length > _LARGEST_FIELD:
            return b""
        file.seek(at)
        return file.read(length)

    def number(data: bytes) -> int:
        return int.from_bytes(data, "little" if order == "<" else "big")

    def directory_at(at: int, depth: int) -> Directory:
        count_size, found = struct.calcsize(count_format), dict[int, Any]()
        table = fetch(at + count_size, number(fetch(at, count_size)) * entry.size)
        for code, kind, count, inline in entry.iter_unpack(table):
            if kind not in _KINDS or code in found or (depth == 0 and code not in wanted):
                continue
            dtype, parts = _KINDS[kind]
            length = count * parts * dtype.itemsize
            data = inline[:length] if length <= size else fetch(number(inline), length)
            if length and not data and offset is not None and depth == 0:
                raise ValueError(f"its tag {code} runs past the end of the file")
            if code in (EXIF, GPS, INTEROPERABILITY):
                if data and depth < 2 and (inner := directory_at(number(data), depth + 1)):
                    found[code] = [inner]
            elif code == _MAKER_NOTE and len(data) > 8:
                found[code] = Field(BLOB, data, number(inline))
            elif data:
                found[code] = numbers(kind, np.frombuffer(data, dtype.newbyteorder(order)))
        return found

    return directory_at(number(start[size : 2 * size]) if offset is None else offset, 0)
