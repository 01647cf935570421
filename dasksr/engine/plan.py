"""An upscaling job: its options, its tile grid, and the two passes over that grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dasksr.engine.pieces import Piece, cut_pieces, split_frames
from dasksr.engine.tile import Recipe, Residual, survey_block, upscale_block
from dasksr.engine.workers import Workers
from dasksr.errors import DasksrError, check_range
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, MAX_ITERATIONS
from dasksr.imaging.window import Window
from dasksr.io.image import Image, Layout
from dasksr.io.writer import Encoder, Writer
from dasksr.models.model import Model

#: The most bytes of output that a tile of the default size makes.
_TILE_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class Options:
    """How to upscale, whatever the source. See :func:`dasksr.upscale`."""

    model: Model
    tile: int | None = None
    ibp_iterations: int | None = None
    ibp_tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.tile is not None:
            check_range("tile", self.tile, 1, 16_384)
        check_range("ibp_iterations", self.most_iterations, 0, MAX_ITERATIONS)
        if self.ibp_tolerance is not None and not 0 <= self.ibp_tolerance < math.inf:
            raise DasksrError(f"ibp_tolerance must be zero or more, not {self.ibp_tolerance}")

    @property
    def most_iterations(self) -> int:
        return DEFAULT_ITERATIONS if self.ibp_iterations is None else self.ibp_iterations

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
        side, pixel_bytes = (
            512,
            self.model.scale**2 * max(8, layout.channels * layout.dtype.itemsize),
        )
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

    @classmethod
    def of(cls, recipe: Recipe, iterations: int, residual: Residual) -> "Report":
        shape = recipe.layout.scaled(recipe.model.scale).shape
        return cls(
            shape, repr(recipe.model), int(iterations), residual.rms, (), recipe.layout.labels
        )


def _survey_piece(recipe: Recipe, most: int, piece: Piece) -> np.ndarray:
    return survey_block(recipe, piece.read(), piece.core, most)


def _upscale_piece(
    recipe: Recipe, iterations: int, measure: bool, encode: Encoder, area: Window, piece: Piece
) -> tuple[Any, Residual]:
    pixels, residual = upscale_block(recipe, piece.read(), piece.core, iterations, measure)
    window = piece.block.within(area).scaled(recipe.model.scale)
    return encode(piece.index, window, pixels), residual


def run(
    image: Image, options: Options, writer: Writer, workers: Workers, measure: bool = True
) -> Report:
    """Upscale ``image`` into ``writer``, with one task for each block of whole output chunks."""
    scale, bounds, area = options.model.scale, image.layout.bounds, image.area
    recipe = options.recipe(image.layout.sized(area.shape), workers.cores)
    unit = writer.chunk // math.gcd(writer.chunk, scale)
    side = math.ceil(max(recipe.tile, 128) / unit) * unit
    blocks = split_frames(image, area, side)

    iterations = options.most_iterations
    if options.ibp_tolerance is not None:
        pieces = cut_pieces(image, blocks, recipe.halo(options.counts), bounds)
        task = partial(_survey_piece, recipe, iterations)
        with workers.running(task, pieces, len(blocks), "Choosing IBP iterations") as surveys:
            iterations = options.pick_iterations(sum(surveys, next(surveys)))

    total = Residual()
    pieces = cut_pieces(image, blocks, recipe.halo([iterations]), bounds)
    upscale = partial(_upscale_piece, recipe, iterations, measure, writer.encode, area)
    with workers.running(upscale, pieces, len(blocks), "Upscaling") as results:
        for (encoded, residual), (index, block) in zip(results, blocks, strict=True):
            writer.place(index, block.within(area).scaled(scale), encoded)
            total += residual
    return Report.of(recipe, iterations, total)
