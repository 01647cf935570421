"""Reading uncompressed pixels by window, from wherever a header says that they lie."""

import gzip
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from dasksr.core.image import Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.window import Window
from dasksr.formats.reader import FileImage

GZIP = b"\x1f\x8b"
#: EXIF's orientation for an image whose first row is shown at the bottom.
ROWS_UPWARDS = 4


@contextmanager
def unzipped(location: Location) -> Iterator[Any]:
    with location.open("rb") as file:
        is_zipped = file.read(2) == GZIP
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_zipped else file


def size_of(location: Location) -> int:
    """The file's size once it is unzipped. That reads it to its end, and so tests its checksum."""
    with unzipped(location) as file:
        return file.seek(0, os.SEEK_END)


@dataclass(frozen=True)
class Raw:
    """Where pixels lie. All is in bytes."""

    dtype: np.dtype
    start: int
    row_step: int
    column_step: int
    #: For each axis of an `Index`, how far each of its places lies past the start.
    frames: Sequence[Sequence[int]] = ()
    #: The same for the channels.
    channels: Sequence[int] = (0,)

    @classmethod
    def packed(cls, dtype: np.dtype, start: int, layout: Layout) -> Raw:
        """For an array in C's order, with no padding."""
        shape = layout.shape
        steps = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        places = [range(0, n * step, step or 1) for n, step in zip(shape, steps, strict=True)]
        row_step, column_step = (steps[axis] for axis in layout.spatial_axes)
        channels = (0,) if layout.channel_axis is None else places[layout.channel_axis]
        frames = [places[axis] for axis in layout.frame_axes]
        return cls(dtype, start, row_step, column_step, frames, channels)

    def end(self, rows: int, columns: int) -> int:
        last = self.start + sum(map(max, (*self.frames, self.channels)))
        return last + (rows - 1) * self.row_step + self._span(columns)

    def _span(self, columns: int) -> int:
        return (columns - 1) * self.column_step + self.dtype.itemsize

    def read(self, file: IO[bytes], index: Index, window: Window) -> np.ndarray:
        rows, columns = window.shape
        first = self.start + window.top * self.row_step + window.left * self.column_step
        first += sum(places[at] for places, at in zip(self.frames, index, strict=True))
        pixels = np.empty((rows, columns, len(self.channels)), self.dtype.newbyteorder("="))
        for row, channel in np.ndindex(rows, len(self.channels)):
            file.seek(first + row * self.row_step + self.channels[channel])
            data = file.read(self._span(columns))
            pixels[row, :, channel] = np.ndarray(columns, self.dtype, data, 0, (self.column_step,))
        return pixels


class RawFile(FileImage):
    """It is read and not mapped, since mapped pages would count towards a worker's memory."""

    def __init__(
        self,
        location: Location,
        format_name: str,
        layout: Layout,
        metadata: Metadata,
        raw: Raw,
        end: int | None = None,
    ) -> None:
        """``end`` is the least size of the file, if ``raw`` does not tell it."""
        super().__init__(location, format_name, layout, metadata)
        self._raw = raw
        if size_of(location) < (end or raw.end(*layout.bounds.shape)):
            raise ValueError("it is cut short")
        with unzipped(location) as file:
            self.in_order = isinstance(file, gzip.GzipFile)
        # At a URL, a window would cost a request for each row.
        self.random_access = isinstance(location, Path) and not self.in_order

    def decoder(self, closing: ExitStack) -> Reader:
        file = closing.enter_context(unzipped(self.location))
        return lambda index, window: self._raw.read(file, index, window)
