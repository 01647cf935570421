import itertools
import math

import numpy as np
import pytest
from conftest import MEASURED_PSF
from PIL import Image
from scipy import ndimage, signal
from skimage import metrics as reference

from dasksr import DasksrError, Degradation
from dasksr.imaging import color, metrics
from dasksr.imaging.backprojection import BackProjection
from dasksr.imaging.resampling import bicubic, lanczos
from dasksr.imaging.validity import to_dtype

PSFS = ["bicubic", "area", "gaussian:1.3", "taps:1,3,5,7,5,3,1", "gaussian:1+bicubic", MEASURED_PSF]
each_psf = pytest.mark.parametrize("psf", PSFS, ids=lambda p: p if isinstance(p, str) else "2-D")
each_scale = pytest.mark.parametrize("scale", range(2, 9))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def pillow_resize(plane, factor, method):
    size = [round(side * factor) for side in plane.shape[::-1]]
    return np.asarray(Image.fromarray(plane).resize(size, method))


@each_scale
@each_psf
def test_dot_test(psf, scale):
    degrade = Degradation.from_psf(psf, scale)
    for height, width in [(1, 1), (2, 9), (13, 11)]:
        x, y = noise(height * scale, width * scale), noise(height, width, seed=1)
        forward, backward = np.vdot(degrade(x), y), np.vdot(x, degrade.adjoint(y))
        assert forward == pytest.approx(backward, rel=1e-4, abs=1e-5)


@each_scale
@each_psf
def test_degradation_is_scipy_convolution_then_sampling(psf, scale):
    degrade, sharp = Degradation.from_psf(psf, scale), noise(9 * scale, 7 * scale)
    borders = [((side - scale) // 2 + scale,) * 2 for side in degrade.kernel.shape]
    blurred = signal.convolve2d(np.pad(sharp, borders, "symmetric"), degrade.kernel, "valid")
    expected = blurred[scale:-scale:scale, scale:-scale:scale]
    np.testing.assert_allclose(degrade(sharp), expected, atol=1e-5)


@each_scale
@pytest.mark.parametrize("psf", [*PSFS[:5], "taps:1,1", "gaussian:0.01", "area+taps:1,2,1+area"])
def test_pixel_centres_are_aligned(psf, scale):
    ramp = np.tile(np.arange(24 * scale, dtype=np.float32), (scale, 1))
    centres = np.arange(24) * scale + (scale - 1) / 2
    reduced = Degradation.from_psf(psf, scale)(ramp)
    np.testing.assert_allclose(reduced[0, 6:-6], centres[6:-6], atol=1e-3)
    inner = slice(9 * scale, -9 * scale)
    np.testing.assert_allclose(bicubic(scale)(reduced)[0, inner], ramp[0, inner], atol=1e-3)


@each_scale
def test_resampling_agrees_with_pillow(scale):
    small, large = noise(14, 17), noise(14 * scale, 17 * scale)
    inner = (slice(3 * scale, -3 * scale),) * 2
    for ours, method in [(bicubic, Image.BICUBIC), (lanczos, Image.LANCZOS)]:
        expected = pillow_resize(small, scale, method)
        np.testing.assert_allclose(ours(scale)(small)[inner], expected[inner], atol=1e-5)
    for psf, method in [("bicubic", Image.BICUBIC), ("area", Image.BOX)]:
        reduced = Degradation.from_psf(psf, scale)(large)
        expected = pillow_resize(large, 1 / scale, method)
        np.testing.assert_allclose(reduced[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-5)


@each_psf
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_channels_and_width_change_no_value(psf, dtype):
    """Rows of under 32 values are summed one value at a time, and longer ones in vectors."""
    degrade, pixels = Degradation.from_psf(psf, 2), (np.abs(noise(8, 150, 3)) * 50).astype(dtype)
    whole = degrade(pixels)
    for channel in range(3):
        narrow = pixels[:, :30, channel].astype("f4")
        np.testing.assert_array_equal(degrade(narrow)[:, :9], whole[:, :9, channel])
        wide = lanczos(3)(pixels[..., channel])
        np.testing.assert_array_equal(lanczos(3)(narrow[:, :9])[:, :18], wide[:, :18])


def test_chain_applies_each_blur_in_turn():
    sharp = noise(48, 48)
    expected = Degradation.from_psf("bicubic", 4)(ndimage.gaussian_filter(sharp, 1.0))
    chained = Degradation.from_psf("gaussian:1e+0 + bicubic", 4)(sharp)
    np.testing.assert_allclose(chained, expected, atol=1e-5)


def test_symmetries_follow_the_kernel():
    assert Degradation.from_psf("gaussian:1+bicubic", 2).symmetries == list(range(8))
    assert len(Degradation.from_psf(np.ones((1, 7)), 3).symmetries) == 4
    assert Degradation.from_psf(MEASURED_PSF, 3).symmetries == [0]


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        ("", "empty"),
        ("taps:", "empty"),
        ("bicubic+", "empty"),
        (np.zeros((0, 3)), "empty"),
        ("taps:1,nan", "not finite"),
        (np.array([[1, np.inf]]), "not finite"),
        ("taps:1,-1", "sums to zero"),
        (np.zeros((3, 3)), "sums to zero"),
        ("taps:a", "needs numbers"),
        ("gaussian:-1", "above zero"),
        ("gaussian:1e9", "wider than"),
        ("gaussian:15+gaussian:15", "wider than"),
        (np.ones((3, 3, 3)), "2-D"),
        ("lanczos", "neither a file nor a known form"),
    ],
)
def test_bad_psf(psf, cause):
    with pytest.raises(DasksrError, match=cause):
        Degradation.from_psf(psf, 2)


@pytest.mark.parametrize("scale", [1, 9, 2.5, "2"])
def test_bad_scale(scale):
    with pytest.raises(DasksrError, match="from 2 to 8"):
        Degradation.from_psf("area", scale)


@pytest.mark.parametrize("iterations", [1, 4, 20])
@pytest.mark.parametrize(("psf", "scale"), [("bicubic", 2), ("gaussian:1+bicubic", 3), ("area", 4)])
def test_one_filter_equals_the_iteration(psf, scale, iterations, photo):
    degrade = Degradation.from_psf(psf, scale)
    recorded = degrade(color.luma(photo))
    expected = start = bicubic(scale)(recorded)
    for _ in range(iterations):
        expected = expected + lanczos(scale)(recorded - degrade(expected))
    projection = BackProjection(degrade, iterations)
    np.testing.assert_allclose(projection.refine(start, recorded), expected, atol=0.4)
    np.testing.assert_allclose(projection.interpolate(recorded), expected, atol=0.4)
    assert np.abs(expected - start).max() > 10


@pytest.mark.parametrize("psf", [np.ones((1, 9)), np.eye(7), np.ones((7, 7)), MEASURED_PSF])
def test_back_projection_converges_for_motion_and_defocus(psf, photo):
    degrade = Degradation.from_psf(psf, 2)
    recorded = degrade(color.luma(photo))
    errors = [
        np.std(
            (recorded - degrade(BackProjection(degrade, n).interpolate(recorded)))[12:-12, 12:-12]
        )
        for n in (0, 2, 10, 60)
    ]
    assert all(later < earlier for earlier, later in itertools.pairwise(errors))


def test_color_round_trip(photo):
    np.testing.assert_allclose(np.dstack(color.merge(color.split(photo))), photo, atol=1e-4)
    np.testing.assert_allclose(color.luma(photo), Image.fromarray(photo).convert("F"), atol=1e-3)


def test_metrics_agree_with_scikit_image(photo):
    truth = color.luma(photo)
    estimate = ndimage.gaussian_filter(truth, 1) + noise(*truth.shape)
    psnr = reference.peak_signal_noise_ratio(truth, estimate, data_range=255)
    ssim = reference.structural_similarity(
        truth, estimate, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.psnr(truth, estimate) == pytest.approx(psnr, abs=1e-4)
    assert metrics.ssim(truth, estimate) == pytest.approx(ssim, abs=1e-4)
    assert metrics.psnr(truth, truth) == math.inf


def test_sum_of_squares_does_not_depend_on_order():
    values = noise(5000) * 10.0 ** np.arange(-25, 25).repeat(100).astype(np.float32)
    whole = metrics.sum_of_squares(values)
    parts = np.array_split(np.random.default_rng(0).permutation(values), 7)
    assert sum(map(metrics.sum_of_squares, parts)) == whole
    assert float(whole) == pytest.approx(math.fsum(values.astype(float) ** 2), rel=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_rounding_clips_and_never_wraps(dtype):
    limits = np.iinfo(dtype)
    low, middle, high = to_dtype(np.float32([-1e25, 6.6, 1e25]), np.dtype(dtype))
    assert (low, middle) == (limits.min, 7)
    assert high == pytest.approx(limits.max, rel=1e-15)
