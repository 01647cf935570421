"""One network as a function of a plane: its arrays and working memory, laid out for the kernel."""

import math
from functools import partial

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging import simd
from dasksr.imaging.resampling import cubic, mirrored, repeat_pixels
from dasksr.imaging.simd import LANES
from dasksr.methods.base import Upscaler
from dasksr.methods.conv import kernel, winograd
from dasksr.methods.conv.kernel import GROUP, RADIUS, RING_ROWS, SIDE
from dasksr.methods.conv.winograd import CELL, RUN, RUN_SIZE
from dasksr.methods.training import Arrays

#: The middle pixel's place in a window.
MIDDLE = SIDE**2 // 2
#: How far the local mean of the details reaches.
_MEAN_RADIUS = 1


def bicubic_filters(scale: int) -> np.ndarray:
    """As the first layer has them: (outputs, the 24 differences from a window's middle)."""
    taps = cubic(np.arange(-RADIUS, RADIUS + 1) + 0.5 - (np.arange(scale)[:, None] + 0.5) / scale)
    return np.delete(np.kron(taps, taps), MIDDLE, axis=1)


def _on_steps(filters: np.ndarray) -> np.ndarray:
    """Restate filters of differences from the middle pixel as filters of steps between pixels.

    A window's steps are the 20 along its rows, then the 4 down its middle column. Like the
    differences they are exactly zero on flat areas, but windows share them.
    """
    pixels = np.insert(filters.astype(np.float64), MIDDLE, 0, axis=1).reshape(-1, SIDE, SIDE)
    # Whether the step after a position lies between the middle and each pixel, and which way.
    positions = np.arange(SIDE - 1)
    passed = (np.arange(SIDE)[:, None] > positions) * 1.0 - (positions < RADIUS)
    return np.hstack([(pixels @ passed).reshape(len(filters), -1), pixels.sum(axis=2) @ passed])


def _by_output_vector(matrix: np.ndarray) -> np.ndarray:
    """From (outputs, inputs) to rows of 16 outputs, by output vector and input."""
    columns = simd.whole_vectors(matrix.T).reshape(matrix.shape[1], -1, LANES)
    return simd.whole_vectors(columns.swapaxes(0, 1).reshape(-1, LANES))


def _by_group(matrix: np.ndarray) -> np.ndarray:
    """From (outputs, inputs) to rows of `GROUP` outputs, by group and input."""
    columns = simd.whole_vectors(matrix.T, GROUP).reshape(matrix.shape[1], -1, GROUP)
    return columns.swapaxes(0, 1).reshape(-1, GROUP).copy()


class Layers(Upscaler):
    """Made from the arrays that `Conv.new_weights` describes."""

    period = CELL
    keeps_float64 = is_lean = True

    def __init__(self, weights: Arrays) -> None:
        (first,), (last,) = weights["first"], weights["last"]
        (depth, width, _), codes = weights["project"].shape, len(first)
        self.scale = math.isqrt(len(last))
        shapes = (codes, SIDE**2 - 1), (self.scale**2, codes + width)
        if (
            width % LANES
            or codes % LANES
            or not width * codes
            or (first.shape, last.shape) != shapes
        ):
            raise ValueError("its layers do not fit together")
        project = weights["project"].reshape(depth, width, 3, 3, codes)
        expand = weights["expand"].reshape(depth, codes, 3, 3, width)
        layers = [layer for block in zip(project, expand, strict=True) for layer in block]
        self._weights = (
            _by_output_vector(_on_steps(first)),
            simd.whole_vectors(np.vstack([*map(winograd.transform_filters, layers)])),
            _by_group(last),
            _by_group(_on_steps(bicubic_filters(self.scale))),
        )
        #: For each layer, how many vectors its outputs fill.
        self._vectors = np.array([codes, *[width, codes] * depth]) // LANES
        #: How much of the plane is read around the last layer's cells.
        self._margin = RADIUS + CELL * depth
        # Through rounding, a pixel depends on all that its cell does.
        self.halo = _MEAN_RADIUS + CELL - 1 + self._margin

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        area = wanted.grown(_MEAN_RADIUS, Window.covering(recorded.shape))
        cells, margin = area.snapped(CELL), self._margin
        padded = mirrored(recorded, Window(*np.add(cells, [-margin, -margin, margin, margin])))
        if padded[0, 0] == padded[-1, -1] and padded.min() == padded.max():  # So no details.
            return np.full(wanted.scaled(self.scale).shape, padded[0, 0])
        sweep = partial(self._sweep, padded, area.within(cells), wanted.within(area)[:2])
        levels = recorded[wanted.slices]
        if recorded.dtype == np.float32:
            return sweep(levels.copy())
        # The kernel sees only steps between pixels, so the levels can be added afterwards.
        return repeat_pixels(levels, self.scale) + sweep(np.zeros(levels.shape, np.float32))

    def _sweep(
        self, padded: np.ndarray, area: Window, inset: tuple[int, int], levels: np.ndarray
    ) -> np.ndarray:
        """A row's last run reaches past the end. Each array has room for it, which is not used."""
        height, width = padded.shape
        steps = np.zeros((2, height, width + LANES), np.float32)
        np.subtract(padded[:, 1:], padded[:, :-1], out=steps[0, :, : width - 1])
        np.subtract(padded[1:], padded[:-1], out=steps[1, :-1, :width])
        pitch = width + CELL * (RUN + 1) | 1  # Odd, so that rows fall on different cache sets.
        rings = simd.aligned((RING_ROWS * int(self._vectors.sum()), pitch * LANES))
        # Stale memory there could hold denormal numbers, which are slow.
        rings[:, -CELL * (RUN + len(self._vectors) + 3) * LANES :] = 0
        scratch = simd.aligned((2 * int(self._vectors.max()), RUN_SIZE)).reshape(2, -1, RUN_SIZE)
        (rows, columns), outputs = area.shape, self.scale**2
        shape = 2, -(-outputs // GROUP) * GROUP, -(-columns // LANES) * LANES
        blocks = np.empty(shape, np.float32)
        sums = np.empty((rows, columns + LANES + 2), np.float32)
        # The window's steps, in the order of `_on_steps`.
        starts = np.arange(SIDE) * steps.shape[2]
        across = np.add.outer(starts, np.arange(SIDE - 1)).ravel()
        neighbours = np.concatenate([across, steps[0].size + RADIUS + starts[:-1]])
        places = np.arange(self._vectors[:2].sum() * LANES) * LANES, neighbours
        place = (width - 2 * RADIUS) // CELL, area.top, area.left, inset
        memory = rings, scratch, blocks, sums
        enlarged = np.empty(np.multiply(levels.shape, self.scale), np.float32)
        kernel.sweep(steps, *place, self._weights, places, self._vectors, *memory, levels, enlarged)
        return enlarged
