"""The files that other programs keep beside an image."""

import os
from collections.abc import Iterable
from pathlib import Path

from dasksr.core.location import Location

#: These follow an image's whole name. GDAL trusts them over the image itself.
OWN_ENDINGS = (".ovr", ".aux.xml", ".msk", ".msk.ovr", ".ovr.aux.xml", ".aux", ".vat.dbf")
#: These take the place of its suffix, so images that differ only in that share them.
PLACING_ENDINGS, RPC_ENDINGS = (".wld", ".tab"), (".rpb", "_rpc.txt")
#: These add to the others, or are named in a run's report.
DESCRIBING_ENDINGS = (".prj", ".hdr", ".aux", ".imd", ".xml", "_metadata.xml", ".clr")


def split_suffix(name: str) -> tuple[str, str]:
    return os.path.splitext(name)  # noqa: PTH122


def world_endings(suffix: str) -> tuple[str, ...]:
    """Of a world file, such as .tfw and .tifw for .tif."""
    return f"{suffix[:2]}{suffix[-1:]}w".lower(), f"{suffix}w".lower()


def spellings(start: str, endings: Iterable[str]) -> list[str]:
    """The names that GDAL tries."""
    names = [start + spelled for ending in endings for spelled in (ending, ending.upper())]
    return names + [f"{start}_RPC.txt"] * ("_rpc.txt" in endings)


def side_cars(image: Location, describing: bool = False) -> list[Path]:
    """The files beside a local image that georeference it or mask it.

    With ``describing``, also the others that have a say in its output.
    """
    if not isinstance(image, Path):
        return []
    stem, suffix = split_suffix(whole := os.path.abspath(image))  # noqa: PTH100
    names = spellings(stem, (*world_endings(suffix), *PLACING_ENDINGS, *RPC_ENDINGS))
    names += [f"{whole}.aux.xml", *spellings(whole, [".msk"])]
    if describing:
        names += [*spellings(stem, DESCRIBING_ENDINGS), f"{whole}.xml", f"{whole}.vat.dbf"]
    # Many names are tried for each file of an archive, and `access` is the quickest way.
    found = (Path(n) for n in dict.fromkeys(names) if os.access(n, os.F_OK) and n != whole)
    return list(filter(Path.is_file, found))
