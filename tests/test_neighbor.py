import numpy as np
import pytest
from conftest import MEASURED_PSF, SMALL_NEIGHBOR
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import nnls
from scipy.spatial import KDTree
from sklearn.manifold._locally_linear import barycenter_weights

import dasksr
from dasksr.engine.execution.workers import Threads
from dasksr.imaging.color import luma
from dasksr.imaging.degradation import transform
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import bicubic, lanczos
from dasksr.methods.neighbor import jkc
from dasksr.methods.neighbor.search import search_exactly, search_graph
from dasksr.methods.neighbor.weights import solve_weights


@pytest.fixture(scope="module")
def dictionary():
    return dasksr.load_model("neighbor", 2).dictionaries["plain"]


@pytest.fixture(scope="module")
def queries(dictionary, photo):
    patches = sliding_window_view(lanczos(2)(luma(photo)), (5, 5))[::9, ::9].reshape(-1, 25)
    return (patches - patches[:, :1]) @ dictionary["analysis"]


def test_exact_search_agrees_with_a_kd_tree(dictionary, queries):
    atoms = dictionary["atoms"][:1003]
    expected, _ = KDTree(atoms).query(queries, 16)
    distances = np.linalg.norm(atoms[search_exactly(queries, atoms)] - queries[:, None], axis=2)
    np.testing.assert_allclose(distances, expected, rtol=1e-5)


def test_graph_search_finds_most_neighbours_whatever_the_batch(dictionary, queries):
    atoms, routes, graph = (dictionary[name] for name in ("atoms", "routes", "graph"))
    found, exact = search_graph(queries, atoms, routes, graph, 16), search_exactly(queries, atoms)
    assert np.mean(found[:, :, None] == exact[:, None, :]) * 16 > 0.9
    assert all(len(set(row)) == 16 for row in found)
    order = np.random.default_rng(0).permutation(len(queries))[:77]
    assert np.array_equal(search_graph(queries[order], atoms, routes, graph, 16), found[order])


@pytest.mark.parametrize("count", [1, 6, 15, 16])
def test_nnls_agrees_with_scipy(dictionary, queries, count):
    atoms = dictionary["atoms"]
    found = search_exactly(queries, atoms)
    weights = solve_weights(queries, atoms, found, count, False)
    assert weights.min() >= 0
    assert not weights[:, count:].any()
    for query, near, ours in zip(queries, atoms[found[:, :count]], weights[:, :count], strict=True):
        expected, _ = nnls(near.T, query)
        assert np.linalg.norm((ours - expected) @ near) < 1e-3 * np.linalg.norm(query)


def test_nnls_survives_repeated_atoms_and_extreme_queries():
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(4, 16)).repeat(4, axis=0).astype(np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    for size in (0, 1e-30, 1, 1e30):
        query = (size * (atoms[0] + 2 * atoms[5]))[None]
        weights = solve_weights(query, atoms, np.arange(16, dtype=np.int32)[None], 16, False)
        np.testing.assert_allclose(
            weights.reshape(4, 4).sum(1), [size, 2 * size, 0, 0], atol=1e-5 * size
        )


def test_lle_agrees_with_scikit_learn(dictionary, queries):
    atoms, units = dictionary["atoms"], queries / np.linalg.norm(queries, axis=1, keepdims=True)
    found = search_exactly(units, atoms)
    expected = barycenter_weights(units.astype(float), atoms.astype(float), found[:, :15])
    weights = solve_weights(units, atoms, found, 15, True)
    np.testing.assert_allclose(weights[:, :15], expected, atol=2e-3)


def algorithm_1(recorded, model):
    """The paper's steps in plain NumPy and SciPy, for each scheme."""
    scale, scheme, degrade = model.scale, model.settings["scheme"], model.degradation
    pair = model.dictionaries["plain"]
    m_patches, r_patches = pair["atoms"] @ pair["analysis"].T, pair["details"]

    def back_project(estimate):
        for _ in range(20):
            estimate = estimate + lanczos(scale)(recorded - degrade(estimate))
        return estimate

    start = bicubic(scale)(recorded)
    padded = np.pad(start if scheme == 1 else back_project(start), 4, "symmetric").astype(float)
    sums, tree = np.zeros_like(padded), KDTree(m_patches)
    for y, x in np.ndindex(padded.shape[0] - 4, padded.shape[1] - 4):
        patch = padded[y : y + 5, x : x + 5].ravel()
        near = tree.query(patch - patch.mean(), 15)[1]
        weights = nnls(m_patches[near].T, patch - patch.mean())[0]
        base = patch if scheme == 3 else patch.mean()
        sums[y : y + 5, x : x + 5] += (base + weights @ r_patches[near]).reshape(5, 5)
    return back_project(sums[4:-4, 4:-4] / 25)


@pytest.mark.parametrize("scheme", [1, 2, 3])
def test_upscale_agrees_with_algorithm_1(scheme, examples, photo):
    model = dasksr.train(
        examples, scale=3, noise=0, scheme=scheme, search="exact", **SMALL_NEIGHBOR
    )
    recorded = model.degradation(luma(photo)[30:90, 30:84])
    expected = algorithm_1(recorded, model)
    assert psnr(expected, dasksr.upscale(recorded, model=model)) > 65
    assert psnr(expected, lanczos(3)(recorded)) < 45


@pytest.mark.parametrize(("weights", "lead"), [("nnls", 1), ("lle", 0.5)])
def test_graph_search_loses_little_to_exact_search(weights, lead, photo):
    graph, exact = (
        dasksr.evaluate(photo, "neighbor", weights=weights, search=s)["mean"]
        for s in ("graph", "exact")
    )
    assert graph["model"]["psnr"] > exact["model"]["psnr"] - 0.1
    assert graph["model"]["psnr"] > graph["lanczos"]["psnr"] + lead


def test_jkc_trashes_pairs_whose_halves_disagree():
    rng = np.random.default_rng(0)
    centres, own = 10 * rng.normal(size=(3, 2, 8)), np.arange(600) % 3
    pairs = (centres[own] + rng.normal(size=(600, 2, 8))).astype(np.float32)
    pairs[:30, 1] = pairs[1:31, 1]
    labels = jkc.place_jointly(centres.astype(np.float32), pairs)
    assert np.array_equal(labels, np.where(np.arange(600) < 30, jkc.TRASH, own))


def test_prototypes_are_the_most_central_placed_pairs():
    pairs = np.random.default_rng(0).normal(size=(3000, 1, 4)).repeat(2, axis=1).astype(np.float32)
    pairs[::2, 1] *= -1
    labels, centroids = jkc.joint_kmeans(pairs, 12, np.random.default_rng(1), Threads(1))
    kept = jkc.select_prototypes(pairs, 12, 5, np.random.default_rng(1), Threads(1))
    assert (labels == jkc.TRASH).any()
    for cluster, centroid in enumerate(centroids):
        members = np.flatnonzero(labels == cluster)
        nearest = members[np.argsort(np.linalg.norm(pairs[members, 1] - centroid[1], axis=1))[:5]]
        assert set(kept[labels[kept] == cluster]) == set(nearest)
    assert jkc.TRASH not in labels[kept]


def test_prototypes_come_in_every_symmetry_of_the_psf(examples):
    details = dasksr.train(examples, **SMALL_NEIGHBOR).dictionaries["plain"]["details"]
    turned = details.reshape(8, -1, 5, 5)
    for symmetry in range(8):
        np.testing.assert_allclose(turned[symmetry], transform(turned[0], symmetry), atol=0.02)
    lopsided = dasksr.train(examples, psf=MEASURED_PSF, **SMALL_NEIGHBOR)
    assert len(lopsided.dictionaries["plain"]["details"]) <= 120 * 3


def test_without_jkc_every_pair_is_an_atom(examples):
    model = dasksr.train(examples, clusters=0, pairs=500)
    assert len(model.dictionaries["plain"]["atoms"]) == 500
