"""Raw pixels in a file, for formats that can only be read or written in order."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from dasksr.core.image import Index, Layout, Reader
from dasksr.core.machine import check_space
from dasksr.core.window import Window

_BAND_BYTES = 4 * 1024**2


class Raw(NamedTuple):
    """Pixels as a spool stores them, and their CRC-32."""

    pixels: np.ndarray
    checksum: int

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Raw":
        pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
        return cls(pixels, crc32(pixels.data))


class Spool:
    """An image as (frames, rows, columns, channels)."""

    def __init__(self, file: IO[bytes], layout: Layout) -> None:
        self.file, self._dtype = file, layout.dtype.newbyteorder("=")
        self._shape = (*layout.frames, *layout.bounds.shape, layout.channels)

    def _offset(self, position: tuple[int, ...]) -> int:
        return int(np.ravel_multi_index(position, self._shape)) * self._dtype.itemsize

    def _rows(self, index: Index, window: Window, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """The parts of ``pixels`` that lie together in the file, seeking to each in turn."""
        # A memory map would count as the process's memory, and end in SIGBUS on a full disk.
        first = self._offset((*index, window.top, window.left, 0))
        width, channels = self._shape[-2:]
        for number, run in enumerate([pixels] if window.shape[1] == width else pixels):
            self.file.seek(first + number * width * channels * self._dtype.itemsize)
            yield run

    def read(self, index: Index, window: Window) -> np.ndarray:
        pixels = np.empty((*window.shape, self._shape[-1]), self._dtype)
        for run in self._rows(index, window, pixels):
            if self.file.readinto(run) != run.nbytes:  # type: ignore[attr-defined]
                raise OSError("a temporary file is incomplete")
        return pixels

    def write(self, index: Index, window: Window, pixels: np.ndarray) -> None:
        for run in self._rows(index, window, np.ascontiguousarray(pixels, self._dtype)):
            self.file.write(run.data)
        self.file.flush()

    def holds(self, index: Index, window: Window, checksum: int) -> bool:
        """Whether this window's pixels are all there, and have this checksum."""
        last = (*index, window.bottom - 1, window.right - 1, self._shape[-1] - 1)
        is_there = self._offset(last) + self._dtype.itemsize <= size_of(self.file)
        return is_there and Raw.of(self.read(index, window)).checksum == checksum


def reopen(path: Path) -> IO[bytes]:
    """For reading and writing anywhere, keeping whatever it holds."""
    path.touch()
    return path.open("r+b", buffering=512)


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


@contextmanager
def spooling(
    name: str, layout: Layout, decode: Reader, rows: int = 1, in_order: bool = False
) -> Iterator[Reader]:
    """Read by window, where ``decode`` gives only full-width bands of a multiple of ``rows``.

    Each band is decoded once, when it is first needed, so that workers need not wait for the
    whole image. With ``in_order``, none is skipped.
    """
    height, width = layout.bounds.shape
    frame = Layout((height, width, layout.channels), layout.dtype, 2)
    held: Index | None = None
    if frame.nbytes <= _BAND_BYTES:
        whole = np.empty(0)

        def read_small(index: Index, window: Window) -> np.ndarray:
            nonlocal held, whole
            if held != index:
                whole, held = decode(index, frame.bounds), index
            return whole[window.slices]

        yield read_small
        return
    check_space(name, frame.nbytes, None)
    step = math.ceil(_BAND_BYTES / (frame.nbytes // height) / rows) * rows
    done: set[int] = set()
    # The file has no name, so a crash leaves nothing.
    with tempfile.TemporaryFile(buffering=512) as file:
        spool = Spool(file, frame)

        def read(index: Index, window: Window) -> np.ndarray:
            nonlocal held
            if held != index:
                held = index
                done.clear()
            first = len(done) if in_order else window.top // step
            for band in range(first, math.ceil(window.bottom / step)):
                if band not in done:
                    area = Window(band * step, 0, min(band * step + step, height), width)
                    spool.write((), area, decode(index, area))
                    done.add(band)
            return spool.read((), window)

        yield read
