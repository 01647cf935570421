"""Checksums of a finished output. They are kept inside it, so that they go wherever it is copied.

They cover the stored bytes, and so the metadata and the pyramid too. They find damage, not forgery.
"""

import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any

from dasksr.core.destination import TEMPORARY, is_zarr
from dasksr.core.errors import InputError, blaming
from dasksr.core.listing import RemoteListing, files_of
from dasksr.core.location import Location, Url, name_in
from dasksr.formats.record import START, Seal
from dasksr.formats.registry import seal_of
from dasksr.formats.writer import Map

FORMAT = 1
#: In a store, the file that lists the others. In a file, the first key of the record.
_NAME = "dasksr_checksums"
_LEAST_SPAN, _MOST_SPANS = 32 * 1024**2, 1024
#: A file's record lies within this many bytes of its end.
_TAIL = 65_536
_MISSING = "has no dasksr checksums; it was cut short, saved by another program, or made by 0.1.0"

#: A file, an offset and a length.
Span = tuple[Location, int, int]


def checksum(span: Span) -> str:
    location, start, length = span
    # libdeflate's CRC-32 is many times faster than zlib's, and repays its import on large spans.
    crc32: Any = zlib.crc32
    if length > 4 * 1024**2:
        from imagecodecs import deflate_crc32 as crc32

    value = 0
    with blaming(location, "cannot be read"), location.open("rb") as file:
        file.seek(start)
        while length and (data := file.read(min(length, 1024**2))):
            value, length = crc32(data, value), length - len(data)
    return f"{value:08x}"


def _checksum_files(files: list[tuple[str, Location]]) -> list[tuple[str, str]]:
    return [(name, checksum((file, 0, 2**62))) for name, file in files]


def _names_in(store: Location) -> Iterator[str]:
    return (file.name for file in files_of(store) if not file.name.endswith(_NAME))


def _store_checksums(
    store: Location, mapping: Map, known: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
    yield from ((name, f"{value:08x}") for name, value in known.items())
    names = (name for name in _names_in(store) if name not in known)
    files = ((name, store / name) for name in names)
    for checksums in mapping(_checksum_files, iter(lambda: list(islice(files, 64)), [])):
        yield from checksums


def _list_of(store: Location) -> Location:
    """Zarr warns of strange files in a group, so a pyramid's list lies in its first array."""
    return (store / "0" if is_zarr(store / "0") else store) / _NAME


def _ending(seal: Seal, record: bytes) -> bytes:
    if seal.room:
        if len(record) > len(seal.room):
            raise InputError("the output's header has no room for its checksums")
        return record.ljust(len(seal.room))
    return seal.ending(record + b" " * (len(record) % 2))


def _spans(file: Location, size: int, room: range | None) -> list[Span]:
    step = max(_LEAST_SPAN, math.ceil(size / _MOST_SPANS))
    starts = range(room.stop if room else 0, size, step)
    before = [(file, 0, room.start)] if room else []
    return before + [(file, start, min(step, size - start)) for start in starts]


def add_checksums(
    output: Location, notes: dict[str, Any], mapping: Map, known: Mapping[str, int]
) -> None:
    """Record the checksums of a finished draft, with ``notes`` for :func:`check` to return."""
    header = {_NAME: FORMAT, "notes": notes}
    if not (isinstance(output, Path) and output.is_file()):
        with _list_of(output).open("wb") as file:
            file.write(f"{json.dumps(header)}\n".encode())
            for pair in _store_checksums(output, mapping, known):
                file.write(f"{json.dumps(pair)}\n".encode())
            if isinstance(output, Path):
                file.flush()
                os.fsync(file.fileno())
        return
    with output.open("r+b") as file:
        seal = seal_of(output, file.read(START))
        size = file.seek(-seal.replaces, os.SEEK_END)
        spans = _spans(output, size, seal.room)

        def ending(checksums: Iterable[str]) -> bytes:
            record = header | {"size": size, "crc32": list(checksums)}
            return _ending(seal, json.dumps(record).encode())

        if seal.state_length:
            seal.state_length(file, size + len(ending(["0" * 8] * len(spans))))
        file.seek(seal.room.start if seal.room else size)  # This also flushes.
        file.write(ending((mapping if len(spans) > 1 else map)(checksum, spans)))


def signature(output: Location) -> str:
    """Tells finished outputs apart, by the bytes that hold their checksums."""
    if is_zarr(output):
        return checksum((_list_of(output), 0, 2**62))
    with blaming(output, "cannot be read"), output.open("rb") as file:
        return f"{zlib.crc32(_sealed_part(output, file)[2]):08x}"


def _sealed_part(output: Location, file: IO[bytes]) -> tuple[Seal, int, bytes]:
    """A file's seal, its size, and the bytes that end with its record."""
    seal, size = seal_of(output, file.read(START)), file.seek(0, os.SEEK_END)
    part = seal.room or range(max(0, size - _TAIL), size)
    file.seek(part.start)
    return seal, size, file.read(len(part))


def unlisted_files(store: Location) -> Iterator[str]:
    """Of an intact store, what dasksr did not write and `check` lets pass, such as hidden files."""
    store = store.resolve()
    own = {name_in(store, _list_of(store)), *_names_in(store)}
    if isinstance(store, Url):
        listing = RemoteListing(store, [""])
        yield from (n for n in listing.below("") if not (n in own or listing.is_folder(n)))
        return
    for path in store.rglob("*"):
        name = path.relative_to(store).as_posix()
        is_own = name in own or TEMPORARY.fullmatch(path.name)
        if path.is_symlink() or not (is_own or path.is_dir()):
            yield name


def _known(header: dict[str, Any], output: Location) -> dict[str, Any]:
    if header[_NAME] > FORMAT:
        raise InputError(f"{output}: its checksums need a newer dasksr")
    return header["notes"]


def _check_store(store: Location, mapping: Map) -> tuple[dict[str, Any], list[str]]:
    if not (listing := _list_of(store)).is_file():
        raise InputError(f"{store}: {_MISSING}")
    header, _, lines = listing.read_bytes().partition(b"\n")
    notes, recorded = _known(json.loads(header), store), dict(map(json.loads, lines.splitlines()))
    faults = []
    for name, found in _store_checksums(store, mapping, {}):
        if (expected := recorded.pop(name, None)) != found:
            faults.append(f"{name} {'has changed' if expected else 'was added'}")
    return notes, faults + [f"{name} is missing" for name in recorded]


def _check_file(output: Location, mapping: Map) -> tuple[dict[str, Any], list[str]]:
    with output.open("rb") as file:
        seal, size, tail = _sealed_part(output, file)
    if (position := tail.rfind(f'{{"{_NAME}"'.encode())) < 0:
        raise InputError(f"{output}: {_MISSING}")
    record, length = json.JSONDecoder().raw_decode(tail[position:].decode("latin-1"))
    notes = _known(record, output)
    ending = _ending(seal, tail[position : position + length])
    if size != record["size"] + (0 if seal.room else len(ending)) or not tail.endswith(ending):
        return notes, ["its length or its last bytes have changed"]
    spans = _spans(output, record["size"], seal.room)
    found = zip(spans, mapping(checksum, spans), record["crc32"], strict=True)
    return notes, [f"bytes {a:,} to {a + n:,} have changed" for (_, a, n), x, y in found if x != y]


def check(output: Location, mapping: Map = map) -> dict[str, Any]:
    """The notes of an output that is as it was written. Any other raises `DasksrError`."""
    with blaming(output, "cannot be verified"):
        notes, faults = (_check_store if is_zarr(output) else _check_file)(output, mapping)
    if faults:
        more = f"; and {len(faults) - 3:,} more" if len(faults) > 3 else ""
        raise InputError(f"{output}: is damaged: {'; '.join(faults[:3])}{more}")
    return notes
