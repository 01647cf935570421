"""Cutting a plane into overlapping square patches, and stitching patches back into a plane."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import kernel
from dasksr.imaging.simd import LANES

#: For each patch, the numbers of some atoms and their weights.
Codes = tuple[np.ndarray, np.ndarray]

#: Patches handled at once: enough to hide Python's overhead, few enough to stay in cache.
_BAND = 2048
_AHEAD = 24


@dataclass(frozen=True)
class PatchGrid:
    """Patches of ``size`` pixels, one every ``stride``. Those at the edges see a mirrored plane."""

    size: int
    stride: int
    #: Weight the average of overlapping patches towards their middles.
    taper: bool = False

    @property
    def reach(self) -> int:
        """How far the patches that cover one cell of the grid stick out of it."""
        return (self.size - 1) // self.stride * self.stride

    def _count(self, length: int) -> int:
        return (length + self.reach) // self.stride

    def cut(self, plane: np.ndarray, margin: int = 0, level: bool = True) -> Iterator[np.ndarray]:
        """Yield the patches, widened by ``margin``, as the rows of one matrix after another."""
        padded = np.pad(plane, self.reach + margin, "symmetric")
        rows, columns = map(self._count, plane.shape)
        step = max(1, _BAND // columns)
        lefts = np.tile(np.arange(columns) * self.stride, step)
        for first in range(0, rows, step):
            tops = np.arange(first, min(first + step, rows)).repeat(columns) * self.stride
            yield cut_patches(padded, tops, lefts, self.size + 2 * margin, level)

    def stitch(
        self, bands: Iterable[Codes], atoms: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        """Average overlapping patches, each a weighted sum of ``atoms``, in the order of `cut`.

        The rows of ``atoms`` are padded to whole vectors.
        """
        sums = np.zeros(np.add(shape, 2 * self.reach), np.float32)
        profile = np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size) ** self.taper
        shares = np.outer(profile, profile).astype(np.float32)
        columns, done = self._count(shape[1]), 0
        for chosen, weights in bands:
            _add_patches(sums, done, columns, self.stride, shares, chosen, weights, atoms)
            done += len(chosen)
        covers = np.bincount(np.arange(self.size) % self.stride, profile).astype(np.float32)
        down, across = (np.resize(covers, length) for length in shape)
        inner = tuple(slice(self.reach, self.reach + length) for length in shape)
        return sums[inner] / np.outer(down, across)


@kernel
def cut_patches(
    plane: np.ndarray, tops: np.ndarray, lefts: np.ndarray, size: int, level: bool
) -> np.ndarray:
    """One flattened patch to a row.

    ``level`` subtracts each patch's middle pixel. Features ignore a constant, and without it they
    keep their precision on bright data and are exactly zero where the plane is flat.
    """
    patches = np.empty((len(tops), size, size), np.float32)
    for i in range(len(tops)):
        top, left = np.uintp(tops[i]), np.uintp(lefts[i])  # Unsigned indices skip a sign check.
        middle = plane[tops[i] + size // 2, lefts[i] + size // 2] if level else np.float32(0)
        for y in range(np.uintp(size)):
            for x in range(np.uintp(size)):
                patches[i, y, x] = plane[top + y, left + x] - middle
    return patches.reshape(len(tops), size * size)


@kernel
def _add_patches(
    sums: np.ndarray,
    first: int,
    columns: int,
    stride: int,
    shares: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    atoms: np.ndarray,
) -> None:
    width = atoms.shape[1]
    # Most weights are zero. A list of the others lets their atoms be fetched well ahead of use.
    starts, amounts = np.zeros(chosen.size + _AHEAD, np.int64), np.empty(chosen.size, np.float32)
    ends, count = np.zeros(len(chosen) + 1, np.int64), 0
    for i in range(len(chosen)):
        for k in range(chosen.shape[1]):
            starts[count], amounts[count] = chosen[i, k] * width, weights[i, k]
            count += weights[i, k] != 0
        ends[i + 1] = count
    patch = np.empty(width, np.float32)
    for i in range(len(chosen)):
        for start in range(0, width, LANES):
            total = simd.splat(0.0)
            for j in range(ends[i], ends[i + 1]):
                simd.prefetch(atoms, starts[j + _AHEAD] + start)
                total = simd.add_product(total, simd.load(atoms, starts[j] + start), amounts[j])
            simd.store(patch, start, total)
        row, column = divmod(first + i, columns)
        top, left, side = np.uintp(row * stride), np.uintp(column * stride), np.uintp(len(shares))
        for y in range(side):
            for x in range(side):
                sums[top + y, left + x] += shares[y, x] * patch[y * side + x]
