"""Raw pixels in a file, for formats that can only be read or written in order."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from dasksr.core.image import Index, Layout
from dasksr.core.window import Window


class Raw(NamedTuple):
    """Pixels as a spool stores them, and their CRC-32."""

    pixels: np.ndarray
    checksum: int

    @classmethod
    def of(cls, pixels: np.ndarray) -> Raw:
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


class Panels:
    """An image in upright panels, each stored row by row, so that a window is a few long runs.

    What is written is whole panels wide. Threads can work at once on different ``files``.
    """

    def __init__(self, files: Sequence[IO[bytes]], layout: Layout, columns: int) -> None:
        self.files, self._locks = files, [threading.Lock() for _ in files]
        self._frames, self._channels = layout.frames, layout.channels
        self._height, self._width = layout.bounds.shape
        self._columns, self._dtype = min(columns, self._width), layout.dtype.newbyteorder("=")

    def _runs(self, index: Index, window: Window) -> Iterator[tuple[Window, int, int]]:
        """The window's rows in each panel that it touches, with their file's number and offset."""
        frame = int(np.ravel_multi_index(index, self._frames)) if index else 0
        columns, pixel = self._columns, self._channels * self._dtype.itemsize
        across = -(-self._width // columns)
        for number in range(window.left // columns, -(-window.right // columns)):
            left, right = number * columns, min(number * columns + columns, self._width)
            turn, file = divmod(frame * across + number, len(self.files))
            at = turn * self._height * columns + window.top * (right - left)
            yield Window(window.top, left, window.bottom, right), file, at * pixel

    def read(self, index: Index, window: Window) -> np.ndarray:
        pixels = np.empty((*window.shape, self._channels), self._dtype)
        for area, number, offset in self._runs(index, window):
            run, part = np.empty((*area.shape, self._channels), self._dtype), area.clipped(window)
            with self._locks[number]:
                self.files[number].seek(offset)
                if self.files[number].readinto(run) != run.nbytes:  # type: ignore[attr-defined]
                    raise EOFError("a temporary file is incomplete")
            pixels[part.within(window).slices] = run[part.within(area).slices]
        return pixels

    def write(self, index: Index, window: Window, pixels: np.ndarray) -> None:
        for area, number, offset in self._runs(index, window):
            run = np.ascontiguousarray(pixels[area.within(window).slices], self._dtype)
            with self._locks[number]:
                self.files[number].seek(offset)
                self.files[number].write(run.data)
                self.files[number].flush()

    def holds(self, index: Index, window: Window, checksum: int) -> bool:
        """Whether this window's pixels are all there, and have this checksum."""
        with suppress(EOFError):
            return Raw.of(self.read(index, window)).checksum == checksum
        return False

    def close(self) -> None:
        for file in self.files:
            file.close()


def reopen(path: Path) -> IO[bytes]:
    """For reading and writing anywhere, keeping whatever it holds."""
    path.touch()
    return path.open("r+b", buffering=512)


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
