"""What the engine knows of an output in the making, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from types import MappingProxyType
from typing import Any

import numpy as np

from dasksr.core.image import Image, Index, Layout
from dasksr.core.window import Window

#: Runs on a worker. It turns a finished block into whatever `Writer.place` takes.
Encoder = Callable[[Index, Window, np.ndarray], Any]
#: A small value that JSON can hold.
Receipt = Any
#: Such as the built-in `map`, or that of a pool.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def keep_pixels(index: Index, window: Window, pixels: np.ndarray) -> np.ndarray:
    return pixels


class Writer(ABC):
    """Takes the blocks of an output in any order, unless `is_banded`. Windows are in its pixels.

    To resume, open a writer on the same draft, `restore` each block that was placed before a
    `sync`, and place those that are damaged or missing.
    Other threads may call `encode` and `sync` at any time.
    """

    #: Blocks start on multiples of this, and end on one or at the edge of the image.
    chunk = 1
    #: Whether blocks must be as wide as the image, and come from the top down.
    is_banded = False
    #: It can be pickled, and it can be repeated for a block.
    encode: Encoder = staticmethod(keep_pixels)
    #: Whether `encode` writes to the draft, so that workers must be able to reach it.
    shared = False
    #: The CRC-32 of files of a store, by name, for those that need not be read back for it.
    checksums: Mapping[str, int] = MappingProxyType({})
    #: The engine sets this, for `finish` to spread its work over the threads of this process.
    map: Map = map

    @abstractmethod
    def place(self, index: Index, window: Window, encoded: Any) -> Receipt:
        """Take a block, in the one process that owns the output."""

    def restore(self, index: Index, window: Window, receipt: Receipt) -> bool:
        """Take in a block that an earlier writer placed, if its stored bytes are intact.

        Otherwise return False, and nothing is taken in. This comes before any `place`.
        """
        return False

    def write_all(self, image: Image) -> None:
        """Place a whole image from this thread, and finish."""
        side, bounds = self.chunk * -(-512 // self.chunk), image.layout.bounds
        windows = list(bounds.split(side, bounds.right if self.is_banded else side))
        with image.open() as read:
            for index, window in product(np.ndindex(image.layout.frames), windows):
                self.place(index, window, self.encode(index, window, read(index, window)))
        self.finish()

    def sync(self) -> None:
        """Make all that was placed survive a power cut."""

    def finish(self) -> None:
        """Turn the draft into the image. After a crash, a restored writer can do it again."""

    def close(self) -> None:
        """Release the files, finished or not."""


class ArrayWriter(Writer):
    def __init__(self, layout: Layout, is_local: bool = False) -> None:
        """Local workers write for themselves, since one thread could not keep up with many."""
        self._layout, self.array = layout, np.empty(layout.shape, layout.dtype)
        if is_local:
            # Not `place`: that would make a cycle, and keep the array in memory.
            self.encode = partial(layout.write, self.array)

    def place(self, index: Index, window: Window, encoded: np.ndarray | None) -> None:
        if encoded is not None:
            self._layout.write(self.array, index, window, encoded)
