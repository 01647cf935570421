"""Decoding from top to bottom with libvips, in little memory."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyvips

from dasksr.core.location import Location
from dasksr.core.machine import SMALL
from dasksr.core.metadata import ifd
from dasksr.core.window import Window


class Stream:
    """A file whose header has been read. Each window must lie below the one before."""

    def __init__(
        self,
        format_name: str,
        location: Location,
        start: bytes = b"",
        skip: int = 0,
        **options: Any,
    ) -> None:
        """``start`` takes the place of the file's first ``skip`` bytes."""
        self._region: Any = None
        self._errors: list[Exception] = []
        if isinstance(location, Path) and not start:
            with location.open("rb") as file:  # By name, libvips would read options from brackets.
                source = pyvips.Source.new_from_descriptor(file.fileno())
        else:
            spliced = _Spliced(start, location.open("rb"), skip, self._errors)
            source = pyvips.SourceCustom()
            source.on_read(spliced.read)
            source.on_seek(spliced.seek)
            weakref.finalize(source, spliced.file.close)
        load = getattr(pyvips.Image, f"{format_name.lower()}load_source")
        with self._passing_on_errors():
            self.image = load(source, access="sequential", **({"fail_on": "error"} | options))
        # As pyvips does, to keep the callbacks alive. Its public way would choose the loader.
        self.image._references.append(source)

    @contextmanager
    def _passing_on_errors(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._errors:
                raise self._errors[0] from None

    def read(self, window: Window, dtype: np.dtype, rows_above: int = 0) -> np.ndarray:
        height, width = window.shape
        self._region = self._region or pyvips.Region.new(self.image)
        with self._passing_on_errors():
            data = self._region.fetch(window.left, rows_above + window.top, width, height)
        return np.frombuffer(data, dtype).reshape(height, width, -1)


class _Spliced:
    def __init__(self, start: bytes, file: IO[bytes], skip: int, errors: list[Exception]) -> None:
        self._start, self.file, self._errors = start, file, errors
        self._shift, self._at = skip - len(start), 0

    def read(self, size: int) -> bytes:
        if not (data := self._start[self._at : self._at + size]):
            try:
                self.file.seek(self._at + self._shift)
                data = self.file.read(size)
            except Exception as error:  # It cannot be raised through libvips.
                self._errors.append(error)
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        if whence == os.SEEK_END:
            self._at = self.file.seek(0, os.SEEK_END) - self._shift
        self._at = offset + self._at * (whence != os.SEEK_SET)
        return self._at


def load_raw(path: Path, height: int, width: int, channels: int) -> Any:
    """Bytes in reading order, without libvips's own loader, which keeps the file mapped.

    That would count as memory in use, and Windows could not delete the file.
    """
    if height * width * channels <= SMALL:
        return pyvips.Image.new_from_memory(path.read_bytes(), width, height, channels, "uchar")
    row, sizes = width * channels, {256: width * channels, 257: height, 258: 8, 262: 1, 278: 1}
    fields = {code: ifd.numbers(ifd.LONG, value) for code, value in sizes.items()}
    fields[279] = ifd.numbers(ifd.LONG, np.full(height, row))
    # The raw file is read as a grey TIFF with one strip to a row, behind a header of this length.
    length = 1024 + 12 * height
    fields[273] = ifd.numbers(ifd.LONG8, length + row * np.arange(height))
    start = (ifd.header(16, big=True) + ifd.pack([fields], 16, big=True)).ljust(length, b"\0")
    return Stream("TIFF", path, start).image.bandfold(factor=channels)
