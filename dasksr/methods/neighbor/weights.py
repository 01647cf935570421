"""The weights that rebuild each query from its neighbours: non-negative, or summing to one.

Both solvers work on the 16 x 16 Gram matrix of the neighbours, one vector to a row, with the sweep
operator. Sweeping a neighbour in or out updates the least-squares solution in one pass.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES, Vector

#: For a unit query, a smaller gradient or pivot is float32 rounding.
_NOISE = np.float32(1e-6)
_MAX_SWEEPS = 4 * LANES
#: Sum-to-one weights are not unique without a ridge. This share of the trace is the usual one.
_LLE_RIDGE = np.float32(1e-3)


@inline
def _fill_gram(columns: np.ndarray, gram: np.ndarray) -> None:
    for row in range(LANES):
        products = simd.splat(0.0)
        for feature in range(LANES):
            column = simd.load(columns, feature * LANES)
            products = simd.add_product(products, column, columns[feature, row])
        simd.store(gram, row * LANES, products)


@inline
def _sweep(gram: np.ndarray, values: Vector, pivot: int) -> Vector:
    """Move a neighbour into the solution, or out of it.

    ``values`` holds the weight of each neighbour that is in, and the gradient for each other one.
    """
    is_pivot = simd.lanes_from(0) == pivot
    inverse = np.float32(1) / gram[pivot, pivot]
    # The diagonal is negative for those that are in, which gives a sweep out its change of sign.
    size = abs(inverse)
    row = simd.load(gram, pivot * LANES)
    factors = simd.where(is_pivot, size, row * -inverse)
    for other in range(LANES):
        old = simd.where(is_pivot, 0.0, simd.load(gram, other * LANES))
        simd.store(gram, other * LANES, simd.add_product(old, factors, gram[other, pivot]))
    simd.store(gram, pivot * LANES, simd.where(is_pivot, -inverse, row * size))
    return simd.add_product(simd.where(is_pivot, 0.0, values), factors, values[pivot])


@inline
def _nonnegative(gram: np.ndarray, values: Vector, usable: Vector) -> Vector:
    """Lawson and Hanson's active-set method."""
    lane, zero = simd.lanes_from(0), simd.splat(0.0)
    weights, active = zero, lane < 0
    for _ in range(_MAX_SWEEPS):
        negative = active & (values < 0.0)
        if simd.bits(negative):
            # Step towards the new solution until a weight reaches zero, and drop that one.
            steps = simd.where(negative, weights / (values - weights), simd.splat(-2.0))
            step = simd.largest(steps)
            pivot = simd.lane_of(steps, step)
            weights = simd.where(active, simd.add_product(weights, weights - values, step), zero)
            active = active & ~(lane == pivot)
        else:
            weights = simd.where(active, values, zero)
            gradients = simd.where(usable & ~active, values, zero)
            steepest = simd.largest(gradients)
            if not steepest > _NOISE:
                break
            pivot = simd.lane_of(gradients, steepest)
            if gram[pivot, pivot] < _NOISE:
                usable = usable & ~(lane == pivot)
                continue
            active = active | (lane == pivot)
        values = _sweep(gram, values, pivot)
    return weights


@inline
def _summing_to_one(gram: np.ndarray, usable: Vector) -> Vector:
    """Roweis and Saul's weights, from the Gram matrix of the differences from the query."""
    trace = np.float32(0)
    for i in range(LANES):
        trace += gram[i, i] * usable[i]
    for i in range(LANES):
        gram[i, i] += _LLE_RIDGE * trace if trace > 0 else _LLE_RIDGE
    values = simd.splat(1.0)
    for pivot in range(LANES):
        if usable[pivot]:
            values = _sweep(gram, values, pivot)
    values = simd.where(usable, values, simd.splat(0.0))
    return values / simd.total(values)


@kernel
def solve_weights(
    queries: np.ndarray,
    atoms: np.ndarray,
    found: np.ndarray,
    count: int,
    sum_to_one: bool,
) -> np.ndarray:
    """Minimise ``|query - w @ neighbours|`` over the first ``count`` found.

    Each query is solved at unit length, like the atoms, and its weights are scaled back.
    """
    result = np.zeros((len(queries), LANES), np.float32)
    columns, gram = np.empty((LANES, LANES), np.float32), np.empty((LANES, LANES), np.float32)
    numbers = np.empty(LANES, np.int32)
    for i in range(len(queries)):
        query, neighbours = simd.load(queries, i * LANES), simd.load(found, i * LANES)
        peak = simd.largest(abs(query))
        if not 0 < peak < np.inf:
            continue
        query = query / peak  # Squares of raw values could overflow or vanish.
        length = np.sqrt(simd.total(query * query))
        query = query / length
        usable = (simd.lanes_from(0) < count) & (neighbours > -1)
        simd.store(numbers, 0, simd.where(usable, neighbours, simd.splat(0)))
        simd.transpose_rows(atoms, numbers, 0, columns)
        products = simd.splat(0.0)
        for feature in range(LANES):
            column = simd.load(columns, feature * LANES)
            products = simd.add_product(products, column, query[feature])
            if sum_to_one:
                simd.store(columns, feature * LANES, column - query[feature])
        _fill_gram(columns, gram)
        if sum_to_one:
            weights = _summing_to_one(gram, usable)
        else:
            weights = _nonnegative(gram, products, usable)
        simd.store(result, i * LANES, weights * length * peak)
    return result
