"""The path of one tile: fill gaps, split colour, enlarge, back-project, merge, round, measure.

A tile sees its halo and nothing else, and every step sums in a fixed order. So its pixels are
those that the whole image would give.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial

import numpy as np

from dasksr.imaging import color
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import sum_of_squares
from dasksr.imaging.resampling import as_plane, each_band, lanczos, repeat_pixels
from dasksr.imaging.validity import fill_invalid, find_invalid, to_dtype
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
        # Degrading the output again looks a little further, and so does filling a gap.
        extra = self.model.degradation.radius + (reach if layout.may_have_gaps else 0)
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
    # Bands that lie apart in the source stay so, since they are likely to be stored that way.
    shape = (*core.scaled(scale).shape, pixels.shape[2])
    output = np.empty_like(pixels, shape=shape, subok=False)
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
        model, layout, reach = recipe.model, recipe.layout, recipe.reach(counts)
        bounds, channels = Window.covering(pixels.shape), slice(group.start, group.stop)
        self._degradation: Degradation = model.degradation
        self._channels, self._measure = channels, measure
        self._nodata = layout.nodata if group.start < layout.color_channels else 0
        # Each step works on a smaller window than the one before: what later steps still need.
        measured = tile.grown(model.degradation.radius * measure, bounds)
        refined = measured.grown(reach - recipe.model_reach, bounds)
        modelled = measured.grown(reach, bounds).snapped(model.upscaler.period, origin)
        modelled, filled = modelled.clipped(bounds), tile.grown(recipe.halo(counts), bounds)
        self._measured, self._tile = measured.within(refined), tile.within(measured)
        self._source = pixels[*tile.slices, channels]

        values = pixels[*filled.slices, channels]
        #: Which of the tile's values are missing, if any in or around it are.
        self._gaps = None
        if layout.may_have_gaps:
            gaps = find_invalid(values, self._nodata)
            if layout.alpha:
                gaps |= pixels[*filled.slices, -1:] == 0
            if gaps.any():
                self._gaps = gaps[tile.within(filled).slices]
                values = each_band(partial(fill_invalid, reach=reach), values, gaps)
        values = values[modelled.within(filled).slices]

        inner, unit = refined.within(modelled), model.upscaler.unit(pixels.dtype)
        self._is_split = len(group) == 3 and not model.upscaler.takes_rgb
        planes = color.split(values) if self._is_split else as_plane(np.moveaxis(values, -1, 0))
        if len(group) == 3 and not self._is_split:
            self._enlarged = [*model(planes, inner, unit)]
        else:
            chroma = (_lanczos(model.scale)(plane, inner) for plane in planes[1:])
            self._enlarged = [model(planes[0], inner, unit), *chroma]
        self._recorded = planes[:, *inner.slices]

    def _rounded(self, iterations: int) -> np.ndarray:
        """The channels as they are stored, over the tile and what degrading it looks at."""
        refine = _back_projection(self._degradation, iterations).refine
        area, dtype = self._measured.scaled(self._degradation.scale), self._source.dtype
        planes = [plane[area.slices] for plane in map(refine, self._enlarged, self._recorded)]
        if self._is_split:
            return color.merge(planes, dtype, self._nodata)
        exact = np.dstack(planes) if len(planes) > 1 else planes[0][..., None]
        return to_dtype(exact, dtype, self._nodata)

    def finish(self, iterations: int, output: np.ndarray | None) -> Residual:
        """Back-project and round. Write the channels to ``output``, and measure them, as asked."""
        scale, values, gaps = self._degradation.scale, self._rounded(iterations), self._gaps
        if output is not None:
            target = output[..., self._channels]
            _copy_channels(target, values[self._tile.scaled(scale).slices])
            if gaps is not None:
                for down, across in np.ndindex(scale, scale):
                    np.copyto(target[down::scale, across::scale], self._source, where=gaps)
        if not self._measure:
            return Residual()
        recorded, degraded = self._source, self._degradation(values)[self._tile.slices]
        if gaps is not None:
            recorded, degraded = recorded[~gaps], degraded[~gaps]
        errors = np.subtract(recorded, degraded, dtype=np.float32)
        return Residual(sum_of_squares(errors), errors.size)


def _copy_channels(target: np.ndarray, values: np.ndarray) -> None:
    if target[0].flags.c_contiguous:
        target[...] = values
    else:  # NumPy is slow when its innermost loop runs over three channels of four.
        for channel in range(values.shape[2]):
            target[..., channel] = values[..., channel]
