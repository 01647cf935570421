"""Filtering, reduction and interpolation, with pixel centres aligned.

Every output value is summed in one fixed order, so it does not depend on the size of the plane.
"""

from collections.abc import Callable

import numpy as np

from dasksr.jit import inline, kernel


def cubic(x: np.ndarray) -> np.ndarray:
    """Keys' cubic with a = -0.5, as in MATLAB and Pillow."""
    x = np.abs(x)
    near = (1.5 * x - 2.5) * x * x + 1
    far = ((-0.5 * x + 2.5) * x - 4) * x + 2
    return np.where(x <= 1, near, np.where(x < 2, far, 0.0))


def lanczos3(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0.0)


@inline
def _mirror(index: int, length: int) -> int:
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@kernel
def _mix_rows(source: np.ndarray, starts: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Row i of the result is the rows from ``starts[i]`` on, weighted by ``taps[i % phases]``."""
    height, width = source.shape
    phases, length = taps.shape
    result = np.zeros((len(starts), width), np.float32)
    for i in range(len(starts)):
        weights, total = taps[i % phases], result[i]
        # Summing differences from one row keeps a flat area exactly flat.
        level = source[_mirror(starts[i] + length // 2, height)]
        for k in range(length):
            if k != length // 2:
                row, weight = source[_mirror(starts[i] + k, height)], np.float32(weights[k])
                for x in range(width):
                    total[x] += weight * (row[x] - level[x])
        gain = np.float32(weights.sum())
        for x in range(width):
            total[x] += gain * level[x]
    return result


@kernel
def _spread_rows(
    source: np.ndarray, starts: np.ndarray, taps: np.ndarray, height: int
) -> np.ndarray:
    """The transpose of :func:`_mix_rows` with one phase."""
    result = np.zeros((height, source.shape[1]), np.float32)
    for i in range(len(starts)):
        for k in range(len(taps)):
            total = result[_mirror(starts[i] + k, height)]
            for x in range(source.shape[1]):
                total[x] += np.float32(taps[k]) * source[i, x]
    return result


def as_plane(values: np.ndarray) -> np.ndarray:
    """The one array type that kernels are compiled for."""
    return np.require(values, np.float32, ["C", "W", "E"])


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

    def _starts(self, count: int, taps: np.ndarray) -> np.ndarray:
        return np.arange(count) * self.step + (self.step - len(taps)) // 2

    def _reduce_rows(self, plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
        return _mix_rows(as_plane(plane), self._starts(len(plane) // self.step, taps), taps[None])

    def _expand_rows(self, plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
        count = len(plane)
        return _spread_rows(as_plane(plane), self._starts(count, taps), taps, count * self.step)

    def __call__(self, plane: np.ndarray) -> np.ndarray:
        terms = (
            self._reduce_rows(self._reduce_rows(plane, down).T, across)
            for down, across in self._terms
        )
        return as_plane(sum(terms, next(terms)).T)

    def adjoint(self, plane: np.ndarray) -> np.ndarray:
        terms = (
            self._expand_rows(self._expand_rows(plane.T, across).T, down)
            for down, across in self._terms
        )
        return sum(terms, next(terms))


class Interpolator:
    """Enlarge a plane with a weight function that reaches ``radius`` input pixels."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], radius: int, scale: int):
        self.radius = radius
        self.scale = scale
        positions = (np.arange(scale) + 0.5) / scale - 0.5
        self._first = np.floor(positions).astype(np.int64) + 1 - radius
        taps = function(self._first[:, None] + np.arange(2 * radius) - positions[:, None])
        self._taps = taps / taps.sum(axis=1, keepdims=True)

    def _enlarge_rows(self, plane: np.ndarray) -> np.ndarray:
        starts = np.add.outer(np.arange(len(plane)), self._first).ravel()
        return _mix_rows(as_plane(plane), starts, self._taps)

    def __call__(self, plane: np.ndarray) -> np.ndarray:
        return self._enlarge_rows(self._enlarge_rows(plane.T).T)


def bicubic(scale: int) -> Interpolator:
    return Interpolator(cubic, 2, scale)


def lanczos(scale: int) -> Interpolator:
    return Interpolator(lanczos3, 3, scale)


def repeat_pixels(pixels: np.ndarray, scale: int) -> np.ndarray:
    """Nearest-neighbour enlargement of the first two axes."""
    return pixels.repeat(scale, axis=0).repeat(scale, axis=1)


def each_band(function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Apply a function of one plane to (rows, columns, channels) pixels."""
    return np.stack([function(band) for band in np.moveaxis(pixels, -1, 0)], axis=-1)
