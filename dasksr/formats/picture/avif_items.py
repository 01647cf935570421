"""An AVIF file's items: its pictures and its metadata. imagecodecs handles only the pixels."""

import struct
from dataclasses import dataclass, field
from io import BytesIO
from typing import IO

from dasksr.core.metadata.budget import Budget
from dasksr.formats.picture import boxes
from dasksr.formats.picture.boxes import box

#: The version and flags that most boxes start with.
_PLAIN = bytes(4)
#: Properties that a reader must understand.
_ESSENTIAL = (b"av1C", b"irot", b"imir")


@dataclass
class Item:
    #: Such as av01, Exif or mime, followed by its name and any content type.
    description: bytes
    #: The kind and content of each.
    properties: list[tuple[bytes, bytes]] = field(default_factory=list)
    #: By kind, the numbers of the items that it refers to.
    references: dict[bytes, list[int]] = field(default_factory=dict)
    data: bytes = b""


class _Numbers(BytesIO):
    def take(self, size: int) -> int:
        if len(data := self.read(size)) < size:
            raise ValueError("its table of items is cut short")
        return int.from_bytes(data)


def read(file: IO[bytes], with_pictures: bool) -> tuple[int, dict[int, Item]]:
    """The primary item's number, and all of them by number."""
    budget, meta = Budget(), {}
    for kind, length in boxes.walk(file):
        if kind == b"meta":
            budget.spend(length)
            meta = dict(boxes.inside(file.read(length)[4:]))
    if not meta:
        raise ValueError("it holds no still picture")
    items = {}
    for _, entry in boxes.inside(meta[b"iinf"][8 if meta[b"iinf"][0] else 6 :]):
        end = 8 if entry[0] > 2 else 6
        items[int.from_bytes(entry[4:end])] = Item(entry[end + 2 :])
    references = meta.get(b"iref", _PLAIN)
    for kind, content in boxes.inside(references[4:]):
        take, size = _Numbers(content).take, 4 if references[0] else 2
        item = items[take(size)]
        item.references[kind] = [take(size) for _ in range(take(2))]
    _read_properties(dict(boxes.inside(meta[b"iprp"])), items)
    for number, is_in_meta, extents in _places(meta[b"iloc"]):
        item, holder = items[number], BytesIO(meta.get(b"idat", b"")) if is_in_meta else file
        if with_pictures or not item.description.startswith(b"av01"):
            for start, length in extents:
                budget.spend(0 if with_pictures else length)
                holder.seek(start)
                item.data += holder.read(length)
    return int.from_bytes(meta[b"pitm"][4:]), items


def _read_properties(found: dict[bytes, bytes], items: dict[int, Item]) -> None:
    properties, take = boxes.inside(found[b"ipco"]), _Numbers(found[b"ipma"]).take
    version, size = take(1), 1 + take(3) % 2
    for _ in range(take(4)):
        item = items[take(4 if version else 2)]
        numbers = [take(size) % 2 ** (8 * size - 1) for _ in range(take(1))]
        item.properties = [properties[number - 1] for number in numbers if number]


def _places(content: bytes) -> list[tuple[int, bool, list[tuple[int, int]]]]:
    take, version, places = _Numbers(content[4:]).take, content[0], []
    (start_size, length_size), (base_size, index_size) = divmod(take(1), 16), divmod(take(1), 16)
    size = 4 if version > 1 else 2
    for _ in range(take(size)):
        number, is_in_meta, _file = take(size), bool(version and take(2)), take(2)
        base, extents = take(base_size), []
        for _ in range(take(2) * bool(length_size)):
            take(index_size if version else 0)
            extents.append((base + take(start_size), take(length_size)))
        places.append((number, is_in_meta, extents))
    return places


def write(file: IO[bytes], brands: bytes, primary: int, items: dict[int, Item]) -> None:
    """``brands`` is the whole first box."""
    start = boxes.head(b"mdat", sum(len(item.data) for item in items.values()))
    length = len(brands + _meta(primary, items, 0) + start)
    file.write(brands + _meta(primary, items, length) + start)
    file.writelines(item.data for item in items.values())


def _meta(primary: int, items: dict[int, Item], at: int) -> bytes:
    """For data that starts ``at`` that offset."""
    places, entries, references, uses = [], [], [], []
    properties: list[bytes] = []
    for number, item in items.items():
        own = number.to_bytes(2)
        places.append(own + struct.pack(">HHII", 0, 1, at, len(item.data)))
        at += len(item.data)
        entries.append(box(b"infe", b"\2\0\0\0", own, bytes(2), item.description))
        for kind, others in item.references.items():
            references.append(box(kind, own, *(n.to_bytes(2) for n in (len(others), *others))))
        if item.properties:
            uses.append(own + bytes([len(item.properties)]))
        for kind, content in item.properties:
            properties.append(box(kind, content))
            uses[-1] += bytes([len(properties) + 128 * (kind in _ESSENTIAL)])
    count = len(items).to_bytes(2)
    return box(
        b"meta",
        _PLAIN,
        box(b"hdlr", _PLAIN, bytes(4), b"pict", bytes(13)),
        box(b"pitm", _PLAIN, primary.to_bytes(2)),
        box(b"iloc", _PLAIN, b"\x44\0", count, *places),
        box(b"iinf", _PLAIN, count, *entries),
        box(b"iref", _PLAIN, *references),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", _PLAIN, len(uses).to_bytes(4), *uses)),
    )
