"""The enlarged image. Every interface pulls its pixels from here."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.grid import Grid
from dasksr.core.image import ArrayImage, Image, dimensions_in_words
from dasksr.core.layout import Index
from dasksr.core.metadata import geo
from dasksr.core.metadata.depth import deepened
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.core.residual import Residual
from dasksr.core.window import Window
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS
from dasksr.models import CONTROL_NAMES, Model
from dasksr.stages.convert import MaskedImage
from dasksr.stages.depth import Deepened, brick_of
from dasksr.stages.enlarging import Route, enlarged
from dasksr.stages.guide_bands import GuideBands
from dasksr.stages.guided import Guided
from dasksr.stages.optics import Optics, Spectra
from dasksr.stages.stage import Cropped, Stage, Unread
from dasksr.stages.target import depth_axis, guided_grid, like_of, plan_grid
from dasksr.version import __version__

#: The most bytes of output that a tile of the default size makes.
_TILE_BYTES = 32 * 1024**2
_BRICK_PLANES = 128
#: At a scale that is not the model's own, a survey must enlarge the image again for each number of
#: iterations. So it tries only these numbers.
_FEW_COUNTS = (0, 1, 2, 3, 5, 8, 13, 20, 40)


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
    #: The output's size in words: as displayed, and width first.
    dimensions: str = ""

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> Report:
        plain: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
        return cls(**plain)


class Upscaled(Stage):
    """``source`` enlarged by ``model``. Nothing is computed until a window is pulled."""

    def __init__(
        self, source: Image, model: Model, options: Options, spectra: Spectra | None = None
    ) -> None:
        """With a PSF, a sample of the source is read, unless its ``spectra`` are given."""
        self._grid, window = plan_grid(source, options, model.scale)
        #: Where its pixels lie on the original's.
        self.grid = self._grid.cut(window)
        if window.clipped(Window.covering(self._grid.shape)) != window:
            source = _able_to_mark(source)
        self.original, self.options, self._family = source, options, model
        #: Which axis of an `Index` gains planes, if any.
        self.depth_axis = depth_axis(source) if self.grid.depth else None
        self.counts = iteration_counts(model, options)
        self._route = Route.to(
            self._grid, model, source.layout.labels, self.counts, bool(options.psf)
        )
        if options.psf and self._route.passes:
            optics = Optics(source, self._route.passes[0], self._grid, options)
            optics = optics.knowing(optics.measure(source) if spectra is None else spectra)
            self._route = self._route._replace(optics=optics)
        if self.needs_survey and not (
            len(self._route.passes) == 1 and self._route.ends_on(self._grid)
        ):
            self.counts = [n for n in self.counts if n in _FEW_COUNTS or n == self.counts[-1]]
        self.model = (*self._route.passes, model)[0]
        #: The most that its planes are enlarged on their way, and the least that they end up so.
        self.gain = max(
            self._route.gain, math.ceil(max(self.grid.rows.scale, self.grid.columns.scale))
        )
        self.scale = min(self.grid.rows.scale, self.grid.columns.scale)
        self.guides = () if source.layout.labels else options.guide
        self._crops: list[tuple[Window, Any]] = [(window, None)]
        planes = self.grid.depth.length if self.grid.depth else 0
        self._bricks: Sequence[int] = [*range(0, planes, _BRICK_PLANES), planes]
        self.tile = self.default_tile(cores=1)
        pixels = self._stages()
        super().__init__(pixels, pixels.layout, self._metadata())
        self.files = (*self.files, *(file for guide in options.guide for file in guide.files))

    @property
    def models_in_words(self) -> str:
        return ", then ".join(map(repr, self._route.passes)) or (
            self.model.name if self.model.name in CONTROL_NAMES else repr(self.model)
        )

    def _metadata(self) -> Metadata:
        source, grid, options = self.original, self.grid, self.options
        software = (
            f"dasksr {__version__}, {self.models_in_words}"
            + ", nearest neighbour" * source.layout.labels
            + f", PSF {options.psf}" * bool(self.optics)
            + ", guided" * bool(self.guides)
        )
        if focus := source.focus:
            spans = zip((grid.rows, grid.columns), focus[:2], focus.shape, strict=True)
            rows, columns = (
                s._replace(start=s.start - at, source_length=n).tidied() for s, at, n in spans
            )
            grid = Grid(rows, columns, grid.depth)
        metadata = source.metadata.enlarged(grid, software)
        metadata = deepened(metadata, grid.depth) if grid.depth else metadata
        if (like := like_of(source, options)) and metadata.is_georeferenced:
            metadata = replace(
                metadata, geo_tags=geo.with_transform(metadata.geo_tags, like.transform)
            )
        labels = {name: self._along(image) for name, image in metadata.label_images.items()}
        return replace(metadata, label_images=labels)

    def _along(self, labels: Image) -> Upscaled:
        """A label image of the original, on the same grid."""
        other, axis = copy(self), depth_axis(labels)
        depth = self.grid.depth
        is_as_deep = (
            depth and axis is not None and labels.layout.frames[axis] == depth.source_length
        )
        other.original, other.depth_axis = labels, axis if is_as_deep else None
        other.grid = self.grid._replace(depth=depth if is_as_deep else None)
        other._route, other.counts, other.guides = Route([], "nearest"), [0], ()
        Stage.__init__(other, pixels := other._stages(), pixels.layout, other._metadata())
        return other

    def _stages(self) -> Image:
        image, margin, is_only_deepened = self.original, 0, False
        if (span := self.grid.depth) and self.depth_axis is not None:
            # The error, and so a tolerance, concerns the last enlargement on a pixel's way.
            is_only_deepened = not self._route.passes and self._route.ends_on(self._grid)
            has_tolerance = self.options.ibp_tolerance is not None
            counts = [0] if has_tolerance and not is_only_deepened else self.counts
            image = Deepened(
                image, self.depth_axis, span, self._family, counts, self._bricks, is_only_deepened
            )
            margin = image.halo
        if self.guides:
            image = self._guided()
            halo = image.halo
        elif is_only_deepened:
            halo = 0
        else:
            image, halo = enlarged(image, self._grid, self._route, self.tile, self.counts)
        #: How much of the original a window needs around it, and how many planes to each side.
        self.halo, self.depth_halo = halo + margin, margin
        for area, frames in self._crops:
            image = Cropped(image, area, frames)
        return image

    def _guided(self) -> Guided:
        source, grid, route = self.original, self._grid, self._route.suiting(self.counts)
        bands = GuideBands(source, self.guides, guided_grid(source, self.options)[1])
        modelled, halo = route.stages(Unread(source.layout), grid, self.tile, self.counts)
        degradation = (self.optics or self.model).degradation
        return Guided(source, modelled, halo, grid, bands, degradation, self.counts[-1])

    def unguided(self) -> Self:
        """On the same grid."""
        return self._with(guides=())

    def _with(self, **changes: Any) -> Self:
        other = copy(self)
        vars(other).update(changes)
        other.source = other._stages()
        other.layout = replace(self.layout, shape=other.source.layout.shape)
        return other

    def make(
        self, _index: Index, _window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        return np.ma.getdata(inputs[0])

    def default_tile(self, cores: int) -> int:
        """Large tiles waste little on halos. They shrink to bound memory and to use every core."""
        if self.options.tile:
            return self.options.tile
        side, layout = 256 if self.grid.depth else 512, self.original.layout
        pixel_bytes = self.gain**2 * max(8, layout.channels * layout.dtype.itemsize)
        area = math.prod(layout.frames) * math.prod(self.grid.shape) / self.scale**2
        is_plain = len(self._route.passes) == 1 and not (self.grid.depth or self.guides)
        if is_plain and self.model.upscaler.is_lean and area >= 16 * cores * 1024**2:
            side = 1024  # Python's work for each tile holds the GIL, and so limits many cores.
        while side > 128 and side**2 * (cores - 1) >= area:
            side //= 2
        while side > (128 if self.gain <= 16 else 32) and side**2 * pixel_bytes > _TILE_BYTES:
            side //= 2
        return side

    def tiled(self, tile: int, bricks: Sequence[int] | None = None) -> Self:
        """With the model run on windows of this side, and bricks that meet at these planes.

        Neither changes a pixel.
        """
        return self._with(tile=tile, _bricks=bricks or self._bricks)

    def planes_made_with(self, index: Index) -> int:
        """How many planes are computed at once, when this one is pulled."""
        axis = self.depth_axis
        return 1 if axis is None else len(brick_of(index[axis], self._bricks))

    def cropped(self, area: Window, frames: list[np.ndarray]) -> Self:
        """Only for its pixels: the metadata stays that of the whole."""
        return self._with(_crops=[*self._crops, (area, frames)], grid=self.grid.cut(area))

    @property
    def optics(self) -> Optics | None:
        return self._route.optics

    def measured(self, patches: list[Any]) -> Self:
        """With the filters for a sample that was read elsewhere, as a Dask array's is."""
        assert self.optics
        optics = self.optics.knowing(self.optics.fit(patches))
        return self._with(_route=self._route._replace(optics=optics))

    @property
    def needs_survey(self) -> bool:
        return len(self.counts) > 1

    def settled(self, survey: list[Residual]) -> Self:
        """With the fewest iterations that are within the tolerance, or else the best."""
        errors = [max(residual.rms, self.options.ibp_tolerance or 0) for residual in survey]
        return self._with(counts=[self.counts[errors.index(min(errors))]])

    def report(self, residuals: list[Residual]) -> Report:
        layout, count, error = self.layout, int(self.counts[-1]), residuals[-1].rms
        bands = tuple(band + 1 for band in layout.class_bands)
        model, size = self.models_in_words, dimensions_in_words(self)
        return Report(layout.shape, model, count, error, (), layout.labels, bands, size)


def iteration_counts(model: Model, options: Options) -> Sequence[int]:
    """The numbers of back-projection iterations. A tolerance gives several, for a survey to try."""
    most = options.ibp_iterations
    if options.ibp_tolerance is None:
        # With a user's PSF, back-projection would bring back the noise that the filter held down.
        usual = 0 if options.psf else model.ibp_iterations
        return [usual if most is None else most]
    return range(1 + (DEFAULT_ITERATIONS if most is None else most))


def _able_to_mark(source: Image) -> Image:
    """Another raster may reach beyond the source, and those pixels must be missing."""
    layout = source.layout
    if layout.nodata is not None or layout.alpha or layout.is_masked:
        return source
    if layout.dtype.kind == "f":
        return Stage(source, replace(layout, nodata=math.nan))
    if isinstance(source, ArrayImage):
        raise InputError("array: covers only a part of like or guide; give nodata to mark the rest")
    return MaskedImage(source)
