"""Measuring a PSF from beads or stars."""

import numpy as np
import pytest
import tifffile
from conftest import beads
from PIL import Image
from skimage import data

import dasksr


def widths(kernel, scale):
    at = (np.arange(len(kernel)) - (len(kernel) - 1) / 2) / scale
    return [2.3548 * np.sqrt(kernel.sum(axis) @ at**2) for axis in (1, 0)]


@pytest.mark.parametrize(("fwhm", "scale"), [(1.4, 2), (2.1, 3), ((2, 3.5), 2), (7, 4)])
def test_a_known_width_is_found_in_noisy_beads(fwhm, scale):
    measured, expected = dasksr.measure_psf(beads(fwhm), scale=scale), np.broadcast_to(fwhm, 2)
    assert measured.fwhm == pytest.approx(expected, rel=0.05)
    assert widths(measured.kernel, scale) == pytest.approx(expected, rel=0.05)


def test_hot_pixels_saturated_beads_and_gaps_are_left_out():
    image = beads(2.4).astype(np.float32)
    image[:64] = np.minimum(beads(2.4, peak=60_000)[:64], 4095)
    image[7::31, 5::29], image[100:130] = 4000, np.nan
    assert dasksr.measure_psf(image).fwhm == pytest.approx((2.4, 2.4), rel=0.05)


def test_one_bead_is_enough():
    y, x = np.mgrid[-10:11, -10:11]
    measured = dasksr.measure_psf(np.exp(-((y - 0.3) ** 2 + x**2) / 2))
    assert measured.sources == 1
    assert measured.fwhm == pytest.approx((2.355, 2.355), rel=0.01)


def test_a_stack_is_measured_in_focus_and_in_the_band_that_is_named(tmp_path):
    planes = [[beads(w * blur, peak=600 / blur**2) for w in (2, 3)] for blur in (2, 1.4, 1, 1.6)]
    tifffile.imwrite(tmp_path / "z.tif", np.array(planes), imagej=True, metadata={"axes": "ZCYX"})
    assert dasksr.measure_psf(tmp_path / "z.tif", band=2).fwhm == pytest.approx((3, 3), rel=0.05)


@pytest.mark.parametrize("name", ["camera", "astronaut", "page", "coins", "brick", "flat", "noise"])
def test_an_image_without_point_sources_is_refused(name, tmp_path):
    made = {"flat": np.zeros((99, 99)), "noise": np.random.default_rng(0).normal(size=(300, 300))}
    image = made[name] if name in made else getattr(data, name)()[:256, :256]
    with pytest.raises(dasksr.InputError, match=r"has no (usable )?point source"):
        dasksr.measure_psf(image, tmp_path / "psf.npy")
    assert not [*tmp_path.iterdir()]


def test_the_drawing_never_replaces_the_image(tmp_path):
    Image.fromarray(beads(2.4)).save(path := tmp_path / "psf.png")
    with pytest.raises(dasksr.InputError, match=r"psf\.png"):
        dasksr.measure_psf(path, plot=path, overwrite=True)


@pytest.mark.slow
def test_the_command_writes_a_kernel_that_upscale_takes(cli, tmp_path):
    tifffile.imwrite(tmp_path / "beads.tif", image := beads(2.4))
    assert "FWHM: 2.4" in cli("psf", "beads.tif", "--out", "lens.npy").stdout
    assert Image.open(tmp_path / "lens.png").width > 500
    cli("upscale", "beads.tif", "large.tif", "--psf", "lens.npy")
    large = tifffile.imread(tmp_path / "large.tif")
    assert np.array_equal(large, dasksr.upscale(image, psf=np.load(tmp_path / "lens.npy")))
    assert large.max() > 1.2 * dasksr.upscale(image).max()
