"""Going between a source's grid and any finer one, window by window."""

import math
from collections.abc import Callable

import numpy as np

from dasksr.core.grid import Grid, Span
from dasksr.core.window import Window
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.regridding import Resampler
from dasksr.imaging.resampling import cubic, lanczos, lanczos3

Move = Callable[[np.ndarray], np.ndarray]


class Transfer:
    """Windows are *coarse* on the source, and *fine* on the grid."""

    def __init__(self, grid: Grid, degradation: Degradation) -> None:
        self._grid, self._degradation, self._scale = grid, degradation, degradation.scale
        spans = grid.rows, grid.columns
        self.coarse = Window.covering(tuple(span.source_length for span in spans))
        self.fine = Window.covering(grid.shape)
        self._is_aligned = all(s.scale == self._scale and s.is_whole for s in spans)
        # Bicubic reduction exists at any scale. Another PSF is applied on the grid of its own.
        is_direct = degradation.psf == "bicubic" and not self._is_aligned
        self._step, self._blur = (1, 0) if is_direct else (self._scale, degradation.radius)
        back = (
            Span(self._step / s.scale, -s.start * s.scale, s.source_length * self._step, s.length)
            for s in spans
        )
        self._back = Resampler(*((cubic, 2) if is_direct else (lanczos3, 3)), Grid(*back))
        self._margin = 0 if self._is_aligned else self._back.reach + 1
        self._interpolate, self._forth = lanczos(self._scale), Resampler(lanczos3, 3, grid)
        #: In fine pixels: how far a reduction looks beyond what lies over its window.
        self.reach = math.ceil(self._blur * max(span.scale for span in spans)) + self._margin

    def to_reduce(self, coarse: Window) -> Window:
        return self._grid.over(coarse.grown(self._blur, self.coarse)).grown(self._margin, self.fine)

    def to_enlarge(self, fine: Window) -> Window:
        return self._grid.under(fine).grown(self._forth.reach + 1, self.coarse)

    def reducing(self, place: Window, coarse: Window) -> Move:
        """From a plane that lies at the fine window ``place``."""
        around = coarse.grown(self._blur, self.coarse)
        wanted, inner = around.scaled(self._step), coarse.within(around).slices
        if self._is_aligned:
            return lambda plane: self._degradation(plane[wanted.within(place).slices])[inner]
        resample = self._back.taking(place, wanted)
        if self._step == 1:
            return resample
        return lambda plane: self._degradation(resample(plane))[inner]

    def enlarging(self, place: Window, fine: Window) -> Move:
        """By Lanczos, from a plane that lies at the coarse window ``place``."""
        if not self._is_aligned:
            return self._forth.taking(place, fine)
        whole = fine.snapped(self._scale)
        wanted = whole.reduced(self._scale).within(place)
        return lambda plane: self._interpolate(plane, wanted)[fine.within(whole).slices]
