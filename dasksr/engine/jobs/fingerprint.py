"""Telling whether a source has changed, without reading all of it."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dasksr.engine.jobs.checksums import checksum
from dasksr.errors import blaming
from dasksr.location import Location, Url, list_files

_SAMPLE = 65_536
#: What the file systems of fsspec call an object's size, version and time.
_REMOTE_FACTS = ("size", "ETag", "etag", "LastModified", "last_modified", "updated", "mtime")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stamp(files: Iterable[Location], sampled: bool = False) -> str:
    """Of the sizes and times of these files and stores, and if ``sampled``, of each file's ends."""
    total = 0
    for location in files:
        with blaming(location, "cannot be read"):
            facts = _remote(location) if isinstance(location, Url) else _local(location, sampled)
            # A sum, since a folder lists its files in any order.
            total += sum(int(hashlib.sha256(ascii(f).encode()).hexdigest(), 16) for f in facts)
    return digest(total)


def _local(path: Path, sampled: bool) -> Iterator[tuple[Any, ...]]:
    is_store = path.is_dir()
    for name in list_files(path) if is_store else [""]:
        status = os.stat(f"{path}/{name}" if name else path)  # noqa: PTH116
        yield name, status.st_size, status.st_mtime_ns
    if sampled and not is_store:
        starts = 0, max(0, status.st_size - _SAMPLE)
        yield tuple(checksum((path, start, _SAMPLE)) for start in starts)


def _remote(url: Url) -> Iterator[tuple[Any, ...]]:
    system, path = url.locate()
    if url.is_file():
        found = {"": system.info(path)}
    elif url.text.startswith("http"):  # A web server lists no files.
        parts = (url / name for name in ("zarr.json", ".zarray", ".zattrs"))
        found = {part.name: system.info(part.locate()[1]) for part in parts if part.is_file()}
    else:
        found = system.find(path, detail=True)
    for name, facts in found.items():
        yield name.removeprefix(path), *(str(facts.get(key)) for key in _REMOTE_FACTS)
