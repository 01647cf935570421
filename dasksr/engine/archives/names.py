"""Which files an archive run takes, and what each output is called. No image is opened."""

import glob
import os
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dasksr.core.destination import REPLACED, is_zarr
from dasksr.core.errors import InputError, MissingFileError
from dasksr.core.location import Url, as_location
from dasksr.formats import registry
from dasksr.formats.folders import kinds_in_words
from dasksr.models.store import holds_model

MANIFEST = "dasksr-manifest.jsonl"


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
    if os.path.isdir(source) and not is_zarr(source) and source.suffix != ".zarr":  # noqa: PTH112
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
    if source.is_dir() and not is_zarr(source):
        return source.resolve(), [source.resolve()]
    return source.parent.resolve(), [source.parent.resolve() / source.name]


def _walk(path: str, is_folder: bool, excluded: str) -> Iterator[tuple[str, bool | OSError]]:
    """Each path at or below this one, and whether its name says that it is an image."""
    name = os.path.basename(path).lower()  # noqa: PTH119
    if f"{path}{os.sep}".startswith(excluded):
        return
    if not is_folder:
        yield path, name.endswith(registry.read_suffixes()) and not name.startswith(".")
        return
    try:
        if is_zarr(Path(path)):
            yield path, not (name.endswith(REPLACED) or holds_model(Path(path)))
            return
        with os.scandir(path) as listing:
            entries = list(listing)
    except OSError as error:
        yield path, error
        return
    for entry in entries:
        is_visible = entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".")
        # A folder with a manifest holds the outputs of another run.
        is_entered = is_visible and not os.path.lexists(f"{entry.path}/{MANIFEST}")
        yield from _walk(entry.path, is_entered, excluded)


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
    # Nothing in the destination is a source, unless the sources were all put in a part of it.
    excluded = "\0" if target in root.parents else f"{target}{os.sep}"
    found = dict(
        pair for group in paths for p in group for pair in _walk(str(p), p.is_dir(), excluded)
    )
    names, start = Names(root, target, {}, [], {}), len(str(root).rstrip(os.sep)) + 1
    for path, is_image in sorted(found.items()):
        name = path[start:].replace(os.sep, "/") or "."
        if isinstance(is_image, OSError):
            names.unreadable[name] = f"{path}: cannot be listed ({is_image.strerror})"
        elif is_image or not os.path.lexists(path):  # A mistyped name must not pass unnoticed.
            names.outputs[name] = _output_name(name, suffix)
        else:
            names.skipped.append(name)
    if not names.outputs and not names.unreadable:
        others = f" that dasksr reads, only {kinds_in_words(names.skipped)}"
        raise InputError(f"{sources[0]}: no images were found{others if names.skipped else ''}")
    _refuse_collisions(names)
    return names
