"""TIFF's directories of tags, which are also the form of EXIF.

tifffile cannot write a directory inside another, or put all of them before the pixels.
"""

import struct
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import IO, Any, NamedTuple

import numpy as np

from dasksr.core.metadata import maker_notes
from dasksr.core.metadata.budget import Budget

BYTE, TEXT, SHORT, LONG, RATIONAL, BLOB, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
DESCRIPTION, EXIF, GPS, MAKER_NOTE, INTEROPERABILITY = 270, 34665, 34853, 37500, 40965
#: For each kind of field, the dtype of its numbers and how many of them make one value.
_KINDS = {
    **{kind: (np.dtype(f"<{code}"), 1) for kind, code in enumerate("BBHI.bBhi.fdI..QqQ", 1)
       if code != "."},
    RATIONAL: (np.dtype("<u4"), 2),
    10: (np.dtype("<i4"), 2),
}  # fmt: skip
#: What EXIF's comment, and GPS's method and area, start with if they are UTF-16.
_UNICODE = b"UNICODE\0"
#: Longer values go after all the directories, so that a reader over HTTP finds those together.
_LONG_VALUE = 512


class Field(NamedTuple):
    kind: int
    #: Little-endian.
    data: bytes
    #: Of a maker note: where it lay, which its own offsets depend on, and its file's byte order.
    home: int = 0
    order: str = "<"

    @property
    def numbers(self) -> list[Any]:
        dtype, parts = _KINDS[self.kind]
        values = np.frombuffer(self.data, dtype).tolist()
        if parts == 1:
            return values
        return [a / b if b else 0 for a, b in zip(values[::2], values[1::2], strict=True)]

    @property
    def first(self) -> Any:
        return Field(self.kind, self.data[:8]).numbers[0]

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


def length_of(kind: int, count: int) -> int:
    """In bytes. 0 for an unknown kind."""
    return count * _KINDS[kind][0].itemsize * _KINDS[kind][1] if kind in _KINDS else 0


def header(first: int, big: bool, order: str = "<") -> bytes:
    """The start of a file whose first directory lies at ``first``."""
    mark = b"II" if order == "<" else b"MM"
    if big:
        return mark + struct.pack(f"{order}HHHQ", 43, 8, 0, first)
    return mark + struct.pack(f"{order}HI", 42, first)


def maker_note(directory: Directory) -> Field | None:
    return directory.get(EXIF, [{}])[0].get(MAKER_NOTE)


def _stored(field: Field, order: str) -> bytes:
    """Its bytes in a file of this byte order."""
    if field.home:
        is_turned = (field.order, order) == (">", "<")
        return maker_notes.little_endian(field.data, field.home) if is_turned else field.data
    if order == "<":
        return field.data
    if _is_unicode(field):
        return _UNICODE + np.frombuffer(field.data[8:], "u2").byteswap().tobytes()
    return np.frombuffer(field.data, _KINDS[field.kind][0]).byteswap().tobytes()


def _is_unicode(field: Field) -> bool:
    return field.data.startswith(_UNICODE) and field.kind in (BYTE, TEXT, BLOB)


def _from_unicode(field: Field, order: str) -> Field:
    """UTF-16 should follow its file's byte order, but Windows and others write only their own."""
    body = field.data[8:] + bytes(len(field.data) % 2)
    units = np.frombuffer(body, f"{order}u2")
    letters = units[units > 0]
    looks_swapped = len(letters) > 2 and (letters % 256 == 0).mean() > 0.5
    if looks_swapped or 0xFFFE in letters[:1]:
        units = units.byteswap()
    return Field(field.kind, _UNICODE + units.astype("<u2").tobytes())


def lead_in(directory: Directory, limit: int, order: str = "<") -> bytes:
    """The start of a file, up to ``limit`` bytes, with room for a header.

    If it fits, the maker note lies at its old offset, so that its own offsets stay right.
    """
    note = maker_note(directory)
    if note is None or not 16 <= note.home <= limit - len(note.data):
        return bytes(8)
    return bytes(note.home) + _stored(note, order) + bytes((note.home + len(note.data)) % 2)


def pack(
    chain: Sequence[Directory], start: int, big: bool = False, placed: int = 0, order: str = "<"
) -> bytearray:
    """Linked directories, as they are stored from the even offset ``start``.

    ``placed`` is the length of the file's :func:`lead_in`.
    """
    count_format, word = (f"{order}Q", "Q") if big else (f"{order}H", "I")
    pointer = struct.Struct(order + word)
    entry = struct.Struct(f"{order}HH{word}{pointer.size}s")
    packed = bytearray()
    postponed: list[tuple[int, bytes, int]] = []

    def add_value(slot: int, data: bytes, home: int) -> None:
        at = start + len(packed)
        pointer.pack_into(packed, slot, at)
        packed.extend(maker_notes.moved(data, home, at) if home else data)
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
            data = _stored(field, order)
            count = len(data) // length_of(field.kind, 1)
            entry.pack_into(packed, slot, code, field.kind, count, data[: pointer.size])
            slot += entry.size
            if field.home and field.home + len(data) <= placed:
                pointer.pack_into(packed, slot - pointer.size, field.home)
            elif len(data) > _LONG_VALUE:
                postponed.append((slot - pointer.size, data, field.home))
            elif len(data) > pointer.size:
                add_value(slot - pointer.size, data, field.home)
        return offset, slot

    link = None
    for directory in chain:
        offset, next_link = add_directory(directory)
        if link is not None:
            pointer.pack_into(packed, link, offset)
        link = next_link
    for value in postponed:
        add_value(*value)
    return packed


class Reader:
    """The directories of a TIFF file or an EXIF block."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        start = file.read(16)
        self._file, self.end = file, file.seek(0, 2)
        self.order: Any = "<" if start[:2] == b"II" else ">"
        self._count_size, word, self.word_size = (8, "Q", 8) if b"+" in start[2:4] else (2, "I", 4)
        self._entry = struct.Struct(f"{self.order}HH{word}{self.word_size}s")
        self.first = self.number(start[self.word_size : 2 * self.word_size])

    def number(self, data: bytes) -> int:
        return int.from_bytes(data, "little" if self.order == "<" else "big")

    def fetch(self, at: int, length: int, budget: Budget | None = None) -> bytes:
        """Nothing, if it runs past the end."""
        if at + length > self.end:
            return b""
        if budget:
            budget.spend(length)
        self._file.seek(at)
        return self._file.read(length)

    def table(self, at: int) -> tuple[list[tuple[int, int, int, bytes]], int]:
        """Each entry's tag, kind, count and last word; and the offset of the next directory."""
        count, at = self.number(self.fetch(at, self._count_size)), at + self._count_size
        if count >= 2**16 or not (data := self.fetch(at, count * self._entry.size)):
            return [], 0
        link = self.number(self.fetch(at + len(data), self.word_size))
        return list(self._entry.iter_unpack(data)), link


def read(file: IO[bytes], wanted: Collection[int], offset: int | None = None) -> Directory:
    """These tags of a TIFF page's directory or, with no ``offset``, of an EXIF block.

    Damage to EXIF is common and changes no pixel, so such fields are left out.
    """
    reader, budget = Reader(file), Budget()

    def directory_at(at: int, depth: int) -> Directory:
        found: Directory = {}
        for code, kind, count, inline in reader.table(at)[0]:
            if kind not in _KINDS or code in found or (depth == 0 and code not in wanted):
                continue
            length, place = length_of(kind, count), reader.number(inline)
            is_inline = length <= reader.word_size
            data = inline[:length] if is_inline else reader.fetch(place, length, budget)
            if length and not data and offset is not None and depth == 0:
                raise ValueError(f"its tag {code} runs past the end of the file")
            if code in (EXIF, GPS, INTEROPERABILITY):
                if data and depth < 2 and (inner := directory_at(reader.number(data), depth + 1)):
                    found[code] = [inner]
            elif code == MAKER_NOTE and len(data) > 8:
                found[code] = Field(BLOB, data, place, reader.order)
            elif data:
                values = np.frombuffer(data, _KINDS[kind][0].newbyteorder(reader.order))
                field = numbers(kind, values)
                found[code] = _from_unicode(field, reader.order) if _is_unicode(field) else field
        return found

    return directory_at(reader.first if offset is None else offset, 0)
