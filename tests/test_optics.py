"""Enlarging with the user's own PSF."""

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from conftest import read_pixels
from scipy import ndimage
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import dasksr
from dasksr.imaging.psf import as_psf

SHARP = data.camera()[60:300, 150:390]


def recorded(sigma, noise=0, scale=2, sharp=SHARP):
    """By SciPy alone. ``sigma`` is in the sharp image's pixels."""
    y, x = (np.arange(round(n / scale)) * scale + (scale - 1) / 2 for n in sharp.shape)
    small = ndimage.map_coordinates(
        ndimage.gaussian_filter(sharp * 1.0, sigma),
        np.meshgrid(y, x, indexing="ij"),
        mode="reflect",
    )
    small += np.random.default_rng(0).normal(0, noise, small.shape)
    return np.rint(small).clip(0, 255).astype(np.uint8)


def gain(small, sharp=SHARP, **options):
    """What the PSF adds, in dB."""
    plain = {k: v for k, v in options.items() if k not in ("psf", "noise")}
    with_it, without = (dasksr.upscale(small, **each) for each in (options, plain))
    return peak_signal_noise_ratio(sharp, with_it) - peak_signal_noise_ratio(sharp, without)


@pytest.mark.parametrize(
    ("model", "scale"),
    [
        ("general", 2),
        ("fast", 3),
        ("lanczos", 2),
        ("sparse", 2),
        ("general", 1.5),
        ("general", 2.5),
    ],
)
def test_any_model_gains_at_any_scale(model, scale):
    small = recorded(0.8 * scale, scale=scale)
    assert gain(small, scale=scale, model=model, psf=f"gaussian:{0.8 * scale}") > 1.5


@pytest.mark.parametrize("noise", [2, 5, 10])
@pytest.mark.parametrize("sigma", [1, 1.6])
def test_noise_is_measured_so_that_it_does_no_harm(sigma, noise):
    assert gain(recorded(sigma, noise), psf=f"gaussian:{sigma}") > -0.1


def test_a_stated_noise_replaces_the_measured_one():
    small = recorded(1.6, 5)
    assert gain(small, psf="gaussian:1.6", noise=5) > 0 > gain(small, psf="gaussian:1.6", noise=0)


def test_each_band_has_its_own_noise():
    bands = [recorded(1.6), recorded(1.6, 8)]
    apart = np.stack([dasksr.upscale(band, psf="gaussian:1.6") for band in bands])
    stack = xr.DataArray(np.stack(bands), dims=("band", "y", "x"))
    assert np.array_equal(dasksr.upscale(stack, psf="gaussian:1.6"), apart)
    assert np.array_equal(dasksr.upscale(stack.chunk(), psf="gaussian:1.6"), apart)


def test_a_lopsided_kernel_is_a_convolution():
    kernel = np.zeros((2, 6))
    kernel[:, 3:] = 3, 2, 1
    small = np.rint(dasksr.Degradation.from_psf(kernel, 2)(SHARP)).astype(np.uint8)
    assert gain(small, psf=kernel) > 3 > 0 > gain(small, psf=kernel[:, ::-1])


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_forms_of_data_sheets_do_not_depend_on_the_scale(scale):
    profile = dasksr.Degradation.from_psf("mtf:0.3", scale).kernel.sum(0)
    at = (np.arange(len(profile)) - (len(profile) - 1) / 2) / scale
    assert profile @ np.cos(np.pi * at) == pytest.approx(0.3, abs=0.002)
    profile = dasksr.Degradation.from_psf("fwhm:2.1", scale).kernel.sum(0)
    at = (np.arange(len(profile)) - (len(profile) - 1) / 2) / scale
    assert 2.3548 * np.sqrt(profile @ at**2) == pytest.approx(2.1, rel=0.002)


@pytest.mark.parametrize("zoom", [(0.5, 0.5), (1.6, 4 / 3)])
def test_a_kernel_keeps_its_width_at_the_scale_of_the_model(zoom):
    given = dasksr.Degradation.from_psf("gaussian:2", 3).kernel
    kernel = dasksr.Degradation.from_parts(as_psf(given).parts, 2, zoom).kernel
    for profile, factor in zip((kernel.sum(1), kernel.sum(0)), zoom, strict=True):
        at = np.arange(len(profile)) - (len(profile) - 1) / 2
        assert np.sqrt(profile @ at**2) == pytest.approx(2 * factor, rel=0.02)


@pytest.mark.parametrize("scale", [2, 3])
def test_area_with_back_projection_averages_back_to_the_input(scale):
    small = SHARP[:80, :80].astype(np.float32) + 100
    large, report = dasksr.upscale(small, scale, psf="area", ibp_iterations=20, return_report=True)
    error = large.reshape(80, scale, 80, scale).mean((1, 3), dtype=float) - small
    assert np.abs(error).max() < 0.05
    assert report.back_projection_error == pytest.approx(np.sqrt(np.mean(error**2)), abs=1e-4)


def test_the_reported_error_is_under_the_users_psf():
    small = SHARP[:80, :80].astype(np.float32)
    large, report = dasksr.upscale(small, psf="area", return_report=True)
    error = large.reshape(80, 2, 80, 2).mean((1, 3)) - small
    assert report.back_projection_error == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)


def test_gaps_affect_nothing_and_stay():
    small, results = recorded(1.6).astype(np.int16), []
    for mark in (-9999, 30000):
        small[30:50, 40:70] = mark
        large = dasksr.upscale(small, psf="fwhm:2", nodata=mark)
        assert np.array_equal(large == mark, (small == mark).repeat(2, 0).repeat(2, 1))
        results.append(np.where(large == mark, 0, large))
    assert np.array_equal(*results)


def test_classes_ranges_and_flat_areas_keep_their_rules():
    small = recorded(1.6)
    classes = dasksr.upscale(small, psf="fwhm:2", labels=True)
    assert np.array_equal(classes, small.repeat(2, 0).repeat(2, 1))
    large = dasksr.upscale(small, psf="fwhm:2", range=(30, 180))
    assert (large.min(), large.max()) == (30, 180)
    for flat in (np.full((40, 40), 1e9 + 0.25), np.full((3, 1), 7, np.uint8)):
        assert (dasksr.upscale(flat, psf="fwhm:2") == flat[0, 0]).all()


def test_spots_on_black_keep_their_flux():
    spots = np.zeros((96, 96))
    spots[12::24, 12::24] = 30000
    small = np.rint(ndimage.gaussian_filter(spots, 0.9)).astype(np.uint16)
    assert dasksr.upscale(small, psf="fwhm:2.1").sum() / 4 == pytest.approx(small.sum(), rel=0.005)


def test_a_hidden_colour_leaves_no_fringe():
    small = np.zeros((60, 60, 4), np.uint8)
    small[...] = 0, 255, 0, 0
    small[20:40, 20:40] = 200, 30, 90, 255
    large = dasksr.upscale(small, psf="fwhm:2", alpha=True)
    assert np.abs(large[large[..., 3] > 0][:, :3] - [200, 30, 90]).max() <= 1


@pytest.mark.parametrize("scale", [2, 2.5])
def test_the_sample_is_of_the_whole_image_whatever_is_asked_for(scale, tmp_path):
    image = np.hstack([np.tile(recorded(1.6), 3), np.tile(recorded(1.6, 9), 2)])[:40] * np.float32(
        1
    )
    options = {"scale": scale, "psf": "fwhm:1.9"}
    expected = dasksr.upscale(image, **options)
    tifffile.imwrite(source := tmp_path / "in.tif", image)
    window = np.s_[int(4 * scale) : int(24 * scale), int(500 * scale) : int(550 * scale)]
    dasksr.upscale_file(source, tmp_path / "part.tif", region=(500, 4, 50, 20), **options)
    assert np.array_equal(read_pixels(tmp_path / "part.tif"), expected[window])
    opened = dasksr.open(source, tile=33, **options)
    assert np.array_equal(opened[window], expected[window])
    assert np.array_equal(opened.to_dask().compute(), expected)

    def refuse(*_, **__):
        raise AssertionError("building the graph computed something")

    with dask.config.set(scheduler=refuse):
        lazy, again = (dasksr.upscale(da.from_array(image, 300), **options) for _ in "12")
    assert lazy.name == again.name
    assert np.array_equal(lazy.compute(), expected)


def test_a_kernels_file_is_part_of_the_job_and_is_never_replaced(tmp_path):
    (folder := tmp_path / "in").mkdir()
    tifffile.imwrite(folder / "a.tif", small := recorded(1.6))
    kernel, statuses = tmp_path / "kernel.tif", []
    for side in (2, 2, 4):
        tifffile.imwrite(kernel, np.ones((side, side), np.float32))
        statuses += [r.status for r in dasksr.upscale_files(folder, tmp_path / "out", psf=kernel)]
    assert statuses[0] == statuses[2] == "done" != statuses[1]
    expected = dasksr.upscale(small, psf=np.ones((4, 4)))
    assert np.array_equal(read_pixels(tmp_path / "out" / "a.tif"), expected)
    with pytest.raises(dasksr.DasksrError, match=r"kernel\.tif"):
        dasksr.upscale_file(folder / "a.tif", kernel, psf=kernel, overwrite=True)
    assert tifffile.imread(kernel).shape == (4, 4)


def test_estimate_and_compare_take_it(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", recorded(1.6))
    assert dasksr.estimate(source, tmp_path / "out.tif", psf="mtf:0.3").megapixels == 0.0576
    pages = [
        dasksr.compare(source, tmp_path / f"{n}.html", psf=psf).path.read_text().split("data:image")
        for n, psf in enumerate([None, "mtf:0.1"])
    ]
    differ = [one[:2000] != other[:2000] for one, other in zip(*pages, strict=True)]
    assert differ[1:].count(True) == 1  # Lanczos stays plain.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"psf": "mtf:30"}, "between 0 and 1"),
        ({"psf": "fwhm:0"}, "above zero"),
        ({"psf": "fwhm:90"}, "wider than"),
        ({"psf": "airy"}, "neither a file nor"),
        ({"psf": ""}, "empty"),
        ({"psf": 1.5}, "2-D"),
        ({"noise": 3}, "needs psf"),
        ({"psf": "area", "noise": -1}, "zero or more"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(dasksr.InputError, match=cause):
        dasksr.upscale(SHARP, **options)
