"""The part that is common to outputs which can only be written from top to bottom."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from dasksr.core.destination import Draft
from dasksr.core.image import Index
from dasksr.core.machine import check_space
from dasksr.core.window import Window
from dasksr.formats.output import Output
from dasksr.formats.spool import Raw, Spool, reopen
from dasksr.formats.writer import Writer

_STRIP_BYTES = 1024**2


def _as_raw(_index: Index, _window: Window, pixels: np.ndarray) -> Raw:
    return Raw.of(pixels)


class SpooledWriter(Writer):
    """Gathers the blocks in a spool. A subclass has only to `write` them, by `strips` or `read`.

    For a library that wants a file's name, it replaces `finish`, and makes the file at ``path``.
    """

    def __init__(self, output: Output, draft: Draft) -> None:
        self.output, self.path, self.scratch = output, Path(str(draft.path)), draft.scratch
        #: The raw pixels, as (frames, rows, columns, channels).
        self.spool_path = draft.scratch / "pixels"
        if not self.spool_path.exists():
            check_space(output.location, output.layout.nbytes, draft.scratch)
        self._spool, self.encode = Spool(reopen(self.spool_path), output.layout), _as_raw

    def write(self, file: IO[bytes]) -> None:
        raise NotImplementedError

    def read(self, index: Index, window: Window) -> np.ndarray:
        """Finished pixels, as (rows, columns, channels)."""
        return self._spool.read(index, window)

    def strips(self) -> Iterator[np.ndarray]:
        """All the pixels in order, frame by frame, in full-width strips of about a megabyte."""
        layout = self.output.layout
        height, width = layout.bounds.shape
        step = 1 + _STRIP_BYTES // (width * layout.channels * layout.dtype.itemsize)
        for index in np.ndindex(layout.frames):
            for top in range(0, height, step):
                yield self.read(index, Window(top, 0, min(top + step, height), width))

    def finish(self) -> None:
        with self.path.open("wb") as file:
            self.write(file)

    def place(self, index: Index, window: Window, encoded: Raw) -> int:
        self._spool.write(index, window, encoded.pixels)
        return encoded.checksum

    def restore(self, index: Index, window: Window, receipt: int) -> bool:
        return self._spool.holds(index, window, receipt)

    def sync(self) -> None:
        os.fsync(self._spool.file.fileno())

    def close(self) -> None:
        self._spool.file.close()
