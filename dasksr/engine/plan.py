"""An upscaling job: its options, its grid of tiles, and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_range
from dasksr.core.image import Image, Index, Layout
from dasksr.core.pieces import Block
from dasksr.core.window import Window
from dasksr.core.words import size_in_words
from dasksr.engine.execution.workers import Workers
from dasksr.formats.writer import Writer
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, MAX_ITERATIONS
from dasksr.models.model import Model
from dasksr.stages.tile import Recipe, Residual

#: The most bytes of output that a tile of the default size makes.
_TILE_BYTES = 32 * 1024**2
#: Measured: a process with its libraries and a model, and a tile's planes for each output pixel.
_LIBRARY_BYTES, _WORKING_BYTES = 250_000_000, 48
#: A cluster's tasks grow up to this many bytes of output, while each core has this many of them.
_BLOCK_BYTES, _TASKS_PER_CORE = 64 * 1024**2, 32
#: To a task. However small a block is, TIFF pads it to a whole tile.
_MOST_BLOCKS = 64


@dataclass(frozen=True)
class Running:
    """How to upscale, whatever the source. See :func:`dasksr.upscale`."""

    model: Model
    tile: int | None = None
    ibp_iterations: int | None = None
    ibp_tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.tile is not None:
            check_range("tile", self.tile, 1, 16_384)
        check_range("ibp_iterations", self.most_iterations, 0, MAX_ITERATIONS)
        tolerance = self.ibp_tolerance
        if tolerance is not None and not (
            isinstance(tolerance, Real) and 0 <= tolerance < math.inf
        ):
            raise InputError(f"ibp_tolerance must be a number, zero or more, not {tolerance!r}")

    @property
    def most_iterations(self) -> int:
        if self.ibp_iterations is not None:
            return self.ibp_iterations
        return self.model.ibp_iterations if self.ibp_tolerance is None else DEFAULT_ITERATIONS

    @property
    def counts(self) -> Sequence[int]:
        """The numbers of IBP iterations that the job may use."""
        most = self.most_iterations
        return [most] if self.ibp_tolerance is None else range(most + 1)

    def pick_iterations(self, residuals: Sequence[Residual]) -> int:
        """From the whole image's survey: the fewest within tolerance, or else the best."""
        errors = [max(residual.rms, self.ibp_tolerance or 0) for residual in residuals]
        return errors.index(min(errors))

    def recipe(self, layout: Layout, cores: int = 1) -> Recipe:
        if self.tile:
            return Recipe(self.model, layout, self.tile)
        # Large tiles waste little on halos. They shrink to bound memory and to occupy every core.
        side = 512
        pixel_bytes = self.model.scale**2 * max(8, layout.channels * layout.dtype.itemsize)
        area = math.prod(layout.frames) * math.prod(layout.bounds.shape)
        while side > 128 and (side**2 * pixel_bytes > _TILE_BYTES or side**2 * (cores - 1) >= area):
            side //= 2
        return Recipe(self.model, layout, side)


@dataclass(frozen=True)
class Report:
    """What a run did."""

    #: The shape of the output.
    shape: tuple[int, ...]
    model: str
    ibp_iterations: int
    #: The root mean square of input minus degraded output, in the input's units.
    back_projection_error: float
    #: Metadata of the source that the output lacks, in words.
    dropped: tuple[str, ...] = ()
    #: Whether the values were taken for classes, and repeated instead of modelled.
    labels: bool = False
    #: If only some bands were: their numbers, from 1.
    class_bands: tuple[int, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe, iterations: int, residual: Residual) -> "Report":
        layout, model = recipe.layout, recipe.model
        shape, bands = layout.scaled(model.scale).shape, tuple(n + 1 for n in layout.class_bands)
        return cls(shape, repr(model), int(iterations), residual.rms, (), layout.labels, bands)

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> "Report":
        plain: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
        return cls(**plain)


@dataclass(frozen=True)
class Plan:
    """A grid of blocks over each frame. Any block follows from its number, so none is listed."""

    image: Image
    options: Running
    recipe: Recipe
    #: Of a block, in input pixels. It owns whole chunks of the output.
    side: int

    @classmethod
    def of(
        cls,
        image: Image,
        options: Running,
        writer: Writer,
        workers: Workers,
        side: int | None = None,
    ) -> "Plan":
        """The largest tiles that suit the workers. A job that resumes keeps its ``side``."""
        layout = image.layout.sized(image.area.shape)
        unit = writer.chunk // math.gcd(writer.chunk, options.model.scale)
        recipe, (limit, threads) = options.recipe(layout, workers.cores), workers.memory
        tiles = [recipe.tile] + [n for n in (256, 128, 64) if n < recipe.tile and not options.tile]
        choices = [(tile, max(tile, 128)) for tile in tiles]
        if workers.is_remote and not options.tile:
            # Each task costs the scheduler time. Unless workers store it, its result passes there.
            for larger in (2 * recipe.tile, 4 * recipe.tile)[: 1 + writer.shared]:
                size = larger**2 * layout.channels * layout.dtype.itemsize
                is_one_of_many = layout.nbytes / size >= _TASKS_PER_CORE * workers.cores
                if is_one_of_many and size * options.model.scale**2 <= _BLOCK_BYTES:
                    choices.insert(0, (recipe.tile, larger))
        for tile, least_side in choices:
            whole_chunks = math.ceil(least_side / unit) * unit
            plan = cls(image, options, replace(recipe, tile=tile), side or whole_chunks)
            if plan.memory(threads) <= limit:
                return plan
        raise InputError(
            f"{image.name}: tiles of {tile} need {size_in_words(plan.memory(threads))} in a worker "
            f"of {threads} thread{'s' * (threads > 1)}, which can use {size_in_words(limit)}; give "
            f"it more memory or fewer threads{', or use a smaller --tile' * bool(options.tile)}"
        )

    def memory(self, threads: int) -> int:
        """About the most bytes that a process needs to run this many tasks at once."""
        layout, gain = self.image.layout, self.options.model.scale**2
        margin = 2 * self.recipe.halo(self.options.counts)

        def pixels(side: int) -> int:
            return math.prod(min(side, length) + margin for length in self.image.area.shape)

        tile = pixels(min(self.recipe.tile, self.side)) * gain * _WORKING_BYTES
        # A block is held as pixels and encoded, and two more may be waiting to be placed.
        block = pixels(self.side) * layout.channels * layout.dtype.itemsize * (2 + 4 * gain)
        return _LIBRARY_BYTES + min(threads, len(self)) * (tile + block)

    def blocks_per_task(self, cores: int) -> int:
        """By default, small planes and the blocks of a thin strip go several to a task."""
        if self.options.tile:
            return 1
        # By the frame and not the region, since a piece may be a view that keeps its whole frame.
        pixels = math.prod(min(self.side, length) for length in self.image.layout.bounds.shape)
        return max(1, min(self.side**2 // pixels, len(self) // (4 * cores), _MOST_BLOCKS))

    @cached_property
    def grid(self) -> tuple[int, int, int]:
        """The numbers of frames, rows and columns."""
        rows, columns = (-(-length // self.side) for length in self.image.area.shape)
        return math.prod(self.image.layout.frames), rows, columns

    def __len__(self) -> int:
        return math.prod(self.grid)

    def block(self, number: int) -> Block:
        area, shape = self.image.area, (*self.image.layout.frames, *self.grid[1:])
        *index, row, column = map(int, np.unravel_index(number, shape))
        top, left = area.top + row * self.side, area.left + column * self.side
        return tuple(index), Window(top, left, top + self.side, left + self.side).clipped(area)

    def number(self, index: Index, block: Window) -> int:
        top, left, _, _ = block.within(self.image.area)
        position = (*index, top // self.side, left // self.side)
        return int(np.ravel_multi_index(position, (*self.image.layout.frames, *self.grid[1:])))

    def target(self, number: int) -> Block:
        """Where a block's pixels go in the output."""
        index, block = self.block(number)
        return index, block.within(self.image.area).scaled(self.options.model.scale)
