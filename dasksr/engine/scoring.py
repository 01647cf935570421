"""Degrading one block of a sharp image, enlarging it again, and summing up the differences."""

from dataclasses import dataclass

import numpy as np

from dasksr.engine.pieces import Piece
from dasksr.engine.plan import Options
from dasksr.engine.sources import with_gaps_as_nan
from dasksr.engine.tile import Recipe, upscale_block
from dasksr.imaging.color import luma
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import SSIM_RADIUS, ssim_map
from dasksr.imaging.resampling import bicubic, each_band, lanczos
from dasksr.imaging.validity import fill_invalid, to_dtype
from dasksr.imaging.window import Window
from dasksr.io.image import Layout

CONTENDERS = ("bicubic", "lanczos", "model")


@dataclass(frozen=True)
class Trial:
    """What the blocks of one image have in common."""

    layout: Layout
    #: The part of the image that degrades to whole pixels.
    area: Window
    peak: float

    def recipe(self, options: Options) -> Recipe:
        """For the pixels that `with_gaps_as_nan` returns, with each block as one tile."""
        shape = (*self.area.shape, self.layout.color_channels)
        floats = Layout(shape, np.dtype(np.float32), 2, self.layout.color)
        model = options.model
        if (unit := model.upscaler.unit(self.layout.dtype)) != 1:
            model = model.with_settings(white_level=unit)  # As for the image's own dtype.
        return Recipe(model, floats, tile=max(shape))

    def halo(self, options: Options, degradation: Degradation) -> int:
        """In pixels of the sharp image."""
        reach = self.recipe(options).halo(options.counts) + degradation.radius + SSIM_RADIUS
        return reach * degradation.scale

    def as_stored(self, pixels: np.ndarray) -> np.ndarray:
        """Round and clip as saving would, but keep the gaps."""
        stored = to_dtype(np.nan_to_num(pixels), self.layout.dtype).astype(np.float32)
        return np.where(np.isnan(pixels), pixels, stored)

    def scored_planes(self, pixels: np.ndarray) -> np.ndarray:
        if self.layout.color != "rgb":
            return np.moveaxis(pixels, -1, 0)
        # Published figures for 8-bit colour use video luma, which runs from 16 to 235.
        planes = luma(pixels)[None]
        return planes * (219 / 255) + 16 if self.layout.dtype == np.uint8 else planes


def score_piece(options: Options, degradation: Degradation, job: tuple[Trial, Piece]) -> np.ndarray:
    """For each contender: the sum and count of squared errors, then of SSIM values."""
    (trial, piece), scale = job, degradation.scale
    sharp = with_gaps_as_nan(piece.read(), trial.layout)
    recorded = trial.as_stored(each_band(degradation, sharp))
    core = Window(*(edge // scale for edge in piece.core))
    needed = core.grown(SSIM_RADIUS, Window.covering(recorded.shape))
    shown = needed.scaled(scale)

    filled = each_band(lambda band: fill_invalid(band, np.isnan(band), 3), recorded)
    results = [each_band(plain(scale), filled)[shown.slices] for plain in (bicubic, lanczos)]
    origin = piece.window.top // scale, piece.window.left // scale
    recipe, iterations = trial.recipe(options), options.most_iterations
    ours, _ = upscale_block(recipe, recorded, needed, iterations, False, origin)
    truth = trial.scored_planes(np.where(np.isnan(ours), np.nan, sharp[shown.slices]))

    def counted(values: np.ndarray, border: int) -> tuple[float, int]:
        """Sum over the block, less a border around the whole image."""
        area = piece.block.clipped(trial.area.grown(-border, trial.area))
        inside = area.within(piece.window).within(shown).slices
        values = values[:, *inside] if min(area.shape) > 0 else values[:0]
        return np.nansum(values, dtype=np.float64), int(np.sum(~np.isnan(values)))

    sums = []
    for result in (*results, ours):
        planes = trial.scored_planes(trial.as_stored(result))
        errors = np.subtract(truth, planes, dtype=np.float64) ** 2
        similarity = [ssim_map(*pair, trial.peak) for pair in zip(truth, planes, strict=True)]
        sums.append([*counted(errors, scale), *counted(np.array(similarity), scale + SSIM_RADIUS)])
    return np.array(sums)
