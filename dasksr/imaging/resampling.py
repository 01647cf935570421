"""Filtering, reduction and interpolation, with pixel centres aligned.

Every output value is summed in one fixed order, so it does not depend on the size of the plane.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES

#: The dtypes of nearly all images, which kernels read and write without a copy as floats.
COMMON_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))


def cubic(x: np.ndarray) -> np.ndarray:
    """Keys' cubic with a = -0.5, as in MATLAB and Pillow."""
    x = np.abs(x)
    near = (1.5 * x - 2.5) * x * x + 1
    far = ((-0.5 * x + 2.5) * x - 4) * x + 2
    return np.where(x <= 1, near, np.where(x < 2, far, 0.0))


def lanczos3(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0.0)


def box(x: np.ndarray) -> np.ndarray:
    return (np.abs(x) < 0.5) * 1.0


#: By name, each weight function and its radius.
KERNELS = {"lanczos": (lanczos3, 3), "bicubic": (cubic, 2), "nearest": (box, 1)}


def mirror(indices: np.ndarray, length: int) -> np.ndarray:
    """Fold indices back into an axis."""
    indices = indices % (2 * length)
    return np.minimum(indices, 2 * length - 1 - indices)


def mirrored(planes: np.ndarray, window: Window) -> np.ndarray:
    """A window of the last two axes, which are mirrored where it reaches past them."""
    bounds = Window.covering(planes.shape[-2:])
    missing = np.abs(np.subtract(window, window.clipped(bounds)))
    if not missing.any():
        return planes[..., *window.slices]
    there = window.grown(int(missing.max()), bounds)
    widths: Any = [(0, 0)] * (planes.ndim - 2) + [missing[::2], missing[1::2]]
    padded = np.pad(planes[..., *there.slices], widths, "symmetric")
    return padded[..., *window.within(there).moved(*missing[:2]).slices]


def new_floats(*shape: int) -> np.ndarray:
    return np.empty(shape, np.float32)


@inline
def mix(values: np.ndarray, starts: np.ndarray, taps: np.ndarray, total: np.ndarray) -> None:
    """Set ``total`` to the runs of ``values`` that begin at ``starts``, weighted by ``taps``."""
    # Summing differences from the middle run keeps a flat area exactly flat.
    middle, gain = len(taps) // 2, 0.0
    for tap in taps:
        gain += tap
    if len(total) < 2 * LANES:
        for x in range(len(total)):
            level, mixed = np.float32(values[starts[middle] + x]), simd.splat(0.0)
            for k in range(len(taps)):
                difference = simd.splat(np.float32(values[starts[k] + x]) - level)
                mixed = simd.add_product(mixed, difference, taps[k])
            total[x] = mixed[0] + level * np.float32(gain)
        return
    for step in range(0, len(total), 2 * LANES):
        x = min(step, len(total) - 2 * LANES)  # The last step overlaps the one before.
        left_level = simd.load_floats(values, starts[middle] + x)
        right_level = simd.load_floats(values, starts[middle] + x + LANES)
        left = right = simd.splat(0.0)
        for k in range(len(taps)):
            at, tap = starts[k] + x, taps[k]
            left = simd.add_product(left, simd.load_floats(values, at) - left_level, tap)
            right = simd.add_product(right, simd.load_floats(values, at + LANES) - right_level, tap)
        simd.store(total, x, left + left_level * gain)
        simd.store(total, x + LANES, right + right_level * gain)


@kernel
def _reduce(
    source: np.ndarray,
    row_starts: np.ndarray,
    down: np.ndarray,
    columns: np.ndarray,
    column_starts: np.ndarray,
    across: np.ndarray,
    row: np.ndarray,
    dealt: np.ndarray,
    result: np.ndarray,
) -> None:
    """Each row of the result is finished while it is in the cache."""
    for y in range(len(result)):
        mix(source, row_starts[y], down, row)
        for x in range(len(dealt)):
            dealt[x] = row[np.uintp(columns[x])]  # Unsigned, which spares a check.
        mix(dealt, column_starts, across, result[y])


@kernel
def _widen(
    source: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    padded: np.ndarray,
    phases: tuple,
    result: np.ndarray,
) -> None:
    """A tuple's length is known at compile time, which lets its rows be interleaved in vectors."""
    for y in range(len(source)):
        row, wide = source[y], result[y]
        for x in range(len(padded)):
            padded[x] = row[np.uintp(columns[x])]
        for phase in range(len(phases)):
            mix(padded, starts[phase], taps[phase], phases[phase])
        for x in range(len(phases[0])):
            for phase in range(len(phases)):
                wide[x * len(phases) + phase] = phases[phase][x]


@kernel
def _heighten(source: np.ndarray, starts: np.ndarray, taps: np.ndarray, result: np.ndarray) -> None:
    for y in range(len(result)):
        mix(source, starts[y], taps[y % len(taps)], result[y])


def working_type(dtype: np.dtype) -> np.dtype:
    """float32 if that holds every value of ``dtype``, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_plane(values: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """The one array type that kernels are compiled for."""
    return np.require(values, dtype, ["C", "W", "E"])


def as_samples(values: np.ndarray, *requirements: Any) -> np.ndarray:
    """As they are if they have one of the `COMMON_TYPES`, and otherwise in their working type."""
    dtype = values.dtype if values.dtype in COMMON_TYPES else working_type(values.dtype)
    return np.require(values, dtype, ["W", "E", *requirements])


def _mix_wide(values: np.ndarray, axis: int, positions: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """What the kernels do, for float64. Each result has a row of ``positions`` and of ``taps``."""
    shape = [-1 if other == axis else 1 for other in range(values.ndim)]
    runs = zip(mirror(positions, values.shape[axis]).T, np.atleast_2d(taps).T, strict=True)
    terms = (values.take(run, axis) * weights.reshape(shape) for run, weights in runs)
    return sum(terms, next(terms))


class Filter:
    """Correlate with 2-D weights centred on each ``step`` x ``step`` block, giving one value each.

    The weights are applied as a sum of separable terms, so a separable filter costs two passes.
    Terms weaker than ``tolerance`` times the strongest are left out.
    """

    def __init__(self, weights: np.ndarray, step: int = 1, tolerance: float = 1e-7) -> None:
        self.step = step
        #: How many output pixels on each side take part.
        self.radius = max(0, -((step - max(weights.shape)) // (2 * step)))
        down, strengths, across = np.linalg.svd(weights, full_matrices=False)
        rank = max(1, int(np.sum(strengths > tolerance * strengths[0])))
        self._terms = [(down[:, i].copy(), strengths[i] * across[i]) for i in range(rank)]
        if rank == 1 and abs(gain := down[:, 0].sum()) > 1e-3:
            # Each pass of a blur then has a gain of exactly one.
            self._terms = [(down[:, 0] / gain, strengths[0] * across[0] * gain)]

    def _taken(self, count: int, taps: np.ndarray) -> np.ndarray:
        """For each of ``count`` results along an axis, the positions that it is mixed from."""
        first = (self.step - len(taps)) // 2
        return np.add.outer(np.arange(count) * self.step + first, np.arange(len(taps)))

    def _term(self, pixels: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        (height, width, *others), step = pixels.shape, self.step
        result, channels = new_floats(height // step, width // step, *others), math.prod(others)
        if not result.size:
            return result
        if pixels.dtype == np.float64:
            pixels = _mix_wide(pixels, 0, self._taken(len(result), down), down)
            return _mix_wide(pixels, 1, self._taken(result.shape[1], across), across)
        rows = mirror(self._taken(len(result), down), height) * (width * channels)
        # A row is dealt into one run for each phase of the step, so that each tap reads a run.
        run = width // step + len(across) // step + 1
        positions = np.add.outer(np.arange(step), np.arange(run) * step)
        columns = mirror(positions.ravel() + self._taken(1, across)[0, 0], width)
        columns = np.add.outer(columns * channels, np.arange(channels)).ravel()
        later, phase = np.divmod(np.arange(len(across)), step)
        starts = (phase * run + later) * channels
        memory = (
            new_floats(width * channels),
            new_floats(len(columns)),
            result.reshape(len(result), -1),
        )
        _reduce(pixels.ravel(), rows, down, columns, starts, across, *memory)
        return result

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Filter a plane, or each channel of (rows, columns, channels)."""
        pixels = as_samples(pixels, "C")
        terms = (self._term(pixels, down, across) for down, across in self._terms)
        return sum(terms, next(terms))

    def _spread_rows(self, plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
        result = np.zeros((len(plane) * self.step, plane.shape[1]), np.float32)
        np.add.at(
            result,
            mirror(self._taken(len(plane), taps), len(result)),
            plane[:, None] * taps[:, None].astype(np.float32),
        )
        return result

    def adjoint(self, plane: np.ndarray) -> np.ndarray:
        terms = (
            self._spread_rows(self._spread_rows(plane.T, across).T, down)
            for down, across in self._terms
        )
        return sum(terms, next(terms))


class Interpolator:
    """Enlarge a plane with a weight function that reaches ``radius`` input pixels."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], radius: int, scale: int):
        self.radius = radius
        self.scale = scale
        positions = (np.arange(scale) + 0.5) / scale - 0.5
        first = np.floor(positions).astype(np.int64) + 1 - radius
        #: For each phase, the input pixels that it is mixed from, counted from its own.
        self.offsets = np.add.outer(first, np.arange(2 * radius))
        taps = function(self.offsets - positions[:, None])
        self.taps = taps / taps.sum(axis=1, keepdims=True)

    def __call__(self, plane: np.ndarray, wanted: Window | None = None) -> np.ndarray:
        """Enlarge a plane, or a part of it."""
        scale, radius, bounds = self.scale, self.radius, Window.covering(plane.shape)
        wanted = wanted or bounds
        if plane.dtype == np.float64:
            for axis, part in enumerate(wanted.slices):
                centres = np.arange(part.start, part.stop)
                positions = np.add.outer(centres, self.offsets).reshape(-1, 2 * radius)
                plane = _mix_wide(plane, axis, positions, np.tile(self.taps, (len(centres), 1)))
            return plane
        (height, width), first = wanted.shape, max(wanted.top - radius, 0)
        band = as_plane(plane[first : wanted.bottom + radius])
        columns = mirror(np.arange(wanted.left - radius, wanted.right + radius), bounds.right)
        wide, result = (
            new_floats(len(band), width * scale),
            new_floats(height * scale, width * scale),
        )
        scratch = new_floats(len(columns)), tuple(new_floats(scale, width))
        _widen(band, columns, self.offsets + radius, self.taps, *scratch, wide)
        rows = mirror(np.add.outer(np.arange(wanted.top, wanted.bottom), self.offsets), len(plane))
        starts = (rows.reshape(len(result), -1) - first) * (width * scale)
        _heighten(wide.ravel(), starts, self.taps, result)
        return result


def bicubic(scale: int) -> Interpolator:
    return Interpolator(cubic, 2, scale)


def lanczos(scale: int) -> Interpolator:
    return Interpolator(lanczos3, 3, scale)


def repeat_pixels(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Nearest-neighbour enlargement of the first two axes."""
    return pixels.repeat(scale, axis=0).repeat(scale, axis=1)


def each_band(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Apply a function of planes to arrays of (rows, columns, channels)."""
    return np.dstack(
        [*map(function, *(np.moveaxis(array, -1, 0) for array in arrays), strict=True)]
    )
