"""K-SVD, with the approximate atom update of Rubinstein, Zibulevsky and Elad 2008."""

from functools import partial

import numpy as np

from dasksr.imaging.jit import kernel
from dasksr.methods.patches.base import in_batches, unit_rows
from dasksr.methods.patches.grid import Codes
from dasksr.methods.sparse.omp import Pursuit
from dasksr.methods.training import Runner


def _code_batch(atoms: np.ndarray, sparsity: int, signals: np.ndarray) -> Codes:
    return Pursuit(atoms, sparsity)(signals)


def code_all(atoms: np.ndarray, sparsity: int, signals: np.ndarray, runner: Runner) -> Codes:
    parts = runner.map(partial(_code_batch, atoms, sparsity), in_batches(signals, 12_500))
    chosen, weights = map(np.concatenate, zip(*parts, strict=True))
    return chosen, weights


def learn_atoms(
    signals: np.ndarray,
    count: int,
    sparsity: int,
    iterations: int,
    rng: np.random.Generator,
    runner: Runner,
) -> np.ndarray:
    """``count`` unit-length atoms, of which any ``sparsity`` approximate a signal."""
    signals = np.ascontiguousarray(signals, np.float32)
    atoms = unit_rows(signals[rng.choice(len(signals), count, replace=False)])
    for _ in runner.track(range(iterations), iterations, "Learning atoms"):
        chosen, weights = code_all(atoms, sparsity, signals, runner)
        uses = np.flatnonzero(weights)
        uses = uses[np.argsort(chosen.ravel()[uses].astype(np.uint16), kind="stable")]
        counts = np.bincount(chosen.ravel()[uses], minlength=count)
        residuals = _update_atoms(signals, atoms, chosen, weights, uses, counts)
        # An atom that is hardly used, or repeats another, moves to a badly coded signal.
        repeats = np.abs(np.tril(atoms @ atoms.T, -1)).max(axis=1) > 0.9999
        idle = np.flatnonzero(repeats | (counts < 2))
        if len(idle):
            errors = np.einsum("ij,ij->i", residuals, residuals)
            atoms[idle] = unit_rows(signals[np.argsort(-errors, kind="stable")[: len(idle)]])
    return atoms


@kernel
def _update_atoms(
    signals: np.ndarray,
    atoms: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    uses: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Refit each atom and its weights in place, and return what is left of the signals.

    ``uses`` are the flat positions of the non-zero weights, ``counts[a]`` for each atom in turn.
    """
    sparsity, features = chosen.shape[1], signals.shape[1]
    residuals = signals.copy()
    for i in range(len(signals)):
        for k in range(sparsity):
            for f in range(features):
                residuals[i, f] -= weights[i, k] * atoms[chosen[i, k], f]
    direction, end = np.empty(features, np.float32), 0
    for a in range(len(atoms)):
        own, end = uses[end : end + counts[a]], end + counts[a]
        direction[:] = 0
        for use in own:
            i, k = divmod(use, sparsity)
            for f in range(features):
                residuals[i, f] += weights[i, k] * atoms[a, f]
                direction[f] += weights[i, k] * residuals[i, f]
        energy = 0.0
        for f in range(features):
            energy += np.float64(direction[f]) ** 2
        if energy > 0:
            for f in range(features):
                atoms[a, f] = direction[f] / np.sqrt(energy)
        for use in own:
            i, weight = use // sparsity, np.float32(0)
            for f in range(features):
                weight += residuals[i, f] * atoms[a, f]
            for f in range(features):
                residuals[i, f] -= weight * atoms[a, f]
    return residuals
