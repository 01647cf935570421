"""The side-cars at a destination, which a GIS would take for those of the new output."""

import os
from collections.abc import Callable, Collection

from dasksr import formats
from dasksr.core.destination import destination_at
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location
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
} - {".hdr"}  # A header may belong to a raw image whose name has no suffix.


def stray_side_cars(
    output: formats.Output,
    sources: Collection[Location],
    overwrite: bool,
    may_exist: Callable[[str], bool] = bool,
) -> list[str]:
    """The names of the files to remove when ``output`` is published. Any other is refused.

    Only the names that pass ``may_exist`` are looked for.
    """
    target, strays = output.location, []
    with blaming(target, "cannot be written"):
        stem, suffix = split_suffix(target.name)
        placing = (*world_endings(suffix), *PLACING_ENDINGS)
        shared = () if output.is_store else (*placing, *RPC_ENDINGS, ".prj", ".aux")
        names = spellings(target.name, OWN_ENDINGS) + spellings(stem, shared)
        for name in destination_at(target).files_beside(list(filter(may_exist, names))):
            file, ending = target.parent / name, name[len(stem) :].lower()
            if ending == ".tab" and b"raster" not in _start_of(file).lower():
                continue  # It is a table, and places no image.
            if ending == ".aux":  # Erdas's overviews name their image.
                strays += [name] * (os.fsencode(f"{target.name}\0") in _start_of(file))
                continue
            is_source = file.resolve() in (source.resolve() for source in sources)
            if not (is_source or (ending in shared and _has_other_owner(target, ending))):
                strays.append(name)
            # GDAL prefers a GeoTIFF's own position to a world file's, but not its own RPCs.
            elif ending != ".prj" and not (ending in placing and output.metadata.is_georeferenced):
                raise InputError(
                    f"{target}: {name} belongs to another image, and a GIS would apply it to this "
                    "one too; choose another name"
                )
    if strays and not overwrite:
        raise InputError(
            f"{target}: a GIS would apply {', '.join(strays)} to the new image "
            "(move that away, or use --overwrite to delete it)"
        )
    return strays


def _has_other_owner(target: Location, ending: str) -> bool:
    stem, suffix = split_suffix(target.name)
    start, names = f"{stem}.".lower(), (file.name for file in target.parent.iterdir())
    others = (split_suffix(n) for n in names if n.lower().startswith(start) and n != target.name)
    suffixes = {end.lower() for name, end in others if len(name) == len(stem)}
    if ending in world_endings(suffix):  # Such as .tfw, which a .tiff shares with a .tif.
        return any(ending in world_endings(other) for other in suffixes - _NOT_OWNERS)
    return bool(suffixes - _NOT_OWNERS)


def _start_of(location: Location) -> bytes:
    with location.open("rb") as file:
        return file.read(65_536)
