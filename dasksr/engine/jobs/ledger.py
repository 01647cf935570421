"""The record of an unfinished job: JSON Lines, a header and then a line for each finished task.

A line is written only after its pixels are on the disk. A crash can tear the last line, and
reading stops there. Each line after the header has a checksum, which shows any other damage.
"""

import json
import os
import re
import threading
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import IO, Any

from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location

#: Of a ledger, and of an archive's manifest.
FORMAT = 1
#: The pause between commits. Tasks that end within it share one flush to the disk.
COMMIT_SECONDS = 0.25

Entry = dict[str, Any]


class DamagedRecord(InputError):
    """A ledger or a manifest with damage that a crash cannot explain."""

    def __init__(self, path: Location, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path}: is damaged ({cause}); delete it, or use --overwrite"


def read_lines(path: Location, is_valid: Callable[[Entry], bool]) -> Generator[tuple[Entry, int]]:
    """Each whole line of a log that may not exist, and the offset of its end."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError), _opened(path) as file:
            end = 0
            for number, line in enumerate(file, 1):
                # After a power cut, what had not reached the disk can read as zeros.
                if not line.endswith(b"\n") or b"\0" in line:
                    return
                try:
                    entry = json.loads(line)
                except ValueError, RecursionError:
                    entry = None
                if isinstance(entry, dict) and _is_newer(entry):
                    raise InputError(f"{path}: needs a newer dasksr")
                if not isinstance(entry, dict) or not is_valid(entry):
                    raise DamagedRecord(path, f"at line {number:,}")
                yield entry, (end := end + len(line))
    except (IsADirectoryError, PermissionError) as error:
        raise DamagedRecord(path, str(error.strerror)) from error


def _opened(path: Location) -> IO[bytes]:
    if isinstance(path, Path):
        return path.open("rb")
    with blaming(path, "cannot be read"):  # fsspec's own files are slow to give lines.
        return BytesIO(path.read_bytes())


def _is_newer(entry: Entry) -> bool:
    return isinstance(version := entry.get("format"), int) and version > FORMAT


def _has(entry: Entry, **kinds: type) -> bool:
    return all(isinstance(entry.get(name), kind) for name, kind in kinds.items())


def _is_header(entry: Entry) -> bool:
    return (
        _has(entry, format=int, job=dict, token=str, is_store=bool, in_place=bool)
        and _has(entry["job"], source=str, model=str, settings=dict)
        and isinstance(entry["job"].get("pixel_version", 1), int)
        and re.fullmatch("[0-9a-f]{32}", entry["token"]) is not None
    )


def _compact(entry: Entry) -> str:
    return json.dumps(entry, separators=(",", ":"))


def _checksum(entry: Entry) -> int:
    return zlib.crc32(_compact(entry).encode())


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"

    def header(self) -> Entry | None:
        with closing(read_lines(self.path, _is_header)) as lines:
            return next(lines, (None,))[0]

    def _lines(self) -> Generator[tuple[Entry, int]]:
        header = self.header()
        has_checksums = bool(header and "pixel_version" in header["job"])  # 0.3.0 wrote neither.
        numbers = count()

        def is_valid(entry: Entry) -> bool:
            if (number := next(numbers)) == 0 or not has_checksums:
                return True
            is_in_order = (number == 1) == ("side" in entry)
            return is_in_order and entry.pop("crc32", None) == _checksum(entry)

        return read_lines(self.path, is_valid)

    def entries(self) -> Generator[Entry]:
        """One at a time, since there may be millions."""
        with closing(self._lines()) as lines:
            yield from (entry for entry, _ in lines if "format" not in entry)

    def begin(self, header: Entry) -> None:
        self.path.write_text(json.dumps({"format": FORMAT} | header) + "\n")

    def mend(self) -> Entry:
        """Cut off a torn line, which would hide every line after it. Return the last whole one."""
        [(last, end)] = deque(self._lines(), maxlen=1)
        os.truncate(self.path, end)
        return last

    def append(self, entries: list[Entry]) -> None:
        with self.path.open("a") as file:
            file.writelines(_compact(e | {"crc32": _checksum(e)}) + "\n" for e in entries)
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def recording(self, sync: Callable[[], None]) -> Iterator[Callable[[Entry], None]]:
        """Yield a function that takes an entry at once. Another thread waits for the disk.

        ``sync`` makes durable the pixels of every entry taken so far.
        """
        pending: list[Entry] = []
        errors: list[BaseException] = []
        ended = threading.Event()

        def keep_committing() -> None:
            try:
                while not ended.wait(COMMIT_SECONDS) or pending:
                    if entries := pending[:]:
                        sync()
                        self.append(entries)
                        del pending[: len(entries)]
            except Exception as error:
                # Data may be lost even if a later flush succeeds, so the error is kept.
                errors.append(error)

        def record(entry: Entry) -> None:
            if errors:
                raise errors[0]
            pending.append(entry)

        committer = threading.Thread(target=keep_committing, name="dasksr-ledger", daemon=True)
        committer.start()
        try:
            yield record
        finally:
            ended.set()
            committer.join()
        if errors:
            raise errors[0]
