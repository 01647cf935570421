"""What lies at and below a location. Names are text: paths are slow to make by the million."""

import errno
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dasksr.core.errors import DasksrError, blaming
from dasksr.core.location import Location, Url

#: What the file systems of fsspec call an object's version or time. The surest come first.
_VERSIONS = (
    *("ETag", "etag", "generation", "CRC"),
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
        return os.path.join(self.root, name) if name else str(self.root)  # noqa: PTH118

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(self._path(name))  # noqa: PTH112

    def children(self, name: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder. A link is none."""
        with os.scandir(self._path(name)) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}

    def matches(self, folder: str, pattern: str) -> list[str]:
        """By their names within ``folder``."""
        found = glob.glob(pattern, root_dir=self._path(folder), recursive=True)  # noqa: PTH207
        return [name.replace(os.sep, "/").rstrip("/") for name in found]

    def files(self, name: str = "") -> Iterator[File]:
        """Of a store, or the one file of this name."""
        top = self._path(name)
        paths = (f"{at}/{n}" for at, _, names in os.walk(top) for n in names if _counts(n))
        for path in paths if self.is_folder(name) else [top]:
            status, inner = os.stat(path), path[len(top) + 1 :]  # noqa: PTH116
            yield File(inner.replace(os.sep, "/"), status.st_size, status.st_mtime_ns)


class RemoteListing:
    """It lists what lies at and below ``starts`` once, and then answers without a request."""

    def __init__(self, root: Url, starts: Iterable[str]) -> None:
        self.root = root
        self._files: dict[str, File] = {}
        self._folders: dict[str, dict[str, bool]] = {}
        for start in starts:
            with blaming(root / start, "cannot be listed"), suppress(FileNotFoundError):
                for file in _objects(root / start):
                    self._add(posixpath.join(start, "") + file.name if file.name else start, file)

    def _add(self, name: str, file: File) -> None:
        parts = name.split("/")
        if {"", ".", ".."} & set(parts[:-1]):  # As a name on a disk, it would lead elsewhere.
            parts = ["." + name.replace("/", "_")]
        for depth, part in enumerate(parts):
            children = self._folders.setdefault("/".join(parts[:depth]), {})
            if part:  # A key that ends in "/" only stands for a folder.
                children[part] = children.get(part) or depth < len(parts) - 1
        self._files["/".join(parts)] = file

    def exists(self, name: str) -> bool:
        return name in self._files or name in self._folders

    def is_folder(self, name: str) -> bool:
        return name in self._folders

    def children(self, name: str) -> dict[str, bool]:
        return self._folders[name]

    def below(self, folder: str) -> Iterator[str]:
        """Every file and folder, by its name within ``folder``."""
        for child, is_folder in self._folders.get(folder, {}).items():
            yield child
            if is_folder:
                yield from (f"{child}/{n}" for n in self.below(posixpath.join(folder, child)))

    def matches(self, folder: str, pattern: str) -> list[str]:
        from fsspec.utils import glob_translate

        fits = re.compile(glob_translate(pattern.rstrip("/"))).match
        return [name for name in self.below(folder) if fits(name) and "/." not in f"/{name}"]

    def files(self, name: str = "") -> Iterator[File]:
        if not self.exists(name):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        for inner in self.below(name) if self.is_folder(name) else [""]:
            file = self._files.get(posixpath.join(name, inner).rstrip("/"))
            if file and _counts(posixpath.basename(inner)):
                yield file._replace(name=inner)


Listing = LocalListing | RemoteListing


def listing_of(root: Location, starts: Iterable[str] = ("",)) -> Listing:
    """Only what lies at and below ``starts`` may be asked for."""
    return LocalListing(root) if isinstance(root, Path) else RemoteListing(root, starts)


def _objects(url: Url) -> Iterator[File]:
    system, top = url.resolve().locate()
    found = {}
    with suppress(FileNotFoundError):  # A web server may deny a store that it serves.
        found = {top: own} if (own := system.info(top))["type"] == "file" else {}
    # Where there are real folders, fsspec would pass over one that it cannot list.
    strict = {} if system.async_impl else {"on_error": "raise"}
    if not (found := found or system.find(top, detail=True, **strict)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    for path, facts in found.items():
        version = next((str(facts[key]).strip('"') for key in _VERSIONS if facts.get(key)), None)
        yield File(path.removeprefix(top).removeprefix("/"), facts["size"], version)


def files_of(location: Location) -> Iterator[File]:
    """Those of a store, or the one file that is there."""
    if isinstance(location, Path):
        return LocalListing(location).files()
    files = (file for file in _objects(location) if not file.name.endswith("/"))
    return (file for file in files if _counts(posixpath.basename(file.name)))


def size_of(location: Location, files: Iterable[File] | None = None) -> int:
    """Of a file or a store. One that cannot be reached fails later, with its cause."""
    with suppress(DasksrError), blaming(location, "cannot be read"):
        return sum(file.size for file in files or files_of(location))
    return 0
