"""Making the reduced levels that a file lacks, a little with each request for them."""

import math
import tempfile
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import place_in_words
from dasksr.core.layout import Index, Layout
from dasksr.core.machine import check_space
from dasksr.core.window import Window
from dasksr.formats.pyramid import halve, reduced
from dasksr.formats.spool import Spool

#: Finer levels would fill the disk, and are quick enough to make from the source each time.
FIRST_LEVEL = 2
_WAITING, _TAKEN, _FAILED, _DONE = range(4)


class Scan:
    """Of one frame. Its levels are kept in nameless temporary files."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        index: Index,
        read: Callable[[Window], np.ndarray],
        block: tuple[int, int],
        in_order: bool,
    ) -> None:
        """The sides of ``block`` are powers of two."""
        self._layout, self._index, self._read = layout, index, read
        self._block, self._in_order, self._lock = block, in_order, threading.Lock()
        self._states = np.zeros(-(-np.array(layout.bounds.shape) // block), np.uint8)
        self.last_level = min(block).bit_length() - 1
        #: Why a block is missing, if any is.
        self.fault = ""
        # A 16th of the frame, and a third of that again.
        check_space(name, layout.nbytes // math.prod(layout.frames) // 12, None)
        self._spools = {n: self._spool(n) for n in range(FIRST_LEVEL, self.last_level + 1)}

    def _spool(self, level: int) -> Spool:
        shape = (*reduced(self._layout.bounds, level).shape, self._layout.channels)
        layout = Layout(shape, self._layout.dtype, 2)
        file = tempfile.TemporaryFile(buffering=512)  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(layout.nbytes)
        return Spool(file, layout)

    def advance(self, window: Window, seconds: float) -> float:
        """Work towards ``window`` for about so long. It gives the share that is done."""
        (height, width), deadline = self._block, time.monotonic() + seconds
        top, left = (0, 0) if self._in_order else (window.top // height, window.left // width)
        right = None if self._in_order else math.ceil(window.right / width)
        states = self._states[top : math.ceil(window.bottom / height), left:right]
        while time.monotonic() < deadline:
            with self._lock:
                row, column = divmod(int(states.argmin()), states.shape[1])
                if states.min() > _TAKEN:
                    break
                is_mine = states[row, column] == _WAITING
                states[row, column] = _TAKEN
            if is_mine:
                self._reduce(top + row, left + column)
            else:
                time.sleep(0.01)  # Other threads have the last blocks.
        return float((states > _TAKEN).mean())

    def _reduce(self, row: int, column: int) -> None:
        top, left = row * self._block[0], column * self._block[1]
        block = Window(0, 0, *self._block).moved(top, left).clipped(self._layout.bounds)
        state = _WAITING  # After a fault of the network, it is tried again.
        try:
            pixels = self._read(block)
            for level in range(1, self.last_level + 1):
                pixels = halve(pixels, self._layout, self._index)
                if level >= FIRST_LEVEL:
                    with self._lock:
                        self._spools[level].write((), reduced(block, level), pixels)
            state = _DONE
        except InputError as error:
            state = _FAILED
            self.fault = self.fault or f"{error}, {place_in_words(self._index, block)}"
            if self._in_order:  # Nothing after the damage can be decoded.
                self._states[self._states == _WAITING] = _FAILED
        finally:
            self._states[row, column] = state

    def check(self, window: Window) -> None:
        """Of a file that is decoded in order, which would start again for each damaged tile."""
        if (self._states[: math.ceil(window.bottom / self._block[0]), 0] == _FAILED).any():
            raise InputError(self.fault)

    def known(self, level: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which of a level's pixels have been made."""
        blocks = (rows << level) // self._block[0], (columns << level) // self._block[1]
        return (self._states[blocks[0]] == _DONE)[:, blocks[1]]

    def read(self, level: int, window: Window) -> np.ndarray:
        with self._lock:
            return self._spools[level].read((), window)
