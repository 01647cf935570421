"""Resampling to any grid, with the rules that a model's tiles keep for gaps, alpha and flux."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dasksr.core.grid import Grid
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.imaging import flux
from dasksr.imaging.extremes import highest_around, lowest_around
from dasksr.imaging.regridding import Resampler
from dasksr.imaging.resampling import KERNELS, as_plane, working_type
from dasksr.imaging.transparency import ratio
from dasksr.imaging.validity import fill_invalid, to_samples
from dasksr.stages.stage import Need, Stage
from dasksr.stages.values import DIM, SIGN_RADIUS, lowest_for

Resample = Callable[[np.ndarray], np.ndarray]


class Resampled(Stage):
    """Classes, masks and gaps take their nearest pixel."""

    def __init__(self, source: Image, grid: Grid, kernel: str) -> None:
        super().__init__(source, source.layout.sized(grid.shape))
        self._grid, self._repeats = grid, kernel == "nearest" or source.layout.labels
        self._resampler = Resampler(*KERNELS[kernel], grid)
        scales = grid.rows.scale, grid.columns.scale
        #: In the source's pixels: how far around alpha stays within its values.
        self._near = math.ceil(max(1, 1 / min(scales)))
        self._smoother = Resampler(_tent, 2.5, grid)
        #: In the output's pixels: how far what is clipped is given back.
        self._refund = math.ceil(min(max(1, *scales), 3) * (2 if self.layout.joins_colors() else 3))
        self._reach = max(self._resampler.reach, self._smoother.reach * self.layout.has_alpha)
        #: How much further a stored value looks, through clipping and rounding.
        self._rounding = math.ceil((flux.CELL + 2 * self._refund) / min(scales))
        margin = (
            self._reach * (1 + self.layout.may_have_gaps) + self._rounding * self.layout.has_alpha
        )
        self._margin = 0 if self._repeats else margin
        #: How far it looks beyond the part of the source that a window lies over.
        self.halo = self._margin + 1 + self._rounding * (not self._repeats)

    def under(self, window: Window) -> Window:
        return self._grid.under(window)

    def _areas(self, window: Window) -> tuple[Window, Any, Window]:
        """What is computed for a window, the source's rows and columns nearest to that, and all
        that is needed of the source."""
        if not self._repeats:
            cells = window.snapped(flux.CELL, (-flux.CELL_SHIFT,) * 2)
            window = cells.grown(2 * self._refund, self.layout.bounds)
        rows, columns = (
            self._grid.rows.nearest(window.slices[0]),
            self._grid.columns.nearest(window.slices[1]),
        )
        nearest = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        place = nearest.grown(self._margin, self.source.layout.bounds)
        return window, np.ix_(rows - place.top, columns - place.left), place

    def needs(self, index: Index, window: Window) -> list[Need]:
        return [(self.source, index, self._areas(window)[2])]

    def make(
        self, index: Index, window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        layout, (exact, nearest, place) = self.layout, self._areas(window)
        rows, columns = window.within(exact).slices
        own = nearest[0][rows], nearest[1][:, columns]
        repeated = {
            *layout.class_channels(index),
            *[layout.channels - 1] * (layout.alpha == "mask"),
        }
        channels = [] if self._repeats else [c for c in range(layout.channels) if c not in repeated]
        if not channels:
            return inputs[0][own]
        pixels, resample = np.ma.getdata(inputs[0]), self._resampler.taking(place, exact)
        gaps = (
            layout.gaps(inputs[0])
            if layout.may_have_gaps
            else np.zeros((1, 1, layout.channels), bool)
        )

        def filled(channel: int) -> np.ndarray:
            plane = pixels[..., channel]
            if gaps[..., channel].any():
                plane = fill_invalid(plane, gaps[..., channel], self._reach)
            return (
                plane.clip(*layout.limits)
                if layout.clip_range and channel < layout.color_channels
                else plane
            )

        def rounded(plane: np.ndarray, low: Any, high: Any) -> np.ndarray:
            flux.confine(plane, low, high, 1, self._refund)
            if layout.dtype.kind != "f":
                flux.steer_rounding(plane, exact[:2], DIM if layout.joins_colors() else np.inf)
            return plane

        colors, area = (
            {c: filled(c) for c in channels if c < layout.color_channels},
            window.within(exact),
        )
        lows = {
            c: lowest_for(layout, p, SIGN_RADIUS * self._near, nearest) for c, p in colors.items()
        }
        is_whole = len(colors) == layout.channels and not (gaps.any() or layout.clip_range)
        exacts = resample(pixels) if is_whole else map(resample, colors.values())  # Spares copies.
        planes = [
            rounded(p, lows[c], layout.limits[1]) for c, p in zip(colors, exacts, strict=True)
        ]
        output = (
            to_samples(planes, area, layout.dtype, layout.marks) if planes else pixels[own][..., :0]
        )
        if layout.has_alpha:
            alpha = as_plane(filled(layout.channels - 1), working_type(layout.dtype))
            low, high = (f(alpha, self._near)[nearest] for f in (lowest_around, highest_around))
            stored = to_samples([rounded(resample(alpha), low, high)], area, layout.dtype, ())
            if layout.alpha == "straight" and planes and alpha.min() != alpha.max():
                smooth = self._smoother.taking(place, exact)
                seen = [_seen(p, alpha, high, resample, smooth) for p in colors.values()]
                seen = [
                    p.clip(lows[c], layout.limits[1]) for c, p in zip(colors, seen, strict=True)
                ]
                radius = self._reach + self._rounding
                is_uneven = (lowest_around(alpha, radius) != highest_around(alpha, radius))[own]
                weighted = to_samples(seen, area, layout.dtype, layout.marks)
                output = np.where(is_uneven[..., None] & (stored > 0), weighted, output)
            output = np.dstack([output, stored])
        if repeated or gaps.any():
            taken = inputs[0][own].copy()
            values, kept = np.ma.getdata(taken), gaps[own] if gaps.any() else gaps[:1, :1]
            for at, channel in enumerate(channels):
                np.copyto(values[..., channel], output[..., at], where=~kept[..., channel])
            return taken
        return output


def _tent(x: np.ndarray) -> np.ndarray:
    return np.maximum(2.5 - np.abs(x), 0)


def _seen(
    color: np.ndarray, alpha: np.ndarray, most: np.ndarray, resample: Resample, smooth: Resample
) -> np.ndarray:
    """Colour that counts by its alpha. Where that is faint, it fades to a mean without ringing."""
    weighted, coverage = color * alpha, resample(alpha)
    divisor = np.maximum(coverage, most / 2)
    mean = ratio(smooth(weighted), smooth(alpha))
    return ratio(resample(weighted) + mean * (divisor - coverage), divisor)
