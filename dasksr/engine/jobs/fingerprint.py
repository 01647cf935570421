"""Telling whether a source has changed, without reading all of it."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dasksr.core.destination import ZARR_HEADERS
from dasksr.core.digest import digest
from dasksr.core.errors import InputError, blaming
from dasksr.core.listing import File, files_of
from dasksr.core.location import Location, Url
from dasksr.core.side_cars import side_cars

#: So many bytes are read at each end of a file.
_SAMPLE = 65_536
_STORE_HEADERS = (*ZARR_HEADERS, ".zattrs")

#: Such as `files_of`.
Lister = Callable[[Location], Iterable[File]]


class Fingerprint:
    """Of a source's files and their side-cars: their names, sizes, times, and first and last bytes.

    Each file is looked at when it is first added.
    """

    def __init__(self, files: Iterable[Location] = (), listed: Lister = files_of) -> None:
        self.stamps: dict[Location, int] = {}
        self._listed = listed
        self.add(files)

    def add(self, files: Iterable[Location]) -> None:
        for file in files:
            if file not in self.stamps:
                for each in (file, *side_cars(file, describing=True)):
                    self.stamps[each] = self.stamps.get(each) or stamp(each, self._listed)

    @property
    def digest(self) -> str:
        # A set, since two names can lead to one file.
        return digest(sorted(set(self.stamps.values())))

    def check(self, name: str) -> None:
        if any(stamp(file) != before for file, before in self.stamps.items()):
            raise SourceChanged(f"{name}: changed while it was being upscaled")


class SourceChanged(InputError):
    """The source changed during a run, so the finished tiles may mix its old and new pixels."""


def stamp(location: Location, listed: Lister = files_of) -> int:
    with blaming(location, "cannot be read"):
        return _total(_facts(location, listed))


def output_stamp(location: Location, files: Iterable[File] | None = None) -> int:
    """Of sizes and times alone, so that an archive's outputs can be moved."""
    with blaming(location, "cannot be read"):
        return _total(map(tuple, files or files_of(location)))


def _total(facts: Iterable[tuple[Any, ...]]) -> int:
    """A sum, since a folder lists its files in any order."""
    return sum(int.from_bytes(hashlib.sha256(ascii(fact).encode()).digest()) for fact in facts)


def _facts(location: Location, listed: Lister) -> Iterator[tuple[Any, ...]]:
    """A store's ends are its metadata, and its first and last chunks."""
    yield (str(location.resolve()),)  # A URL prints without its signature, which may be renewed.
    headers: list[File] = []
    outer: list[File] = []
    web = location if isinstance(location, Url) and location.is_web_page else None
    for file in _web_files(web) if web else listed(location):
        yield tuple(file)
        if file.name.endswith(_STORE_HEADERS):
            headers.append(file)
        else:
            outer = [min([file, *outer]), max([file, *outer])]
    # Programs often set a local file's time back, so its first and last bytes are read too. The
    # version that an object store lists can be trusted without that.
    is_trusted = isinstance(location, Url) and not web
    for name, size, version in {*headers, *outer}:
        if size and not (is_trusted and version):
            with (location / name if name else location).open("rb") as opened:
                first = opened.read(_SAMPLE)
                opened.seek(max(len(first), size - _SAMPLE))
                yield name, zlib.crc32(first + opened.read(_SAMPLE))


def _web_files(url: Url) -> Iterable[File]:
    if url.is_file():
        return files_of(url)
    names = (name for name in _STORE_HEADERS if (url / name).is_file())  # There may be no list.
    return (file._replace(name=name) for name in names for file in files_of(url / name))
