"""Writing a file or a store so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dasksr.errors import DasksrError, blaming
from dasksr.location import Location, Url

PathLike = str | os.PathLike[str]
#: The file that a Zarr store holds in place of its metadata, until it is whole.
UNFINISHED = "dasksr-unfinished"
_ZARR_HEADERS = ("zarr.json", ".zarray", ".zgroup")


class Draft(NamedTuple):
    """Where a writer works."""

    #: The file or store to make. Only a store can be at a URL.
    path: Location
    #: A local folder for the writer's other files. Resuming needs them.
    scratch: Path


def is_zarr(path: Location) -> bool:
    return any((path / name).is_file() for name in _ZARR_HEADERS)


def check_destination(path: Location, overwrite: bool, sources: Iterable[Location] = ()) -> None:
    """Refuse a destination that cannot be written, or whose writing would lose something."""
    if isinstance(path, Url):
        return _check_url(path, overwrite, [s for s in sources if isinstance(s, Url)])
    with blaming(path, "cannot be written"):
        target = path.resolve()
        for source in (source.resolve() for source in sources if isinstance(source, Path)):
            if source.exists() and target.exists() and target.samefile(source):
                raise DasksrError(f"{path}: the destination is the source")
            if source in target.parents and is_zarr(source):
                raise DasksrError(f"{path}: the destination lies inside the source")
            if target in source.parents:
                raise DasksrError(f"{path}: the destination contains the source")
        if not path.parent.is_dir():
            raise DasksrError(f"{path}: the folder {path.parent} does not exist")
        if not os.access(path.parent, os.W_OK):
            raise DasksrError(f"{path}: the folder {path.parent} is not writable")
        if path.is_dir() and not is_zarr(path):
            raise DasksrError(f"{path}: is a folder, and only a Zarr store is ever replaced")
        if os.path.lexists(path) and not overwrite:
            raise DasksrError(f"{path}: already exists (use --overwrite to replace it)")


def _check_url(url: Url, overwrite: bool, sources: list[Url]) -> None:
    with blaming(url, "cannot be written"):
        system, path = url.locate()
        for source in sources:
            other_system, other = source.locate()
            pair = [f"{name.rstrip('/')}/" for name in (path, other)]
            if system.protocol == other_system.protocol and max(pair).startswith(min(pair)):
                raise DasksrError(f"{url}: the destination is, holds or lies in the source")
        if url.is_file() or is_zarr(url):
            if not overwrite:
                raise DasksrError(f"{url}: already exists (use --overwrite to replace it)")
        elif url.exists() and not (url / UNFINISHED).is_file():
            raise DasksrError(f"{url}: is a folder, and only a Zarr store is ever replaced")


@contextmanager
def drafting(path: Location, overwrite: bool, is_store: bool) -> Iterator[Draft]:
    """Yield a new draft, and publish it at ``path`` if the block succeeds."""
    if isinstance(path, Path):
        with staged(path, overwrite) as new:
            yield Draft(new, new.parent)
        return
    check_destination(path, overwrite)
    with tempfile.TemporaryDirectory(prefix="dasksr-") as folder:
        scratch = Path(folder)
        draft = Draft(_remote_draft(path) if is_store else scratch / "new", scratch)
        with blaming(path, "cannot be written"):
            if isinstance(draft.path, Url):
                _remove(draft.path)
            else:  # Find out now, and not after the work, whether writing is allowed.
                probe = Url(f"{path.text}.{UNFINISHED}")
                probe.write_bytes(b"")
                probe.unlink()
        yield draft
        with blaming(path, "cannot be written"):
            _publish(draft.path, path, overwrite)


def _remote_draft(url: Url) -> Url:
    """Object stores cannot rename. A new store is built in place, and gets its metadata last."""
    is_taken = url.is_file() or is_zarr(url)
    return Url(f"{url.text.rstrip('/')}.partial") if is_taken else url


def _remove(url: Url) -> None:
    system, path = url.locate()
    if url.exists():
        for name in _ZARR_HEADERS:  # First, so that a half-removed store does not look whole.
            (url / name).unlink(missing_ok=True)
        if files := system.find(path):
            system.rm(files)


def _publish(draft: Location, url: Url, overwrite: bool) -> None:
    system, path = url.locate()
    if draft == url:
        return
    check_destination(url, overwrite)
    if isinstance(draft, Path):
        if is_zarr(url):
            _remove(url)
        system.put_file(str(draft), path)  # An object appears whole or not at all.
        return
    _remove(url)
    (url / UNFINISHED).write_bytes(b"")
    root = draft.locate()[1].rstrip("/")
    names = [name.removeprefix(f"{root}/") for name in system.find(root)]
    for last in (False, True):
        if batch := [name for name in names if (name in _ZARR_HEADERS) == last]:
            system.copy([f"{root}/{n}" for n in batch], [f"{path.rstrip('/')}/{n}" for n in batch])
    (url / UNFINISHED).unlink()
    _remove(draft)


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path in a hidden folder beside ``path``. Move it into place if the block succeeds."""
    check_destination(path, overwrite)
    with blaming(path, "cannot be written"):
        folder = Path(tempfile.mkdtemp(".partial", ".dasksr-", path.parent)).absolute()
    try:
        new, old = folder / "new", folder / "old"
        yield new
        check_destination(path, overwrite)  # The job may have taken hours.
        with blaming(path, "cannot be written"):
            if new.is_file():
                with new.open("r+b") as file:
                    os.fsync(file.fileno())
            try:
                if os.path.lexists(path) and (path.is_dir() or new.is_dir()):
                    path.rename(old)  # Only a file can replace a file in one step.
                new.replace(path)
            finally:
                if os.path.lexists(old) and not os.path.lexists(path):
                    old.rename(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
