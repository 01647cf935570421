"""Adding a guide's detail to a model's result, as far as the guide explains the source.

Each band's fine detail is regressed on that of the guide, reduced to the source's grid. The slopes
carry over what the guide has beyond its own Lanczos enlargement. That estimate is back-projected,
and takes the place of the model's where the regression fits.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dasksr.core.grid import Grid
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.pieces import cut_from
from dasksr.core.residual import Residual, Tally
from dasksr.core.window import Window
from dasksr.imaging import flux, regression
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.regression import Regression, Spread, fine_detail
from dasksr.imaging.resampling import as_plane, working_type
from dasksr.imaging.transfer import Transfer
from dasksr.imaging.validity import fill_invalid, to_samples
from dasksr.stages.guide_bands import GuideBands
from dasksr.stages.stage import Need, Stage
from dasksr.stages.values import DIM, SIGN_RADIUS, lowest_for, residual_of

#: In the source's pixels: how far stand-ins are grown into a gap.
_FILL = 6
#: The fewest iterations of back-projection. More gain little on a clean source, and raise the noise
#: of a noisy one.
_ITERATIONS = 2
_back_projection = lru_cache(maxsize=16)(BackProjection)


class _Areas(NamedTuple):
    """Each step works on a wider window than the next, on the grid or else on the source."""

    #: On the grid: what is measured, what rounding that looks at, and the first estimate.
    stored: Window
    exact: Window
    estimated: Window
    #: On the source: where the estimate is compared with it, and where it is regressed.
    compared: Window
    regressed: Window
    #: All that is read of the source, and of the guides.
    source: Window
    guides: Window


class Guided(Stage):
    """Classes, alpha, gaps and what is not opaque stay as the model has them."""

    measures = True

    def __init__(
        self,
        source: Image,
        modelled: Image,
        model_halo: int,
        grid: Grid,
        bands: GuideBands,
        degradation: Degradation,
        iterations: int,
    ) -> None:
        """``modelled`` is the model's result on the grid. It is handed its source's pixels."""
        super().__init__(source, source.layout.sized(grid.shape))
        self._modelled = modelled
        self._grid, self._bands, self._transfer = grid, bands, Transfer(grid, degradation)
        self._correction = _back_projection(degradation, max(iterations, _ITERATIONS)).filter
        least, most = sorted((grid.rows.scale, grid.columns.scale))
        #: In the output's pixels: how far what is clipped is given back, and a gap is filled.
        self._refund, self._fill = math.ceil(min(most, 3) * 2), math.ceil(_FILL * most)
        self._measured = (self._transfer.reach + math.ceil(most)) * (1 + self.layout.may_have_gaps)
        rounding = math.ceil((self._measured + flux.CELL + 2 * self._refund) / least) + 1
        reduction = math.ceil(self._transfer.reach / least) + 1
        own = 12 + self._correction.radius + reduction + regression.REACH + _FILL
        #: How much of the source a window needs around it, at most.
        self.halo = rounding + max(model_halo, own)

    def under(self, window: Window) -> Window:
        return self._grid.under(window)

    def _areas(self, index: Index, window: Window) -> _Areas:
        transfer, fine, coarse = self._transfer, self._transfer.fine, self._transfer.coarse
        stored = window.grown(self._measured, fine)
        exact = stored.snapped(flux.CELL, (-flux.CELL_SHIFT,) * 2).grown(2 * self._refund, fine)
        compared = transfer.to_enlarge(exact).grown(self._correction.radius, coarse)
        estimated = transfer.to_reduce(compared)
        regressed = self.under(estimated).grown(regression.REACH + 3, coarse)
        regressed = regressed.snapped(regression.CELL).clipped(coarse)
        own = regressed.grown(_FILL, coarse)
        models = next(self._modelled.leaves(index, exact))[2]
        source = Window(
            *map(min, own[:2], models[:2], strict=True), *map(max, own[2:], models[2:], strict=True)
        )
        guides = transfer.to_reduce(regressed).grown(self._fill, fine)
        return _Areas(stored, exact, estimated, compared, regressed, source, guides)

    def needs(self, index: Index, window: Window) -> list[Need]:
        areas = self._areas(index, window)
        return [(self.source, index, areas.source), *self._bands.needs(index, areas.guides)]

    def make(
        self, index: Index, window: Window, inputs: list[np.ndarray], tally: Tally | None
    ) -> np.ndarray:
        layout, areas = self.layout, self._areas(index, window)
        modelled = self._modelled.pull(index, areas.exact, cut_from(inputs[0], areas.source))
        channels = [c for c in range(layout.channels) if c not in layout.class_channels(index)]
        colors = [c for c in channels if c < layout.color_channels]
        inner = areas.stored.within(areas.exact)
        pixels = modelled[inner.slices].copy("K")
        if colors and inputs[1:]:
            guided = self._guided(index, areas, inputs, np.ma.getdata(modelled), colors)
            for channel, plane, is_kept in guided:
                values = to_samples([plane], inner, layout.dtype, layout.marks)[..., 0]
                target = np.ma.getdata(pixels)[..., channel]
                target[...] = (
                    values if is_kept is None else np.where(is_kept[inner.slices], target, values)
                )
        if tally and min(tally.window.shape) > 0:
            recorded = inputs[0][tally.window.within(areas.source).slices]
            measured = [c for c in channels if c < layout.channels - (layout.alpha == "mask")]
            tally.add([self._residual(recorded, tally.window, pixels, areas.stored, measured)])
        return pixels[window.within(areas.stored).slices]

    def _guided(
        self,
        index: Index,
        areas: _Areas,
        inputs: list[np.ndarray],
        modelled: np.ndarray,
        channels: list[int],
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
        """Each channel over the exact window, and where the model's values are to be kept."""
        layout, transfer, dtype = self.layout, self._transfer, working_type(self.layout.dtype)
        bands, missing = self._bands.planes(index, areas.guides, inputs[1:])
        if missing.all():
            return
        reduce = transfer.reducing(areas.guides, areas.regressed)
        enlarge = transfer.enlarging(areas.regressed, areas.estimated)
        fine_part = areas.estimated.within(areas.guides).slices
        details, extras, has_holes = [], [], missing.any()
        for band in bands:
            band = fill_invalid(band, missing, self._fill)
            details.append(fine_detail(reduced := reduce(band)))
            extra = as_plane(band[fine_part] - enlarge(reduced), dtype)
            extras.append(np.where(missing[fine_part], 0, extra) if has_holes else extra)
        unguided = reduce(missing.astype(np.float32)) > 0.2 if has_holes else False

        regressed = areas.regressed.within(areas.source).slices
        nearest = np.ix_(
            self._grid.rows.nearest(areas.exact.slices[0]) - areas.source.top,
            self._grid.columns.nearest(areas.exact.slices[1]) - areas.source.left,
        )
        spread, spread_exact = (
            Spread(
                self._grid.rows.centres(a.slices[0]),
                self._grid.columns.centres(a.slices[1]),
                areas.regressed[:2],
            )
            for a in (areas.estimated, areas.exact)
        )
        compare = transfer.reducing(areas.estimated, areas.compared)
        correct = transfer.enlarging(areas.compared, areas.exact)
        unseen, fitted = self._unseen(inputs[0]), None
        for channel in channels:
            gaps = unseen[..., channel]
            plane = fill_invalid(np.ma.getdata(inputs[0])[..., channel], gaps, _FILL)
            plane = plane.clip(*layout.limits) if layout.clip_range else plane
            unknown = gaps[regressed] | unguided
            if not (fitted and np.array_equal(fitted.unknown, unknown)):
                fitted = Regression(details, unknown)
            slopes, trust = fitted.fit(fine_detail(plane[regressed]))
            estimate = as_plane(enlarge(plane[regressed]), dtype)
            for slope, extra in zip(slopes, extras, strict=True):
                spread.add(slope, extra, estimate)
            error = plane[areas.compared.within(areas.source).slices] - compare(estimate)
            change = as_plane(correct(self._correction(error)), dtype)
            change += estimate[areas.exact.within(areas.estimated).slices]

            result, is_kept = modelled[..., channel].astype(dtype, order="C"), None
            if has_holes or gaps.any():
                is_kept = gaps[nearest] | missing[areas.exact.within(areas.guides).slices]
                np.copyto(result, plane[nearest], where=gaps[nearest])
                np.copyto(change, result, where=is_kept)
            change -= result
            spread_exact.add(trust, change, result)
            limits: Any = lowest_for(layout, plane, SIGN_RADIUS, nearest), layout.limits[1]
            flux.confine(result, limits[0], limits[1], 1, self._refund)
            if layout.dtype.kind != "f":
                flux.steer_rounding(
                    result, areas.exact[:2], DIM if layout.joins_colors() else np.inf
                )
            elif not (is_finite := np.isfinite(result)).all():  # Sums overflow near 3e38.
                is_kept = ~is_finite if is_kept is None else is_kept | ~is_finite
            yield channel, result, is_kept

    def _unseen(self, pixels: np.ndarray) -> np.ndarray:
        layout = self.layout
        gaps = layout.gaps(pixels) if layout.may_have_gaps else np.zeros_like(pixels, bool)
        if layout.has_alpha:
            opaque = min(layout.opaque, (layout.valid_range or (0, np.inf))[1])
            gaps |= np.ma.getdata(pixels)[..., -1:] < opaque
        return gaps

    def _residual(
        self,
        recorded: np.ndarray,
        at: Window,
        pixels: np.ndarray,
        place: Window,
        channels: list[int],
    ) -> Residual:
        layout, total, reduce = self.layout, Residual(), self._transfer.reducing(place, at)
        unseen, gaps = (
            layout.gaps(p) if layout.may_have_gaps else None for p in (recorded, pixels)
        )
        recorded, pixels = np.ma.getdata(recorded), np.ma.getdata(pixels)
        for c in channels:
            plane, own = pixels[..., c], None if unseen is None else unseen[..., c : c + 1]
            if gaps is not None:
                plane = fill_invalid(plane, gaps[..., c], self._measured // 2)
            total += residual_of(layout, recorded, range(c, c + 1), reduce(plane)[..., None], own)
        return total
