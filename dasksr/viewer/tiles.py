"""The page's tiles as values: what each is made from, and a bounded cache of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import zict

from dasksr.core.errors import DasksrError, in_words, kind_of
from dasksr.core.image import place_in_words
from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.formats.pyramid import halve
from dasksr.reports.crops import narrowed
from dasksr.viewer.geometry import Geometry
from dasksr.viewer.overview import Overview, Patch
from dasksr.viewer.sides import Sides

CACHE_BYTES = 256 * 1024**2


class Tile(NamedTuple):
    side: int
    frame: Index
    channels: tuple[int, ...]
    level: int
    row: int
    column: int


def _weight(_tile: Tile, patch: Patch) -> int:
    return patch.pixels.nbytes + (0 if patch.known is None else patch.known.size) + 1024


class Tiles:
    """Work waits in one queue. Cancelling a request takes out what has not begun."""

    def __init__(self, sides: Sides, threads: int) -> None:
        self.sides, self.overview = sides, Overview(sides.first)
        self.pool = ThreadPoolExecutor(threads, "dasksr-view")
        self.cache: Any = zict.LRU(CACHE_BYTES, {}, weight=_weight)

    async def in_pool(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(self.pool.submit(function, *arguments))

    def _window(self, tile: Tile) -> Window | None:
        geometry = Geometry(self.sides.first, tile.frame)
        return geometry.tile(tile.level, tile.row, tile.column, self.overview.side)

    async def get(self, tile: Tile) -> Patch:
        """The tile must exist."""
        is_computed = tile.level < Geometry(self.sides.first, tile.frame).source_level
        if not is_computed:
            tile = tile._replace(side=0)
        if (patch := self.cache.get(tile)) is not None:
            return patch
        if not is_computed:
            return await self._made(self._reduced, tile)
        if tile.level == 0:
            return await self._made(self._enlarged, tile)
        corners = product((2 * tile.row, 2 * tile.row + 1), (2 * tile.column, 2 * tile.column + 1))
        finer = (tile._replace(level=tile.level - 1, row=r, column=c) for r, c in corners)
        tasks = {part: asyncio.create_task(self.get(part)) for part in finer if self._window(part)}
        try:
            patches = await asyncio.gather(*tasks.values())
        finally:
            for task in tasks.values():
                task.cancel()
        return await self._made(self._halved, tile, dict(zip(tasks, patches, strict=True)))

    async def _made(self, make: Callable[..., Patch], tile: Tile, *parts: Any) -> Patch:
        """It is kept by the thread that makes it, so that no finished work is lost."""

        def work() -> Patch:
            if (patch := self.cache.get(tile)) is None:  # It may have come while this waited.
                patch = make(tile, *parts)
                patch = patch._replace(pixels=patch.pixels.copy())  # A view would hold more.
                if patch.progress == 1:
                    self.cache[tile] = patch
            return patch

        return await self.in_pool(work)

    def _reduced(self, tile: Tile) -> Patch:
        window = self._window(tile)
        assert window
        patch = self.overview.patch(tile.frame, tile.level, window)
        return patch._replace(pixels=picked(patch.pixels, tile.channels))

    def _enlarged(self, tile: Tile) -> Patch:
        image, geometry = self.sides.first, Geometry(self.sides.first, tile.frame)
        window = self._window(tile)
        assert window
        window = geometry.stored(window)
        under = image.grid.under(window)
        self.overview.reach(tile.frame, under)
        try:
            pixels = self.sides.pull(
                tile.side, tile.channels, tile.frame, window, self.overview.fetch
            )
        except (DasksrError, MemoryError) as error:
            raise kind_of(error)(
                f"{in_words(error)}, {place_in_words(tile.frame, under)}"
            ) from error
        return Patch(geometry.upright(pixels))

    def _halved(self, tile: Tile, parts: dict[Tile, Patch]) -> Patch:
        layout, rows = narrowed(self.sides.first.layout, [*tile.channels]), dict[int, list[Any]]()
        for part, patch in parts.items():
            rows.setdefault(part.row, []).append(halve(patch.pixels, layout, tile.frame))
        return Patch(np.vstack([np.hstack(row) for row in rows.values()]))


def picked(pixels: np.ndarray, channels: Any) -> np.ndarray:
    return pixels if [*channels] == [*range(pixels.shape[2])] else pixels.take(channels, axis=2)
