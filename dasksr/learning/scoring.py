"""Degrading one block of a sharp image, enlarging it again, and summing up the differences."""

import math
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksr.core.layout import Index, Layout
from dasksr.core.options import Options
from dasksr.core.pieces import Piece, cut_from
from dasksr.core.window import Window
from dasksr.imaging.color import luma
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import SSIM_RADIUS, ssim_map
from dasksr.imaging.resampling import bicubic, each_band, lanczos, repeat_pixels
from dasksr.imaging.sensor import Noise
from dasksr.imaging.validity import fill_invalid, to_dtype, with_gaps_as_nan
from dasksr.models import Model
from dasksr.stages.stage import Unread
from dasksr.stages.upscaled import Upscaled

#: The contenders that come before the models.
INTERPOLATIONS = {"bicubic": bicubic, "lanczos": lanczos}
_MAP_SIDE = 320


@dataclass(frozen=True)
class Trial:
    """What the blocks of one image have in common."""

    layout: Layout
    #: The part of the image that degrades to whole pixels.
    area: Window
    peak: float
    #: The frame whose errors are mapped, if any.
    mapped: Index | None = None
    noise: Noise | None = None

    @property
    def cell(self) -> int:
        """The side of the square of pixels that each cell of the error map stands for."""
        return math.ceil(max(self.area.shape) / _MAP_SIDE)

    def cells(self, window: Window) -> Window:
        """Those that a window of pixels touches."""
        return window.snapped(self.cell).reduced(self.cell)

    def cell_sums(self, plane: np.ndarray, window: Window) -> np.ndarray:
        """``plane`` holds the pixels in ``window``."""
        for axis, part in enumerate(window.slices):
            first = part.start - part.start % self.cell
            starts = (np.arange(first, part.stop, self.cell) - part.start).clip(0)
            plane = np.add.reduceat(plane, starts, axis)
        return plane

    def upscaled(self, model: Model, options: Options) -> Upscaled:
        """Of the degraded pixels of one frame, as `with_gaps_as_nan` returns them."""
        shape = (*self.area.reduced(model.scale).shape, self.layout.color_channels)
        joined = "always" if self.layout.joins_colors() else "network"
        floats = Layout(shape, np.dtype(np.float32), 2, self.layout.color, joined=joined)
        floats = replace(floats, clip_range=self.layout.limits)
        if (unit := model.upscaler.unit(self.layout.dtype)) != 1:
            model = model.with_settings(white_level=unit)  # As for the image's own dtype.
        # Each block is one tile.
        return Upscaled(Unread(floats), model, replace(options, tile=1024))

    def halo(self, model: Model, options: Options, degradation: Degradation) -> int:
        """In pixels of the sharp image."""
        return (self.upscaled(model, options).halo + degradation.radius + SSIM_RADIUS) * model.scale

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


class Job(NamedTuple):
    trial: Trial
    piece: Piece
    is_timed: bool
    #: For a real pair: the part of the low-resolution image that lies under the piece.
    recorded: np.ndarray | None


class Scored(NamedTuple):
    #: For each contender: the sum and count of squared errors, then of SSIM values.
    sums: np.ndarray
    #: If the block was timed: the number of its pixels, then each contender's CPU seconds.
    costs: np.ndarray | None
    #: If it was mapped, sums for its cells: of valid values, of those values, and then of each
    #: contender's squared errors.
    cells: np.ndarray | None


def score_piece(
    models: Sequence[Model],
    options: Options,
    degradation: Degradation,
    job: Job,
) -> Scored:
    (trial, piece, is_timed, recorded), scale = job, degradation.scale
    sharp = with_gaps_as_nan(piece.read(), trial.layout)
    if recorded is None:
        rng = np.random.default_rng([*piece.block, *piece.index])
        recorded = trial.as_stored((trial.noise or Noise()).added_to(degradation(sharp), rng))
    core = piece.core.reduced(scale)
    needed = core.grown(SSIM_RADIUS, Window.covering(recorded.shape))
    shown = needed.scaled(scale)
    filled = each_band(lambda band: fill_invalid(band, np.isnan(band), 3), recorded)
    fetch = cut_from(recorded, piece.window.reduced(scale))
    wanted = shown.moved(*piece.window[:2])
    plain = (partial(make(scale), wanted=needed) for make in INTERPOLATIONS.values())
    contenders = [partial(each_band, interpolate, filled) for interpolate in plain]
    contenders += [partial(trial.upscaled(m, options).pull, (), wanted, fetch) for m in models]
    gaps = repeat_pixels(np.isnan(recorded[needed.slices]), scale)
    truth = trial.scored_planes(np.where(gaps, np.nan, sharp[shown.slices]))

    def counted(values: np.ndarray, border: int) -> tuple[float, int]:
        """Sum over the block, less a border around the whole image."""
        area = piece.block.clipped(trial.area.grown(-border, trial.area))
        inside = area.within(piece.window).within(shown).slices
        values = values[:, *inside] if min(area.shape) > 0 else values[:0]
        return np.nansum(values, dtype=np.float64), int(np.sum(~np.isnan(values)))

    def mapped(values: np.ndarray) -> list[np.ndarray]:
        if piece.index != trial.mapped:
            return []
        plane = np.nansum(values[:, *piece.core.within(shown).slices].astype(np.float64), axis=0)
        return [trial.cell_sums(plane, piece.block)]

    sums, layers = [], mapped(~np.isnan(truth)) + mapped(truth)
    for enlarge in contenders:
        planes = trial.scored_planes(trial.as_stored(enlarge()))
        errors = np.subtract(truth, planes, dtype=np.float64) ** 2
        similarity = [ssim_map(*pair, trial.peak) for pair in zip(truth, planes, strict=True)]
        sums.append([*counted(errors, scale), *counted(np.array(similarity), scale + SSIM_RADIUS)])
        layers += mapped(errors)
    # A second run is timed, since the first may have loaded the kernels.
    costs = np.array([math.prod(shown.shape), *map(_cpu_seconds, contenders)]) if is_timed else None
    return Scored(np.array(sums), costs, np.array(layers) if layers else None)


def _cpu_seconds(function: Callable[[], object]) -> float:
    """A short run is tried again, since cold caches would be much of its time."""
    timer = timeit.Timer(function, timer=time.thread_time)
    seconds = timer.timeit(1)
    return seconds if seconds > 0.02 else min(timer.repeat(3, 1))
