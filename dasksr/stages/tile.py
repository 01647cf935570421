"""The path of one tile: fill gaps, split colour, enlarge, back-project, merge, round, measure.

A tile sees its halo and nothing else, and every step sums in a fixed order. So its pixels are
those that the whole image would give.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from dasksr.core.layout import Index, Layout
from dasksr.core.residual import Residual, Tally
from dasksr.core.window import Window
from dasksr.imaging import chroma, color, flux
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.extremes import highest_around, lowest_around
from dasksr.imaging.resampling import as_plane, each_band, repeat_pixels, working_type
from dasksr.imaging.transparency import RINGING_REACH, Unweighting
from dasksr.imaging.validity import fill_invalid, to_samples
from dasksr.models.model import Model
from dasksr.stages.optics import Optics
from dasksr.stages.values import DIM, SIGN_RADIUS, lowest_for, residual_of

#: Where the first pixel of an array lies in its image, as a row and a column.
Origin = tuple[int, int]
Planes = Sequence[np.ndarray]

_back_projection = lru_cache(maxsize=256)(BackProjection)
# glibc hands freed memory back to the system, so each tile would fault its planes in again. Freeing
# one block of nearly 32 MiB, never touched, makes it keep up to twice that (see mallopt(3)).
np.empty(31 * 1024**2, np.uint8)


@dataclass(frozen=True)
class Recipe:
    """One run of a model over pixels of one kind."""

    model: Model
    layout: Layout
    #: The side of the windows that the model computes, in input pixels, without their halo.
    tile: int
    #: The numbers of back-projection iterations to measure. The last one gives the pixels.
    counts: Sequence[int]
    optics: Optics | None = None

    @property
    def degradation(self) -> Degradation:
        """What back-projection and the reported error assume."""
        return (self.optics or self.model).degradation

    @property
    def model_reach(self) -> int:
        """How far the model looks, or the interpolation of chroma beside it."""
        return max(self.model.halo, chroma.REACH) + (self.optics.radius if self.optics else 0)

    @cached_property
    def reach(self) -> int:
        """How far an exact output value looks."""
        projections = (_back_projection(self.degradation, count) for count in self.counts)
        reach = self.model_reach + max(projection.halo for projection in projections)
        return max(reach, RINGING_REACH) if self.layout.has_alpha else reach

    @property
    def refund_radius(self) -> int:
        """How far what is clipped is given back. A photograph's flux is not worth a wide halo."""
        return 2 if self.layout.joins_colors() else 4

    @property
    def rounding_reach(self) -> int:
        """How much further a stored value looks, through clipping and rounding."""
        cell = math.ceil((flux.CELL - 1) / self.model.scale)
        return 2 * self.refund_radius + cell * (self.layout.dtype.kind != "f")

    @cached_property
    def halo(self) -> int:
        """The input that a tile needs around it."""
        layout, reach = self.layout, self.reach
        if layout.labels:
            return 0
        # Degrading the output again looks a little further, and so does filling a gap.
        extra = self.degradation.radius + (reach if layout.may_have_gaps else 0)
        return reach + self.rounding_reach + extra + self.model.upscaler.period - 1

    def groups(self, index: Index) -> list[range]:
        """The channels that are enlarged together. Classes and a mask band are in no group."""
        layout = self.layout
        colors = [range(3)] if layout.joins_colors(self.model.upscaler.takes_rgb) else []
        end = layout.channels - (layout.alpha == "mask")
        groups = colors + [range(c, c + 1) for c in range(3 * len(colors), end)]
        return [group for group in groups if group.start not in layout.class_channels(index)]


def upscale_block(
    recipe: Recipe,
    pixels: np.ndarray,
    place: Window,
    index: Index,
    core: Window,
    tally: Tally | None,
) -> np.ndarray:
    """Enlarge ``core``. ``pixels`` include its halo, and lie at ``place`` in their image."""
    scale = recipe.model.scale
    # Bands that lie apart in the source stay so, since they are likely to be stored that way.
    shape = (*core.scaled(scale).shape, pixels.shape[2])
    output = np.empty_like(pixels, shape=shape, subok=False)
    for window in core.split(recipe.tile):
        tile = _Tile(recipe, index, pixels, place[:2], window.within(place), tally is not None)
        target, groups = output[window.within(core).scaled(scale).slices], tile.groups()
        for channel in {*range(pixels.shape[2])}.difference(*groups):
            target[..., channel] = repeat_pixels(tile.source[..., channel], scale)
        for group in groups:
            residuals = []
            for values in tile.stored(group):
                if tally:
                    residuals.append(tile.residual(group, values, tally.window.within(window)))
            tile.write(group, values, target)
            if tally:
                tally.add(residuals)
    if np.ma.isMaskedArray(pixels):
        mask = np.ma.getmaskarray(pixels)[core.within(place).slices]
        return np.ma.MaskedArray(output, repeat_pixels(mask, scale))
    return output


class _Tile:
    """Its iterators give one result for each of ``counts``, from one run of the model."""

    def __init__(
        self,
        recipe: Recipe,
        index: Index,
        pixels: np.ndarray,
        origin: Origin,
        window: Window,
        measure: bool,
    ) -> None:
        model, layout = recipe.model, recipe.layout
        self._recipe, self._model, self._layout, self._counts = recipe, model, layout, recipe.counts
        self._scale, self._reach, self._index = model.scale, recipe.reach, index
        around = window.grown(recipe.halo, Window.covering(pixels.shape))
        origin, bounds = (origin[0] + around.top, origin[1] + around.left), around.within(around)
        self._marks = layout.marks
        self._pixels = np.ma.getdata(pixels := pixels[around.slices])
        self._gaps = layout.gaps(pixels) if layout.may_have_gaps and not layout.labels else None

        # Each step works on a smaller window than the one before: what later steps still need.
        self._window = window.within(around)
        self._measured = rounded = self._window.grown(recipe.degradation.radius * measure, bounds)
        if layout.dtype.kind != "f":
            start = [self._scale * edge - flux.CELL_SHIFT for edge in origin]
            rounded = rounded.scaled(self._scale).snapped(flux.CELL, (start[0], start[1]))
            rounded = rounded.snapped(self._scale).reduced(self._scale)
        self._exact = rounded.grown(2 * recipe.refund_radius, bounds)
        self._refined = self._exact.grown(self._reach - recipe.model_reach, bounds)
        modelled = self._exact.grown(self._reach, bounds).snapped(model.upscaler.period, origin)
        self._modelled = modelled.clipped(bounds)
        top, left = origin[0] + self._exact.top, origin[1] + self._exact.left
        self._exact_origin = top * self._scale, left * self._scale
        self.source = self._pixels[self._window.slices]

    def groups(self) -> list[range]:
        """Without those that have no valid pixel here, and so are only repeated."""
        groups = self._recipe.groups(self._index)
        return [g for g in groups if (gaps := self._own_gaps(g)) is None or not gaps.all()]

    def _own_gaps(self, group: range) -> np.ndarray | None:
        if self._gaps is None:
            return None
        gaps = self._gaps[*self._window.slices, group.start : group.stop]
        return gaps if gaps.any() else None

    def _filled(self, group: range) -> np.ndarray:
        """The group's pixels, with stand-ins in its gaps."""
        values = self._pixels[..., group.start : group.stop]
        if self._gaps is not None and (gaps := self._gaps[..., group.start : group.stop]).any():
            values = each_band(partial(fill_invalid, reach=self._reach), values, gaps)
        is_clipped = self._layout.clip_range and group.start < self._layout.color_channels
        return values.clip(*self._layout.limits) if is_clipped else values

    def stored(self, group: range) -> Iterator[np.ndarray]:
        """The group's channels in the output's dtype, over all that degrading the tile looks at."""
        if group.start == self._layout.color_channels:
            return (alpha[..., None] for alpha in self._stored_alpha)
        values = self._filled(group)
        if self._layout.has_alpha and not self._is_evenly_seen.all():
            return self._seen_through_alpha(values, group)
        return self._plain(values, group)

    def _plain(self, values: np.ndarray, group: range) -> Iterator[np.ndarray]:
        lows = [self._lowest(values[..., channel]) for channel in range(values.shape[2])]
        for planes in self._enlarged(self._split(values), group=group):
            stored = self._rounded(planes, lows, self._layout.limits[1])
            if stored.dtype.kind == "f" and np.isnan(stored).any():  # Sums overflow near 3e38.
                repeated = repeat_pixels(values[self._measured.slices], self._scale)
                np.copyto(stored, repeated, where=np.isnan(stored))
            yield stored

    def _is_split(self, count: int) -> bool:
        return count == 3 and not self._model.upscaler.takes_rgb

    def _split(self, values: np.ndarray) -> np.ndarray:
        values = values[self._modelled.slices]
        if self._is_split(values.shape[2]):
            return color.split(values)
        return as_plane(np.moveaxis(values, -1, 0), working_type(values.dtype))

    def _merged(self, planes: Planes) -> Planes:
        return color.merge(planes) if self._is_split(len(planes)) else planes

    def _enlarged(
        self, planes: Any, alpha: np.ndarray | None = None, group: range | None = None
    ) -> Iterator[Planes]:
        """Exact values. The model takes all planes, or else luma, which chroma then follows.

        With ``alpha``, luma and chroma are not merged, and a fourth plane is that alpha as chroma.
        """
        model, inner = self._model, self._refined.within(self._modelled)
        unit = model.upscaler.unit(self._layout.dtype)
        seen = self._filtered(planes, group)
        if len(planes) == 3 and model.upscaler.takes_rgb:
            estimates = [*model(seen, inner, unit)]
        else:
            estimates = [model(seen[0], inner, unit)]
        if self._is_split(len(planes)):
            luma = as_plane(estimates[0], planes.dtype)
            follow = partial(chroma.follow_luma, seen, luma, inner)
            estimates = [luma, *follow(merges=alpha is None)]
            if alpha is not None:
                estimates.append(follow(self._filtered(np.stack([alpha] * 2)))[0])
                planes = [*planes, alpha]
            elif any(self._counts):  # Back-projection compares like with like.
                planes = color.merge(planes.copy())
        exact = self._exact.within(self._refined).scaled(self._scale).slices
        copy = len(self._counts) > 1 or None  # Later steps work in place.
        for count in self._counts:
            refine = _back_projection(self._recipe.degradation, count).refine
            pairs = zip(estimates, planes, strict=True)
            refined = (refine(estimate, plane[inner.slices]) for estimate, plane in pairs)
            yield [np.array(plane[exact], copy=copy, order="C") for plane in refined]

    def _filtered(self, planes: Any, group: range | None = None) -> Any:
        """As the model's own PSF would have recorded them."""
        optics = self._recipe.optics
        return optics.filtered(planes, self._index, group) if optics else planes

    def _lowest(self, plane: np.ndarray) -> Any:
        """The least value that the output may take: one number, or one for each input pixel."""
        return lowest_for(self._layout, plane, SIGN_RADIUS, self._exact.slices)

    def _rounded(self, planes: Planes, lows: Sequence[Any], high: Any) -> np.ndarray:
        for plane, low in zip(planes, lows, strict=True):
            flux.confine(plane, low, high, self._scale, self._recipe.refund_radius)
            if self._layout.dtype.kind != "f":
                flux.steer_rounding(plane, self._exact_origin, DIM if len(planes) > 1 else np.inf)
        return self._as_samples(planes, () if np.ndim(high) else self._marks)

    def _as_samples(self, planes: Planes, marks: Sequence[float]) -> np.ndarray:
        area = self._measured.within(self._exact).scaled(self._scale)
        return to_samples(planes, area, self._layout.dtype, marks)

    @cached_property
    def _alpha(self) -> np.ndarray:
        last = self._layout.color_channels
        return as_plane(
            self._filled(range(last, last + 1))[..., 0], working_type(self._layout.dtype)
        )

    @cached_property
    def _is_evenly_seen(self) -> np.ndarray:
        """Where alpha is the same over all that a pixel depends on, and so weighs nothing."""
        alpha, radius = self._alpha, self._reach + self._recipe.rounding_reach
        if alpha.min() == alpha.max():
            return np.ones(self._measured.shape, bool)
        return (lowest_around(alpha, radius) == highest_around(alpha, radius))[
            self._measured.slices
        ]

    @cached_property
    def _exact_alpha(self) -> list[np.ndarray]:
        return [plane for (plane,) in self._enlarged([self._alpha[self._modelled.slices]])]

    @cached_property
    def _stored_alpha(self) -> list[np.ndarray]:
        """Each value stays between those around it, so that no ringing shows as a ghost."""
        if self._is_evenly_seen.all():
            same = repeat_pixels(self._alpha[self._measured.slices], self._scale)
            return [same.astype(self._layout.dtype)] * len(self._counts)
        low, high = (f(self._alpha, 1)[self._exact.slices] for f in (lowest_around, highest_around))
        return [self._rounded([exact.copy()], [low], high)[..., 0] for exact in self._exact_alpha]

    def _seen_through_alpha(self, values: np.ndarray, group: range) -> Iterator[np.ndarray]:
        """Colour counts by its alpha. What alpha hides is enlarged apart, and shows nowhere."""
        layout, scale = self._layout, self._scale
        is_premultiplied, opaque = layout.alpha == "premultiplied", layout.opaque
        if layout.valid_range and layout.dtype.kind != "f":  # Alpha has 12 bits if colours have.
            opaque = max(int(min(opaque, layout.valid_range[1])), 1)
        weights = self._alpha[self._modelled.slices].clip(0) / opaque
        weighted = self._split(values) * (weights > 0 if is_premultiplied else weights)
        unweight = Unweighting(weights, self._exact.within(self._modelled), scale)
        is_even = repeat_pixels(self._is_evenly_seen, scale)
        is_split, area = self._is_split(len(weighted)), self._measured.within(self._exact)
        # Chroma must be divided by an alpha that was enlarged as it was.
        enlarged = self._enlarged(weighted, weights)
        alphas = zip(self._exact_alpha, self._stored_alpha, strict=True)
        for plain, planes, (exact, alpha) in zip(
            self._plain(values, group), enlarged, alphas, strict=True
        ):
            by_model = exact / opaque
            divisors = [by_model] + [planes[3] if is_split else by_model] * 2
            colors = self._merged([*map(unweight, weighted, planes, divisors, strict=False)])
            for channel, plane in enumerate(colors):
                low = self._lowest(np.where(self._alpha > 0, values[..., channel], 0))
                plane.clip(
                    repeat_pixels(low, scale) if np.ndim(low) else low, layout.limits[1], plane
                )
                if is_premultiplied:
                    plane[area.scaled(scale).slices] *= alpha / opaque
            is_plain = is_even if is_premultiplied else is_even | (alpha <= 0)
            yield np.where(is_plain[..., None], plain, self._as_samples(colors, self._marks))

    def write(self, group: range, values: np.ndarray, output: np.ndarray) -> None:
        """Put what :meth:`stored` gave in the tile's output, and repeat the gaps over it."""
        channels, scale = slice(group.start, group.stop), self._scale
        target = output[..., channels]
        _copy_channels(target, values[self._window.within(self._measured).scaled(scale).slices])
        if (gaps := self._own_gaps(group)) is not None:
            for down, across in np.ndindex(scale, scale):
                np.copyto(
                    target[down::scale, across::scale], self.source[..., channels], where=gaps
                )

    def residual(self, group: range, values: np.ndarray, counted: Window) -> Residual:
        """Over the part of the tile that lies in ``counted``."""
        part = tuple(slice(max(span.start, 0), max(span.stop, 0)) for span in counted.slices)
        degraded = self._recipe.degradation(values)[self._window.within(self._measured).slices][
            part
        ]
        gaps = None if (gaps := self._own_gaps(group)) is None else gaps[part]
        return residual_of(self._layout, self.source[part], group, degraded, gaps)


def _copy_channels(target: np.ndarray, values: np.ndarray) -> None:
    if target[0].flags.c_contiguous:
        target[...] = values
    else:  # NumPy is slow when its innermost loop runs over three channels of four.
        for channel in range(values.shape[2]):
            target[..., channel] = values[..., channel]
