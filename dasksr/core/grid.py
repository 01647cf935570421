"""Where an output's pixels lie on its source's. All metadata follows this one transform."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dasksr.core.window import Window

#: Positions that differ by less than this share of a pixel are the same.
TOLERANCE = 1e-3


class Span(NamedTuple):
    """Along one axis. Positions count from an outer edge, so a pixel's centre is at a half."""

    #: Output pixels for each of the source's.
    scale: float
    #: The source's position of the output's first edge.
    start: float
    length: int
    source_length: int

    @classmethod
    def covering(cls, source_length: int, scale: float) -> Span:
        """The whole axis, at the nearest scale that gives a whole number of pixels."""
        length = int(source_length * scale + 0.5)
        return cls(length / source_length, 0, length, source_length)

    def tidied(self) -> Span:
        """Without the rounding errors of a scale and a start that are meant to be simple."""
        scale, start = float(self.scale), float(self.start)
        simple = float(Fraction(scale).limit_denominator(100)) or scale
        scale = simple if abs(simple / scale - 1) * self.length < TOLERANCE else scale
        edges = round(start * scale)
        start = edges / scale if abs(edges - start * scale) < TOLERANCE else start
        return self._replace(scale=scale, start=start)

    @property
    def is_whole(self) -> bool:
        return not self.start and abs(self.length - self.source_length * self.scale) < 1

    def to_output(self, position: Any) -> Any:
        return (position - self.start) * self.scale

    def edge(self, position: Any) -> Any:
        """The output's nearest edge. Spans of the source that meet get spans that meet."""
        return np.floor(self.to_output(position) + 0.5 + 1e-9).astype(int).clip(0, self.length)

    def centres(self, pixels: slice | None = None) -> np.ndarray:
        """The source's positions of the centres of output pixels. By default, of all."""
        first, last = (pixels.start, pixels.stop) if pixels else (0, self.length)
        return self.start + (np.arange(first, last) + 0.5) / self.scale

    def nearest(self, pixels: slice | None = None) -> np.ndarray:
        """The source's pixels that those centres lie in."""
        return np.floor(self.centres(pixels) + 1e-9).astype(int).clip(0, self.source_length - 1)

    def under(self, pixels: slice) -> tuple[int, int]:
        """The source's pixels whose centres lie in these. Spans that meet get spans that meet."""
        edges = self.start + np.array([pixels.start, pixels.stop]) / self.scale
        first, last = np.floor(edges + 0.5 - 1e-9).clip(0, self.source_length)
        return int(first), int(last)

    def cut(self, pixels: slice) -> Span:
        start = self.start + pixels.start / self.scale
        return self._replace(start=start, length=pixels.stop - pixels.start)

    def refined(self, factor: int) -> Span:
        """The same output, on a source that has first been enlarged ``factor`` times."""
        return Span(
            self.scale / factor, self.start * factor, self.length, self.source_length * factor
        )


class Grid(NamedTuple):
    rows: Span
    columns: Span
    #: If planes are added along z.
    depth: Span | None = None

    @classmethod
    def covering(cls, shape: tuple[int, int], scale: float) -> Grid:
        return cls(Span.covering(shape[0], scale), Span.covering(shape[1], scale))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length

    @property
    def is_whole(self) -> bool:
        return self.rows.is_whole and self.columns.is_whole

    @property
    def even_scale(self) -> float | None:
        """The scale of both axes, if they differ by no more than rounding makes them."""
        down, across = self.rows.scale, self.columns.scale
        return (down + across) / 2 if abs(down / across - 1) < 0.01 else None

    def cut(self, window: Window) -> Grid:
        return Grid(self.rows.cut(window.slices[0]), self.columns.cut(window.slices[1]), self.depth)

    def over(self, window: Window) -> Window:
        """The output's pixels that lie over a window of the source."""
        rows, columns = (
            self.rows.edge(np.array(window[::2])),
            self.columns.edge(np.array(window[1::2])),
        )
        return Window(*np.ravel([rows, columns], "F").tolist())

    def under(self, window: Window) -> Window:
        (top, bottom), (left, right) = map(Span.under, self[:2], window.slices, strict=True)
        return Window(top, left, bottom, right)


class Place(NamedTuple):
    """Where a raster lies on the ground."""

    shape: tuple[int, int]
    #: From a column and a row, counted from the outer corner, to x and y. In rasterio's order.
    transform: tuple[float, ...]
    #: As WKT, if it is known.
    crs: str | None
    #: What it was read from.
    files: tuple[Any, ...] = ()
    #: An xarray's own y and x.
    coordinates: tuple[np.ndarray, ...] = ()

    @property
    def centres(self) -> tuple[np.ndarray, ...]:
        """The y of each row and the x of each column, as rioxarray works them out."""
        a, _, c, _, e, f = self.transform
        rows, columns = (np.arange(length) for length in self.shape)
        return self.coordinates or (rows * e + (e * 0.5 + f), columns * a + (a * 0.5 + c))

    def spans_of(self, other: Place) -> tuple[Span, Span] | None:
        """The other's rows and columns on this raster, unless it is turned or mirrored."""
        own, theirs = (np.array(place.transform, float).reshape(2, 3) for place in (self, other))
        theirs[:, 2] -= own[:, 2]
        (across, skew, left), (shear, down, top) = np.linalg.solve(own[:, :2], theirs)
        if min(across, down) <= 0 or max(abs(skew), abs(shear)) * max(other.shape) > TOLERANCE:
            return None
        rows, columns = map(
            Span, (1 / down, 1 / across), (top, left), other.shape, self.shape, strict=True
        )
        return rows.tidied(), columns.tidied()
