"""Georeferenced tiles as one image, so that each takes its halo from its neighbours."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product

import numpy as np

from dasksr import formats
from dasksr.core.errors import DasksrError, InputError
from dasksr.core.grid import Place
from dasksr.core.image import Image, Reader
from dasksr.core.layout import Index, Layout
from dasksr.core.location import Location
from dasksr.core.metadata import geo
from dasksr.core.options import Options
from dasksr.core.pieces import fetching
from dasksr.core.window import Window
from dasksr.models import Model
from dasksr.stages import meaning, places
from dasksr.stages.opening import open_source
from dasksr.stages.stage import Unread
from dasksr.stages.upscaled import Upscaled


class Mosaic:
    """Where each tile lies in the rectangle around them all. Only their headers are read."""

    def __init__(self, sources: Iterable[Location], model: Model, options: Options) -> None:
        self._options = options
        windows = _lay_out(sources, options)
        corners = np.array(list(windows.values()))
        around = Window(*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist())
        self.bounds = around.within(around)
        self.windows = {source: window.within(around) for source, window in windows.items()}
        #: The tiles that reach into each square of this side.
        self._side, self._squares = int((corners[:, 2:] - corners[:, :2]).max()), defaultdict(list)
        for source, window in self.windows.items():
            for square in self._squares_of(window):
                self._squares[square].append(source)
        self.classes: dict = {}
        whole = _Joined(self, next(iter(windows)), 0)
        if options.labels is None:
            # Judge all tiles together. If two got different verdicts, their join would show.
            judged = meaning.with_classes(whole)
            self.classes = {
                name: getattr(judged, name) for name in ("labels", "class_bands", "band_axis")
            }
        enlarged = Upscaled(whole, model, options)
        #: With a PSF: measured once for all too.
        self._halo, self.spectra = enlarged.halo, enlarged.optics.spectra if enlarged.optics else {}

    def _squares_of(self, window: Window) -> Iterable[tuple[int, int]]:
        top, left, bottom, right = window.snapped(self._side).reduced(self._side)
        return product(range(top, bottom), range(left, right))

    def tiles_in(self, area: Window) -> dict[Location, Window]:
        found = (s for square in self._squares_of(area) for s in self._squares.get(square, ()))
        windows = {source: self.windows[source] for source in sorted(found, key=str)}
        return {s: window for s, window in windows.items() if min(window.clipped(area).shape) > 0}

    def neighbours(self, source: Location, halo: int) -> dict[Location, Window]:
        return self.tiles_in(self.windows[source].grown(halo, self.bounds))

    def record(self, source: Location) -> object:
        """All that a tile's output takes from the others, but for their pixels."""
        if source not in self.windows:
            return None
        around = self.neighbours(source, self._halo)
        shared = self.classes | ({"spectra": [*self.spectra.items()]} if self.spectra else {})
        return self.bounds.shape, shared, [(str(s), at) for s, at in around.items()]

    def open(self, source: Location) -> Image:
        return open_source(source, self._options, judges=False)

    def around(self, source: Location) -> Image:
        """The mosaic, with the metadata of this tile and its focus on it."""
        if source not in self.windows:  # It could not be read, and now says why.
            self.open(source)
            raise InputError(f"{source}: could not be read when the mosaic was laid out")
        return _Joined(self, source, self._halo)


class _Joined(Unread):
    """Where no tile lies, pixels are masked. Where tiles overlap, the one in focus wins."""

    def __init__(self, mosaic: Mosaic, source: Location, halo: int) -> None:
        self._mosaic, self._source, own = mosaic, source, mosaic.open(source)
        layout = own.layout.sized(mosaic.bounds.shape)
        super().__init__(replace(layout, is_masked=True, **mosaic.classes), own.name)
        self.format_name, self.metadata, self.focus = (
            own.format_name,
            own.metadata,
            mosaic.windows[source],
        )
        self.may_hold_classes = own.may_hold_classes
        self.files = (
            *own.files,
            *(s.absolute() for s in mosaic.neighbours(source, halo) if s != source),
        )

    def __getstate__(self) -> dict:
        return vars(self) | {"_mosaic": None}  # Workers are sent its pixels.

    @contextmanager
    def open(self) -> Iterator[Reader]:
        opened: dict[Location, Image] = {}
        with fetching() as fetch:

            def read(index: Index, window: Window) -> np.ndarray:
                pixels = np.ma.masked_array(self.layout.blank(window.shape), True)
                tiles = self._mosaic.tiles_in(window)
                for source in sorted(tiles, key=lambda source: source == self._source):
                    tile = opened.get(source) or opened.setdefault(
                        source, self._mosaic.open(source)
                    )
                    part = tiles[source].clipped(window)
                    values = fetch(tile, index, part.within(tiles[source]))
                    target = pixels[part.within(window).slices]
                    taken = (
                        np.broadcast_to(True, values.shape)
                        if source == self._source
                        else ~tile.layout.gaps(values)
                    )
                    np.copyto(target.data, values, where=taken)
                    np.ma.getmaskarray(target)[taken] = False
                return pixels

            yield read


def _lay_out(sources: Iterable[Location], options: Options) -> dict[Location, Window]:
    """On the first tile's pixels. A file that cannot be read is left for its own job to report."""
    windows: dict[Location, Window] = {}
    first: tuple[Image, Place] | None = None
    systems = set()
    for source in sources:
        image = None
        with suppress(DasksrError):
            image = formats.open_declared(source, options)
        if image is None:
            continue
        # Reading a coordinate system is slow, so each way of stating one is read once.
        system = repr(
            (
                geo.system_of(image.metadata.geo_tags),
                image.metadata.zarr_attributes.get(places.SYSTEM),
            )
        )
        transform = places.transform_of(image)
        if not transform:
            raise InputError(
                f"{source}: has no geotransform, so it has no place in the mosaic; "
                "give a pattern that leaves it out, or leave out --mosaic"
            )
        if system in systems:
            place = Place(image.layout.bounds.shape, transform, None)
        else:
            place = places.place_of(image, "a mosaic")
            systems.add(system)
        first = first or (image, place)
        places.check_same_system(source, place.crs, first[0].name, first[1].crs)
        if _kind(image.layout) != _kind(first[0].layout):
            raise InputError(
                f"{source}: has other bands or another dtype than {first[0].name}; "
                "give them separate runs"
            )
        spans = first[1].spans_of(place)
        if not spans or any(span.scale != 1 or span.start % 1 for span in spans):
            raise InputError(
                f"{source}: is not on the grid of {first[0].name}; warp the tiles to one grid, "
                "or leave out --mosaic"
            )
        windows[source] = Window.covering(place.shape).moved(*(int(span.start) for span in spans))
    if not windows:
        raise InputError("none of the mosaic's tiles can be read")
    return windows


def _kind(layout: Layout) -> object:
    return layout.frames, layout.channels, layout.dtype.name
