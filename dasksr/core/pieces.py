"""Windows of an image, packed so that a task can get at their pixels wherever it runs."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from dasksr.core.image import Image, Index
from dasksr.core.window import Window

#: A window of one frame.
Block = tuple[Index, Window]


@dataclass(frozen=True)
class Piece:
    index: Index
    block: Window
    #: The block with its halo.
    window: Window
    #: The window's pixels, or an image that the task can read them from. None if the task has it.
    source: np.ndarray | Image | None

    @property
    def core(self) -> Window:
        """Where the block lies in what :meth:`read` returns."""
        return self.block.within(self.window)

    def read(self) -> np.ndarray:
        if isinstance(self.source, np.ndarray):
            return self.source
        assert self.source is not None
        with self.source.open() as read:
            return read(self.index, self.window)


def split_frames(image: Image, area: Window, side: int) -> list[Block]:
    windows = list(area.split(side))
    return [(index, window) for index in np.ndindex(image.layout.frames) for window in windows]


def cut_pieces(image: Image, blocks: Iterable[Block], halo: int, bounds: Window) -> Iterator[Piece]:
    with nullcontext() if image.random_access else image.open() as read:
        for index, block in blocks:
            window = block.grown(halo, bounds)
            yield Piece(index, block, window, image if read is None else read(index, window))
