"""Which files an archive run takes, and what each output is called. No image is opened."""

import glob
import os
import posixpath
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dasksr.core.destination import is_zarr
from dasksr.core.errors import InputError, MissingFileError, blaming
from dasksr.core.listing import Listing, listing_of
from dasksr.core.location import Location, Url, address_of, as_location, is_there, name_in
from dasksr.formats import registry
from dasksr.formats.folders import Contents, is_plain_folder, kinds_in_words


class Names(NamedTuple):
    """Names below the two folders, as text: paths are slow to make by the million."""

    #: Of the sources' common folder.
    listing: Listing
    folder: Location
    #: For each image, its output.
    outputs: dict[str, str]
    skipped: list[str]
    #: Folders that could not be listed, and why.
    unreadable: dict[str, str]


def is_archive(sources: Sequence[str], destination: str) -> bool:
    """Whether these arguments mean many files, and not one."""
    source, target = as_location(sources[0]), as_location(destination)
    if len(sources) > 1:
        return True
    if registry.written_as(target.name):  # No server need be asked.
        return isinstance(source, Path) and is_plain_folder(source)
    # The shell may have expanded a pattern to just one file.
    is_folder = destination.endswith(("/", os.sep)) or is_plain_folder(target)
    return is_folder or is_plain_folder(source) or _is_pattern(source)


def _listable(text: str) -> Location:
    if not isinstance(location := as_location(text), Url):
        return location
    if location.is_web_page:
        raise InputError(
            f"{location}: a run of several files needs storage that lists its folders, such as a "
            "disk or S3; from a web server, name one image and one output"
        )
    return location.resolve()


def _is_pattern(location: Location) -> bool:
    with blaming(location, "cannot be read"):
        is_top = location == location.parent
        return glob.has_magic(str(location)) and not is_top and not is_there(location)


class _Source(NamedTuple):
    given: Location
    #: Names are counted from here.
    folder: Location
    #: Within it. It is empty for the folder itself.
    name: str
    is_pattern: bool

    @classmethod
    def of(cls, given: Location) -> _Source:
        folder, parts = given, list[str]()
        while _is_pattern(folder):
            folder, parts = folder.parent, [folder.name, *parts]
        if parts or is_plain_folder(given):
            return cls(given, folder.resolve(), "/".join(parts), bool(parts))
        if given.parent / given.name != given:
            raise InputError(f"{given}: is no plain name in a folder; give it a run of its own")
        return cls(given, given.parent.resolve(), given.name, False)


def _common_folder(sources: list[_Source]) -> Location:
    root = sources[0].folder
    for source in sources:
        while name_in(root, source.folder) is None:
            if root == root.parent:
                pair = f"{sources[0].given} and {source.given}"
                raise InputError(f"{pair} share no folder; give them separate runs")
            root = root.parent
    return root


def _expand(sources: list[_Source]) -> tuple[Listing, list[str]]:
    """A listing of their common folder, and the names in it that they stand for."""
    root = _common_folder(sources)
    folders = [name_in(root, source.folder) or "" for source in sources]
    fixed = [
        posixpath.join(folder, "" if source.is_pattern else source.name).rstrip("/")
        for source, folder in zip(sources, folders, strict=True)
    ]
    listing, names = listing_of(root, set(fixed)), []
    for source, start in zip(sources, fixed, strict=True):
        with blaming(source.given, "is no valid pattern"):
            found = listing.matches(start, source.name) if source.is_pattern else [""]
        if not found:
            raise MissingFileError(f"{source.given}: no file matches this pattern")
        names += [posixpath.join(start, name).rstrip("/") for name in found]
    return listing, names


def _output_name(name: str, suffix: str | None) -> str:
    own = max(
        (s for s in registry.read_suffixes() if name.lower().endswith(s)), key=len, default=""
    )
    if suffix is None and own == registry.nearest_written(own):
        return name
    return name[: len(name) - len(own)] + (suffix or registry.nearest_written(own))


def _ignores_case(folder: Location) -> bool:
    if isinstance(folder, Url):
        return False
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    with tempfile.NamedTemporaryFile(prefix=".dasksr-", dir=existing) as probe:
        return (existing / Path(probe.name).name.upper()).exists()


def _refuse_collisions(names: Names) -> None:
    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    outputs, folder = names.outputs, names.folder
    has_lookalikes = len(set(map(folded, outputs.values()))) < len(set(outputs.values()))
    key = folded if has_lookalikes and _ignores_case(folder) else str
    taken = {key(output.rpartition("/")[0] + "/"): source for source, output in outputs.items()}
    at_folder, at_root = address_of(folder), address_of(names.listing.root)
    among_sources = at_root[len(at_folder) :] if at_root.startswith(at_folder) else "\0"
    for source, output in outputs.items():
        if other := taken.get(key(output)) or taken.get(key(output + "/")):
            raise InputError(
                f"{other} and {source} would both be written to {folder / output}; "
                "rename one, or give them separate runs"
            )
        if output.startswith(among_sources):
            raise InputError(f"{source}: its output {folder / output} would lie among the sources")
        taken[key(output)] = source


def plan_names(sources: Sequence[str], destination: str, suffix: str | None) -> Names:
    """Mirror ``sources`` below their common folder, and refuse names that collide."""
    if suffix is not None:
        suffix = "." + str(suffix).lstrip(".")
        if suffix.lower() not in registry.written_suffixes():
            raise InputError(f"format must be one of {', '.join(registry.written_suffixes())}")
    folder, *locations = map(_listable, [destination, *sources])
    target = folder.resolve()
    with blaming(folder, "cannot be written"):
        is_named_as_image = registry.written_as(target.name)
        is_unfit = is_zarr(target) if target.is_dir() else target.exists() or is_named_as_image
    if is_unfit:
        raise InputError(f"{folder}: is not a folder, which several sources need as destination")
    listing, starts = _expand(list(map(_Source.of, locations)))
    if (at_target := address_of(target)) == (at_root := address_of(listing.root)):
        raise InputError(f"{folder}: the outputs need a folder other than that of the sources")
    found = Contents(listing, starts)
    # Nothing in the destination is a source, unless the sources were all put in a part of it.
    inner = at_target[len(at_root) :] if at_target.startswith(at_root) else "\0"
    others = {name for name in found.others if not f"{name}/".startswith(inner)}
    images = {name for name in found.images if not name.startswith(inner)}
    images |= {name for name in others if not listing.exists(name)}  # A mistyped name must fail.
    outputs = {name: _output_name(name, suffix) for name in sorted(images)}
    names = Names(listing, target, outputs, sorted(others - images), found.unreadable)
    if not names.outputs and not names.unreadable:
        kinds = f" that dasksr reads, only {kinds_in_words(names.skipped)}"
        raise InputError(f"{locations[0]}: no images were found{kinds if names.skipped else ''}")
    _refuse_collisions(names)
    return names
