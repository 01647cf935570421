"""Writing a file or a store so that it appears whole or not at all."""

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from dasksr.core.digest import digest
from dasksr.core.errors import InputError, MissingFileError, blaming
from dasksr.core.listing import files_of
from dasksr.core.location import Location, Url, address_of
from dasksr.core.permissions import copy_inner_permissions, copy_permissions

PathLike = str | os.PathLike[str]
#: The file that a Zarr store holds in place of its metadata, until it is whole.
UNFINISHED = "dasksr-unfinished"
#: Any of these makes a folder a Zarr store.
ZARR_HEADERS = ("zarr.json", ".zarray", ".zgroup")
#: A store that is being replaced has this added to its name, for a moment.
REPLACED = ".dasksr-replaced"
#: This is added to the name of an unfinished job's folder, or of its draft at a URL.
PARTIAL = ".dasksr-partial"
#: The name of a file that `put_files` has not finished.
TEMPORARY = re.compile(r"\.[0-9a-f]{32}")
_REQUESTS_AT_ONCE = 32
_IS_A_FOLDER = "is a folder, and only a Zarr store is ever replaced"


class Draft(NamedTuple):
    """Where a writer works."""

    #: The file or store to make. Only a store can be at a URL.
    path: Location
    #: A local folder for the writer's other files. Resuming needs them.
    scratch: Path


def is_zarr(path: Location) -> bool:
    return any((path / name).is_file() for name in ZARR_HEADERS)


class LocalDestination:
    """A draft is renamed into its place."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def _short_name(self) -> str:
        return self.path.name if len(os.fsencode(self.path.name)) < 200 else digest(self.path.name)

    @property
    def work_folder(self) -> Path:
        return self.path.absolute().parent / f".{self._short_name}{PARTIAL}"

    def prepare(self, is_store: bool) -> bool:
        """For a new job. Returns whether its draft is built in the destination itself."""
        if self.path.exists() and not self.path.stat().st_mode & 0o077:
            self.work_folder.chmod(0o700)  # The replacement of a private output is private too.
        return False

    def is_taken(self, sources: Iterable[Location]) -> bool:
        path, target = self.path, self.path.resolve()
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
            raise InputError(f"{path}: {_IS_A_FOLDER}")
        return os.path.lexists(path)

    def files_beside(self, names: Sequence[str]) -> list[str]:
        """Those of ``names`` that are there. Many are tried for each file of an archive."""
        folder = str(self.path.parent)
        return [name for name in names if os.path.isfile(f"{folder}/{name}")]  # noqa: PTH113

    def put_files(self, files: dict[str, bytes]) -> None:
        """Into a draft. Each appears whole, since a stray task may repeat one that is recorded."""
        for name, data in files.items():
            # As text, since making a `Path` holds the GIL for longer than writing a chunk does.
            folder = (file := f"{self.path}/{name}").rpartition("/")[0]
            if not os.path.isdir(folder):  # noqa: PTH112
                Path(folder).mkdir(parents=True, exist_ok=True)
            with open(hidden := f"{folder}/.{os.urandom(16).hex()}", "wb") as new:  # noqa: PTH123
                new.write(data)
            os.replace(hidden, file)  # noqa: PTH105

    def receive(self, draft: Location, is_taken: bool, stale: Sequence[str]) -> None:
        new, path = Path(str(draft)), self.path
        if is_store := new.is_dir():
            for at, _, names in os.walk(new):  # A worker may have been killed while it wrote.
                for name in filter(TEMPORARY.fullmatch, names):
                    Path(at, name).unlink(missing_ok=True)
        else:
            with new.open("r+b") as file:
                os.fsync(file.fileno())
        if is_alike := is_taken and (path.is_dir() if is_store else path.is_file()):
            mode = path.stat().st_mode
            if is_store:
                copy_inner_permissions(path, new)
            # The draft stays writable for now, since a read-only folder cannot be moved.
            copy_permissions(path, new, extra=0o200)
        # Only a file can replace a file in one step.
        takes_two_steps = is_taken and (is_store or path.is_dir())
        with ExitStack() as undo:
            for number, old in enumerate(filter(os.path.lexists, map(path.with_name, stale))):
                undo.callback(old.replace(new.with_name(f"stale-{number}")).replace, old)
            if takes_two_steps:
                undo.callback(self.recover)
                path.rename(self._aside())
            new.replace(path)
            undo.pop_all()
        if is_alike and not mode & 0o200:
            path.chmod(path.stat().st_mode & ~0o200)
        if takes_two_steps:
            self.recover()

    def _aside(self) -> Path:
        """Where a replaced store waits. It is not in the job's folder, which users may delete."""
        return self.path.with_name(self._short_name + REPLACED)

    def recover(self) -> None:
        """Put back a store that was moved aside for a replacement, or delete it if that arrived."""
        if not os.path.lexists(self.path) and os.path.lexists(old := self.work_folder / "old"):
            old.rename(self.path)  # Where 0.3.0 put it.
        if not os.path.lexists(old := self._aside()):
            return
        is_folder = old.is_dir() and not old.is_symlink()
        if not os.path.lexists(self.path) and (is_zarr(old) or not is_folder):
            old.rename(self.path)
        elif is_folder:
            with suppress(OSError):
                for folder, _, _ in os.walk(old):
                    Path(folder).chmod(0o700)
                for name in ZARR_HEADERS:  # First, so that half of it is never put back.
                    (old / name).unlink(missing_ok=True)
            shutil.rmtree(old, ignore_errors=True)
        else:
            old.unlink()


class RemoteDestination:
    """An object appears whole or not at all. A store gets its metadata last."""

    def __init__(self, url: Url) -> None:
        self.url = url

    @cached_property
    def _system(self) -> Any:
        return self.url.locate()[0]

    @cached_property
    def _path(self) -> str:
        return self.url.locate()[1].rstrip("/")

    @property
    def work_folder(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache.absolute() / "dasksr" / (digest(str(self.url.resolve())) + PARTIAL)

    def prepare(self, is_store: bool) -> bool:
        """Object stores cannot rename, so a new store is built in place."""
        if not is_store:  # Find out before the work, and not after it, if an upload is allowed.
            (probe := Url(f"{self.url.text}.{UNFINISHED}")).write_bytes(b"")
            probe.unlink()
        return is_store and not (self.url.is_file() or is_zarr(self.url))

    def recover(self) -> None:
        """Nothing is ever moved aside here."""

    def _each(self, call: Callable[[str], Any], names: Sequence[str]) -> list[Any]:
        """fsspec's calls for many files, such as ``rm``, take a name with [, * or ? for a pattern.

        So only those for one file are used, several at once where the file system allows it.
        """
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self._system.async_impl else 1) as pool:
            batches = (names[at : at + 1000] for at in range(0, len(names), 1000))
            return [result for batch in batches for result in pool.map(call, batch)]

    def is_taken(self, sources: Iterable[Location]) -> bool:
        url = self.url
        for source in (source for source in sources if isinstance(source, Url)):
            if max(pair := (address_of(url), address_of(source))).startswith(min(pair)):
                raise InputError(f"{url}: the destination is, holds or lies in the source")
        if (kind := url.kind()) == "file" or (kind and is_zarr(url)):
            return True
        if kind and not (url / UNFINISHED).is_file():
            raise InputError(f"{url}: {_IS_A_FOLDER}")
        return False

    def files_beside(self, names: Sequence[str]) -> list[str]:
        paths = [posixpath.join(posixpath.dirname(self._path), name) for name in names]
        return list(compress(names, self._each(self._system.isfile, paths)))

    def put_files(self, files: dict[str, bytes]) -> None:
        self._make_folders(files)
        self._system.pipe({f"{self._path}/{name}": data for name, data in files.items()})

    def receive(self, draft: Location, is_taken: bool, stale: Sequence[str]) -> None:
        for name in stale:
            (self.url.parent / name).unlink()
        if draft == self.url:
            return
        if isinstance(draft, Url):
            top = (copied := RemoteDestination(draft))._path
            names = [name.removeprefix(f"{top}/") for name in self._system.find(top)]
            self._fill(top, names, self._copy)
            copied.remove()
        elif draft.is_dir():
            self._fill(str(draft), [file.name for file in files_of(draft)], self._system.put_file)
        else:
            if is_taken and is_zarr(self.url):
                self.remove()
            self._system.put_file(str(draft), self._path)

    def _copy(self, old: str, new: str) -> None:
        try:
            self._system.cp_file(old, new)
        except NotImplementedError:  # Such as by FTP, where a server copies nothing itself.
            self._system.pipe_file(new, self._system.cat_file(old))

    def _make_folders(self, names: Iterable[str]) -> None:
        for folder in () if self._system.async_impl else set(map(posixpath.dirname, names)):
            (self.url / folder).mkdir()

    def _fill(self, top: str, names: list[str], copy: Callable[[str, str], None]) -> None:
        """Replace what is there with the store at ``top``."""
        self.remove()
        self._make_folders(names)
        (self.url / UNFINISHED).write_bytes(b"")
        for last in (False, True):
            batch = [name for name in names if (name in ZARR_HEADERS) == last]
            self._each(lambda name: copy(f"{top}/{name}", f"{self._path}/{name}"), batch)
        (self.url / UNFINISHED).unlink()

    def remove(self) -> None:
        """An object or a store. A half-removed store looks unfinished, and never whole."""
        if (kind := self.url.kind()) == "file":
            self.url.unlink()
        elif kind:
            (self.url / UNFINISHED).write_bytes(b"")
            for name in ZARR_HEADERS:
                (self.url / name).unlink(missing_ok=True)
            paths = set(self._system.find(self._path)) - {f"{self._path}/{UNFINISHED}"}
            self._each(self._system.rm_file, sorted(paths))
            (self.url / UNFINISHED).unlink()
            if not self._system.async_impl:
                # This file system has real folders, and the empty ones must go too.
                for folder, _, _ in self._system.walk(self._path, topdown=False):
                    self._system.rmdir(folder)


def destination_at(path: Location) -> LocalDestination | RemoteDestination:
    return LocalDestination(path) if isinstance(path, Path) else RemoteDestination(path)


def check_destination(path: Location, overwrite: bool, sources: Iterable[Location] = ()) -> bool:
    """Whether something is there. What cannot be written, or would lose something, is refused."""
    with blaming(path, "cannot be written"):
        if (is_taken := destination_at(path).is_taken(sources)) and not overwrite:
            raise InputError(f"{path}: already exists (use --overwrite to replace it)")
    return is_taken


def publish(draft: Location, path: Location, overwrite: bool, stale: Sequence[str] = ()) -> None:
    """Put a finished draft in its place, and remove the ``stale`` files beside that.

    A store that was built in its place is there already.
    """
    is_taken = draft != path and check_destination(path, overwrite)  # Hours may have passed.
    with blaming(path, "cannot be written"):
        destination_at(path).receive(draft, is_taken, stale)


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path in a hidden folder beside ``path``. Move it into place if the block succeeds."""
    with blaming(path, "cannot be written"):
        LocalDestination(path).recover()
        check_destination(path, overwrite)
        folder = Path(tempfile.mkdtemp(".partial", ".dasksr-", path.parent)).absolute()
    try:
        yield folder / "new"
        publish(folder / "new", path, overwrite)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
