"""Writing a file or a store so that it appears whole or not at all."""

import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dasksr.errors import DasksrError, blaming
from dasksr.location import Location, Url

PathLike = str | os.PathLike[str]
#: The file that a Zarr store holds in place of its metadata, until it is whole.
UNFINISHED = "dasksr-unfinished"
#: Any of these makes a folder a Zarr store.
ZARR_HEADERS = ("zarr.json", ".zarray", ".zgroup")
#: A GIS leaves these beside a file, and GDAL trusts them over the file itself.
_GIS_ENDINGS = (".ovr", ".aux.xml", ".msk")

log = logging.getLogger(__name__)


class Draft(NamedTuple):
    """Where a writer works."""

    #: The file or store to make. Only a store can be at a URL.
    path: Location
    #: A local folder for the writer's other files. Resuming needs them.
    scratch: Path


def is_zarr(path: Location) -> bool:
    return any((path / name).is_file() for name in ZARR_HEADERS)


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


def check_writable(url: Url) -> None:
    """Find out before the work, and not after it, whether an upload is allowed."""
    probe = Url(f"{url.text}.{UNFINISHED}")
    probe.write_bytes(b"")
    probe.unlink()


def remove(url: Url) -> None:
    """Remove an object or a store. A half-removed store looks unfinished, and never whole."""
    system, path = url.locate()
    if url.is_file():
        url.unlink()
    elif url.exists():
        (url / UNFINISHED).write_bytes(b"")
        for name in ZARR_HEADERS:
            (url / name).unlink(missing_ok=True)
        if files := [file for file in system.find(path) if not file.endswith(UNFINISHED)]:
            system.rm(files)
        (url / UNFINISHED).unlink()


def publish(draft: Location, path: Location, overwrite: bool) -> None:
    """Put a finished draft in its place. A store that was built there is published already."""
    if draft == path:
        return
    check_destination(path, overwrite)  # The job may have taken hours.
    with blaming(path, "cannot be written"):
        if isinstance(path, Url):
            _upload(draft, path)
        else:
            _rename(Path(str(draft)), path)
            for stale in filter(os.path.lexists, [f"{path}{e}" for e in _GIS_ENDINGS if overwrite]):
                log.warning("warning: %s belongs to the file that was replaced; delete it", stale)


def _rename(new: Path, path: Path) -> None:
    if new.is_file():
        with new.open("r+b") as file:
            os.fsync(file.fileno())
    old = new.with_name("old")
    try:
        if os.path.lexists(path) and (path.is_dir() or new.is_dir()):
            path.rename(old)  # Only a file can replace a file in one step.
        new.replace(path)
    finally:
        if os.path.lexists(old) and not os.path.lexists(path):
            old.rename(path)


def _upload(draft: Location, url: Url) -> None:
    system, path = url.locate()
    if isinstance(draft, Path):
        if is_zarr(url):
            remove(url)
        system.put_file(str(draft), path)  # An object appears whole or not at all.
        return
    remove(url)
    (url / UNFINISHED).write_bytes(b"")
    root = draft.locate()[1].rstrip("/")
    names = [name.removeprefix(f"{root}/") for name in system.find(root)]
    for last in (False, True):
        if batch := [name for name in names if (name in ZARR_HEADERS) == last]:
            system.copy([f"{root}/{n}" for n in batch], [f"{path.rstrip('/')}/{n}" for n in batch])
    (url / UNFINISHED).unlink()
    remove(draft)


def put_files(root: Location, files: dict[str, bytes]) -> None:
    """Into a draft. Each appears whole, since a stray task may repeat one that is recorded."""
    if isinstance(root, Url):
        system, path = root.locate()
        system.pipe({f"{path.rstrip('/')}/{name}": data for name, data in files.items()})
        return
    for name, data in files.items():
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        (hidden := file.with_name(f".{uuid.uuid4().hex}")).write_bytes(data)
        hidden.replace(file)


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path in a hidden folder beside ``path``. Move it into place if the block succeeds."""
    check_destination(path, overwrite)
    with blaming(path, "cannot be written"):
        folder = Path(tempfile.mkdtemp(".partial", ".dasksr-", path.parent)).absolute()
    try:
        yield folder / "new"
        publish(folder / "new", path, overwrite)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
