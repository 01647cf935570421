"""Decoding from top to bottom with libvips, in little memory."""

import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyvips

from dasksr.imaging.window import Window
from dasksr.io import ifd
from dasksr.io.spool import SMALL
from dasksr.location import Location


def load(
    format_name: str, location: Location, start: bytes = b"", skip: int = 0, **options: Any
) -> Any:
    """Read a header. ``start`` takes the place of the file's first ``skip`` bytes."""
    if isinstance(location, Path) and not start:
        with location.open("rb") as file:  # By name, libvips would read options from brackets.
            source = pyvips.Source.new_from_descriptor(file.fileno())
    else:
        source, spliced = pyvips.SourceCustom(), _Spliced(start, location.open("rb"), skip)
        weakref.finalize(source, spliced.file.close)
        source.on_read(spliced.read)
        source.on_seek(spliced.seek)
    loader = getattr(pyvips.Image, f"{format_name.lower()}load_source")
    image = loader(source, access="sequential", **({"fail_on": "error"} | options))
    image._references.append(source)  # As pyvips does, so that the callbacks outlive this call.
    return image


class _Spliced:
    def __init__(self, start: bytes, file: IO[bytes], skip: int) -> None:
        self._start, self.file, self._shift, self._at = start, file, skip - len(start), 0

    def read(self, size: int) -> bytes:
        if not (data := self._start[self._at : self._at + size]):
            self.file.seek(self._at + self._shift)
            data = self.file.read(size)
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        self._at = offset + (0, self._at, self.file.seek(0, 2) - self._shift)[whence]
        return self._at


def load_raw(path: Path, height: int, width: int, channels: int) -> Any:
    """Bytes in reading order. libvips would map a large file, and that counts as memory in use."""
    if height * width * channels <= SMALL:
        # Unless it is told to look again, libvips may answer with an earlier file of this name.
        return pyvips.Image.rawload(os.fsencode(path), width, height, channels, revalidate=True)
    row, sizes = width * channels, {256: width * channels, 257: height, 258: 8, 262: 1, 278: 1}
    fields = {code: ifd.numbers(ifd.LONG, value) for code, value in sizes.items()}
    fields[279] = ifd.numbers(ifd.LONG, np.full(height, row))
    length = 1024 + 12 * height  # Of the header of a grey TIFF whose strips are the file's rows.
    fields[273] = ifd.numbers(ifd.LONG8, length + row * np.arange(height))
    start = (ifd.header(16, big=True) + ifd.pack([fields], 16, big=True)).ljust(length, b"\0")
    return load("TIFF", path, start).bandfold(factor=channels)


class Rows:
    """The pixels of a loaded image. Each window must lie below the one before."""

    def __init__(self, image: Any, dtype: np.dtype) -> None:
        self._image, self._region, self._dtype = image, pyvips.Region.new(image), dtype

    def read(self, window: Window, skipped: int = 0) -> np.ndarray:
        height, width = window.shape
        data = self._region.fetch(window.left, skipped + window.top, width, height)
        return np.frombuffer(data, self._dtype).reshape(height, width, self._image.bands)
