"""Windows of an image, packed so that a task can get at their pixels wherever it runs."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dasksr.core.image import Block, Fetch, Image, Reader
from dasksr.core.layout import Index
from dasksr.core.residual import Tally
from dasksr.core.window import Window


@dataclass(frozen=True)
class Piece:
    index: Index
    block: Window
    #: The block with its halo.
    window: Window
    #: None on the way to a task that has it already.
    image: Image | None
    supplies: Supplies

    @property
    def core(self) -> Window:
        """Where the block lies in what :meth:`read` returns."""
        return self.block.within(self.window)

    def read(self, tally: Tally | None = None) -> np.ndarray:
        assert self.image is not None
        return self.image.pull(self.index, self.window, self.supplies, tally)


class Supplies:
    """A `Fetch` that brings along the pixels that a task cannot read for itself."""

    def __init__(
        self, needs: Iterable[Any] = (), fetch: Any = None, shared: Fetch | None = None
    ) -> None:
        """A thread of this process reads through ``shared`` where an image `shares_reader`."""
        self._shared = shared
        self._pixels = {
            (leaf.number, index, window): fetch(leaf, index, window)
            for leaf, index, window in needs
            if not (leaf.random_access or (shared and leaf.shares_reader))
        }

    def __call__(self, leaf: Image, index: Index, window: Window) -> np.ndarray:
        if leaf.random_access:
            return read_once(leaf, index, window)
        if self._shared and leaf.shares_reader:
            return self._shared(leaf, index, window)
        return self._pixels[leaf.number, index, window]


def read_once(image: Image, index: Index, window: Window) -> np.ndarray:
    with image.open() as read:
        return read(index, window)


def cut_from(pixels: np.ndarray, place: Window) -> Fetch:
    """To pull from pixels that are at hand, and that lie at ``place`` in their image."""
    return lambda _leaf, _index, window: pixels[window.within(place).slices]


@contextmanager
def fetching() -> Iterator[Fetch]:
    """Each image is opened when it is first read, and stays open."""
    with ExitStack() as closing:
        reader = lru_cache(None)(lambda leaf: closing.enter_context(leaf.open()))
        lock = threading.Lock()

        def fetch(leaf: Image, index: Index, window: Window) -> np.ndarray:
            with lock:
                read = reader(leaf)
            return read(index, window)

        yield fetch


def split_frames(image: Image, area: Window, side: int) -> list[Block]:
    windows = list(area.split(side))
    return [(index, window) for index in np.ndindex(image.layout.frames) for window in windows]


def cut_pieces(
    image: Image,
    blocks: Iterable[Block],
    halo: int = 0,
    bounds: Window | None = None,
    shared: Fetch | None = None,
) -> Iterator[Piece]:
    """Pieces that follow each other and need the same pixels, as a brick's do, share them."""
    needs, supplies = list[Any](), Supplies()
    with fetching() as fetch:
        for index, block in blocks:
            window = block.grown(halo, bounds or image.layout.bounds)
            if needs != (needs := list(image.leaves(index, window))):
                supplies = Supplies(needs, fetch, shared)
            yield Piece(index, block, window, image, supplies)


class KeptOpen(Image):
    """Lets any thread read an image that is decoded in order. Each process decodes it once."""

    random_access = True

    def __init__(self, source: Image) -> None:
        super().__init__(source.name, source.format_name, source.layout, source.metadata)
        self.files, self._source, self._lock = source.files, source, threading.Lock()
        self._closing = ExitStack()
        self._read: Reader | None = None
        weakref.finalize(self, self._closing.close)

    @classmethod
    def of(cls, source: Image) -> Image:
        return source if source.random_access else cls(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptOpen, (self._source,)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        def read(index: Index, window: Window) -> np.ndarray:
            with self._lock:
                self._read = self._read or self._closing.enter_context(self._source.open())
                return self._read(index, window)

        yield read
