"""Chroma follows the detail that a model gives to luma."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import dasksr
from dasksr.core.window import Window
from dasksr.imaging import color
from dasksr.imaging.chroma import follow_luma
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import lanczos


def by_the_equations(planes, luma, scale):
    padded = np.pad(planes.astype(float), [(0, 0), (2, 2), (2, 2)], "symmetric")
    steps = padded[:, 1:, 1:] - padded[:, :-1, :-1], padded[:, 1:, :-1] - padded[:, :-1, 1:]
    window = np.outer([1, 3, 3, 1], [1, 3, 3, 1])

    def product(a, b):
        return ndimage.correlate(sum(step[a] * step[b] for step in steps), window)[2:-1, 2:-1]

    divisor = product(0, 0) + 0.02 * (product(1, 1) + product(2, 2))
    smooth = [lanczos(scale)(plane) for plane in planes]
    slopes = (np.kron(product(0, c) / divisor, np.ones((scale, scale))) for c in (1, 2))
    return np.array([s + k * (luma - smooth[0]) for s, k in zip(smooth[1:], slopes, strict=True)])


@pytest.mark.parametrize(("scale", "dtype"), [(2, "f4"), (3, "f8")])
@pytest.mark.parametrize("shape", [(1, 2), (23, 70)])
def test_the_kernel_follows_the_equations_in_any_window(scale, dtype, shape):
    rng = np.random.default_rng(0)
    planes = rng.random((3, *shape)).astype(dtype)
    luma = rng.random(np.multiply(shape, scale)).astype(dtype)
    whole = np.array(follow_luma(planes, luma, Window.covering(shape)))
    np.testing.assert_allclose(whole, by_the_equations(planes, luma, scale), atol=1e-5)
    for window in Window.covering(shape).split(7):
        part = window.scaled(scale).slices
        assert np.array_equal(follow_luma(planes, luma[part].copy(), window), whole[:, *part])


@pytest.mark.parametrize(("model", "scale"), [("general", 2), ("general", 4), ("sparse", 2)])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_a_red_stroke_on_white_stays_red(model, scale, has_alpha):
    page = np.full((32, 32, 3 + has_alpha), 255, np.uint8)
    page[:, 12, 1:3] = 0
    page[:, :6, 3:] = 0
    large = dasksr.upscale(page, scale, model, alpha=has_alpha)[:, 10 * scale :]
    assert large[..., 0].min() >= 243 and large[..., 1].min() < 90


def test_a_photograph_gains_in_colour_and_keeps_its_brightness():
    photo = data.coffee()[:240, 150:390]
    small = dasksr.load_model().degradation(photo).round().clip(0, 255).astype(np.uint8)
    luma, *chroma = color.split(small)
    plain = color.merge([dasksr.load_model()(luma), *map(lanczos(2), chroma)])
    large = dasksr.upscale(small)
    assert psnr(photo, large) > psnr(photo, np.dstack(plain).round().clip(0, 255)) + 0.05
    np.testing.assert_allclose(large.mean((0, 1)), small.mean((0, 1)), atol=0.05)
