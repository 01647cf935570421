"""Telling whether a source has changed, without reading all of it."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from dasksr.core.destination import ZARR_HEADERS
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location, Url, list_files
from dasksr.core.side_cars import all_side_cars

#: So many bytes are read at each end of a file.
_SAMPLE = 65_536
#: What the file systems of fsspec call an object's size, version and time.
_REMOTE_FACTS = (
    *("size", "ETag", "etag", "generation"),
    *("Last-Modified", "LastModified", "last_modified", "updated", "mtime", "modify"),
)
_STORE_HEADERS = (*ZARR_HEADERS, ".zattrs")

Facts = Iterator[tuple[Any, ...]]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Fingerprint:
    """Of a source's files and their side-cars: their names, sizes, times, and first and last bytes.

    Each file is looked at when it is first added.
    """

    def __init__(self, files: Iterable[Location] = ()) -> None:
        self.stamps: dict[Location, int] = {}
        self.add(files)

    def add(self, files: Iterable[Location]) -> None:
        for file in files:
            if file not in self.stamps:
                for each in (file, *(all_side_cars(file) if isinstance(file, Path) else ())):
                    self.stamps[each] = self.stamps.get(each) or stamp(each)

    @property
    def digest(self) -> str:
        # A set, since two names can lead to one file.
        return digest(sorted(set(self.stamps.values())))

    def check(self, name: str) -> None:
        if any(stamp(file) != before for file, before in self.stamps.items()):
            raise SourceChanged(f"{name}: changed while it was being upscaled")


class SourceChanged(InputError):
    """The tiles that are done may come from two images."""


def stamp(location: Location) -> int:
    with blaming(location, "cannot be read"):
        return _total(_remote(location) if isinstance(location, Url) else _local(location))


def output_stamp(path: Path) -> int:
    """Of sizes and times alone, so that an archive's outputs can be moved."""
    with blaming(path, "cannot be read"):
        return _total(_sizes_and_times(path, list_files(path) if path.is_dir() else [""]))


def _total(facts: Facts) -> int:
    """A sum, since a folder lists its files in any order."""
    return sum(int.from_bytes(hashlib.sha256(ascii(fact).encode()).digest()) for fact in facts)


def _ends(file: IO[bytes], size: int) -> tuple[int, int]:
    first = zlib.crc32(file.read(_SAMPLE))
    file.seek(max(_SAMPLE, size - _SAMPLE))
    return first, zlib.crc32(file.read(_SAMPLE)) if size > _SAMPLE else 0


def _sizes_and_times(path: Path, names: Iterable[str]) -> Facts:
    for name in names:
        status = os.stat(f"{path}/{name}" if name else path)  # noqa: PTH116
        yield name, status.st_size, status.st_mtime_ns


def _local(path: Path) -> Facts:
    yield (os.path.realpath(path),)
    sampled = [""]
    outer: list[str] = []
    if path.is_dir():  # A store's ends are its metadata, and its first and last chunks.
        sampled = []
        for name in list_files(path):
            yield from _sizes_and_times(path, [name])
            if name.endswith(_STORE_HEADERS):
                sampled.append(name)
            else:
                outer = [min([name, *outer]), max([name, *outer])]
    for name in sampled + outer:
        with (path / name if name else path).open("rb") as file:
            status = os.fstat(file.fileno())
            yield name, status.st_size, status.st_mtime_ns, _ends(file, status.st_size)


def _remote(url: Url) -> Facts:
    yield (str(url).rstrip("/"),)  # Without its query, since a signature may be renewed.
    system, path = url.locate()
    if url.is_file():
        sampled = [url]
    elif url.text.startswith("http"):  # A web server lists no files.
        sampled = [part for name in _STORE_HEADERS if (part := url / name).is_file()]
    else:
        sampled = []
        for name, facts in system.find(path, detail=True).items():
            yield name.removeprefix(path), *(str(facts.get(key)) for key in _REMOTE_FACTS)
    for part in sampled:
        facts = system.info(part.locate()[1])
        with part.open("rb") as file:
            ends = _ends(file, facts["size"]) if facts["size"] else None
        yield part.name, ends, *(str(facts.get(key)) for key in _REMOTE_FACTS)
