"""Orthogonal matching pursuit with a Gram matrix and a progressive Cholesky factor.

This is Batch-OMP from Rubinstein, Zibulevsky and Elad 2008. Sums run in a fixed order and ties go
to the lower atom, so a signal's code does not depend on the batch that it comes in.
"""

import numpy as np

from dasksr.jit import inline, kernel
from dasksr.methods import simd
from dasksr.methods.products import BLOCK, GROUP, multiply, multiply_group
from dasksr.methods.simd import LANES

#: Relative to the first correlation, or to a unit atom, anything smaller is float32 rounding.
_NOISE = 1e-6


class Pursuit:
    """Codes signals with at most ``sparsity`` of the unit-length rows of ``atoms``."""

    def __init__(self, atoms: np.ndarray, sparsity: int) -> None:
        self.sparsity = sparsity
        self._columns = simd.whole_vectors(atoms.T, BLOCK)
        # The Gram matrix is first needed for a second atom.
        self._gram = simd.whole_vectors(
            multiply(atoms if sparsity > 1 else atoms[:0], atoms.T), BLOCK
        )

    def __call__(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The atoms of each signal and their weights. Unused places have a weight of zero."""
        signals = np.require(signals, np.float32, ["C", "W"])
        scratch = simd.whole_vectors(np.zeros((GROUP + 1, self._gram.shape[1])))
        return _pursue(signals, self._columns, self._gram, self.sparsity, scratch)


@inline
def _strongest(values: np.ndarray, row: int) -> int:
    """The first column of a row that has its largest magnitude."""
    width = values.shape[1]
    peaks, starts = simd.splat(0.0), simd.splat(0)
    for start in range(0, width, LANES):
        sizes = abs(simd.load(values, row * width + start))
        starts = simd.where(sizes > peaks, start, starts)
        peaks = simd.maximum(sizes, peaks)
    places = starts + simd.lanes_from(0)
    tied, first = simd.bits(peaks == simd.largest(peaks)), width - 1
    while tied:
        first = min(first, places[simd.lowest_bit(tied)])
        tied &= tied - 1
    return first


@inline
def _subtract_row(
    scratch: np.ndarray, row: int, gram: np.ndarray, atom: int, weight: float
) -> None:
    """Set the last row of ``scratch`` to ``scratch[row] - weight * gram[atom]``."""
    width = gram.shape[1]
    for start in range(0, width, LANES):
        before, overlap = (
            simd.load(scratch, row * width + start),
            simd.load(gram, atom * width + start),
        )
        simd.store(scratch, GROUP * width + start, simd.add_product(before, overlap, -weight))


@inline
def _code(
    scratch: np.ndarray,
    row: int,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    factor: np.ndarray,
    solved: np.ndarray,
) -> None:
    """Code the signal whose correlations with all atoms are ``scratch[row]``."""
    remaining = row
    for size in range(len(chosen)):
        atom = _strongest(scratch, remaining)
        if not abs(scratch[remaining, atom]) > _NOISE * abs(scratch[row, chosen[0]]):
            return
        # Add a row to the Cholesky factor, and a step to the forward substitution.
        novelty, target = 1.0, np.float64(scratch[row, atom])
        for j in range(size):
            overlap = np.float64(gram[chosen[j], atom])
            for k in range(j):
                overlap -= factor[j, k] * factor[size, k]
            factor[size, j] = overlap / factor[j, j]
            novelty -= factor[size, j] ** 2
            target -= factor[size, j] * solved[j]
        if not novelty > _NOISE:
            return
        chosen[size], factor[size, size] = atom, np.sqrt(novelty)
        solved[size] = target / factor[size, size]
        for j in range(size, -1, -1):
            weight = solved[j]
            for k in range(j + 1, size + 1):
                weight -= factor[k, j] * weights[k]
            weights[j] = weight / factor[j, j]
        if size + 1 < len(chosen):
            for j in range(size + 1):
                _subtract_row(scratch, GROUP if j else row, gram, chosen[j], weights[j])
            remaining = GROUP


@kernel
def _pursue(
    signals: np.ndarray, columns: np.ndarray, gram: np.ndarray, sparsity: int, scratch: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    chosen = np.zeros((len(signals), sparsity), np.int32)
    weights = np.zeros((len(signals), sparsity), np.float32)
    factor, solved = np.zeros((sparsity, sparsity)), np.zeros(sparsity)
    for first in range(0, len(signals), GROUP):
        multiply_group(signals, first, columns, scratch, 0)
        for i in range(first, min(first + GROUP, len(signals))):
            _code(scratch, i - first, gram, chosen[i], weights[i], factor, solved)
    return chosen, weights
