"""The files that other programs keep beside an image."""

import os
from collections.abc import Iterable
from pathlib import Path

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


def _placing_names(whole: str) -> list[str]:
    stem, suffix = split_suffix(whole)
    names = spellings(stem, (*world_endings(suffix), *PLACING_ENDINGS, *RPC_ENDINGS))
    return [*names, f"{whole}.aux.xml", *spellings(whole, [".msk"])]


def _existing(names: Iterable[str], whole: str) -> list[Path]:
    # Many names are tried for each file of an archive, and `access` is the quickest way.
    return [Path(n) for n in dict.fromkeys(names) if os.access(n, os.F_OK) and n != whole]


def side_cars(path: Path) -> list[Path]:
    """The files beside an image that georeference it or mask it."""
    whole = os.path.abspath(path)  # noqa: PTH100
    return _existing(_placing_names(whole), whole)


def all_side_cars(path: Path) -> list[Path]:
    """Those, and the other files beside an image that have a say in its output."""
    whole = os.path.abspath(path)  # noqa: PTH100
    names = spellings(split_suffix(whole)[0], DESCRIBING_ENDINGS)
    names += [f"{whole}.xml", f"{whole}.vat.dbf", *_placing_names(whole)]
    return [file for file in _existing(names, whole) if file.is_file()]
