"""Writing tiled images with their reduced levels, in one pass and in any order.

A worker halves its own block for as long as the result is made of whole tiles. What is left, a
64th of the pixels, is gathered in a spool, from which threads make the smallest levels last.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product, tee
from typing import Any

import numpy as np

from dasksr.core.destination import Draft
from dasksr.core.image import Block, Index, Layout
from dasksr.core.window import Window
from dasksr.formats.kernels import is_common, plain_means
from dasksr.formats.spool import Panels, Raw, reopen
from dasksr.formats.writer import Receipt, Writer
from dasksr.imaging.validity import to_dtype

#: Levels are added until one is no larger than this.
SMALLEST = 256


def count_levels(layout: Layout) -> int:
    return 1 + ((max(layout.bounds.shape) - 1) // SMALLEST).bit_length()


def reduced(window: Window, times: int) -> Window:
    """An odd row or column at the end counts as a whole one."""
    return Window(*(-(-edge >> times) for edge in window))


def halve(pixels: np.ndarray, layout: Layout, index: Index = ()) -> np.ndarray:
    """The mean of the valid pixels in each 2 x 2 square, or for classes the first of them."""
    classes = list(layout.class_channels(index))
    if len(classes) == layout.channels:
        return pixels[::2, ::2]
    half = _means(pixels, layout)
    if classes:
        half[..., classes] = pixels[::2, ::2, classes]
    return half


def _means(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    if any(odd := [length % 2 for length in pixels.shape[:2]]):
        pixels = np.pad(pixels, [(0, odd[0]), (0, odd[1]), (0, 0)], "edge")
    if is_common(pixels) and not (layout.alpha or layout.may_have_gaps):
        return plain_means(pixels)
    exact = np.float32 if pixels.dtype.itemsize <= 2 else np.float64
    invalid: Any = layout.gaps(pixels) if layout.may_have_gaps else np.False_
    if not layout.alpha and not invalid.any():
        return to_dtype(_sums(pixels, exact) * exact(0.25), pixels.dtype, layout.nodata)
    weights = np.ones(pixels.shape, exact) * ~invalid
    if layout.alpha:
        alpha = np.where(weights[..., -1:], pixels[..., -1:], 0)
        weights[..., :-1] *= 1 if layout.alpha == "premultiplied" else alpha
    totals = _sums(weights, exact)
    means = _sums(np.where(weights, pixels, 0) * weights, exact) / np.where(totals, totals, 1)
    half = np.where(totals, to_dtype(means, pixels.dtype, layout.nodata), pixels[::2, ::2])
    if layout.alpha:  # Zero is not a mark for alpha, whatever it is for the other channels.
        is_seen = means[..., -1] > 0
        seen = layout.opaque if layout.alpha == "mask" else half[..., -1]
        half[..., -1] = np.where(is_seen, seen, 0)
    return half


def _sums(pixels: np.ndarray, dtype: Any) -> np.ndarray:
    rows = np.add(pixels[::2], pixels[1::2], dtype=dtype)
    # NumPy is slow when its innermost loop runs over three channels.
    sums = np.empty((rows.shape[0], rows.shape[1] // 2, rows.shape[2]), dtype)
    for channel in range(rows.shape[2]):
        np.add(rows[:, ::2, channel], rows[:, 1::2, channel], out=sums[..., channel])
    return sums


@dataclass(frozen=True)
class LevelEncoder(ABC):
    layout: Layout
    #: The number of levels in all, and the number of them in which a block is whole tiles.
    levels: int
    depth: int

    @abstractmethod
    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> Any:
        """Compress a block of one level."""

    @abstractmethod
    def arranged(self, pixels: np.ndarray) -> np.ndarray:
        """The same, in the order in memory that is quickest to store."""

    def layout_of(self, level: int) -> Layout:
        return self.layout.sized(reduced(self.layout.bounds, level).shape)

    def span(self, first: int) -> range:
        """The levels that are made from a block of level ``first``."""
        return range(first, first + 1 if first else min(self.depth, self.levels))

    def __call__(
        self, index: Index, window: Window, pixels: np.ndarray, first: int = 0
    ) -> tuple[list[Any], Raw | None]:
        """What was stored for each level, and the pixels that the next level starts from."""
        stored, pixels = [], self.arranged(pixels)
        for level in self.span(first):
            stored.append(self.store(level, index, reduced(window, level - first), pixels))
            if level + 1 == self.levels:
                return stored, None
            pixels = halve(pixels, self.layout, index)
        return stored, Raw.of(pixels)


class TiledWriter(Writer):
    encode: LevelEncoder

    def __init__(self, draft: Draft, encoder: LevelEncoder, chunk: int, side: int) -> None:
        """``side`` is that of a tile in the levels that `finish` makes."""
        self.draft, self.encode, self.chunk, self._side = draft, encoder, chunk, side
        self._spools = {
            n: Panels([reopen(draft.scratch / f"level-{n}")], encoder.layout_of(n), SMALLEST // 2)
            for n in range(encoder.depth, encoder.levels)
        }

    @abstractmethod
    def _keep(self, first: int, index: Index, window: Window, stored: list[Any]) -> Receipt:
        """Take what the encoder stored, for the levels from ``first`` on."""

    @abstractmethod
    def _recall(self, index: Index, window: Window, receipt: Receipt) -> bool:
        """As `restore`, with what `_keep` returned."""

    @abstractmethod
    def _write_headers(self) -> None: ...

    def _windows(self, first: int, window: Window) -> Iterator[tuple[int, Window]]:
        return ((level, reduced(window, level - first)) for level in self.encode.span(first))

    def place(self, index: Index, window: Window, encoded: Any, first: int = 0) -> Receipt:
        stored, rest = encoded
        if rest:
            spool = self._spools[first + len(stored)]
            spool.write(index, reduced(window, len(stored)), rest.pixels)
        return [rest and rest.checksum, self._keep(first, index, window, stored)]

    def restore(self, index: Index, window: Window, receipt: Receipt) -> bool:
        checksum, kept = receipt
        spool = self._spools.get(depth := self.encode.depth)
        is_spooled = spool is None or spool.holds(index, reduced(window, depth), checksum)
        return is_spooled and self._recall(index, window, kept)

    def sync(self) -> None:
        if spool := self._spools.get(self.encode.depth):
            os.fsync(spool.files[0].fileno())

    def finish(self) -> None:
        for level in self._spools:
            layout = self.encode.layout_of(level)
            blocks, again = tee(product(np.ndindex(layout.frames), layout.bounds.split(self._side)))
            for encoded in self.map(partial(self._encode_spooled, level), again):
                self.place(*next(blocks), encoded, level)
        self._write_headers()

    def _encode_spooled(self, level: int, block: Block) -> Any:
        return self.encode(*block, self._spools[level].read(*block), level)

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()
