"""The stages that take a plane to its new grid: runs of a model, and then one resampling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dasksr.core.grid import Grid, Span
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.pieces import cut_from
from dasksr.core.residual import Residual, Tally
from dasksr.core.window import Window
from dasksr.imaging.regridding import Resampler
from dasksr.imaging.resampling import cubic, each_band
from dasksr.imaging.validity import fill_invalid
from dasksr.models import CONTROL_NAMES, Model, passes_to
from dasksr.stages.optics import Optics
from dasksr.stages.resampled import Resampled
from dasksr.stages.stage import Need, Stage, Unread
from dasksr.stages.tile import Recipe, upscale_block
from dasksr.stages.values import residual_of


class Route(NamedTuple):
    """How a plane gets to a grid."""

    passes: list[Model]
    #: What resamples the last pass's result, if that is not on the grid yet.
    kernel: str
    #: A plain interpolation, which needs its passes only for back-projection.
    control: str | None = None
    #: The user's PSF, which concerns only the first pass.
    optics: Optics | None = None

    @classmethod
    def to(
        cls, grid: Grid, model: Model, repeats: bool, counts: Sequence[int], has_psf: bool = False
    ) -> Route:
        """``repeats`` is for classes."""
        most = max(grid.rows.scale, grid.columns.scale)
        if repeats or (most == 1 and grid.is_whole and not has_psf):
            return cls([], "nearest")
        control = model.name if model.name in CONTROL_NAMES and not has_psf else None
        return cls(passes_to(max(most, 2), model), "lanczos", control).suiting(counts)

    def suiting(self, counts: Sequence[int]) -> Route:
        """For these numbers of back-projection iterations."""
        return Route([], self.control) if self.control and not any(counts) else self

    @property
    def gain(self) -> int:
        return math.prod(model.scale for model in self.passes)

    def stages(
        self, source: Image, grid: Grid, tile: int, counts: Sequence[int]
    ) -> tuple[Image, int]:
        """The image on the grid, and how much of the source a window of it needs around it."""
        image, halo, gain = source, 0.0, 1
        for model in self.passes:
            is_first = image is source
            recipe = Recipe(
                model.on(model.device.suiting(source.layout.dtype)),
                source.layout,
                tile if is_first else max(tile, 256),
                counts if is_first else counts[-1:],
                self.optics if is_first else None,
            )
            image, halo, gain = (
                Modelled(image, recipe, is_first),
                halo + recipe.halo / gain + (not is_first),
                gain * model.scale,
            )
        if not self.ends_on(grid):
            image = Resampled(
                image, Grid(grid.rows.refined(gain), grid.columns.refined(gain)), self.kernel
            )
            halo += image.halo / gain + 1
        return image, math.ceil(halo)

    def ends_on(self, grid: Grid) -> bool:
        return all(span.scale == self.gain and span.is_whole for span in (grid.rows, grid.columns))


def enlarged(
    source: Image, grid: Grid, route: Route, tile: int, counts: Sequence[int]
) -> tuple[Image, int]:
    """As :meth:`Route.stages`, and such that a tally gets the error of the output itself."""
    route = route.suiting(counts)
    is_plain = len(route.passes) == 1 and route.ends_on(grid) and not route.control
    # The PSF of a trained model is known only at its own scale, and a user's is sampled there.
    is_trained = any(model.degradation.psf != "bicubic" for model in route.passes)
    if is_plain or is_trained or route.optics or source.layout.labels:
        return route.stages(source, grid, tile, counts)
    image = Measured(source, grid, route, tile, counts)
    return image, image.halo


class Modelled(Stage):
    """One run of a model, at its own scale."""

    def __init__(self, source: Image, recipe: Recipe, measures: bool) -> None:
        self.measures = measures
        self.recipe, self._scale = recipe, recipe.model.scale
        super().__init__(source, source.layout.scaled(self._scale))

    def under(self, window: Window) -> Window:
        return window.reduced(self._scale)

    def _areas(self, window: Window) -> tuple[Window, Window]:
        """The source's pixels that a window touches, and those with their halo."""
        core = self.under(window.snapped(self._scale))
        return core, core.grown(self.recipe.halo, self.source.layout.bounds)

    def needs(self, index: Index, window: Window) -> list[Need]:
        return [(self.source, index, self._areas(window)[1])]

    def make(
        self, index: Index, window: Window, inputs: list[np.ndarray], tally: Tally | None
    ) -> np.ndarray:
        core, place = self._areas(window)
        pixels = upscale_block(self.recipe, inputs[0], place, index, core, tally)
        return pixels[window.within(core.scaled(self._scale)).slices]


class Measured(Stage):
    """Takes a route, and reduces its result by bicubic again to compare that with the source."""

    measures = True

    def __init__(
        self, source: Image, grid: Grid, route: Route, tile: int, counts: Sequence[int]
    ) -> None:
        super().__init__(source, source.layout.sized(grid.shape))
        routes = [route.suiting([n]).stages(Unread(source.layout), grid, tile, [n]) for n in counts]
        #: One for each number of iterations.
        self._results, self._grid = [image for image, _ in routes], grid
        back = (
            Span(1 / s.scale, -s.start * s.scale, s.source_length, s.length) for s in grid[:2] if s
        )
        self._reducer = Resampler(cubic, 2, Grid(*back))
        self._margin = self._reducer.reach * (1 + self.layout.may_have_gaps) + 1
        self.halo = (
            max(halo for _, halo in routes)
            + math.ceil(self._margin / min(grid.rows.scale, grid.columns.scale))
            + 1
        )
        self._widest = max(routes, key=lambda pair: pair[1])[0]

    def under(self, window: Window) -> Window:
        return self._grid.under(window)

    def _areas(self, index: Index, window: Window) -> tuple[Window, Window]:
        """The output that reducing a window looks at, and what that needs of the source."""
        around = window.grown(self._margin, self.layout.bounds)
        return around, next(self._widest.leaves(index, around))[2]

    def needs(self, index: Index, window: Window) -> list[Need]:
        return [(self.source, index, self._areas(index, window)[1])]

    def make(
        self, index: Index, window: Window, inputs: list[np.ndarray], tally: Tally | None
    ) -> np.ndarray:
        around, place = self._areas(index, window)
        fetch = cut_from(inputs[0], place)
        if not tally or min(tally.window.shape) <= 0:
            return self._results[-1].pull(index, window, fetch)
        residuals, recorded = [], inputs[0][tally.window.within(place).slices]
        for result in self._results:
            pixels = result.pull(index, around, fetch)
            residuals.append(
                self._residual(index, recorded, pixels, self._reducer.taking(around, tally.window))
            )
        tally.add(residuals)
        return pixels[window.within(around).slices]

    def _residual(
        self, index: Index, recorded: np.ndarray, pixels: np.ndarray, reduce: Any
    ) -> Residual:
        layout, total = self.layout, Residual()
        unseen, gaps = (
            layout.gaps(each) if layout.may_have_gaps else None for each in (recorded, pixels)
        )
        recorded, pixels = np.ma.getdata(recorded), np.ma.getdata(pixels)
        if gaps is not None and gaps.any():
            pixels = each_band(partial(fill_invalid, reach=self._reducer.reach), pixels, gaps)
        for c, plane in enumerate(reduce(pixels)[: layout.channels - (layout.alpha == "mask")]):
            if c not in layout.class_channels(index):
                own = None if unseen is None else unseen[..., c : c + 1]
                total += residual_of(layout, recorded, range(c, c + 1), plane[..., None], own)
        return total
