"""The nearest neighbours of each query among unit-length atoms of 16 features.

For atoms of one length, the nearest are those with the largest dot product. Each search keeps its
best 16 in two vectors, scores and atom numbers, sorted with the best first. A search depends on
its own query alone. Lanes for which no atom was found hold -1.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES

#: Levels of the 16-way tree that finds where to enter the graph.
ROUTE_LEVELS = 3
#: Searches that take their steps in turn, so that the CPU overlaps their waits for memory.
_TEAM = 64
#: Added to an atom's number once its neighbours have been compared.
_DONE = 1 << 30


@kernel
def search_exactly(queries: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Compare each query with every atom. This is the reference for :func:`search_graph`."""
    numbers = np.minimum(np.arange(len(atoms) + LANES), len(atoms) - 1).astype(np.int32)
    result = np.empty((len(queries), LANES), np.int32)
    for i in range(len(queries)):
        query = simd.load(queries, i * LANES)
        scores, found = simd.splat(-np.inf), simd.splat(-1)
        for start in range(0, len(atoms), LANES):
            products, new = simd.row_products(atoms, numbers, start, query), simd.lanes_from(start)
            if simd.bits(products > scores[LANES - 1]):
                products = simd.where(new > len(atoms) - 1, -np.inf, products)
                scores, found = simd.keep_largest(scores, found, products, new)
        simd.store(result, i * LANES, found)
    return result


@inline
def _enter(queries: np.ndarray, atoms: np.ndarray, routes: np.ndarray, entries: np.ndarray) -> None:
    """Find each query's leaf. Row r of ``routes`` has rows 16 r + 1 onwards as its children."""
    for i in range(len(queries)):
        entries[i] = 0
    for _ in range(ROUTE_LEVELS):
        for i in range(len(queries)):
            query = simd.load(queries, i * LANES)
            products = simd.row_products(atoms, routes, entries[i] * LANES, query)
            entries[i] = entries[i] * LANES + 1 + simd.lane_of(products, simd.largest(products))
    for i in range(len(queries)):
        entries[i] = routes[(entries[i] - 1) // LANES, (entries[i] - 1) % LANES]


@inline
def _walk(
    queries: np.ndarray,
    atoms: np.ndarray,
    graph: np.ndarray,
    effort: int,
    found: np.ndarray,
    scores: np.ndarray,
    next_atom: np.ndarray,
    busy: np.ndarray,
) -> None:
    """Walk from ``next_atom``. No step branches on the data, as a wrong guess would stall all."""
    for i in range(len(queries)):
        first = simd.lanes_from(0) == 0
        score = simd.total(simd.load(atoms, next_atom[i] * LANES) * simd.load(queries, i * LANES))
        simd.store(scores, i * LANES, simd.where(first, score, simd.splat(-np.inf)))
        simd.store(found, i * LANES, simd.where(first, next_atom[i], simd.splat(-1)))
        simd.prefetch(graph, next_atom[i] * LANES)
        busy[i] = i
    count = len(queries)
    while count:
        turns, count = count, 0
        for turn in range(turns):
            i, soon = busy[turn], next_atom[busy[min(turn + 2, turns - 1)]]
            for lane in range(LANES):
                simd.prefetch(atoms, graph[soon, lane] * LANES)
            row, at = next_atom[i] * LANES, i * LANES
            new, known = simd.load(graph, row), simd.load(found, at)
            products = simd.row_products(atoms, graph, row, simd.load(queries, at))
            for lane in range(LANES):
                products = simd.where(new == found[i, lane] & ~_DONE, -np.inf, products)
            known = simd.where(known == next_atom[i], known | _DONE, known)
            best, known = simd.keep_largest(simd.load(scores, at), known, products, new)
            simd.store(scores, at, best)
            simd.store(found, at, known)
            waiting = simd.bits((known & _DONE) == 0) & ((1 << effort) - 1)
            next_atom[i] = known[simd.lowest_bit(waiting) % LANES]
            simd.prefetch(graph, next_atom[i] * LANES)
            busy[count] = i
            count += waiting != 0
    for i in range(len(queries)):
        known = simd.load(found, i * LANES)
        simd.store(found, i * LANES, simd.where(known < 0, -1, known & ~_DONE))


@kernel
def search_graph(
    queries: np.ndarray, atoms: np.ndarray, routes: np.ndarray, graph: np.ndarray, effort: int
) -> np.ndarray:
    """Search best first, until the ``effort`` best atoms have had their neighbours compared."""
    found = np.empty((len(queries), LANES), np.int32)
    scores = np.empty((_TEAM, LANES), np.float32)
    next_atom, busy = np.empty(_TEAM, np.int64), np.empty(_TEAM, np.int64)
    for first in range(0, len(queries), _TEAM):
        team = queries[first : first + _TEAM]
        _enter(team, atoms, routes, next_atom)
        _walk(team, atoms, graph, effort, found[first : first + _TEAM], scores, next_atom, busy)
    return found
