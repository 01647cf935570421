"""The grid of blocks that is laid on an output."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from operator import mul

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Block
from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.core.words import size_in_words
from dasksr.engine.execution.workers import Workers
from dasksr.formats.writer import Writer
from dasksr.stages.upscaled import Upscaled

#: Measured: a process with its libraries and a model, and a tile's planes for each output pixel.
_LIBRARY_BYTES, _WORKING_BYTES = 250_000_000, 48
#: Tasks grow up to this many bytes of output, while each core has this many of them.
_ON_CLUSTER, _ON_THREADS = (64 * 1024**2, 32), (16 * 1024**2, 16)
#: The most blocks in one task. A tiled format pads even the smallest block to a whole tile.
_MOST_BLOCKS = 64
#: The most bytes of output in one brick. A deeper brick spends a smaller share on its halo.
_BRICK_BYTES = 32 * 1024**2
#: A band holds at most so many tiles and bytes, or four times that where its halo would dwarf it.
_BAND_TILES, _BAND_BYTES = 8, 32 * 1024**2


@dataclass(frozen=True)
class Tiling:
    """Any block follows from its number, so none is listed."""

    image: Upscaled
    #: Of a block, in output pixels. It owns whole chunks of the output.
    side: int
    #: Along z, the planes of a brick. Its blocks go to one task.
    depth: int = 1
    #: Whether a block is a band: ``side`` rows of the whole width, which a task pulls in `parts`.
    is_banded: bool = False

    @classmethod
    def of(
        cls, image: Upscaled, writer: Writer, workers: Workers, side: int | None = None
    ) -> Tiling:
        """The largest tiles that suit the workers. A job that resumes keeps its ``side``."""
        layout, scale, is_given = image.layout, image.scale, bool(image.options.tile)
        largest, (limit, threads) = image.default_tile(workers.cores), workers.memory
        tiles = [largest] + [n for n in (512, 256, 128, 64) if n < largest and not is_given]
        choices = [(tile, max(tile, 128)) for tile in tiles]
        if not is_given and image.depth_axis is not None:  # A narrow brick can be a deep one.
            choices.insert(0, (largest, max(int(256 / scale), 96)))
        elif not is_given:
            # Each task holds the GIL, and costs a scheduler time. Large results must not travel.
            most, each = _ON_CLUSTER if workers.is_remote else _ON_THREADS
            for larger in (2 * largest, 4 * largest)[: 1 + (workers.is_remote and writer.shared)]:
                size = (larger * scale) ** 2 * layout.channels * layout.dtype.itemsize
                if size <= min(most, layout.nbytes / (each * workers.cores)):
                    choices.insert(0, (largest, larger))
        for tile, least in choices:
            whole_chunks = math.ceil(least * scale / writer.chunk) * writer.chunk
            if writer.is_banded:
                rows = _band_rows(image, max(tile, 128), workers.cores) // writer.chunk
                whole_chunks = max(rows, 1) * writer.chunk
                if not is_given:  # Tiles that are cut short keep their area.
                    tile *= int(min(max(tile * scale / (side or whole_chunks), 1), 4))
            tiling = cls._bricked(image, tile, side or whole_chunks)
            tiling = replace(tiling, is_banded=writer.is_banded)
            if tiling.memory(threads) <= limit:
                return tiling
        raise InputError(
            f"{image.name}: tiles of {tile} need {size_in_words(tiling.memory(threads))} in a "
            f"worker of {threads} thread{'s' * (threads > 1)}, which can use {size_in_words(limit)}"
            f"; give it more memory or fewer threads{', or use a smaller --tile' * is_given}"
        )

    @classmethod
    def _bricked(cls, image: Upscaled, tile: int, side: int) -> Tiling:
        if image.depth_axis is None:
            return cls(image.tiled(tile), side)
        layout, planes = image.layout, image.layout.frames[image.depth_axis]
        block = (
            math.prod(min(side, n) for n in layout.bounds.shape)
            * layout.channels
            * layout.dtype.itemsize
        )
        depth = min(max(_BRICK_BYTES // block, 8), 512)
        whole = image.grid.depth.length if image.grid.depth else planes
        return cls(image.tiled(tile, [*range(0, whole, depth), whole]), side, depth)

    def memory(self, threads: int) -> int:
        """About the most bytes that a process needs to run this many tasks at once."""
        image, layout, scale = self.image, self.image.layout, self.image.scale

        def pixels(*sides: float) -> float:
            margin = 2 * self.image.halo * scale
            return math.prod(n + margin for n in map(min, sides, layout.bounds.shape, strict=True))

        between = (image.gain / scale) ** 2  # The model's own pixels, for each of the output's.
        tile = pixels(*(min(image.tile * scale, n) for n in self._shape)) * _WORKING_BYTES * between
        # A block is held as pixels and encoded, and two more may be waiting to be placed.
        copies = 4 + 2 / scale**2 + between * (between != 1)
        samples = pixels(*self._shape) * copies + self._brick_voxels()
        block = samples * layout.channels * layout.dtype.itemsize
        return _LIBRARY_BYTES + round(min(threads, len(self)) * (tile + block))

    def _brick_voxels(self) -> float:
        """A brick is held as its source with a halo, with planes added, and then as blocks."""
        image = self.image
        if not (span := image.grid.depth):
            return 0
        planes = min(self.depth, span.length)
        sources = min(planes / span.scale + 2 * image.depth_halo, span.source_length)
        reach = self.side / image.scale + 2 * image.halo
        area = math.prod(min(reach, n) for n in image.original.layout.bounds.shape)
        block = math.prod(min(self.side, n) for n in image.layout.bounds.shape)
        return (3 * sources + planes) * area + 4 * planes * block

    def tasks(self, done: bytearray, cores: int) -> Iterator[list[Block]]:
        """The blocks that are not done, grouped into tasks.

        They are ordered so that the tasks which need one plane of the source follow each other.
        """
        if (axis := self.image.depth_axis) is None:
            blocks = (self.block(number) for number in range(len(self)) if not done[number])
            count = self._blocks_per_task(cores)
            yield from iter(lambda: list(islice(blocks, count)), [])
            return
        *frames, rows, columns = self.grid
        planes, stride = frames.pop(axis), self._steps[axis]
        for *others, brick, row, column in np.ndindex(
            *frames, -(-planes // self.depth), rows, columns
        ):
            first = brick * self.depth
            start = int(
                np.ravel_multi_index(
                    (*others[:axis], first, *others[axis:], row, column), self.grid
                )
            )
            numbers = range(start, start + min(self.depth, planes - first) * stride, stride)
            if task := [self.block(number) for number in numbers if not done[number]]:
                yield task

    def _blocks_per_task(self, cores: int) -> int:
        """By default, small planes and the blocks of a thin strip go several to a task."""
        if self.image.options.tile or self.is_banded:
            return 1
        # Count the pixels of the whole frame, even for a region. A piece may be a view of its
        # frame, and then keeps all of it in memory.
        frame = self.image.original.layout.bounds.shape
        pixels = math.prod(min(self.side, math.ceil(length * self.image.scale)) for length in frame)
        return max(1, min(self.side**2 // pixels, len(self) // (4 * cores), _MOST_BLOCKS))

    @cached_property
    def _shape(self) -> tuple[int, int]:
        return self.side, self.image.layout.bounds.right if self.is_banded else self.side

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The numbers of blocks along each axis of frames, down and across."""
        layout = self.image.layout
        lengths = zip(layout.bounds.shape, self._shape, strict=True)
        return *layout.frames, *(-(-length // side) for length, side in lengths)

    @cached_property
    def _steps(self) -> list[int]:
        """From a block's number to that of the next along each axis."""
        return [math.prod(self.grid[axis + 1 :]) for axis in range(len(self.grid))]

    def __len__(self) -> int:
        return math.prod(self.grid)

    def block(self, number: int) -> Block:
        *index, row, column = (
            number // step % n for step, n in zip(self._steps, self.grid, strict=True)
        )
        height, width = self._shape
        window = Window(0, 0, height, width).moved(row * height, column * width)
        return tuple(index), window.clipped(self.image.layout.bounds)

    def parts(self, blocks: list[Block]) -> list[Block]:
        """What a task pulls, one after another."""
        if not self.is_banded:
            return blocks
        width = math.ceil(max(self.image.tile, 128) * self.image.scale)
        return [(index, part) for index, band in blocks for part in band.split(self.side, width)]

    def number(self, index: Index, part: Window) -> int:
        """Of the block that holds it."""
        position = (*index, part.top // self._shape[0], part.left // self._shape[1])
        return sum(map(mul, position, self._steps, strict=True))


def _band_rows(image: Upscaled, tile: int, cores: int) -> int:
    """Tall bands waste little on halos. They shrink to bound memory and to use every core."""
    layout, side = image.layout, tile * image.scale
    pixels = min(_BAND_TILES * side**2, _BAND_BYTES / (layout.channels * layout.dtype.itemsize))
    rows = pixels / layout.bounds.right
    rows = max(rows, min(8 * image.halo * image.scale, 4 * rows))
    shared = max(layout.bounds.bottom / (2 * cores - 1), 64 * image.scale)
    return int(min(side, rows, shared))
