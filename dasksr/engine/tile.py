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
from dasksr.imaging.resampling import lanczos, repeat_pixels
from dasksr.imaging.validity import COMMON_TYPES, fill_invalid, find_invalid, to_dtype
from dasksr.imaging.window import Window
from dasksr.io.image import Layout
from dasksr.models.model import Model

#: Where the first pixel of an array lies in its image, as a row and a column.
Origin = tuple[int, int]

_back_projection = lru_cache(maxsize=256)(BackProjection)
_lanczos = lru_cache(lanczos)
# glibc hands freed memory back to the system, so each tile would fault its planes in again. Freeing
# one block of nearly 32 MiB, never touched, makes it keep up to twice that (see mallopt(3)).
np.empty(31 * 1024**2, np.uint8)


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

    @property
    def model_reach(self) -> int:
        """How far the model looks, or the interpolation of chroma beside it."""
        return max(self.model.halo, _lanczos(self.model.scale).radius)

    def reach(self, counts: Sequence[int]) -> int:
        """How far an output pixel looks, for any of these numbers of IBP iterations."""
        projections = (_back_projection(self.model.degradation, count) for count in counts)
        return self.model_reach + max(projection.halo for projection in projections)

    def halo(self, counts: Sequence[int]) -> int:
        """The input that a tile needs around it."""
        layout, reach = self.layout, self.reach(counts)
        if layout.labels:
            return 0
        may_have_gaps = layout.dtype.kind == "f" or layout.alpha or layout.nodata is not None
        # Degrading the output again looks a little further, and so does filling a gap.
        extra = self.model.degradation.radius + (reach if may_have_gaps else 0)
        return reach + extra + self.model.upscaler.period - 1


def upscale_block(
    recipe: Recipe,
    pixels: np.ndarray,
    core: Window,
    iterations: int,
    measure: bool = True,
    origin: Origin = (0, 0),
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
            estimate = _Estimate(recipe, pixels, origin, tile, group, [iterations], measure)
            residual += estimate.finish(iterations, target)
    return output, residual


def survey_block(
    recipe: Recipe, pixels: np.ndarray, core: Window, most: int, origin: Origin = (0, 0)
) -> np.ndarray:
    """The `Residual` that :func:`upscale_block` would give for 0, 1 ... ``most`` iterations."""
    counts = range(most + 1)
    residuals = np.full(len(counts), Residual())
    for tile in core.split(recipe.tile):
        for group in _modelled_groups(recipe.layout, pixels[tile.slices]):
            estimate = _Estimate(recipe, pixels, origin, tile, group, counts, measure=True)
            residuals += [estimate.finish(count, None) for count in counts]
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
        self,
        recipe: Recipe,
        pixels: np.ndarray,
        origin: Origin,
        tile: Window,
        group: range,
        counts: Sequence[int],
        measure: bool,
    ) -> None:
        model, bounds, reach = recipe.model, Window.covering(pixels.shape), recipe.reach(counts)
        self._degradation: Degradation = model.degradation
        self._group, self._layout, self._measure = group, recipe.layout, measure
        # Each step works on a smaller window than the one before: what later steps still need.
        measured = tile.grown(model.degradation.radius * measure, bounds)
        refined = measured.grown(reach - recipe.model_reach, bounds)
        modelled = measured.grown(reach, bounds).snapped(model.upscaler.period, origin)
        modelled, filled = modelled.clipped(bounds), tile.grown(recipe.halo(counts), bounds)
        self._measured, self._tile = measured.within(refined), tile.within(measured)
        self._source = pixels[tile.slices]

        around = pixels[filled.slices]
        planes = [fill_invalid(around[..., c], self._invalid(around, c), reach) for c in group]
        planes = [plane[modelled.within(filled).slices] for plane in planes]
        self._bands = [plane[tile.within(modelled).slices] for plane in planes]

        inner, unit = refined.within(modelled), model.upscaler.unit(pixels.dtype)
        self._is_split = len(group) == 3 and not model.upscaler.takes_rgb
        if self._is_split:
            planes = color.split(*planes)
            chroma = (_lanczos(model.scale)(plane, inner) for plane in planes[1:])
            self._enlarged = [model(planes[0], inner, unit), *chroma]
        elif len(group) == 3:
            self._enlarged = [*model(np.array(planes), inner, unit)]
        else:
            self._enlarged = [model(planes[0], inner, unit)]
        self._recorded = [plane[inner.slices] for plane in planes]

    def _nodata(self, channel: int) -> float | None:
        is_alpha = self._layout.alpha and channel == self._layout.channels - 1
        return 0 if is_alpha else self._layout.nodata

    def _invalid(self, pixels: np.ndarray, channel: int) -> np.ndarray:
        invalid = find_invalid(pixels[..., channel], self._nodata(channel))
        return invalid | (pixels[..., -1] == 0) if self._layout.alpha else invalid

    def _rounded(self, iterations: int) -> list[np.ndarray]:
        """The channels as they are stored, over the tile and what degrading it looks at."""
        refine = _back_projection(self._degradation, iterations).refine
        area, dtype = self._measured.scaled(self._degradation.scale), self._source.dtype
        planes = [plane[area.slices] for plane in map(refine, self._enlarged, self._recorded)]
        if self._is_split and self._layout.nodata is None and dtype in COMMON_TYPES:
            return color.merge_rounded(*planes, dtype=dtype)
        bands = zip(self._group, color.merge(*planes) if self._is_split else planes, strict=True)
        return [to_dtype(band, dtype, self._nodata(channel)) for channel, band in bands]

    def finish(self, iterations: int, output: np.ndarray | None) -> Residual:
        """Back-project and round. Write the channels to ``output``, and measure them, as asked."""
        scale, residual = self._degradation.scale, Residual()
        bands = zip(self._group, self._rounded(iterations), self._bands, strict=True)
        for channel, values, recorded in bands:
            invalid = self._invalid(self._source, channel)
            has_gaps = invalid.any()
            if self._measure:
                errors = recorded - self._degradation(values)[self._tile.slices]
                errors = errors[~invalid] if has_gaps else errors
                residual += Residual(sum_of_squares(errors), errors.size)
            if output is not None:
                output[..., channel] = values[self._tile.scaled(scale).slices]
                if has_gaps:
                    marks = repeat_pixels(self._source[..., channel], scale)
                    np.copyto(output[..., channel], marks, where=repeat_pixels(invalid, scale))
        return residual
