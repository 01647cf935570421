"""Which files a VRT draws on."""

import os
import re
from collections.abc import Iterator
from html import unescape
from itertools import combinations
from pathlib import Path

from dasksr.core.destination import ZARR_HEADERS
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location, Url

_REMOTE = r"://|/vsi(?!zip|tar|gzip|subfile|sparse)"
#: What GDAL puts around a path, as in GTIFF_DIR:1:a.tif, NETCDF:"a.nc":t or /vsizip/{a.zip}/b.tif.
_WRAPPING = re.compile(r"""/vsi[a-z]+/|[:,"{}]""")
_MOST_WRAPPINGS = 64


def members(location: Location, seen: set[Path]) -> list[Path]:
    """The files that a VRT draws on. A local one may not lead GDAL onto the network."""
    if isinstance(location, Url):
        return []
    found = []
    with blaming(location, "cannot be read"):
        xml = location.read_text("utf-8", "surrogateescape")
        # GDAL counts from where a link to a VRT leads.
        folder = (location.resolve() if location.is_symlink() else location).parent
        for name, is_relative in _names(xml):
            if re.search(_REMOTE, name):
                raise InputError(
                    f"{location}: draws on files on the network, which is not supported"
                )
            for path in _paths(name, folder if is_relative else Path()):
                if path.resolve() not in seen:
                    seen.add(path.resolve())
                    found += [path, *(members(path, seen) if _is_vrt(path) else [])]
                    # A VRT that reduces a member reads its overviews.
                    found += filter(os.path.isfile, [Path(f"{path}.ovr")])
    return found


def _names(xml: str) -> Iterator[tuple[str, bool]]:
    element = r"(?is)<(SourceFilename|SourceDataset)([^>]*)>\s*(?:<!\[CDATA\[(.*?)\]\]>|(.*?)</)"
    for _, attributes, literal, text in re.findall(element, xml):
        name = (literal or unescape(text)).strip()
        if "<VRTDataset" in name:  # A whole VRT may stand in place of a name.
            yield from _names(name)
        else:
            yield name, bool(re.search(r"(?i)relativeToVRT\s*=\s*.1", attributes))


def _paths(name: str, folder: Path) -> list[Path]:
    """Each driver wraps a path in its own way, so any part of the name that exists counts."""
    marks = [(0, 0), *(mark.span() for mark in _WRAPPING.finditer(name)), (len(name), len(name))]
    if len(marks) > _MOST_WRAPPINGS:
        raise ValueError("the name of a source has too many parts")
    paths = []
    for (_, start), (end, _) in combinations(marks, 2):
        # For a wrapped name, some drivers heed relativeToVRT and some do not.
        for base in (folder, Path())[: 1 + (len(marks) > 2)] if start < end else ():
            path = (base / name[start:end]).absolute()
            # The first that exists may be an archive that holds the rest.
            existing = next(filter(os.path.exists, (path, *path.parents)), path)
            is_store = any(map(os.path.isfile, (existing / header for header in ZARR_HEADERS)))
            paths += [existing] * (is_store or existing.is_file())
    return paths


def _is_vrt(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"<VRTDataset" in file.read(1024)
