"""No seams: pixels and the reported error do not depend on how the work is cut up."""

import dask
import dask.array as da
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from conftest import MODEL_NAMES, read_pixels
from skimage import data

import dasksr
from dasksr.engine.arrays import lazy as lazy_arrays


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """Or the small chunks of these small images would be merged, and have no borders to test."""
    monkeypatch.setattr(lazy_arrays, "_LEAST_SIDE", 1)


def random_image(rng, kind, smallest=40, largest=110):
    height, width = rng.integers(smallest, largest, 2)
    top, left = rng.integers(0, 512 - largest, 2)
    rgb = data.astronaut()[top : top + height, left : left + width]
    if kind == "rgb":
        return rgb
    if kind == "uint16":
        return rgb[..., 1] * np.uint16(16) + rng.integers(0, 16, (height, width), np.uint16)
    # Floats show a difference in the last bit, which rounding to integers would hide.
    plane = (rgb[..., 0] * 0.37 - 20).astype(np.float32)
    plane[height // 3 : height // 2, : width // 3] = np.nan
    return plane


def same(first, second):
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)


@pytest.mark.parametrize("has_psf", [False, True], ids=["plain", "psf"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_interface_and_tiling_gives_the_same_pixels(name, seed, has_psf, models, tmp_path):
    rng = np.random.default_rng([seed, MODEL_NAMES.index(name)])
    image, options = random_image(rng, ["rgb", "float", "uint16"][seed]), {"model": models[name]}
    options["ibp_iterations"] = int(rng.choice([0, 3, 8, 20]))
    if has_psf:
        options["psf"] = ["mtf:0.3", "area", rng.random((4, 5))][rng.integers(3)]
    if (seed + MODEL_NAMES.index(name)) % 2:
        _, two = dasksr.upscale(image, return_report=True, **options | {"ibp_iterations": 2})
        options["ibp_tolerance"] = two.back_projection_error
    expected, report = dasksr.upscale(image, tile=4096, workers=1, return_report=True, **options)

    def cut():
        return {"tile": int(rng.integers(9, 30)) * 2 + 1, "workers": int(rng.integers(1, 4))}

    tiled, tiled_report = dasksr.upscale(image, return_report=True, **cut(), **options)
    assert same(tiled, expected)
    assert tiled_report == report

    lazy = da.from_array(image, chunks=(*rng.integers(5, 70, 2), 1)[: image.ndim])
    chunked, chunked_report = dask.compute(*dasksr.upscale(lazy, return_report=True, **options))
    assert same(chunked, expected)
    assert chunked_report == report

    tifffile.imwrite(tmp_path / "in.tif", image, tile=(32, 48))
    out = tmp_path / ["out.png", "out.tif", "out.zarr"][seed]
    assert dasksr.upscale_file(tmp_path / "in.tif", out, **cut(), **options) == report
    assert same(read_pixels(out), expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_tiles_far_apart_agree_to_the_last_bit(name, gaps, models):
    """The image is much wider than the halo, so a halo one pixel short would show."""
    rng = np.random.default_rng(5)
    image = rng.normal(size=(7, 420, 3)).astype(np.float32)
    if gaps:
        image[:, rng.random(420) < 0.2] = image[:, 150:230] = np.nan
    for strip in (image, image.swapaxes(0, 1)):
        options = {"model": models[name], "return_report": True}
        whole, report = dasksr.upscale(strip, tile=999, **options)
        tiled, tiled_report = dasksr.upscale(strip, tile=37, **options)
        chunked, chunked_report = dask.compute(*dasksr.upscale(da.from_array(strip, 50), **options))
        assert same(tiled, whole)
        assert same(chunked, whole)
        assert tiled_report == chunked_report == report


@pytest.mark.slow
@pytest.mark.parametrize("ibp", [{"ibp_iterations": 5}, {"ibp_tolerance": 0.4}])
@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("neighbor", "in.tif", "out.tif"),
        ("general", "in.tif", "out.zarr"),
        ("sparse corrected", "in.png", "out.zarr"),
        ("neighbor corrected", "in.zarr", "out.png"),
    ],
)
def test_worker_processes_give_the_same_pixels(name, source, target, ibp, models, client, tmp_path):
    image, options = data.astronaut()[:300, :280], {"model": models[name]} | ibp
    expected, report = dasksr.upscale(image, workers=1, return_report=True, **options)
    tifffile.imwrite(tmp_path / "in.tif", image, tile=(64, 64), compression="zlib")
    imagecodecs.imwrite(tmp_path / "in.png", image)
    zarr.create_array(tmp_path / "in.zarr", data=image, chunks=(50, 70, 3))
    paths = tmp_path / source, tmp_path / target
    assert dasksr.upscale_file(*paths, tile=101, client=client, **options) == report
    assert same(read_pixels(paths[1]), expected)
    assert same(dasksr.upscale(image, tile=150, client=client, **options), expected)
    lazy = dasksr.upscale(da.from_array(image, (160, 99, 3)), **options)
    assert same(client.compute(lazy).result(), expected)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_sees_no_further_than_its_halo(name, models):
    model = models[name]
    for beyond in range(4, 4 + model.upscaler.period):
        column = model.halo + beyond
        plane = np.random.default_rng(0).normal(size=(3, 2 * column + 1)).astype(np.float32)
        changed = plane.copy()
        changed[:, :beyond] = changed[:, -beyond:] = 1000
        middle = slice(column * model.scale, (column + 1) * model.scale)
        assert same(model(changed)[:, middle], model(plane)[:, middle])


def test_the_corrected_models_do_correct(models):
    for name in ("sparse corrected", "sparse measured", "neighbor corrected"):
        assert models[name].settings["boundary_iterations"] >= 2


def test_tile_is_the_window_that_the_model_computes(monkeypatch):
    shapes, call = set(), dasksr.Model.__call__
    monkeypatch.setattr(
        dasksr.Model, "__call__", lambda m, p, *rest: shapes.add(p.shape) or call(m, p, *rest)
    )
    model = dasksr.load_model("sparse")
    dasksr.upscale(np.zeros((200, 200), np.uint8), model=model, tile=37, ibp_iterations=0)
    assert 0 <= max(max(shapes)) - (37 + 2 * model.halo) <= 2 * 12  # Rounding looks further.
