"""Building the index that `search_graph` walks: a neighbour graph and a tree of entry points."""

import numpy as np

from dasksr.imaging.simd import LANES
from dasksr.methods.neighbor.search import ROUTE_LEVELS
from dasksr.methods.patches.base import in_batches, unit_rows
from dasksr.methods.patches.products import multiply

ROUTE_ROWS = sum(LANES**level for level in range(ROUTE_LEVELS))
_CANDIDATES, _SLACK = 128, 1.3


def build_graph(atoms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row i holds 16 atoms near atom i."""
    from pynndescent import NNDescent

    # One thread, because the result of several depends on their number.
    index = NNDescent(
        np.array(atoms, np.float32),
        n_neighbors=min(_CANDIDATES, len(atoms) - 1),
        random_state=int(rng.integers(2**31)),
        n_jobs=1,
    )
    near, own = index.neighbor_graph[0], np.arange(len(atoms))[:, None]
    near = np.where(near < 0, own, near)
    batches = in_batches(np.hstack([own, near]), 2000)
    return np.concatenate([_spread_out(atoms, rows) for rows in batches]).astype(np.int32)


def _spread_out(atoms: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the candidates that follow the atom in each row, keep 16 that lead different ways.

    The nearest 16 tend to come from one cluster, and a search could not leave it. So a candidate
    goes to the back if a nearer one that was kept lies between it and the atom.
    """
    gaps = 1 - atoms[rows] @ atoms[rows].swapaxes(1, 2)
    kept = np.zeros(rows.shape, bool)
    for i in range(1, rows.shape[1]):
        shadowed = (kept & (_SLACK * gaps[:, i] < gaps[:, i, :1])).any(axis=1)
        kept[:, i] = ~shadowed & (rows[:, i] != rows[:, 0])
    order = np.argsort(~kept + 2 * (rows == rows[:, :1]), axis=1, kind="stable")
    return np.take_along_axis(rows, order[:, :LANES], axis=1)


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
