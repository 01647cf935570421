"""The part that is common to outputs which can only be written from top to bottom."""

import os

import numpy as np

from dasksr.core.destination import Draft
from dasksr.core.image import Index
from dasksr.core.machine import check_space
from dasksr.core.window import Window
from dasksr.formats.output import Output
from dasksr.formats.spool import Raw, Spool, reopen
from dasksr.formats.writer import Writer


def _as_raw(_index: Index, _window: Window, pixels: np.ndarray) -> Raw:
    return Raw.of(pixels)


class SpooledWriter(Writer):
    """Gathers the blocks in a spool, for `finish` to encode in order. A receipt is a checksum."""

    def __init__(self, output: Output, draft: Draft) -> None:
        self._output, self._draft, self._path = output, draft, draft.scratch / "pixels"
        if not self._path.exists():
            check_space(output.location, output.scratch_bytes, draft.scratch)
        self._spool, self.encode = Spool(reopen(self._path), output.layout), _as_raw

    def place(self, index: Index, window: Window, encoded: Raw) -> int:
        self._spool.write(index, window, encoded.pixels)
        return encoded.checksum

    def restore(self, index: Index, window: Window, receipt: int) -> bool:
        return self._spool.holds(index, window, receipt)

    def sync(self) -> None:
        os.fsync(self._spool.file.fileno())

    def close(self) -> None:
        self._spool.file.close()
