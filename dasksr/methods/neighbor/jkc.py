"""Joint k-means clustering (JKC), section III-B of Bevilacqua et al. 2013.

``pairs[:, 0]`` are the m-patches and ``pairs[:, 1]`` the r-patches, flattened.
"""

from functools import partial

import numpy as np

from dasksr.methods.patches.base import in_batches
from dasksr.methods.patches.products import multiply
from dasksr.methods.training import Runner

TRASH = -1
# The two halves of random centroids seldom agree on a pair, so plain k-means on whole pairs starts.
# More joint steps draw the clusters together, and the dictionary then upscales worse.
_PLAIN_STEPS, _JOINT_STEPS = 2, 3


def _nearest(centroids: np.ndarray, points: np.ndarray) -> np.ndarray:
    centroids = centroids.reshape(len(centroids), -1)
    closeness = multiply(points.reshape(len(points), -1), centroids.T)
    closeness -= 0.5 * np.sum(centroids**2, axis=1)
    return closeness.argmax(axis=1)


def place_jointly(centroids: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """A pair joins a cluster only if both of its halves are nearest to that cluster's."""
    by_match, by_detail = (_nearest(centroids[:, half], pairs[:, half]) for half in (0, 1))
    return np.where(by_match == by_detail, by_match, TRASH)


def _means(pairs: np.ndarray, labels: np.ndarray, old: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array

    placed = np.flatnonzero(labels != TRASH)
    members = csr_array(
        (np.ones(len(placed), np.float32), (labels[placed], placed)), (len(old), len(pairs))
    )
    sums = (members @ pairs.reshape(len(pairs), -1)).reshape(old.shape)
    counts = members.sum(axis=1)[:, None, None]
    return np.where(counts > 0, sums / np.maximum(counts, 1), old)


def joint_kmeans(
    pairs: np.ndarray, clusters: int, rng: np.random.Generator, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's cluster or `TRASH`, and the centroids."""
    centroids = pairs[rng.choice(len(pairs), clusters, replace=False)]
    batches = in_batches(pairs, 4_000_000 // clusters)
    steps = [_nearest] * _PLAIN_STEPS + [place_jointly] * _JOINT_STEPS
    for place in runner.track(steps, len(steps), "Clustering pairs"):
        labels = np.concatenate(list(runner.map(partial(place, centroids), batches)))
        centroids = _means(pairs, labels, centroids)
    return labels, centroids


def select_prototypes(
    pairs: np.ndarray, clusters: int, count: int, rng: np.random.Generator, runner: Runner
) -> np.ndarray:
    """The numbers of the ``count`` pairs of each cluster whose r-patch is nearest its centroid."""
    labels, centroids = joint_kmeans(pairs, clusters, rng, runner)
    placed = np.flatnonzero(labels != TRASH)
    distances = np.sum((pairs[placed, 1] - centroids[labels[placed], 1]) ** 2, axis=1)
    placed = placed[np.lexsort((distances, labels[placed]))]
    rank = np.arange(len(placed)) - np.searchsorted(labels[placed], labels[placed])
    return placed[rank < count]
