"""The record of an unfinished job: JSON Lines, a header and then a line for each finished task.

A line is written only after its pixels are on the disk. A crash can tear the last line, and
reading stops there.
"""

import json
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dasksr.errors import DasksrError

FORMAT = 1
#: The pause between commits. Tasks that end within it share one flush to the disk.
COMMIT_SECONDS = 0.05

Entry = dict[str, Any]


def read_lines(path: Path) -> Iterator[tuple[Entry, int]]:
    """Each whole line of a log that may not exist, and the offset of its end."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError), path.open("rb") as file:
        end = 0
        for line in file:
            if not line.endswith(b"\n") or not isinstance(entry := json.loads(line), dict):
                return
            yield entry, (end := end + len(line))


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"

    def header(self) -> Entry | None:
        header = next(read_lines(self.path), (None,))[0]
        if header and header["format"] > FORMAT:
            raise DasksrError(f"{self.path}: this unfinished job needs a newer dasksr")
        return header

    def entries(self) -> Iterator[Entry]:
        """One at a time, since there may be millions."""
        return (entry for entry, _ in read_lines(self.path) if "format" not in entry)

    def begin(self, header: Entry) -> None:
        self.path.write_text(json.dumps({"format": FORMAT} | header) + "\n")

    def mend(self) -> Entry:
        """Cut off a torn line, which would hide every line after it. Return the last whole one."""
        [(last, end)] = deque(read_lines(self.path), maxlen=1)
        os.truncate(self.path, end)
        return last

    def append(self, entries: list[Entry]) -> None:
        with self.path.open("a") as file:
            file.writelines(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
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
            except Exception as error:  # After a failed flush, a later one proves nothing.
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
