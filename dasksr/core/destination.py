"""Writing a file or a store so that it appears whole or not at all."""

import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from dasksr.core.errors import InputError, MissingFileError, blaming
from dasksr.core.location import Location, Url
from dasksr.core.permissions import copy_inner_permissions, copy_permissions

PathLike = str | os.PathLike[str]
#: The file that a Zarr store holds in place of its metadata, until it is whole.
UNFINISHED = "dasksr-unfinished"
#: Any of these makes a folder a Zarr store.
ZARR_HEADERS = ("zarr.json", ".zarray", ".zgroup")
#: A store that is being replaced has this added to its name, for a moment.
REPLACED = ".dasksr-replaced"
#: The name of a file that `put_files` has not finished.
TEMPORARY = re.compile(r"\.[0-9a-f]{32}")
_REQUESTS_AT_ONCE = 32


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
                raise InputError(f"{path}: the destination is the source")
            if source in target.parents and is_zarr(source):
                raise InputError(f"{path}: the destination lies inside the source")
            if target in source.parents:
                raise InputError(f"{path}: the destination contains the source")
        if not path.parent.is_dir():
            raise MissingFileError(f"{path}: the folder {path.parent} does not exist")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{path}: the folder {path.parent} is not writable")
        if path.is_dir() and not is_zarr(path):
            raise InputError(f"{path}: is a folder, and only a Zarr store is ever replaced")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path}: already exists (use --overwrite to replace it)")


def _check_url(url: Url, overwrite: bool, sources: list[Url]) -> None:
    with blaming(url, "cannot be written"):
        system, path = url.locate()
        for source in sources:
            other_system, other = source.locate()
            pair = [f"{name.rstrip('/')}/" for name in (path, other)]
            if system.protocol == other_system.protocol and max(pair).startswith(min(pair)):
                raise InputError(f"{url}: the destination is, holds or lies in the source")
        if url.is_file() or is_zarr(url):
            if not overwrite:
                raise InputError(f"{url}: already exists (use --overwrite to replace it)")
        elif url.exists() and not (url / UNFINISHED).is_file():
            raise InputError(f"{url}: is a folder, and only a Zarr store is ever replaced")


def check_writable(url: Url) -> None:
    """Find out before the work, and not after it, whether an upload is allowed."""
    probe = Url(f"{url.text}.{UNFINISHED}")
    probe.write_bytes(b"")
    probe.unlink()


def for_each_name(system: Any, call: Callable[[str], Any], names: Sequence[str]) -> list[Any]:
    """fsspec's calls for many files, such as ``rm``, take a name with [, * or ? for a pattern.

    So only those for one file are used, several at once where the file system allows it.
    """
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if system.async_impl else 1) as pool:
        batches = (names[at : at + 1000] for at in range(0, len(names), 1000))
        return [result for batch in batches for result in pool.map(call, batch)]


def remove(url: Url) -> None:
    """Remove an object or a store. A half-removed store looks unfinished, and never whole."""
    system, path = url.locate()
    if url.is_file():
        url.unlink()
    elif url.exists():
        (url / UNFINISHED).write_bytes(b"")
        for name in ZARR_HEADERS:
            (url / name).unlink(missing_ok=True)
        marker = f"{path.rstrip('/')}/{UNFINISHED}"
        for_each_name(system, system.rm_file, [f for f in system.find(path) if f != marker])
        (url / UNFINISHED).unlink()


def publish(draft: Location, path: Location, overwrite: bool, stale: Sequence[str] = ()) -> None:
    """Put a finished draft in its place, and remove the ``stale`` files of that file system.

    A store that was built in its place is there already.
    """
    if draft != path:
        check_destination(path, overwrite)  # The job may have taken hours.
    with blaming(path, "cannot be written"):
        if isinstance(path, Path):
            return _rename(Path(str(draft)), path, stale)
        system = path.locate()[0]
        for_each_name(system, system.rm_file, stale)
        if draft != path:
            _upload(draft, path)


def _rename(new: Path, path: Path, stale: Sequence[str]) -> None:
    if is_store := new.is_dir():
        for at, _, names in os.walk(new):  # A worker may have been killed while it wrote.
            for name in filter(TEMPORARY.fullmatch, names):
                Path(at, name).unlink(missing_ok=True)
    else:
        with new.open("r+b") as file:
            os.fsync(file.fileno())
    exists = os.path.lexists(path)
    if is_alike := exists and (path.is_dir() if is_store else path.is_file()):
        mode = path.stat().st_mode
        if is_store:
            copy_inner_permissions(path, new)
        copy_permissions(path, new, extra=0o200)  # What is read-only could not be moved.
    # Only a file can replace a file in one step.
    takes_two_steps = exists and (is_store or path.is_dir())
    with ExitStack() as undo:
        for number, name in enumerate(filter(os.path.lexists, stale)):
            undo.callback(Path(name).replace(new.with_name(f"stale-{number}")).replace, name)
        if takes_two_steps:
            undo.callback(recover, path)
            path.rename(_aside(path))
        new.replace(path)
        undo.pop_all()
    if is_alike and not mode & 0o200:
        path.chmod(path.stat().st_mode & ~0o200)
    if takes_two_steps:
        recover(path)


def _aside(path: Path) -> Path:
    """Beside the destination, since users are told that they may delete a draft's folder."""
    name = os.fsencode(path.name)
    return path.with_name(f"{path.name if len(name) < 200 else zlib.crc32(name)}{REPLACED}")


def recover(path: Path) -> None:
    """Put back a store that was moved aside for a replacement, or delete it if that arrived."""
    if not os.path.lexists(old := _aside(path)):
        return
    is_folder = old.is_dir() and not old.is_symlink()
    if not os.path.lexists(path) and (is_zarr(old) or not is_folder):
        old.rename(path)
    elif is_folder:
        with suppress(OSError):
            for folder, _, _ in os.walk(old):
                Path(folder).chmod(0o700)
            for name in ZARR_HEADERS:  # First, so that half of it is never put back.
                (old / name).unlink(missing_ok=True)
        shutil.rmtree(old, ignore_errors=True)
    else:
        old.unlink()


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

    def copy(name: str) -> None:
        system.cp_file(f"{root}/{name}", f"{path.rstrip('/')}/{name}")

    for last in (False, True):
        for_each_name(system, copy, [name for name in names if (name in ZARR_HEADERS) == last])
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
    with blaming(path, "cannot be written"):
        recover(path)
        check_destination(path, overwrite)
        folder = Path(tempfile.mkdtemp(".partial", ".dasksr-", path.parent)).absolute()
    try:
        yield folder / "new"
        publish(folder / "new", path, overwrite)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
