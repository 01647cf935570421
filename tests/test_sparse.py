import numpy as np
import pytest
from conftest import MEASURED_PSF, SMALL_NEIGHBOR, SMALL_SPARSE
from scipy import ndimage
from sklearn.linear_model import orthogonal_mp

import dasksr
from dasksr import methods
from dasksr.engine.execution.workers import Threads
from dasksr.imaging.color import luma
from dasksr.imaging.metrics import psnr
from dasksr.methods.patches.base import unit_rows
from dasksr.methods.patches.boundary import isolation_factors, mirrored_pairs
from dasksr.methods.sparse.ksvd import learn_atoms
from dasksr.methods.sparse.omp import Pursuit


def dense(codes, count):
    chosen, weights = codes
    result = np.zeros((len(chosen), count))
    np.add.at(result, (np.arange(len(chosen))[:, None], chosen), weights)
    return result


@pytest.mark.parametrize(
    ("count", "features", "sparsity"), [(1000, 28, 3), (37, 8, 1), (130, 40, 9)]
)
def test_omp_agrees_with_scikit_learn(count, features, sparsity):
    rng = np.random.default_rng(count)
    atoms, signals = unit_rows(rng.normal(size=(count, features))), rng.normal(size=(203, features))
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=sparsity).T
    np.testing.assert_allclose(dense(Pursuit(atoms, sparsity)(signals), count), expected, atol=1e-4)


def test_omp_does_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    pursue, signals = Pursuit(unit_rows(rng.normal(size=(99, 9))), 3), rng.normal(size=(50, 9))
    order = rng.permutation(50)[:13]
    for whole, part in zip(pursue(signals), pursue(signals[order]), strict=True):
        assert np.array_equal(whole[order], part)


def test_omp_breaks_ties_by_index_and_stops_when_nothing_is_left():
    atoms = np.tile(np.eye(5), (10, 1))
    chosen, weights = Pursuit(atoms, 4)(np.array([[0, 0, 0, 0, 0], [0, 0, 3, 0, -3]]))
    assert weights.tolist() == [[0, 0, 0, 0], [3, -3, 0, 0]]
    assert chosen[1, :2].tolist() == [2, 4]


def test_ksvd_recovers_a_planted_dictionary():
    rng = np.random.default_rng(0)
    planted = unit_rows(rng.normal(size=(40, 20)))
    signals = np.einsum(
        "ik,ikf->if", rng.normal(size=(3000, 3)), planted[rng.integers(40, size=(3000, 3))]
    )
    atoms = learn_atoms(signals, 40, 3, 50, rng, Threads(2))
    assert np.mean(np.abs(planted @ atoms.T).max(axis=1) > 0.99) >= 0.85


def gradients(window, scale):
    """Zeyde's four filters, applied as filters."""
    first, second = np.zeros((2, 2 * scale + 1))
    first[[scale - scale // 2, scale + (scale + 1) // 2]] = -1, 1
    second[[0, scale, -1]] = 0.5, -1, 0.5
    responses = [
        ndimage.correlate1d(window, taps, axis) for taps in (first, second) for axis in (1, 0)
    ]
    return np.ravel([response[scale:-scale, scale:-scale] for response in responses])


@pytest.mark.parametrize("scale", [2, 3])
def test_features_are_first_and_second_differences(scale):
    method = methods.set_up("sparse", dasksr.Degradation.from_psf("area", scale), {})
    window = np.random.default_rng(0).normal(size=(5 * scale, 5 * scale))
    np.testing.assert_allclose(
        window.ravel() @ method.gradient_features(), gradients(window, scale)
    )


def method_of(model):
    return methods.set_up(model.method, model.degradation, model.settings)


def equation_6(method, patch):
    """Mirror, blur, sample, interpolate and mask."""
    border = 24 * method.degradation.scale
    smooth = method.interpolate(method.degradation(np.pad(patch, border, "symmetric")))
    return smooth[border:-border, border:-border]


def patch_by_patch(method, pair, low_patch_at, shape):
    """Equations 4, 5, 7 and 8 in a loop. ``low_patch_at`` gives p_y with its margin."""
    size, scale, margin = method.grid.size, method.degradation.scale, method.margin
    sums = np.zeros(np.add(shape, 2 * (size - scale)))
    for y in range(0, len(sums) - size + 1, scale):
        for x in range(0, sums.shape[1] - size + 1, scale):
            window = low_patch_at(y, x)
            features = (window - window.mean()).reshape(1, -1) @ pair["analysis"]
            if isinstance(method, methods.Sparse):
                code = orthogonal_mp(
                    pair["atoms"].T, features[0], n_nonzero_coefs=method.settings.sparsity
                )
            else:
                code = dense(method.coder(pair)(features.astype("f4")), len(pair["atoms"]))[0]
            low = window[margin : margin + size, margin : margin + size]
            sums[y : y + size, x : x + size] += low + (code @ pair["details"]).reshape(size, size)
    inner = slice(size - scale, scale - size)
    return sums[inner, inner] / (size // scale) ** 2


@pytest.fixture(scope="module", params=["sparse taps", "sparse measured", "neighbor measured"])
def corrected(request, examples):
    name, form = request.param.split()
    psf = MEASURED_PSF if form == "measured" else "taps:2,4,6,7,6,4,2"
    settings = SMALL_SPARSE if name == "sparse" else SMALL_NEIGHBOR
    return dasksr.train(
        examples, name, 3, psf, noise=0, boundary_iterations=1, taper=False, **settings
    )


def test_training_pairs_follow_equations_6_and_8(corrected, photo):
    method, patch = method_of(corrected), luma(photo)[50:59, 40:49]
    windows, residuals = mirrored_pairs(method, patch[None], *isolation_factors(method))
    expected = equation_6(method, patch)
    np.testing.assert_allclose(windows[0], np.pad(expected, method.margin, "symmetric"), atol=0.02)
    np.testing.assert_allclose(residuals[0], patch - expected, atol=0.02)


def test_fast_correction_agrees_with_the_plain_equations(corrected, photo):
    method, pairs = method_of(corrected), corrected.dictionaries
    recorded = corrected.degradation(luma(photo)[30:72, 30:78])
    smooth = method.interpolate(recorded)

    def patch(plane, y, x, margin=0):
        side = 9 + 2 * margin
        return np.pad(plane, 6 + margin, "symmetric")[y : y + side, x : x + side]

    first = patch_by_patch(
        method, pairs["plain"], lambda y, x: patch(smooth, y, x, method.margin), smooth.shape
    )
    assert psnr(first, corrected.with_settings(boundary_iterations=0)(recorded)) > 70

    def blurred(plane):
        return method.interpolate(corrected.degradation(plane))

    def without_boundary_blur(y, x):
        # Section 3.2: take off the blur from outside the patch, and add that of its mirror images.
        own = patch(first, y, x)
        alone = np.pad(own, 72)
        from_itself = blurred(alone)[72:-72, 72:-72]
        from_outside = patch(blurred(first), y, x) - from_itself
        from_mirrors = equation_6(method, own) - from_itself
        return np.pad(patch(smooth, y, x) - from_outside + from_mirrors, method.margin, "symmetric")

    second = patch_by_patch(method, pairs["mirrored"], without_boundary_blur, smooth.shape)
    assert psnr(second, corrected(recorded)) > 65
    assert psnr(second, first) < 50


def test_each_iteration_widens_the_halo(corrected):
    halos = [corrected.with_settings(boundary_iterations=n).halo for n in range(3)]
    assert halos[2] - halos[1] == halos[1] - halos[0] > 0


def test_correction_helps_under_heavy_blur(examples, photo):
    model = dasksr.train(examples, "sparse", 3, "taps:2,4,6,7,6,4,2", noise=0, **SMALL_SPARSE)
    plain, fixed = (
        dasksr.evaluate(photo, model, ibp_iterations=0, boundary_iterations=n)["mean"]
        for n in (0, 3)
    )
    assert fixed["model"]["psnr"] > plain["model"]["psnr"] + 0.1 > plain["lanczos"]["psnr"] + 1


@pytest.mark.parametrize(
    "psf", ["gaussian:6", np.hypot(*np.mgrid[-8:9, -8:9]) <= 8], ids=["wide", "disc"]
)
def test_a_correction_that_diverges_is_stopped_in_time(psf, examples, photo):
    model = dasksr.train(
        examples, "sparse", 2, psf, noise=0, boundary_iterations=10, **SMALL_SPARSE
    )
    default, plain = (
        dasksr.evaluate(photo, model, **k)["mean"] for k in ({}, {"boundary_iterations": 0})
    )
    assert default["model"]["psnr"] > plain["model"]["psnr"] - 0.2 > plain["lanczos"]["psnr"]
    with pytest.raises(dasksr.DasksrError, match="diverges"):
        dasksr.upscale(photo, model=model, boundary_iterations=10)


def test_a_correction_that_converges_has_no_limit(corrected):
    assert corrected.with_settings(boundary_iterations=20).settings["boundary_iterations"] == 20
