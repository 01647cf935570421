"""The common part of outputs that are one stream from top to bottom, compressed band by band."""

import os
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

from dasksr.core.destination import Draft
from dasksr.core.image import Index
from dasksr.core.window import Window
from dasksr.formats.spool import reopen
from dasksr.formats.writer import Writer


class Band(NamedTuple):
    """A band's bytes, as they lie in the file."""

    parts: list[bytes]
    checksum: int
    #: What the file's ending needs to know of it.
    note: int

    @classmethod
    def of(cls, parts: list[bytes], note: int = 0) -> Band:
        return cls(parts, _checksum(parts), note)


def _checksum(parts: Iterable[bytes]) -> int:
    value = 0
    for part in parts:
        value = crc32(part, value)
    return value


class BandWriter(Writer):
    """Each band follows the one above, so a damaged one takes those below with it."""

    is_banded = True

    def __init__(self, draft: Draft, header: bytes) -> None:
        self._file, self._header = reopen(Path(str(draft.path))), header
        self._end, self._row = len(header), 0
        self._notes: list[tuple[Window, int]] = []

    @abstractmethod
    def ending(self, notes: list[tuple[Window, int]]) -> bytes:
        """What follows these bands."""

    def place(self, index: Index, window: Window, encoded: Band) -> list[int]:
        if window.top != self._row:
            raise ValueError("a band came out of its turn")
        self._file.seek(self._end)
        size = sum(map(self._file.write, encoded.parts))
        self._file.flush()
        self._enter(window, size, encoded.note)
        return [size, encoded.checksum, encoded.note]

    def restore(self, index: Index, window: Window, receipt: list[int]) -> bool:
        size, checksum, note = receipt
        self._file.seek(self._end)
        if window.top != self._row or crc32(self._file.read(size)) != checksum:
            return False
        self._enter(window, size, note)
        return True

    def _enter(self, window: Window, size: int, note: int) -> None:
        self._end, self._row = self._end + size, window.bottom
        self._notes.append((window, note))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def finish(self) -> None:
        self._file.truncate(self._end)  # An earlier run may have got further.
        self._file.seek(self._end)
        self._file.write(self.ending(self._notes))
        self._file.seek(0)
        self._file.write(self._header)
        self._file.flush()

    def close(self) -> None:
        self._file.close()
