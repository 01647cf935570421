"""The nearest neighbours of each query among unit-length atoms of 16 features.

For atoms of one length, the nearest are those with the largest dot product. Each search keeps its
best 16 in two vectors, scores and atom numbers, sorted with the best first. A search depends on
its own query alone.
"""

import numpy as np

from dasksr.jit import inline, kernel
from dasksr.methods import simd
from dasksr.methods.simd import LANES, Vector

#: Levels of the 16-way tree that finds where to enter the graph.
ROUTE_LEVELS = 3


@inline
def _offer(scores: Vector, found: Vector, score: float, atom: int) -> tuple[Vector, Vector]:
    """Insert an atom, unless it is there already. In a tie, the one found first stays ahead."""
    if simd.bits(found == atom):
        return scores, found
    behind = scores < score
    above = simd.shift_in(scores, np.inf)
    pushed = above < score
    found = simd.where(pushed, simd.shift_in(found, 0), simd.where(behind, atom, found))
    return simd.where(pushed, above, simd.where(behind, score, scores)), found


@inline
def _offer_row(
    scores: Vector, found: Vector, products: Vector, table: np.ndarray, row: int
) -> tuple[Vector, Vector]:
    better = simd.bits(products > scores[LANES - 1])
    while better:
        lane = simd.lowest_bit(better)
        better &= better - 1
        scores, found = _offer(scores, found, products[lane], table[row, lane])
    return scores, found


@kernel
def search_exactly(queries: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Compare each query with every atom. This is the reference for :func:`search_graph`."""
    rows = (len(atoms) + LANES - 1) // LANES
    table = np.minimum(np.arange(rows * LANES), len(atoms) - 1).astype(np.int32).reshape(rows, -1)
    result = np.empty((len(queries), LANES), np.int32)
    for i in range(len(queries)):
        query = simd.load(queries, i * LANES)
        scores, found = simd.splat(-np.inf), simd.splat(-1)
        for row in range(rows):
            products = simd.row_products(atoms, table, row * LANES, query)
            scores, found = _offer_row(scores, found, products, table, row)
        simd.store(result, i * LANES, found)
    return result


@kernel
def _enter(queries: np.ndarray, atoms: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """Each query's leaf of the tree. Row r of ``routes`` has rows 16 r + 1 onwards as children."""
    places = np.zeros(len(queries), np.int64)
    for _ in range(ROUTE_LEVELS):
        for i in range(len(queries)):
            query = simd.load(queries, i * LANES)
            products = simd.row_products(atoms, routes, places[i] * LANES, query)
            best = simd.lowest_bit(simd.bits(products == simd.largest(products))) % LANES
            places[i] = places[i] * LANES + 1 + best
    return places - 1


@kernel
def search_graph(
    queries: np.ndarray, atoms: np.ndarray, routes: np.ndarray, graph: np.ndarray, effort: int
) -> np.ndarray:
    """Search best first, until the ``effort`` best atoms have had their neighbours compared.

    Lanes for which no atom was found hold -1.
    """
    entries = _enter(queries, atoms, routes)
    result = np.empty((len(queries), LANES), np.int32)
    expanded_for = np.full(len(atoms), -1, np.int32)
    for i in range(len(queries)):
        query = simd.load(queries, i * LANES)
        scores, found = simd.splat(-np.inf), simd.splat(-1)
        atom = routes[entries[i] // LANES, entries[i] % LANES]
        scores, found = _offer(
            scores, found, simd.total(simd.load(atoms, atom * LANES) * query), atom
        )
        rank = 0
        while rank < effort and found[rank] >= 0:
            atom = found[rank]
            rank += 1
            if expanded_for[atom] != i:
                expanded_for[atom], rank = i, 0
                products = simd.row_products(atoms, graph, atom * LANES, query)
                scores, found = _offer_row(scores, found, products, graph, atom)
        simd.store(result, i * LANES, found)
    return result
