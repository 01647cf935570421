"""What the readers of all formats share: checking for room, spooling, and blaming the file."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from dasksr.core.errors import blaming
from dasksr.core.image import Image, Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.machine import check_memory, check_space
from dasksr.core.metadata.record import Metadata
from dasksr.core.window import Window
from dasksr.formats.bands import FRAMES_KEPT, by_window


class FileImage(Image):
    """A subclass reads the header when it is made, and gives a `decoder`.

    That is asked for full-width bands, which are kept in a temporary file. It is asked for any
    window instead if ``random_access`` is true or ``is_spooled`` is false.
    """

    is_spooled = True
    #: Bands start on multiples of so many rows.
    band_rows = 1
    #: What the decoder holds in memory at once, in words and in bytes.
    held: tuple[str, int] = ("", 0)
    #: What an error calls a file that cannot be decoded, before the format's name.
    fault = "damaged or unreadable"

    def __init__(
        self, location: Location, format_name: str, layout: Layout, metadata: Metadata | None = None
    ) -> None:
        super().__init__(str(location), format_name, layout, metadata or Metadata())
        self.location = location.absolute()

    @abstractmethod
    def decoder(self, closing: ExitStack) -> Reader:
        """A function from a frame's index and a window to (rows, columns, channels).

        What it opens goes on ``closing``. What it raises is blamed on the file.
        """

    @property
    def problem(self) -> str:
        return f"{self.fault} {self.format_name}"

    def check_room(self) -> None:
        check_memory(self.name, *self.held)
        if self.is_spooled and not self.random_access:
            frames = math.prod(self.layout.frames)
            check_space(self.name, self.layout.nbytes // frames * min(frames, FRAMES_KEPT), None)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        self.check_room()
        blamed = partial(blaming, self.name, self.problem)
        with ExitStack() as closing:
            with blamed():
                decode = self.decoder(closing)

            def read(index: Index, window: Window) -> np.ndarray:
                with blamed():
                    return decode(index, window)

            if self.is_spooled and not self.random_access:
                bands = by_window(self.layout, read, self.band_rows, self.in_order)
                yield closing.enter_context(bands)
            else:
                yield read


class ArrayFile(FileImage):
    """A file that a library opens as something with a shape and a dtype, which can be sliced.

    ``opening`` is a context manager that gives that, and each worker calls it for itself. With no
    ``layout``, the axes are those of a bare array.
    """

    random_access = True

    def __init__(
        self,
        location: Location,
        format_name: str,
        opening: Callable[[Location], AbstractContextManager[Any]],
        layout: Layout | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        if layout is None:
            with opening(location) as array:
                layout = Layout.of_array(array, str(location))
        super().__init__(location, format_name, layout, metadata)
        self._opening = opening

    def decoder(self, closing: ExitStack) -> Reader:
        array, layout = closing.enter_context(self._opening(self.location)), self.layout
        # A copy, since the array may be a view of a file that is about to be closed.
        return lambda index, window: layout.read(array, index, window).astype(layout.dtype)
