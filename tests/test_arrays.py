"""What `dasksr.upscale` promises about values, axes and laziness."""

import gc
import subprocess
import sys
import weakref

import dask
import dask.array as da
import numpy as np
import pytest

import dasksr
from dasksr import DasksrError

both_methods = pytest.mark.parametrize("model", ["neighbor", "sparse"])


@both_methods
@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (2, 3), (1, 40), (5, 1, 4)])
def test_images_smaller_than_the_halo(shape, model):
    image = np.random.default_rng(0).integers(90, 160, shape, np.uint8)
    result = dasksr.upscale(image, 3, model)
    assert result.shape == (shape[0] * 3, shape[1] * 3, *shape[2:])
    assert result.mean() == pytest.approx(image.mean(), abs=1)
    assert np.array_equal(dasksr.upscale(da.from_array(image, 1), 3, model).compute(), result)


@both_methods
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("u1", 0),
        ("u1", 255),
        ("u2", 65535),
        (">i2", -321),
        ("i4", 70_001),
        ("f2", 0.3),
        ("f8", -1e9),
    ],
)
def test_flat_stays_flat(dtype, value, scale, model):
    image = np.full((9, 11, 3), value, dtype)
    result = dasksr.upscale(image, scale, model)
    assert result.dtype == image.dtype
    np.testing.assert_allclose(result, image.flat[0], rtol=1e-6)


@both_methods
def test_any_range_of_values_works(model, photo):
    plane = photo[..., 1] + np.float32(80)  # Nothing rings below zero, where it would be clipped.
    expected = dasksr.upscale(plane, model=model)
    assert expected.mean() == pytest.approx(plane.mean(), abs=0.01)
    for gain, offset in [(16, 0), (1e-20, 0), (1e20, 0), (0.01, -7)]:
        result = (dasksr.upscale(plane * gain + offset, model=model) - offset) / gain
        assert np.sqrt(np.mean((result - expected) ** 2)) < 0.1


def test_axes(photo):
    image = photo[:30, :40]
    rgb, bands = dasksr.upscale(image), [dasksr.upscale(image[..., i]) for i in range(3)]
    first = np.moveaxis(image, -1, 0)
    assert np.array_equal(dasksr.upscale(first, channel_axis=0), np.moveaxis(rgb, -1, 0))
    assert np.array_equal(dasksr.upscale(first), bands)
    assert np.array_equal(dasksr.upscale(image[..., [0, 1, 2, 0]])[..., :3], np.dstack(bands))
    assert np.array_equal(dasksr.upscale(image[..., :2], channel_axis=-1), np.dstack(bands[:2]))
    stack = np.stack([image, image[::-1]])
    assert np.array_equal(dasksr.upscale(stack)[0], rgb)
    lazy = dasksr.upscale(
        da.from_array(np.moveaxis(stack, -1, 1), ((1, 0, 1), 1, 9, 9)), channel_axis=1
    )
    assert np.array_equal(np.moveaxis(lazy.compute(), 1, -1), dasksr.upscale(stack))


def test_a_gap_keeps_its_size_and_does_not_bleed(photo):
    image = photo[:50, :50, 0] + np.float32(3000)
    holed = image.copy()
    holed[10, 10], holed[30:, 25:] = np.nan, np.nan
    result, report = dasksr.upscale(holed, 3, ibp_iterations=20, return_report=True)
    assert np.array_equal(np.isnan(result), np.isnan(holed).repeat(3, 0).repeat(3, 1))
    assert np.nanmax(np.abs(result - dasksr.upscale(image, 3))) < 60
    assert report.back_projection_error < 0.1
    marked = dasksr.upscale(np.nan_to_num(holed, nan=-3.4e38), 3, ibp_iterations=20, nodata=-3.4e38)
    assert np.array_equal(marked, np.nan_to_num(result, nan=-3.4e38))


def test_colour_under_alpha_zero_has_no_effect(photo):
    rgba = np.dstack([photo[:40, :40], np.full((40, 40), 255, np.uint8)])
    rgba[:, 22:, 3] = 0
    other = rgba.copy()
    other[:, 22:, :3] = 0
    first, second = (dasksr.upscale(image, alpha=True) for image in (rgba, other))
    assert np.array_equal(first[first[..., 3] > 0], second[second[..., 3] > 0])
    assert (first[:, :42, 3] == 255).all() and not first[:, 46:, 3].any()


def test_the_reported_error_is_that_of_the_output(photo):
    result, report = dasksr.upscale(photo, 3, tile=50, return_report=True)
    degrade = dasksr.load_model(scale=3).degradation
    again = np.dstack([degrade(result[..., band]) for band in range(3)])
    assert report.back_projection_error == pytest.approx(
        np.sqrt(np.mean((photo - again) ** 2)), 1e-5
    )


def test_tolerance_picks_the_fewest_iterations_that_meet_it(photo):
    image = photo[..., 0].astype(np.float32)

    def run(**options):
        return dasksr.upscale(image, tile=64, return_report=True, **options)

    result, report = run(ibp_tolerance=0.05)
    assert 0 < report.ibp_iterations < 20
    fewer = run(ibp_iterations=report.ibp_iterations - 1)[1]
    assert report.back_projection_error <= 0.05 < fewer.back_projection_error
    assert np.array_equal(result, run(ibp_iterations=report.ibp_iterations)[0])
    assert run(ibp_tolerance=0, ibp_iterations=2)[1].ibp_iterations == 2
    assert run(ibp_tolerance=1e6)[1].ibp_iterations == 0


@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_building_a_graph_computes_nothing(tolerance):
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        image = da.zeros((20_000, 9000, 3), dtype=np.uint16, chunks=(2000, 1000, 3))
        result = dasksr.upscale(image, 4, ibp_tolerance=tolerance)
    assert (result.shape, result.dtype) == ((80_000, 36_000, 3), np.uint16)
    assert result.chunksize == (8000, 4000, 3)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros(5), {}, "two or more axes"),
        (np.zeros((0, 5)), {}, "empty"),
        (da.zeros((10**7, 10**6), chunks=10**6), {}, "over the limit"),
        (np.zeros((20, 20, 5)), {}, "channel_axis"),
        (np.zeros((20, 20)), {"channel_axis": 0}, "no channel axis"),
        (np.zeros((20, 20)), {"alpha": True}, "alpha needs"),
        (np.zeros((4, 4), bool), {}, "integers or floats"),
        ("in.png", {}, "upscale_file"),
        (np.zeros((4, 4)), {"tile": 0}, "tile"),
        (np.zeros((4, 4)), {"workers": 0}, "workers"),
        (np.zeros((4, 4)), {"ibp_iterations": -1}, "ibp_iterations"),
        (np.zeros((4, 4)), {"ibp_tolerance": np.nan}, "ibp_tolerance"),
        (
            np.zeros((4, 4)),
            {"model": "neighbor", "boundary_iterations": 1},
            "trained without boundary correction",
        ),
        (np.zeros((4, 4)), {"model": "sparse", "weights": "lle"}, "run-time setting of sparse"),
    ],
)
def test_bad_arguments(image, options, cause):
    with pytest.raises(DasksrError, match=cause):
        dasksr.upscale(image, **options)


def test_a_small_image_needs_neither_pynndescent_nor_a_cluster():
    script = (
        "import sys, numpy, dasksr; dasksr.upscale(numpy.eye(9));"
        "print({'pynndescent', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("shape", "chunks", "tasks"),
    [
        ((20, 600), 10, 2),
        ((2100, 20), -1, 5),
        ((50, 150, 150), -1, 17),
        ((600, 520, 3), -1, 4),
        ((40, 40), ((9, 0, 31), 40), 1),
    ],
)
def test_tiny_and_huge_chunks_are_regrouped_for_work_and_kept_in_the_result(shape, chunks, tasks):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    array = da.from_array(image, chunks)
    result = dasksr.upscale(array, model="fast")
    for axis in (0, 1) if shape[-1] == 3 else (-2, -1):
        assert result.chunks[axis] == tuple(2 * size for size in array.chunks[axis] if size)
    assert sum("upscale_chunk" in str(key) for key in result.dask) == tasks
    assert np.array_equal(result.compute(), dasksr.upscale(image, model="fast"))


def test_a_dropped_result_is_freed_at_once(photo):
    dasksr.upscale(photo, tile=64)  # Compiling kernels leaves cycles of its own.
    gc.disable()
    try:
        result = weakref.ref(dasksr.upscale(photo, tile=64))
        assert result() is None
    finally:
        gc.enable()
