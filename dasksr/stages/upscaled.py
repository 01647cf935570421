"""The enlarged image. Every interface pulls its pixels from here."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.grid import Grid
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.options import Options
from dasksr.core.residual import Residual, Tally
from dasksr.core.window import Window
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS
from dasksr.models import Model
from dasksr.stages.stage import Cropped, Need, Stage
from dasksr.stages.tile import Recipe, upscale_block
from dasksr.version import __version__

#: The most bytes of output that a tile of the default size makes.
_TILE_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class Report:
    """What a run did."""

    #: The shape of the output.
    shape: tuple[int, ...]
    model: str
    ibp_iterations: int
    #: The root mean square of input minus degraded output, in the input's units.
    back_projection_error: float
    #: Metadata of the source that the output lacks, in words.
    dropped: tuple[str, ...] = ()
    #: Whether the values were taken for classes, and repeated instead of modelled.
    labels: bool = False
    #: If only some bands were: their numbers, from 1.
    class_bands: tuple[int, ...] = ()

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> "Report":
        plain: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
        return cls(**plain)


class Modelled(Stage):
    """One run of a model, at its own scale."""

    def __init__(self, source: Image, recipe: Recipe) -> None:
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
        tally = tally and Tally(self.under(tally.window), tally.residuals)
        pixels = upscale_block(self.recipe, inputs[0], place, index, core, tally)
        return pixels[window.within(core.scaled(self._scale)).slices]


class Upscaled(Stage):
    """``source`` enlarged by ``model``. Nothing is computed until a window is pulled."""

    def __init__(self, source: Image, model: Model, options: Options) -> None:
        self.original, self.model, self.options = source, model, options
        scale, bounds = model.scale, source.layout.bounds
        self.area = _area(source, options)
        self.counts = iteration_counts(model, options)
        self._crops: list[tuple[Window, Any]] = [(self.area.scaled(scale), None)]
        self.tile = self.default_tile(cores=1)
        software = f"dasksr {__version__}, {model!r}" + ", nearest neighbour" * source.layout.labels
        metadata = source.metadata.enlarged(
            Grid.covering(bounds.shape, scale).cut(self.area.scaled(scale)), software
        )
        labels = {
            name: Upscaled(image, model, Options(region=options.region))
            for name, image in metadata.label_images.items()
        }
        pixels = self._stages()
        super().__init__(pixels, pixels.layout, replace(metadata, label_images=labels))

    def _stages(self) -> Image:
        recipe = Recipe(self.model, self.original.layout, self.tile, self.counts)
        #: How much of the original a window needs around it.
        self.halo = recipe.halo
        image: Image = Modelled(self.original, recipe)
        for area, frames in self._crops:
            image = Cropped(image, area, frames)
        return image

    def _with(self, **changes: Any) -> Self:
        other = copy(self)
        vars(other).update(changes)
        other.source = other._stages()
        other.layout = replace(self.layout, shape=other.source.layout.shape)
        return other

    def default_tile(self, cores: int) -> int:
        """Large tiles waste little on halos. They shrink to bound memory and to use every core."""
        if self.options.tile:
            return self.options.tile
        side, layout = 512, self.original.layout
        pixel_bytes = self.model.scale**2 * max(8, layout.channels * layout.dtype.itemsize)
        area = math.prod(layout.frames) * math.prod(self.area.shape)
        while side > 128 and (side**2 * pixel_bytes > _TILE_BYTES or side**2 * (cores - 1) >= area):
            side //= 2
        return side

    def tiled(self, tile: int) -> Self:
        """With the model run on windows of this side, which changes no pixel."""
        return self._with(tile=tile)

    def cropped(self, area: Window, frames: list[np.ndarray]) -> Self:
        """Only for its pixels: the metadata stays that of the whole."""
        return self._with(_crops=[*self._crops, (area, frames)], area=self.in_original(area))

    @property
    def needs_survey(self) -> bool:
        return len(self.counts) > 1

    def settled(self, survey: list[Residual]) -> Self:
        """With the fewest iterations that are within the tolerance, or else the best."""
        errors = [max(residual.rms, self.options.ibp_tolerance or 0) for residual in survey]
        return self._with(counts=[errors.index(min(errors))])

    def in_original(self, window: Window) -> Window:
        image: Image = self
        while image is not self.original and isinstance(image, Stage):
            window, image = image.under(window), image.source
        return window

    def report(self, residuals: list[Residual]) -> Report:
        layout, count = self.layout, int(self.counts[-1])
        bands = tuple(band + 1 for band in layout.class_bands)
        return Report(
            layout.shape, repr(self.model), count, residuals[-1].rms, (), layout.labels, bands
        )


def iteration_counts(model: Model, options: Options) -> Sequence[int]:
    """Of back-projection. With a tolerance there are several, until a survey has settled it."""
    most = options.ibp_iterations
    if options.ibp_tolerance is None:
        return [model.ibp_iterations if most is None else most]
    return range(1 + (DEFAULT_ITERATIONS if most is None else most))


def _area(source: Image, options: Options) -> Window:
    """The part to enlarge. Halos reach outside it, so its pixels are those of a full run."""
    bounds = source.layout.bounds
    if not options.region:
        return bounds
    left, top, width, height = options.region
    if (area := Window(top, left, top + height, left + width)).clipped(bounds) != area:
        size = f"{bounds.right} x {bounds.bottom}"
        raise InputError(f"{source.name}: the region reaches outside its {size} pixels")
    if source.metadata.pages:
        raise InputError(f"{source.name}: its pages differ, so one region cannot serve them all")
    return area
