"""Which files an archive run takes, and what each output is called. No image is opened."""

import glob
import os
import tempfile
import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dasksr.core.destination import is_zarr
from dasksr.core.errors import InputError, MissingFileError
from dasksr.core.listing import LocalListing
from dasksr.core.location import Url, as_location
from dasksr.formats import registry
from dasksr.formats.folders import Contents, is_plain_folder, kinds_in_words


class Names(NamedTuple):
    """Names below ``root`` and ``folder``, as text: paths are slow to make by the million."""

    root: Path
    folder: Path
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
    if isinstance(source, Url):
        return False
    if is_plain_folder(source):
        return True
    # The shell may have expanded a pattern to just one file.
    is_folder = destination.endswith(os.sep) or os.path.isdir(destination)  # noqa: PTH112
    return not registry.written_as(target.name) and (is_folder or _is_pattern(source))


def _local(text: str) -> Path:
    if isinstance(location := as_location(text), Url):
        raise InputError(f"{location}: a run of several files takes paths, and not URLs")
    return location


def _is_pattern(path: Path) -> bool:
    return glob.has_magic(str(path)) and not os.path.lexists(path)


def _expand(source: Path) -> tuple[Path, list[Path]]:
    """The folder that names are counted from, and the paths that ``source`` stands for."""
    if _is_pattern(source):
        root = next(parent for parent in source.parents if parent.is_dir())
        found = glob.glob(str(source.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        if not found:
            raise MissingFileError(f"{source}: no file matches this pattern")
        return root.resolve(), [root.resolve() / name for name in found]
    if is_plain_folder(source):
        return source.resolve(), [source.resolve()]
    return source.parent.resolve(), [source.parent.resolve() / source.name]


def _output_name(name: str, suffix: str | None) -> str:
    own = max(
        (s for s in registry.read_suffixes() if name.lower().endswith(s)), key=len, default=""
    )
    if suffix is None and own in registry.written_suffixes():
        return name
    return name[: len(name) - len(own)] + (suffix or registry.nearest_written(own))


def _ignores_case(folder: Path) -> bool:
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
    among_sources = f"{names.root}/" if folder in names.root.parents else "\0"
    for source, output in outputs.items():
        if other := taken.get(key(output)) or taken.get(key(output + "/")):
            raise InputError(
                f"{other} and {source} would both be written to {folder / output}; "
                "rename one, or give them separate runs"
            )
        if f"{folder}/{output}".startswith(among_sources):
            raise InputError(f"{source}: its output {folder / output} would lie among the sources")
        taken[key(output)] = source


def plan_names(sources: Sequence[str], destination: str, suffix: str | None) -> Names:
    """Mirror ``sources`` below their common folder, and refuse names that collide."""
    if suffix is not None:
        suffix = "." + str(suffix).lstrip(".")
        if suffix.lower() not in registry.written_suffixes():
            raise InputError(f"format must be one of {', '.join(registry.written_suffixes())}")
    folder, *locations = map(_local, [destination, *sources])
    roots, paths = zip(*map(_expand, locations), strict=True)
    root, target = Path(os.path.commonpath(roots)), folder.resolve()
    if target == root:
        raise InputError(f"{folder}: the outputs need a folder other than that of the sources")
    is_named_as_image = registry.written_as(target.name)
    if is_zarr(target) or (not target.is_dir() and (target.exists() or is_named_as_image)):
        raise InputError(f"{folder}: is not a folder, which several sources need as destination")
    listing, skip = LocalListing(root), len(str(root).rstrip(os.sep)) + 1
    found = Contents(listing, (str(path)[skip:].replace(os.sep, "/") for path in chain(*paths)))
    # Nothing in the destination is a source, unless the sources were all put in a part of it.
    inner = f"{target.relative_to(root).as_posix()}/" if root in target.parents else "\0"
    others = {name for name in found.others if not f"{name}/".startswith(inner)}
    images = {name for name in found.images if not name.startswith(inner)}
    images |= {name for name in others if not listing.exists(name)}  # A mistyped name must fail.
    outputs = {name: _output_name(name, suffix) for name in sorted(images)}
    names = Names(root, target, outputs, sorted(others - images), found.unreadable)
    if not names.outputs and not names.unreadable:
        kinds = f" that dasksr reads, only {kinds_in_words(names.skipped)}"
        raise InputError(f"{sources[0]}: no images were found{kinds if names.skipped else ''}")
    _refuse_collisions(names)
    return names
