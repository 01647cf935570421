"""What lies at and below a location. Names are text: paths are slow to make by the million."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dasksr.core.location import Location

#: What the file systems of fsspec call an object's version or time. The surest come first.
_VERSIONS = (
    *("ETag", "etag", "generation"),
    *("Last-Modified", "LastModified", "last_modified", "updated", "mtime", "modify"),
)


class File(NamedTuple):
    #: Within its store. It is empty for a file that stands alone.
    name: str
    size: int
    #: Its time, or whatever else changes with its content. None if that is not known.
    version: int | str | None


def _counts(name: str) -> bool:
    """Hidden files that are not Zarr's, such as ``.DS_Store``, are no part of a store."""
    return not name.startswith(".") or name.startswith(".z")


class LocalListing:
    """It asks the disk each time."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}" if name else str(self.root)

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(self._path(name))  # noqa: PTH112

    def children(self, name: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder. A link is none."""
        with os.scandir(self._path(name)) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}

    def files(self, name: str = "") -> Iterator[File]:
        """Of a store, or the one file of this name."""
        top = self._path(name)
        paths = (f"{at}/{n}" for at, _, names in os.walk(top) for n in names if _counts(n))
        for path in paths if self.is_folder(name) else [top]:
            status, inner = os.stat(path), path[len(top) + 1 :]  # noqa: PTH116
            yield File(inner.replace(os.sep, "/"), status.st_size, status.st_mtime_ns)


def files_of(location: Location) -> Iterator[File]:
    """Those of a store, or the one file that is there."""
    if isinstance(location, Path):
        yield from LocalListing(location).files()
        return
    system, top = location.locate()
    found = {}
    with suppress(FileNotFoundError):  # A web server may deny a store that it serves.
        found = {top: own} if (own := system.info(top))["type"] == "file" else {}
    if not (found := found or system.find(top, detail=True)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    for path, facts in found.items():
        if path == top or _counts(posixpath.basename(path)):
            version = next((str(facts[key]) for key in _VERSIONS if facts.get(key)), None)
            yield File(path.removeprefix(top).lstrip("/"), facts["size"], version)


def size_of(location: Location) -> int:
    """Of a file or a store. One that cannot be reached fails later, with its cause."""
    try:
        return sum(file.size for file in files_of(location))
    except OSError:
        return 0
