"""The side-cars at a destination, which a GIS would take for those of the new output."""

import os
from collections.abc import Iterable
from pathlib import Path

from dasksr import formats
from dasksr.core.destination import for_each_name
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location, Url
from dasksr.core.side_cars import (
    DESCRIBING_ENDINGS,
    OWN_ENDINGS,
    PLACING_ENDINGS,
    RPC_ENDINGS,
    spellings,
    split_suffix,
    world_endings,
)
from dasksr.formats import registry

#: Any other file of the same stem, such as a shapefile, may be what a side-car belongs to.
_NOT_OWNERS = {
    *("", ".json", ".txt", ".log", ".html", ".md"),
    *PLACING_ENDINGS,
    *RPC_ENDINGS,
    *DESCRIBING_ENDINGS,
    *(
        ending
        for e in registry.built_in()
        for s in (*e.suffixes, *e.other_suffixes)
        for ending in world_endings(s)
    ),
} - {".hdr"}  # It goes with a raw image, whose name may have no suffix.


def stray_side_cars(
    output: formats.Output, sources: Iterable[Location], overwrite: bool
) -> list[str]:
    """The files to remove when ``output`` is published. Any that may not be removed is refused."""
    target, strays = output.location, []
    with blaming(target, "cannot be written"):
        stem, suffix = split_suffix(whole := _full_name(target))
        placing = (*world_endings(suffix), *PLACING_ENDINGS)
        shared = () if output.is_store else (*placing, *RPC_ENDINGS, ".prj", ".aux")
        found = _files_among(target, spellings(whole, OWN_ENDINGS) + spellings(stem, shared))
        protected = set(map(_identity, sources)) if found else set()
        for name in found:
            ending = name[len(stem) :].lower()
            if ending == ".tab" and b"raster" not in _start_of(target, name).lower():
                continue  # It is a table, and places no image.
            if ending == ".aux":  # Erdas's overviews name their image.
                strays += [name] * (os.fsencode(f"{target.name}\0") in _start_of(target, name))
                continue
            is_source = (name if isinstance(target, Url) else _identity(Path(name))) in protected
            if not (is_source or (ending in shared and _has_other_owner(target, ending))):
                strays.append(name)
            # GDAL prefers a GeoTIFF's own position to a world file's, but not its own RPCs.
            elif ending != ".prj" and not (ending in placing and output.metadata.is_georeferenced):
                raise InputError(
                    f"{target}: {Path(name).name} belongs to another image, and a GIS would apply "
                    "it to this one too; choose another name"
                )
    if strays and not overwrite:
        raise InputError(
            f"{target}: a GIS would apply {', '.join(Path(name).name for name in strays)} to the "
            "new image (move that away, or use --overwrite to delete it)"
        )
    return strays


def _has_other_owner(target: Location, ending: str) -> bool:
    stem, suffix = split_suffix(own := Path(_full_name(target)).name)
    start = f"{stem}.".lower()
    others = (split_suffix(n) for n in _names_beside(target) if n.lower().startswith(start))
    suffixes = {end.lower() for name, end in others if len(name) == len(stem) and name + end != own}
    if ending in world_endings(suffix):  # Such as .tfw, which a .tiff shares with a .tif.
        return any(ending in world_endings(other) for other in suffixes - _NOT_OWNERS)
    return bool(suffixes - _NOT_OWNERS)


# Names are text here: many are tried for each file of an archive, and paths are slow to make.


def _full_name(location: Location) -> str:
    return location.locate()[1].rstrip("/") if isinstance(location, Url) else str(location)


def _identity(location: Location) -> str:
    return _full_name(location) if isinstance(location, Url) else os.path.realpath(location)


def _files_among(target: Location, names: list[str]) -> list[str]:
    if isinstance(target, Path):
        return list(filter(os.path.isfile, names))
    system = target.locate()[0]
    are_files = for_each_name(system, system.isfile, names)
    return [name for name, is_file in zip(names, are_files, strict=True) if is_file]


def _names_beside(target: Location) -> list[str]:
    if isinstance(target, Path):
        return os.listdir(target.parent)  # noqa: PTH208
    paths = target.locate()[0].ls(_full_name(target).rpartition("/")[0], detail=False)
    return [path.rpartition("/")[2] for path in paths]


def _start_of(target: Location, name: str) -> bytes:
    opening = open if isinstance(target, Path) else target.locate()[0].open
    with opening(name, "rb") as file:
        return file.read(65_536)
