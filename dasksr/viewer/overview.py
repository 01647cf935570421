"""The source at its own resolution and below: from its pyramid, or else from a scan of it."""

import math
import threading
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dasksr.core.grid import Span
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.pieces import KeptOpen, read_once
from dasksr.core.window import Window
from dasksr.formats.levels import stored_levels
from dasksr.formats.pyramid import halve, reduced
from dasksr.stages.upscaled import Upscaled
from dasksr.viewer.geometry import Geometry
from dasksr.viewer.scan import FIRST_LEVEL, Scan

#: How many seconds a request works on a scan, before it answers with what there is.
PATIENCE = 0.25
#: So many frames keep their temporary files. Three of them may be on screen, as channels.
_KEPT_FRAMES = 6
#: Levels whose pixels differ in size by less than this are taken for the same.
_SLACK = 1.01


class Patch(NamedTuple):
    """Upright pixels."""

    pixels: np.ndarray
    #: Which of them are real, unless all are.
    known: np.ndarray | None = None
    #: The share of the work for them that is done.
    progress: float = 1
    #: Why some will never be known.
    fault: str = ""


class NotYet(Exception):
    """The file can only be decoded from the top, and that has not come so far."""

    def __init__(self, progress: float) -> None:
        self.progress = progress


class Overview:
    def __init__(self, image: Upscaled) -> None:
        self._image, self._source = image, image.original
        first = (0,) * len(self._source.layout.frames)
        self._file = next(self._source.leaves(first, Window(0, 0, 1, 1)))[0]
        self._levels = [self._file, *stored_levels(self._file)]
        pixel_bytes = self._file.layout.channels * self._file.layout.dtype.itemsize
        #: Of the page's tiles. Large ones waste less on halos and requests, but take more memory.
        self.side = 512 if pixel_bytes <= 16 else 256 if pixel_bytes <= 64 else 128
        self._lock = threading.Lock()
        self._opened = lru_cache(2 * _KEPT_FRAMES)(lambda file, _index: KeptOpen.of(file))
        self._scans = lru_cache(_KEPT_FRAMES)(self._new_scan)

    def fetch(self, file: Image, index: Index, window: Window) -> np.ndarray:
        """A frame that cannot be read by window is decoded only once."""
        with self._lock:
            opened = self._opened(file, index)
        return read_once(opened, index, window)

    def _read(self, level: Image, index: Index, window: Window) -> np.ndarray:
        """The stages from the file to the source work pixel by pixel, so they suit any level."""

        def fetch(file: Image, frame: Index, part: Window) -> np.ndarray:
            axes = zip(frame, level.layout.frames, file.layout.frames, strict=True)
            return self.fetch(level, tuple(at * own // full for at, own, full in axes), part)

        return self._source.pull(index, window, fetch)

    def _new_scan(self, level: Image, index: Index) -> Scan:
        layout, side = self._source.layout.sized(level.layout.bounds.shape), self.side
        block = (2 * side, 2 * side) if level.random_access else (side // 2, 8 * side)
        read = partial(self._read, level, index)
        return Scan(level.name, layout, index, read, block, level.in_order)

    def _scan(self, level: Image, index: Index) -> Scan:
        with self._lock:
            return self._scans(level, index)

    def _under(self, index: Index) -> Index:
        """The source's frame that is nearest to one of the output."""
        if (span := self._image.grid.depth) and (z := self._image.depth_axis) is not None:
            return (*index[:z], int(span.nearest()[index[z]]), *index[z + 1 :])
        return index

    def reach(self, index: Index, window: Window, seconds: float = PATIENCE) -> None:
        """Make sure that reading a window of the source will not hold a thread for minutes."""
        if self._file.in_order and len(self._levels) == 1:
            window = window._replace(bottom=max(window.bottom, 1))
            scan = self._scan(self._file, self._under(index))
            if (progress := scan.advance(window, seconds)) < 1:
                raise NotYet(progress)
            scan.check(window)

    def pixel(self, index: Index, row: int, column: int) -> Patch:
        window, layout = Window(row, column, row + 1, column + 1), self._source.layout
        if window.clipped(layout.bounds) != window:
            return Patch(layout.blank((1, 1)))
        self.reach(index, window, seconds=0)
        return Patch(self._read(self._file, self._under(index), window))

    def _reduction(self, level: Image) -> np.ndarray:
        """Down and across. A whole factor is exact, though the level's size was rounded."""
        full, own = (np.array(each.layout.bounds.shape) for each in (self._file, level))
        whole = np.rint(full / own).clip(1)
        return np.where(abs(full / whole - own) < 1, whole, full / own)

    def patch(self, index: Index, level: int, window: Window, seconds: float = PATIENCE) -> Patch:
        """``window`` is in the pixels of a level of the page."""
        geometry, spans = (
            Geometry(self._image, index),
            (self._image.grid.rows, self._image.grid.columns),
        )
        # Each array has a number for down and one for across, in the source's pixels.
        steps = np.array([2**level / span.scale for span in spans])
        fitting = (
            each for each in self._levels[::-1] if (self._reduction(each) <= _SLACK * steps).all()
        )
        stored = next(fitting, self._file)
        halvings = math.floor(math.log2(_SLACK * min(steps / self._reduction(stored))))
        scan = self._scan(stored, self._under(index)) if halvings >= FIRST_LEVEL else None
        halvings = min(halvings, scan.last_level) if scan else 0
        reduction = self._reduction(stored) * 2**halvings

        # The nearest pixels are taken at up to four times the density, and then averaged.
        extra = int(np.clip(math.ceil(math.log2(max(steps / reduction) / _SLACK)), 0, 2))
        area = geometry.stored(window.scaled(2**level))
        (rows, has_rows), (columns, has_columns) = map(
            partial(_samples, 2.0 ** (level - extra)),
            spans,
            area.slices,
            reduction,
            reduced(stored.layout.bounds, halvings).shape,
            strict=True,
        )
        needed = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        known, progress, fault = np.outer(has_rows, has_columns), 1.0, ""
        if scan:
            progress = scan.advance(needed.scaled(2**halvings), seconds)
            is_made = scan.known(halvings, rows, columns)
            known, fault = known & is_made, "" if is_made.all() else scan.fault
            pixels = scan.read(halvings, needed)
        else:
            self.reach(index, needed, seconds)
            pixels = self._read(stored, self._under(index), needed)
        for axis, taken in enumerate((rows, columns)):
            if (np.diff(taken) != 1).any():
                pixels = pixels.take(taken - taken[0], axis)
        pixels, known = geometry.upright(pixels), geometry.upright(known)
        for _ in range(extra):
            pixels, known = halve(pixels, self._source.layout, index), known[::2, ::2]
        return Patch(pixels, None if known.all() else known, progress, fault)


def _samples(
    step: float, span: Span, part: slice, reduction: float, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, for every ``step`` pixels of a part of the output: the nearest pixel of a
    level that has this reduction and length, and whether the source reaches so far."""
    places = np.arange(part.start + step / 2, part.stop, step).clip(0.5, span.length - 0.5)
    centres = span.start + places / span.scale
    is_inside = (centres >= 0) & (centres <= span.source_length)
    return (centres / reduction).astype(int).clip(0, length - 1), is_inside
