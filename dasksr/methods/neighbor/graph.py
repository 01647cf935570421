"""Building the index that `search_graph` walks: a neighbour graph and a tree of entry points."""

import numpy as np

from dasksr.methods.base import unit_rows
from dasksr.methods.neighbor.search import ROUTE_LEVELS
from dasksr.methods.products import multiply
from dasksr.methods.simd import LANES

ROUTE_ROWS = sum(LANES**level for level in range(ROUTE_LEVELS))


def build_graph(atoms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row i holds the 16 atoms nearest to atom i."""
    from pynndescent import NNDescent

    # One thread, because the result of several depends on their number.
    index = NNDescent(
        np.array(atoms, np.float32),
        n_neighbors=min(2 * LANES, len(atoms) - 1),
        random_state=int(rng.integers(2**31)),
        n_jobs=1,
    )
    near, own = index.neighbor_graph[0], np.arange(len(atoms))[:, None]
    near = np.where(near < 0, own, near)
    others_first = np.argsort(near == own, axis=1, kind="stable")
    return np.take_along_axis(near, others_first[:, :LANES], axis=1).astype(np.int32)


def build_routes(atoms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split the atoms 16 ways, again and again. Each row names one central atom of each part."""
    routes = np.empty((ROUTE_ROWS, LANES), np.int32)
    groups = [np.arange(len(atoms))]
    for row in range(ROUTE_ROWS):
        group = groups[row]
        members = atoms[group]
        centres = members[rng.choice(len(group), LANES, replace=len(group) < LANES)]
        for _ in range(10):
            nearest = multiply(members, centres.T).argmax(axis=1)
            centres = unit_rows(centres + multiply(np.eye(LANES)[nearest].T, members))
        routes[row] = group[multiply(members, centres.T).argmax(axis=0)]
        nearest = multiply(members, atoms[routes[row]].T).argmax(axis=1)
        groups += [np.union1d(group[nearest == lane], routes[row, lane]) for lane in range(LANES)]
    return routes
