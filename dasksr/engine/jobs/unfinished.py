"""Where an unfinished job is kept: a hidden folder with a lock, a ledger and the draft."""

import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dasksr.core.destination import (
    PARTIAL,
    UNFINISHED,
    Draft,
    RemoteDestination,
    check_destination,
    destination_at,
    publish,
)
from dasksr.core.errors import DasksrError, InputError, blaming
from dasksr.core.location import Location, Url
from dasksr.engine.execution.flight import RunLost, may_pass
from dasksr.engine.jobs import checksums
from dasksr.engine.jobs.ledger import DamagedRecord, Entry, Ledger
from dasksr.engine.jobs.request import is_outdated
from dasksr.formats.writer import Encoder
from dasksr.version import __version__

_LOCK = "lock"
#: A lock cannot reach other machines through an object store. This file names the latest claim.
_OWNER = ".dasksr-owner"


@contextmanager
def locked(folder: Path, name: object) -> Iterator[None]:
    """Make ``folder``, and keep other runs out of it. It is removed if it is left empty."""
    with blaming(name, "cannot be written"):
        if folder.is_symlink():
            raise InputError(f"{folder}: is a link, and dasksr needs this name for its own work")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (lock := FileLock(folder / _LOCK)).acquire(timeout=0.5)  # `info` holds it for a moment.
        except Timeout:
            raise InputError(f"{name}: another dasksr run is writing it") from None
    try:
        yield
    finally:
        with suppress(OSError):
            if [entry.name for entry in folder.iterdir()] == [_LOCK]:
                (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            folder.rmdir()


def empty(folder: Path) -> None:
    """Remove all but the lock."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name != _LOCK:
            entry.unlink()


def _is_owner(store: Url, token: str) -> bool:
    with suppress(FileNotFoundError):
        return (store / _OWNER).read_bytes() == token.encode()
    return False


def _as_owner(store: Url, token: str, encode: Encoder, *block: Any) -> Any:
    if not _is_owner(store, token):
        raise RunLost(f"{store}: another dasksr run has taken it over")
    return encode(*block)


class Unfinished:
    """Whatever exists of a job that writes to ``target``. Change it only under its lock."""

    def __init__(self, target: Location) -> None:
        self.target, self.destination = target, destination_at(target)
        self.folder = self.destination.work_folder
        self.ledger = Ledger(self.folder)

    def _store(self, header: Entry) -> Url | None:
        """The draft, if it is a store at a URL. Any other lies in the folder, under its lock."""
        if not (isinstance(self.target, Url) and header["is_store"]):
            return None
        return self.target if header["in_place"] else Url(self.target.resolve().text + PARTIAL)

    def draft(self, header: Entry) -> Draft:
        # The token keeps the stray tasks of a job that was given up out of the next one's draft.
        return Draft(self._store(header) or self.folder / header["token"], self.folder)

    def begin(self, job: Entry, is_store: bool, overwrite: bool) -> Entry:
        """Drop any earlier work, and return the header of a new ledger."""
        self.check_free(overwrite)
        self.discard()
        header: Entry = {"dasksr": __version__, "job": job, "token": uuid.uuid4().hex}
        header |= {"is_store": is_store, "in_place": self.destination.prepare(is_store)}
        if store := self._store(header):
            check_destination(store, overwrite=True)
            if (store / UNFINISHED).is_file() and not overwrite:
                raise InputError(
                    f"{self.target}: holds a job that was begun on another machine; "
                    "resume it there, or use --overwrite to start again"
                )
            RemoteDestination(store).remove()
        self.ledger.begin(header)
        if store:
            store.mkdir()
            (store / UNFINISHED).write_bytes(b"")
            (store / _OWNER).write_bytes(header["token"].encode())
        return header

    @property
    def is_claimed(self) -> bool:
        """Whether a job, of this machine or another, is building a store at the URL itself."""
        return isinstance(self.target, Url) and (self.target / _OWNER).is_file()

    def owns(self, header: Entry) -> bool:
        return not (store := self._store(header)) or _is_owner(store, header["token"])

    def guarded(self, header: Entry, encode: Encoder) -> Encoder:
        """``encode``, but failing from the moment that another machine takes the store over."""
        store = self._store(header)
        return partial(_as_owner, store, header["token"], encode) if store else encode

    def _sound_header(self) -> Entry | None:
        with suppress(DamagedRecord):
            return self.ledger.header()
        return None

    def check_free(self, overwrite: bool) -> None:
        header = self._sound_header()
        is_own = bool(header and header["in_place"] and self.owns(header))
        check_destination(self.target, overwrite or is_own)

    def is_whole(self, header: Entry) -> bool:
        """For a finished job: whether its draft is still there to be published."""
        try:
            checksums.check(path := self.draft(header).path)
        except DasksrError as error:
            if may_pass(error) and path.exists():
                raise
            return False
        return True

    def publish(self, header: Entry, overwrite: bool, stale: Sequence[str]) -> None:
        if store := self._store(header):
            (store / _OWNER).unlink(missing_ok=True)
        publish(self.draft(header).path, self.target, overwrite, stale)

    def drop_copied_draft(self, header: Entry) -> None:
        """Remove what is left of a store's draft at a URL, once it is published."""
        store = self._store(header)
        if store and store != self.target and not (store / _OWNER).is_file():
            RemoteDestination(store).remove()

    def discard(self) -> None:
        header = self._sound_header()
        if header and (store := self._store(header)) and self.owns(header):
            RemoteDestination(store).remove()
        if not self.ledger.path.is_dir():
            self.ledger.path.unlink(missing_ok=True)  # First, so no record outlives its pixels.
        empty(self.folder)

    def describe(self) -> dict[str, Any] | None:
        """What ``dasksr info`` prints, if there is a job."""
        with blaming(self.target, "its unfinished job cannot be read"):
            if not (header := self.ledger.header()):
                return None
            counts, grid = Counter[str](), {"tiles": None}
            for entry in self.ledger.entries():
                counts.update(entry.keys())
                grid = entry if "tiles" in entry else grid
        settings, then = header["job"]["settings"], "the same command resumes it"
        if is_outdated(header["job"]):
            then = "it is from an older dasksr, so the same command starts it again"
        return {
            "kind": "unfinished job",
            "state": "running" if self._is_locked() else f"stopped; {then}",
            "source": grid.get("source"),
            "model": header["job"]["model"],
            "settings": settings,
            "tiles": grid["tiles"],
            "tiles_surveyed": counts["survey"] if "ibp_tolerance" in settings else None,
            "tiles_done": (done := counts["tile"] - counts["again"]),  # Less those redone.
            "percent_done": round(100 * done / (grid["tiles"] or 1), 1),
            "kept_in": str(self.folder),
        }

    def _is_locked(self) -> bool:
        with suppress(OSError):  # Someone else's job can be looked at too.
            try:
                if (self.folder / _LOCK).exists():
                    with FileLock(self.folder / _LOCK, timeout=0):
                        return False
            except Timeout:
                return True
        return False
