"""Orthogonal matching pursuit with a Gram matrix and a progressive Cholesky factor.

This is Batch-OMP from Rubinstein, Zibulevsky and Elad 2008. Sums run in a fixed order and ties go
to the lower atom, so a signal's code does not depend on the batch that it comes in.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES, Vector
from dasksr.methods.patches.products import GROUP, Product, multiply_group

#: Relative to the first correlation, or to a unit atom, anything smaller is float32 rounding.
_NOISE = 1e-6
#: Atoms that one step of a scan covers, as four vectors.
_SPAN = 4 * LANES


class Pursuit:
    """Codes signals with at most ``sparsity`` of the unit-length rows of ``atoms``."""

    def __init__(self, atoms: np.ndarray, sparsity: int) -> None:
        self.sparsity = sparsity
        self._correlate = Product(simd.whole_vectors(atoms.T, _SPAN))
        # The Gram matrix is first needed for a second atom.
        self._gram = self._correlate(atoms if sparsity > 1 else atoms[:0])

    def __call__(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The atoms of each signal and their weights. Unused places have a weight of zero."""
        correlate, sparsity = self._correlate, self.sparsity
        chosen = np.zeros((len(signals), sparsity), np.int32)
        weights = np.zeros((len(signals), sparsity), np.float32)
        factors, solved = np.zeros((GROUP, sparsity, sparsity)), np.zeros((GROUP, sparsity))
        scratch = simd.aligned((GROUP, correlate.width)), factors, solved
        _pursue(correlate.check(signals), correlate.blocks, self._gram, chosen, weights, *scratch)
        return chosen, weights


@inline
def _remaining(
    initial: np.ndarray,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    size: int,
    start: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """The magnitudes of one span of correlations, once ``size`` atoms have been taken off."""
    a, b = simd.load(initial, start), simd.load(initial, start + LANES)
    c, d = simd.load(initial, start + 2 * LANES), simd.load(initial, start + 3 * LANES)
    for j in range(size):
        at, weight = chosen[j] * gram.shape[1] + start, -weights[j]
        a = simd.add_product(a, simd.load(gram, at), weight)
        b = simd.add_product(b, simd.load(gram, at + LANES), weight)
        c = simd.add_product(c, simd.load(gram, at + 2 * LANES), weight)
        d = simd.add_product(d, simd.load(gram, at + 3 * LANES), weight)
    return abs(a), abs(b), abs(c), abs(d)


@inline
def _scan(
    initial: np.ndarray,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    size: int,
    found: np.ndarray,
) -> None:
    """For each lane, write its largest correlation, then minus the start of the span with it."""
    peaks = starts = here = simd.splat(0.0)
    for start in range(0, len(initial), _SPAN):
        a, b, c, d = _remaining(initial, gram, chosen, weights, size, start)
        sizes = simd.maximum(simd.maximum(a, b), simd.maximum(c, d))
        starts = simd.where(sizes > peaks, here, starts)
        peaks, here = simd.maximum(sizes, peaks), here - float(_SPAN)
    simd.store(found, 0, peaks)
    simd.store(found, LANES, starts)


@inline
def _strongest(
    initial: np.ndarray,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    size: int,
    found: np.ndarray,
) -> int:
    """The first atom that correlates most with what is left of a signal, or -1 if none does."""
    peaks, starts = simd.load(found, 0), simd.load(found, LANES)
    peak = simd.largest(peaks)
    # Working out the winning span again is cheaper than tracking each atom's place.
    start = -int(simd.largest(simd.where(peaks < peak, -np.inf, starts)))
    a, b, c, d = _remaining(initial, gram, chosen, weights, size, start)
    low = simd.bits(a == peak) | simd.bits(b == peak) << LANES
    high = simd.bits(c == peak) | simd.bits(d == peak) << LANES
    atom = start + simd.lowest_bit(low | high << 2 * LANES) % _SPAN
    return atom if peak > _NOISE * abs(initial[chosen[0]]) else -1


@inline
def _add_atom(
    initial: np.ndarray,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    size: int,
    atom: int,
    factor: np.ndarray,
    solved: np.ndarray,
) -> bool:
    """Add an atom to a code of ``size`` atoms and refit its weights, unless it adds nothing."""
    # Add a row to the Cholesky factor, whose diagonal is kept inverted, and solve forwards.
    novelty, target = 1.0, np.float64(initial[atom])
    for j in range(size):
        overlap = np.float64(gram[chosen[j], atom])
        for k in range(j):
            overlap -= factor[j, k] * factor[size, k]
        factor[size, j] = overlap * factor[j, j]
        novelty -= factor[size, j] ** 2
        target -= factor[size, j] * solved[j]
    if not novelty > _NOISE:
        return False
    chosen[size], factor[size, size] = atom, 1 / np.sqrt(novelty)
    solved[size] = target * factor[size, size]
    for j in range(size, -1, -1):
        weight = solved[j]
        for k in range(j + 1, size + 1):
            weight -= factor[k, j] * weights[k]
        weights[j] = weight * factor[j, j]
    return True


@kernel
def _pursue(
    signals: np.ndarray,
    blocks: np.ndarray,
    gram: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    initial: np.ndarray,
    factors: np.ndarray,
    solved: np.ndarray,
) -> None:
    """A group's signals take each step together, so that the CPU overlaps their serial parts."""
    sparsity = chosen.shape[1]
    found, picks = np.empty((GROUP, 2 * LANES), np.float32), np.empty(GROUP, np.int64)
    for first in range(0, len(signals), GROUP):
        multiply_group(signals, first, blocks, initial, 0)
        atoms, amounts = chosen[first : first + GROUP], weights[first : first + GROUP]
        finished = 0  # One bit for each signal.
        for size in range(sparsity):
            for g in range(len(atoms)):
                _scan(initial[g], gram, atoms[g], amounts[g], size, found[g])
            for g in range(len(atoms)):
                picks[g] = _strongest(initial[g], gram, atoms[g], amounts[g], size, found[g])
            for g in range(len(atoms)):
                if (
                    picks[g] < 0
                    or finished >> g & 1
                    or not _add_atom(
                        initial[g],
                        gram,
                        atoms[g],
                        amounts[g],
                        size,
                        picks[g],
                        factors[g],
                        solved[g],
                    )
                ):
                    finished |= 1 << g
