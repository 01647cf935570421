"""A camera maker's own block in EXIF. Most are a short header and then a TIFF directory."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

#: For each kind of field, the bytes of one number and how many numbers make one value.
_SIZES = {1: (1, 1), 2: (1, 1), 3: (2, 1), 4: (4, 1), 5: (4, 2), 6: (1, 1), 7: (1, 1), 8: (2, 1)}
_SIZES |= {9: (4, 1), 10: (4, 2), 11: (4, 1), 12: (8, 1), 13: (4, 1), 16: (8, 1)}
_LONG, _BLOB, _DIRECTORY = 4, 7, 13
_LONGEST_HEADER, _MOST_ENTRIES, _MOST_DIRECTORIES = 32, 512, 16
#: Minolta and Sony spoil a preview's first byte.
_JPEG_START = re.compile(rb"(?s)\xff\xd8\xff[\xc0-\xfe]|.\xd8\xff\xdb\0")
#: A header that states the byte order, or that implies it.
_OWN_ORDER = rb"II|MM|FUJIFILM"


class _Entry(NamedTuple):
    at: int
    kind: int
    length: int
    #: Its last four bytes as a number: the offset of a value that is longer than that.
    word: int

    @property
    def may_point(self) -> bool:
        return self.length > 4 or (self.kind in (_LONG, _DIRECTORY) and self.length == 4)


class _Layout(NamedTuple):
    order: str
    #: Where the first directory lies, and the place that offsets count from.
    start: int
    base: int
    #: With those of the directories below the first.
    entries: list[_Entry]
    #: The entries that hold an offset.
    links: list[_Entry]


def _table(note: bytes, at: int, order: str) -> list[_Entry]:
    """Empty unless it looks like a directory. Some cameras pad one with empty entries."""
    count = struct.unpack_from(f"{order}H", note, at)[0] if 0 <= at < len(note) - 2 else 0
    if count > _MOST_ENTRIES or at + 2 + 12 * count > len(note):
        return []
    entries = []
    for slot in range(at + 2, at + 2 + 12 * count, 12):
        kind, values, word = struct.unpack_from(f"{order}HII", note, slot + 2)
        if kind in _SIZES:
            entries.append(_Entry(slot, kind, values * _SIZES[kind][0] * _SIZES[kind][1], word))
        elif kind or not entries:
            return []
    return entries


def _layout(note: bytes, home: int) -> _Layout | None:
    """``home`` is the note's offset in its file."""
    places = [(at, order) for at in range(0, _LONGEST_HEADER, 2) for order in "<>"]
    start, order = max(places, key=lambda place: len(_table(note, *place)))
    if not (entries := _table(note, start, order)):
        return None
    # Offsets count from the file, the note, or a TIFF header in it. Values follow the table.
    first = min((e.word for e in entries if e.length > 4 and e.word), default=0)
    bases = [base for base in (-home, 0, start - 8) if first + base >= entries[-1].at + 12]
    base = min(bases, default=0)
    links, directories = [], {start}
    for entry in entries:  # The list grows.
        at = entry.word + base
        is_new = len(directories) < _MOST_DIRECTORIES and at not in directories
        may_hold = entry.may_point and (entry.length == 4 or entry.kind == _BLOB)
        inner = _table(note, at, order) if is_new and may_hold else []
        if inner := inner * all(0 < e.word + base < len(note) for e in inner if e.length > 4):
            directories.add(at)
            entries += inner
        if inner or entry.length > 4:
            links.append(entry)
    return _Layout(order, start, base, entries, links)


def _has_footer(note: bytes) -> bool:
    """Canon ends a note with its byte order and its offset."""
    return note[-8:-4] in (b"II*\0", b"MM\0*")


def moved(note: bytes, home: int, new_home: int) -> bytes:
    """With its offsets put right, if they count from the start of the file."""
    layout = _layout(note, home)
    if not layout or layout.base != -home:
        return note
    new, word = bytearray(note), struct.Struct(f"{layout.order}I")
    for at in {entry.at + 8 for entry in layout.links} | {*[len(note) - 4] * _has_footer(note)}:
        word.pack_into(new, at, (word.unpack_from(note, at)[0] + new_home - home) % 2**32)
    return bytes(new)


def little_endian(note: bytes, home: int) -> bytes:
    """For readers that take a note's byte order from its file.

    A note stays as it is if it holds structures that only its maker could turn round.
    """
    layout = _layout(note, home)
    if not layout or layout.order == "<" or re.search(_OWN_ORDER, note[: layout.start]):
        return note
    runs = [(layout.start, 2, 2)] + [(len(note) - 4, 4, 4)] * _has_footer(note)
    for entry in layout.entries:
        at = entry.word + layout.base if entry.length > 4 else entry.at + 8
        is_opaque = entry.kind == _BLOB if entry.length > 4 else entry in layout.links
        if is_opaque or not 0 < at <= len(note) - entry.length:
            return note
        runs += [(entry.at, 4, 2), (entry.at + 4, 8 if entry.length > 4 else 4, 4)]
        runs.append((at, entry.length, _SIZES[entry.kind][0]))
    if sum(length for _, length, _ in runs) > 2 * len(note):  # Its values overlap.
        return note
    new = bytearray(note[:-8] + b"II*\0" + note[-4:] if _has_footer(note) else note)
    for at, length, size in runs:
        for byte in range(size):
            new[at + byte : at + length : size] = note[at + size - 1 - byte : at + length : size]
    return bytes(new)


def previews(data: bytes) -> Iterator[range]:
    """Where JPEG pictures lie in it."""
    at = 0
    while found := _JPEG_START.search(data, at):
        at = found.start() + 2
        while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] != b"\xda":
            at += 2 + int.from_bytes(data[at + 2 : at + 4])
        if data[at : at + 2] == b"\xff\xda":  # The scan, which runs to the end marker.
            end = data.find(b"\xff\xd9", at)
            at = end + 2 if end >= 0 else len(data)
            yield range(found.start(), at)


def without_previews(note: bytes, home: int) -> bytes:
    """Previews are overwritten with zeros, so that no offset in the note changes."""
    new, starts, lengths = bytearray(note), set(), set()
    for preview in previews(note):
        new[preview.start : preview.stop] = bytes(len(preview))
        starts.add(preview.start)
        lengths.add(len(preview))
    if starts and (layout := _layout(note, home)):
        for entry in layout.entries:
            points_at_one = entry.may_point and entry.word + layout.base in starts
            if points_at_one and entry.length > 4:
                new[entry.at + 4 : entry.at + 12] = bytes(8)  # Its count and its offset.
            elif points_at_one or (entry.kind == _LONG and entry.word in lengths):
                new[entry.at + 8 : entry.at + 12] = bytes(4)
    return bytes(new)
