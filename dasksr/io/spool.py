"""Raw pixels in a temporary file, for formats that can only be read or written in order."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from dasksr.errors import DasksrError
from dasksr.imaging.window import Window


class Spool:
    """One frame, as (rows, columns, channels)."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.file, self._shape, self._dtype = file, shape, dtype

    def read(self, window: Window) -> np.ndarray:
        self.file.flush()
        # Mapped pages count as the process's memory, so each map lasts for one window.
        return np.array(np.memmap(self.file, self._dtype, "r", shape=self._shape)[window.slices])

    def write(self, window: Window, pixels: np.ndarray) -> None:
        # Writing through a map would end in SIGBUS on a full disk, and this raises OSError.
        _, width, channels = self._shape
        for y, row in enumerate(np.ascontiguousarray(pixels, self._dtype), window.top):
            self.file.seek((y * width + window.left) * channels * self._dtype.itemsize)
            self.file.write(row.data)


@contextmanager
def spooling(
    name: object, shape: tuple[int, ...], dtype: np.dtype, folder: Path | None = None
) -> Iterator[Spool]:
    """Make a spool in ``folder``, or else where ``TMPDIR`` says."""
    needed = math.prod(shape) * dtype.itemsize
    free = shutil.disk_usage(folder or tempfile.gettempdir()).free
    if needed > free:
        place = "beside it" if folder else "in TMPDIR"
        raise DasksrError(
            f"{name}: needs {needed / 1e9:,.1f} GB of temporary space {place}, "
            f"and {free / 1e9:,.1f} GB is free"
        )
    # A spool beside an output is handed on by name. Others have none, so a crash leaves nothing.
    with (folder / "spool").open("w+b") if folder else tempfile.TemporaryFile() as file:
        yield Spool(file, shape, dtype)


def check_memory(name: object, part: str, shape: tuple[int, ...], bytes_per_value: int) -> None:
    """Refuse something that a codec must hold whole, if it would not fit in memory."""
    import psutil

    needed, free = math.prod(shape) * bytes_per_value, psutil.virtual_memory().available
    if needed > free:
        raise DasksrError(
            f"{name}: {part} can only be decoded whole, in {needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free; convert it to a tiled TIFF"
        )
