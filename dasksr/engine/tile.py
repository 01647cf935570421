"""The path of one tile: fill gaps, split colour, enlarge, back-project, merge, round, measure.

A tile sees its halo and nothing else, and every step sums in a fixed order. So its pixels are
those that the whole image would give.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from dasksr.imaging import color
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import sum_of_squares
from dasksr.imaging.resampling import bicubic, repeat_pixels
from dasksr.imaging.validity import fill_invalid, find_invalid, to_dtype
from dasksr.imaging.window import Window
from dasksr.io.image import Layout
from dasksr.models.model import Model

_back_projection = lru_cache(maxsize=256)(BackProjection)


@dataclass(frozen=True)
class Residual:
    """The exact sum of squares of input minus degraded output, over valid values."""

    squares: Fraction = Fraction(0)
    count: int = 0

    def __add__(self, other: "Residual") -> "Residual":
        return Residual(self.squares + other.squares, self.count + other.count)

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / max(self.count, 1))


@dataclass(frozen=True)
class Recipe:
    """All that a task needs besides its pixels. A worker is sent it once."""

    model: Model
    layout: Layout
    #: The side of the windows that the model computes, in input pixels, without their halo.
    tile: int

    def reach(self, counts: Sequence[int]) -> int:
        """How far an output pixel looks, for any of these numbers of IBP iterations."""
        projections = (_back_projection(self.model.degradation, count) for count in counts)
        return self.model.halo + max(projection.halo for projection in projections)

    def halo(self, counts: Sequence[int]) -> int:
        """The input that a tile needs around it."""
        layout, reach = self.layout, self.reach(counts)
        if layout.labels:
            return 0
        may_have_gaps = layout.dtype.kind == "f" or layout.alpha or layout.nodata is not None
        # Degrading the output again looks a little further, and so does filling a gap.
        return reach + self.model.degradation.radius + (reach if may_have_gaps else 0)


def upscale_block(
    recipe: Recipe, pixels: np.ndarray, core: Window, iterations: int, measure: bool = True
) -> tuple[np.ndarray, Residual]:
    """Enlarge ``core`` of (rows, columns, channels) ``pixels``, which include its halo."""
    scale = recipe.model.scale
    output = np.empty((*core.scaled(scale).shape, pixels.shape[2]), pixels.dtype)
    residual = Residual()
    for tile in core.split(recipe.tile):
        target = output[tile.within(core).scaled(scale).slices]
        groups = _modelled_groups(recipe.layout, pixels[tile.slices])
        for channel in {*range(pixels.shape[2])}.difference(*groups):
            target[..., channel] = repeat_pixels(pixels[tile.slices][..., channel], scale)
        for group in groups:
            estimate = _Estimate(recipe, pixels, tile, group, [iterations])
            residual += estimate.finish(iterations, target, measure)
    return output, residual


def survey_block(recipe: Recipe, pixels: np.ndarray, core: Window, most: int) -> np.ndarray:
    """The `Residual` that :func:`upscale_block` would give for 0, 1 ... ``most`` iterations."""
    counts = range(most + 1)
    residuals = np.full(len(counts), Residual())
    for tile in core.split(recipe.tile):
        for group in _modelled_groups(recipe.layout, pixels[tile.slices]):
            estimate = _Estimate(recipe, pixels, tile, group, counts)
            residuals += [estimate.finish(count, None, measure=True) for count in counts]
    return residuals


def _modelled_groups(layout: Layout, tile: np.ndarray) -> list[range]:
    """Red, green and blue go together, and every other channel alone.

    Labels, a mask band and channels with no valid pixel are left out, to be repeated.
    """
    if layout.labels or (layout.alpha and not tile[..., -1].any()):
        return []
    colors = [range(3)] if layout.color == "rgb" else []
    end = layout.channels - (layout.alpha == "mask")
    groups = colors + [range(c, c + 1) for c in range(3 * len(colors), end)]
    if layout.nodata is None and layout.dtype.kind != "f":
        return groups
    return [
        group
        for group in groups
        if group.start == layout.color_channels
        or not find_invalid(tile[..., group.start : group.stop], layout.nodata).all()
    ]


class _Estimate:
    """The model's result for one group of channels of one tile, before back-projection."""

    def __init__(
        self, recipe: Recipe, pixels: np.ndarray, tile: Window, group: range, counts: Sequence[int]
    ) -> None:
        model, layout, bounds = recipe.model, recipe.layout, Window.covering(pixels.shape)
        self._degradation: Degradation = model.degradation
        self._group, self._layout = group, layout
        reach = recipe.reach(counts)
        # Each step works on a smaller window than the one before: what later steps still need.
        filled = tile.grown(recipe.halo(counts), bounds)
        modelled = tile.grown(reach + model.degradation.radius, bounds)
        refined = tile.grown(reach + model.degradation.radius - model.halo, bounds)
        measured = tile.grown(model.degradation.radius, bounds)
        self._measured, self._tile = measured.within(refined), tile.within(measured)
        self._source = pixels[tile.slices]

        around = pixels[filled.slices]
        planes = [fill_invalid(around[..., c], self._invalid(around, c), reach) for c in group]
        planes = [plane[modelled.within(filled).slices] for plane in planes]
        self._bands = [plane[tile.within(modelled).slices] for plane in planes]
        detailed, *chroma = color.split(*planes) if len(group) == 3 else planes

        inner = refined.within(modelled)
        self._recorded = [plane[inner.slices] for plane in (detailed, *chroma)]
        smooth = (bicubic(model.scale)(plane)[inner.scaled(model.scale).slices] for plane in chroma)
        self._enlarged = [model(detailed, inner), *smooth]

    def _nodata(self, channel: int) -> float | None:
        is_alpha = self._layout.alpha and channel == self._layout.channels - 1
        return 0 if is_alpha else self._layout.nodata

    def _invalid(self, pixels: np.ndarray, channel: int) -> np.ndarray:
        invalid = find_invalid(pixels[..., channel], self._nodata(channel))
        return invalid | (pixels[..., -1] == 0) if self._layout.alpha else invalid

    def finish(self, iterations: int, output: np.ndarray | None, measure: bool) -> Residual:
        """Back-project and round. Write the channels to ``output``, and measure them, as asked."""
        degradation, scale = self._degradation, self._degradation.scale
        projection = _back_projection(degradation, iterations)
        refined = map(projection.refine, self._enlarged, self._recorded)
        planes = [plane[self._measured.scaled(scale).slices] for plane in refined]
        residual = Residual()
        bands = color.merge(*planes) if len(planes) == 3 else planes
        for channel, band, recorded in zip(self._group, bands, self._bands, strict=True):
            values = to_dtype(band, self._source.dtype, self._nodata(channel))
            invalid = self._invalid(self._source, channel)
            if measure:
                errors = (recorded - degradation(values)[self._tile.slices])[~invalid]
                residual += Residual(sum_of_squares(errors), errors.size)
            if output is not None:
                output[..., channel] = values[self._tile.scaled(scale).slices]
                if invalid.any():
                    marks = repeat_pixels(self._source[..., channel], scale)
                    np.copyto(output[..., channel], marks, where=repeat_pixels(invalid, scale))
        return residual
