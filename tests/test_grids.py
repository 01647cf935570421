"""Any scale and any grid: pixels that do not depend on the cut, and places that stay."""

from types import SimpleNamespace

import dask
import dask.array as da
import imagecodecs
import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
import zarr
from conftest import exiftool, geotiff, read_pixels, textured
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine, from_gcps
from scipy import ndimage
from skimage import data

import dasksr
from dasksr import InputError
from dasksr.engine.arrays import lazy as lazy_arrays
from dasksr.engine.tiling import Tiling
from dasksr.imaging.metrics import psnr
from dasksr.reports.describe import describe
from dasksr.stages import enlarging

SCALES = [1.5, 2.5, (2, 3), (1, 1.7), 1.1, 5, 9]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(lazy_arrays, "_LEAST_SIDE", 1)


def same(first, second):
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)


def resized(pixels, shape, kernel):
    return np.asarray(Image.fromarray(pixels.astype("f4")).resize(shape[::-1], kernel))


def draw_image(rng, kind, photo, shape):
    rgb = np.tile(photo, (2, 3, 1))[: shape[0], : shape[1]]
    if kind == "rgb":
        return rgb, {}
    if kind == "alpha":
        return np.dstack([rgb, (rgb[..., 0] > 100) * rgb[..., 1] | 3 * (rgb[..., 2] > 90)]).astype(
            "u1"
        ), {"alpha": True}
    if kind == "counts":
        return rng.poisson(rgb[..., 0] / 200).astype("u2"), {"labels": False, "nodata": 2}
    plane = (rgb[..., 0] * 0.37 - 20).astype(kind)
    plane[shape[0] // 3 :, shape[1] // 4 : shape[1] // 3] = np.nan
    return plane, {}


@pytest.mark.parametrize("seed", range(31))
def test_every_interface_tiling_and_region_gives_the_same_pixels(seed, photo, tmp_path):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(12, 30), rng.integers(190, 240))[:: rng.choice([1, -1])]
    image, options = draw_image(rng, ["rgb", "f4", "counts", "alpha", "f8"][seed % 5], photo, shape)
    options |= {"scale": SCALES[seed % 7], "model": ["fast", "fast", "lanczos", "sparse"][seed % 4]}
    options |= [{}, {"ibp_iterations": 2}, {"ibp_iterations": 3, "ibp_tolerance": 0.5}][seed % 3]
    options |= {"psf": ["fwhm:1.7", "taps:1,2,1+area"][seed % 2]} if seed > 20 else {}
    expected, report = dasksr.upscale(image, tile=4096, workers=1, return_report=True, **options)
    tile = int(rng.integers(30, 90))
    tiled = dasksr.upscale(image, tile=tile, return_report=True, **options)
    assert same(tiled[0], expected) and tiled[1] == report
    lazy = da.from_array(image, (*rng.integers(5, 70, 2), 1)[: image.ndim])
    chunked = dask.compute(*dasksr.upscale(lazy, return_report=True, **options))
    assert same(chunked[0], expected) and chunked[1] == report

    kinds = {"extrasamples": ["unassalpha"]} if options.pop("alpha", None) else {}
    tifffile.imwrite(source := tmp_path / "in.tif", image, **kinds)
    assert dasksr.upscale_file(source, tmp_path / "out.zarr", tile=tile, **options) == report
    assert same(read_pixels(tmp_path / "out.zarr"), expected)
    options |= {"ibp_tolerance": None, "ibp_iterations": report.ibp_iterations}
    part = dasksr.open(source, region=(3, 5, shape[1] - 7, shape[0] - 6), **options)
    top, left = (round(span.start * span.scale) for span in part.grid[:2])
    assert same(part[...], expected[top:, left:][: part.shape[0], : part.shape[1]])


@pytest.mark.parametrize("scale", [(3, 1, 1), (2.5, 1.5, 2)])
@pytest.mark.parametrize("kind", ["u2", "f4"])
def test_a_stack_gives_the_same_pixels_however_it_is_cut(
    kind, scale, client, monkeypatch, tmp_path
):
    stack = ndimage.gaussian_filter(textured((2, 70, 9, 90), -500, 900), 1).clip(0).astype(kind)
    stack[0, 30:34, :4, 50:] = np.nan if kind == "f4" else 0
    options = {"scale": scale, "model": "fast"}
    expected, report = dasksr.upscale(stack, return_report=True, **options)
    assert expected.shape == (2, round(70 * scale[0]), int(9 * scale[1] + 0.5), 90 * scale[2])
    lazy = dasksr.upscale(da.from_array(stack, (1, 9, 9, 40)), return_report=True, **options)
    chunked = dask.compute(*lazy)
    assert same(chunked[0], expected) and chunked[1] == report
    monkeypatch.setattr("dasksr.engine.tiling._BRICK_BYTES", 60_000)
    turned = stack.swapaxes(0, 1)
    tifffile.imwrite(tmp_path / "in.tif", turned, imagej=True, metadata={"axes": "ZCYX"})
    done = dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", client=client, **options)
    assert same(read_pixels(tmp_path / "out.tif"), expected.swapaxes(0, 1))
    assert done.back_projection_error == report.back_projection_error > 0
    part = dasksr.open(tmp_path / "in.tif", **options)[100:120, 0, 2:7, 30:70]
    assert same(part, expected[0, 100:120, 2:7, 30:70])


@pytest.mark.parametrize(
    "options", [{"scale": 2.5}, {"scale": (2, 1, 1.5)}, {"like": "like.tif"}, {"psf": "mtf:0.3"}]
)
def test_a_stopped_job_resumes_to_the_same_pixels(options, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dasksr.engine.tiling._BRICK_BYTES", 1)
    if "like" in options:
        geotiff("in.tif", textured((1, 20, 900), 0, 99).astype("f4"))
        geotiff(
            "like.tif",
            np.zeros((1, 30, 2000), "u1"),
            transform=Affine(0.8, 0, 5e5 + 3.3, 0, -0.8, 4e6 + 1.1),
        )
    else:
        tifffile.imwrite(
            "in.tif", textured((9, 6, 500), 0, 99).astype("f4"), photometric="minisblack"
        )
    options = options | {"model": "fast", "tile": 128, "workers": 1}
    real, calls, limit = enlarging.upscale_block, [], [None]

    def counted(*arguments):
        if len(calls) == limit[0]:
            raise KeyboardInterrupt
        return calls.append(1) or real(*arguments)

    monkeypatch.setattr(enlarging, "upscale_block", counted)
    report = dasksr.upscale_file("in.tif", "whole.tif", **options)
    total, limit[0] = len(calls), len(calls) * 7 // 4
    with pytest.raises(KeyboardInterrupt):
        dasksr.upscale_file("in.tif", "out.tif", **options)
    calls.clear()
    assert dasksr.upscale_file("in.tif", "out.tif", **options) == report and len(calls) < total
    assert same(tifffile.imread("out.tif"), tifffile.imread("whole.tif"))


@pytest.mark.parametrize("scale", [1.3, 2, (3, 1.5), 7])
def test_the_controls_are_those_of_pillow(scale, photo):
    plane = photo[:60, :70, 0] + np.float32(100)
    kernels = {"lanczos": Image.LANCZOS, "bicubic": Image.BICUBIC, "nearest": Image.NEAREST}
    for name, kernel in kernels.items():
        large = dasksr.upscale(plane, scale, name)
        errors = np.abs(large - resized(plane, large.shape, kernel))[21:-21, 21:-21]
        # Where a centre lies on an edge, either pixel is the nearest.
        assert np.quantile(errors, 0.5 if name == "nearest" else 1) < 1e-3
    assert {*dasksr.upscale(photo, scale, "nearest").flat} <= {*photo.flat}


@pytest.mark.parametrize("scale", [1.1, 1.5, 2.5, (2, 3), 5, 10])
def test_the_default_leads_lanczos_and_reports_its_true_error(scale):
    sharp = data.camera()[40:370, 100:430]
    small = resized(
        sharp, np.round(np.divide([330, 330], scale)).astype(int).tolist(), Image.BICUBIC
    )
    small = np.rint(small).clip(0, 255).astype("u1")
    errors = []
    for iterations in (0, 20):
        large, report = dasksr.upscale(small, scale, return_report=True, ibp_iterations=iterations)
        assert psnr(sharp, large) > psnr(sharp, dasksr.upscale(small, scale, "lanczos")) + 0.2
        again = resized(large, small.shape, Image.BICUBIC)
        errors.append(report.back_projection_error)
        assert errors[-1] == pytest.approx(np.sqrt(np.mean((again - small) ** 2)), rel=0.15)
    assert errors[1] < errors[0]
    wanted = float(np.mean(errors))
    assert (
        dasksr.upscale(small, scale, return_report=True, ibp_tolerance=wanted)[
            1
        ].back_projection_error
        <= wanted
    )


@pytest.mark.parametrize("scale", [1.1, 1.5, 1.9, 2.5, 2.8, 3.9])
def test_no_beat_shows_on_flats_slopes_or_noise(scale):
    assert (dasksr.upscale(np.full((40, 40), 77, "u1"), scale) == 77).all()
    slope = np.tile(np.arange(200, dtype="f4") + 500, (20, 1))
    steps = np.diff(dasksr.upscale(slope, scale)[10, 40:-40]) * scale
    assert np.abs(steps - 1).max() < 0.15
    # A grid beats against the source's and the model's, at the differences of their frequencies.
    noise, beats = textured((2000, 90), 100, 200).astype("f4"), []
    for model in ("general", "lanczos"):
        strengths = dasksr.upscale(noise, scale, model).std(axis=0)[round(15 * scale) :][
            : round(60 * scale)
        ]
        wave = np.exp(2j * np.pi * np.arange(len(strengths)) * (scale % 1) / scale)
        beats.append(2 * abs(np.mean((strengths / strengths.mean() - 1) * wave)))
    assert beats[0] < beats[1] + 0.07  # Of the contrast of noise, which the eye cannot see.


@pytest.mark.parametrize("scale", [1.5, (2, 3.3), 10])
def test_values_keep_their_rules(scale):
    counts = np.random.default_rng(0).poisson(0.3, (120, 120)).astype("u2")
    assert dasksr.upscale(counts, scale, "fast").mean() == pytest.approx(counts.mean(), rel=0.01)
    light = np.full((40, 40), 0.2, "f4")
    light[20, 20], light[:8] = 5000, np.nan
    large, nearest = (dasksr.upscale(light, scale, name) for name in ("fast", "nearest"))
    assert np.nanmin(large) >= 0 and np.array_equal(np.isnan(large), np.isnan(nearest))
    assert np.nansum(large) * light.size / large.size == pytest.approx(np.nansum(light), rel=0.02)
    hidden = np.ma.masked_invalid(light)
    hidden.data[:8] = 1e9
    assert same(dasksr.upscale(hidden, scale, "fast").filled(np.nan), large)
    assert same(
        dasksr.upscale(counts, scale, labels=True), dasksr.upscale(counts, scale, "nearest")
    )
    cut_out = np.zeros((40, 40, 4), "u1")
    cut_out[..., 1], cut_out[12:28, 9:30] = 255, (200, 30, 90, 255)
    large = dasksr.upscale(cut_out, scale, "fast", alpha=True)
    assert np.abs(large[large[..., 3] > 0, :3] - np.array([200, 30, 90])).max() <= 1


def test_a_trained_model_reaches_any_scale(models, photo):
    model, plane = models["sparse measured"], photo[:20, :20, 0]
    assert dasksr.upscale(plane, 2, model).shape == (40, 40)
    large, report = dasksr.upscale(plane, 9, model, return_report=True)
    once, first = dasksr.upscale(plane, model=model, return_report=True)
    assert same(large, dasksr.upscale(once, model=model))
    assert report.back_projection_error == first.back_projection_error


def dot(shape, centre):
    squares = sum(
        (axis + 0.5 - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True)
    )
    return (100 + 1000 * np.exp(-squares / 8)).astype("f4")


def centre_of(pixels):
    return np.add(ndimage.center_of_mass(np.nan_to_num(pixels - 150).clip(0)), 0.5)


LIKE = Affine(1.25, 0, 5e5 - 7.3, 0, -0.8, 4e6 - 10.17)
GRIDS = [
    {"scale": 1.5},
    {"scale": "2,3.3"},
    {"scale": 7, "region": "10,5,30,33"},
    {"size": "131x"},
    {"size": "100x47", "region": "10,5,30,33"},
    {"resolution": 0.7},
    {"resolution": "150cm"},
    {"like": "like.tif"},
]


@pytest.mark.parametrize("options", GRIDS, ids=str)
@pytest.mark.parametrize("kind", ["area", "point", "xarray"])
def test_a_dot_keeps_its_ground(kind, options, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    geotiff("in.tif", dot((41, 53), (20.3, 24.6))[None])
    geotiff("like.tif", np.zeros((1, 77, 101), "u1"), transform=LIKE)
    if kind == "point":
        with rasterio.open("in.tif", "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    if kind == "xarray":
        options = {name: value for name, value in options.items() if name != "region"}
        dasksr.upscale(rioxarray.open_rasterio("in.tif"), **options).rio.to_raster(
            "out.tif", recalc_transform=False
        )
    else:
        dasksr.upscale_file("in.tif", "out.tif", **options)
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        ground = new.transform @ tuple(centre_of(new.read(1))[::-1])
        assert np.allclose(~old.transform @ ground, (24.6, 20.3), atol=0.05, rtol=0)
        if "like" in options:
            assert (new.transform, new.shape) == (LIKE, (77, 101))
            assert np.isnan(new.read(1)[:, :5]).all() and not np.isnan(new.read(1)[:, 6:90]).any()
        elif "resolution" in options:
            assert np.allclose(new.res, 0.7 if options["resolution"] == 0.7 else 1.5, rtol=1e-9)
        elif "region" not in options:
            assert np.allclose(new.bounds, old.bounds, rtol=1e-12)


def test_control_points_and_turned_grids_follow(tmp_path):
    turned = Affine.translation(5e5, 4e6) @ Affine.rotation(20) @ Affine.scale(2, -2)
    points = [GroundControlPoint(r, c, *(turned @ (c, r))) for r, c in ((0, 0), (40, 3), (7, 50))]
    for place in ({"transform": turned}, {"transform": None, "gcps": points}):
        geotiff(tmp_path / "in.tif", dot((41, 53), (20.3, 24.6))[None], **place)
        dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", (1.5, 2.7), overwrite=True)
        with rasterio.open(tmp_path / "out.tif") as new:
            transform = from_gcps(new.gcps[0]) if "gcps" in place else new.transform
            ground = transform @ tuple(centre_of(new.read(1))[::-1])
        assert np.allclose(~turned @ ground, (24.6, 20.3), atol=0.05, rtol=0)


def test_like_on_a_whole_scale_keeps_its_pixels_and_masks_the_rest(tmp_path):
    geotiff(tmp_path / "in.tif", band := textured((1, 30, 40), 0, 900).astype("u2"))
    wider = Affine(1, 0, 5e5 - 4, 0, -1, 4e6 - 7)
    geotiff(tmp_path / "like.tif", np.zeros((1, 40, 70), "u1"), transform=wider)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", like=tmp_path / "like.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        large = file.read(1, masked=True)
    assert large.mask[:, :4].all() and not large.mask[:, 4:].any()
    assert np.array_equal(large[:, 4:], dasksr.upscale(band[0])[7:47, :66])
    with pytest.raises(InputError, match="the destination is the source"):
        dasksr.upscale_file(
            tmp_path / "in.tif",
            *[tmp_path / "like.tif"],
            like=tmp_path / "like.tif",
            overwrite=True,
        )


def test_like_another_xarray_gives_its_very_coordinates():
    coordinates = {"lat": 40 + 0.1 * np.arange(30), "lon": 5 + 0.1 * np.arange(200)}
    field = xr.DataArray(textured((30, 200), 0, 9), coordinates, ("lat", "lon"))
    finer = {"lat": np.float32(42.5 - 0.03 * np.arange(60)), "lon": 6.013 + 0.04 * np.arange(400)}
    other = xr.DataArray(np.zeros((60, 400)), finer, ("lat", "lon"))
    large = dasksr.upscale(field, like=other, model="fast")
    assert (large - other).shape == other.shape
    assert same(dasksr.upscale(field.chunk(lon=30), like=other, model="fast").values, large.values)
    smooth = np.sin(field.lat * 3) * np.cos(field.lon)
    expected = np.sin(other.lat * 3) * np.cos(other.lon)
    assert abs(dasksr.upscale(smooth, like=other, model="lanczos") - expected).max() < 0.02


@pytest.mark.parametrize("target", ["out.ome.zarr", "out.ome.tif"])
@pytest.mark.parametrize(
    "options", [{"isotropic": True, "resolution": "0.4um"}, {"scale": "2.5,1,1.5"}]
)
def test_a_dot_keeps_its_place_on_the_stage(options, target, tmp_path):
    sizes = {"axes": "TZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 1.2}
    heights = {"PositionZ": [7 + 1.2 * z for z in range(20)] * 2, "PositionZUnit": ["µm"] * 40}
    stack = np.stack([dot((20, 24, 28), (9.7, 11.2, 13.4))] * 2)
    tifffile.imwrite(tmp_path / "in.ome.tif", stack, metadata=sizes | {"Plane": heights})
    dasksr.upscale_file(tmp_path / "in.ome.tif", tmp_path / target, **options)
    if target.endswith("zarr"):
        group = zarr.open_group(tmp_path / target)
        moves = group.attrs["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"]
        large, steps, first = group["0"][...], moves[0]["scale"][1:], moves[1]["translation"][1:]
    else:
        large = tifffile.imread(tmp_path / target)
        said = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / target))["OME"]["Image"]["Pixels"]
        steps = [said[f"PhysicalSize{letter}"] for letter in "ZYX"]
        heights = {plane["TheZ"]: plane["PositionZ"] for plane in said["Plane"]}
        assert np.allclose(np.diff([heights[z] for z in range(said["SizeZ"])]), steps[0])
        first = [heights[0], (steps[1] - 0.5) / 2, (steps[2] - 0.5) / 2]
    assert len(large) == 2 and np.allclose(
        steps, 0.4 if "isotropic" in options else (0.48, 0.5, 1 / 3)
    )
    place = first + (centre_of(large[1]) - 0.5) * steps
    assert np.allclose(
        (place - [7, 0, 0]) / [1.2, 0.5, 0.5] + 0.5, (9.7, 11.2, 13.4), atol=0.05, rtol=0
    )


def test_imagej_labels_and_xarray_follow_along_z(tmp_path):
    stack, said = (
        textured((6, 16, 20), 0, 900).astype("u2"),
        {"axes": "ZYX", "spacing": 1.5, "unit": "um"},
    )
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, resolution=(1, 1), metadata=said)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", isotropic=True)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (file.imagej_metadata["slices"], file.imagej_metadata["spacing"]) == (18, 0.5)
        large = file.asarray()
    coordinates = {"z": 1.5 * np.arange(6), "y": np.arange(16.0), "x": np.arange(20.0)}
    both = xr.Dataset(
        {"cells": (("z", "y", "x"), stack), "floor": (("y", "x"), stack[0])}, coordinates
    )
    both = dasksr.upscale(both, isotropic=True)
    assert same(both.cells.values, large) and same(both.floor.values, dasksr.upscale(stack[0]))
    assert np.allclose(both.z, 0.5 * np.arange(18) - 0.5)

    dasksr.upscale_file(tmp_path / "in.tif", store := tmp_path / "in.ome.zarr", scale=1)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "ids.ome.zarr", scale=1, labels=True)
    zarr.create_group(store / "labels", attributes={"ome": {"version": "0.5", "labels": ["ids"]}})
    (tmp_path / "ids.ome.zarr").rename(store / "labels/ids")
    dasksr.upscale_file(store, tmp_path / "out.ome.zarr", scale=(3, 2, 1.5))
    ids = zarr.open_array(tmp_path / "out.ome.zarr/labels/ids/0")[...]
    assert same(ids, stack.repeat(3, 0).repeat(2, 1)[..., (np.arange(30) * 2 + 1) // 3])


def test_a_spacing_that_is_not_stated_is_one(tmp_path):
    source, said = tmp_path / "in.tif", {"axes": "ZYX", "unit": "um"}
    stack = textured((4, 8, 10), 0, 900).astype("u2")
    tifffile.imwrite(source, stack, imagej=True, resolution=(2, 2), metadata=said)
    for name in ("out.tif", "out.ome.zarr"):
        dasksr.upscale_file(source, tmp_path / name, (2, 1, 1), "nearest")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.imagej_metadata["spacing"] == 0.5
    (image,) = zarr.open_group(tmp_path / "out.ome.zarr").attrs["ome"]["multiscales"]
    scale, shift = image["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"][0]) == ([0.5, 0.5, 0.5], -0.25)


def test_planes_along_z_beat_cubic_interpolation():
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(72, 40, 40)), 3) > 0.02
    truth = ndimage.gaussian_filter(blobs * np.float32(200), 0.6) + 20
    coarse = truth.reshape(24, 3, 40, 40).mean(axis=1)
    cubic = ndimage.zoom(coarse, (3, 1, 1), grid_mode=True, mode="reflect")
    assert psnr(truth, dasksr.upscale(coarse, (3, 1, 1))) > psnr(truth, cubic) + 1


@pytest.mark.parametrize("model", ["fast", "lanczos"])
def test_the_error_and_its_tolerance_follow_z_where_only_that_grows(model):
    stack = ndimage.gaussian_filter(textured((20, 12, 30), 0, 900), 0.7).astype("f4")
    deep, report = dasksr.upscale(stack, (3, 1, 1), model, return_report=True)
    reduced = np.stack([resized(deep[:, y], (20, 30), Image.BICUBIC) for y in range(12)], axis=1)
    error = np.sqrt(np.mean((reduced - stack) ** 2))
    assert report.back_projection_error == pytest.approx(error, rel=0.25)
    options = {"ibp_tolerance": 0.8 * error, "return_report": True}
    closer = dasksr.upscale(stack, (3, 1, 1), model, **options)[1]
    assert closer.ibp_iterations > 0 and closer.back_projection_error <= 0.8 * error


def test_the_dry_run_of_a_stack_counts_its_bricks(monkeypatch, tmp_path):
    """By a clock that only the model moves."""
    real, pixels = enlarging.upscale_block, [0]

    def counted(recipe, block, *rest):
        pixels[0] += block.size
        return real(recipe, block, *rest)

    monkeypatch.setattr(enlarging, "upscale_block", counted)
    monkeypatch.setattr(
        "dasksr.engine.estimate.time", SimpleNamespace(perf_counter=lambda: pixels[0])
    )
    tifffile.imwrite(source := tmp_path / "in.tif", textured((10, 20, 30), 0, 99).astype("f4"))
    options = {"scale": (5, 2, 2), "model": "fast", "workers": 1}
    estimate, pixels[0] = dasksr.estimate(source, tmp_path / "out.tif", **options), 0
    dasksr.upscale_file(source, tmp_path / "out.tif", **options)
    assert estimate.seconds == pytest.approx(pixels[0], rel=0.05)
    # The halo of a large model is far wider than this stack, and takes no room beyond it.
    assert Tiling._bricked(dasksr.open(source, (8, 4, 4), "best"), 256, 256).memory(2) < 1e9


def test_a_size_is_as_displayed_and_dpi_follows(photo, tmp_path):
    tags = Image.Exif()
    tags[274] = 6
    packet = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:ImageWidth="130" tiff:XResolution="301/1"/></rdf:RDF></x:xmpmeta>'  # noqa: E501
    Image.fromarray(photo[:100, :130]).save(
        tmp_path / "in.jpg", exif=tags, dpi=(300, 300), xmp=packet
    )
    dasksr.upscale_file(tmp_path / "in.jpg", tmp_path / "out.tif", size="150x")
    said = exiftool(tmp_path / "out.tif")
    assert (said["EXIF:ImageHeight"], said["EXIF:ImageWidth"], said["XMP:ImageWidth"]) == (
        150,
        195,
        195,
    )
    assert (said["EXIF:XResolution"], said["XMP:XResolution"]) == (450, 451.5)
    dasksr.upscale_file(tmp_path / "in.jpg", tmp_path / "out.png", resolution="720dpi")
    with Image.open(tmp_path / "out.png") as out:
        assert out.size == (312, 240) and np.allclose(out.info["dpi"], 720, atol=0.02)


@pytest.mark.parametrize("name", ["in.png", "in.bmp"])
def test_a_dpi_that_is_stored_by_the_metre_gives_a_whole_scale(name, tmp_path):
    Image.new("L", (6000, 2)).save(tmp_path / name, dpi=(150, 150))
    for scale in (1, 4):
        large = dasksr.open(tmp_path / name, resolution=f"{150 * scale}dpi")
        assert large.shape == (2 * scale, 6000 * scale)


def test_sizes_in_words_follow_channels_and_a_dropped_turn(photo, tmp_path):
    stack = tmp_path / "stack.ome.tif"
    tifffile.imwrite(stack, np.zeros((5, 2, 8, 9), "u2"), metadata={"axes": "ZCYX"})
    assert describe(str(stack))["channels"] == 2
    report = dasksr.upscale_file(stack, tmp_path / "out.ome.tif")
    assert report.dimensions == "18 x 16 pixels, 2 channels, 5 frames"

    (tags := Image.Exif())[274] = 6
    Image.fromarray(photo[:20, :30]).save(turned := tmp_path / "in.jpg", exif=tags)
    for name, size in (("out.jpg", "40 x 60"), ("out.ome.zarr", "60 x 40")):
        assert dasksr.estimate(turned, tmp_path / name).dimensions.startswith(size)
        assert dasksr.upscale_file(turned, tmp_path / name).dimensions.startswith(size)
    with pytest.raises(InputError, match=r"x0\.5 in height"):
        dasksr.open(turned, size="40x15")


def test_the_command_and_compare_take_a_grid(cli, photo, tmp_path):
    imagecodecs.imwrite(tmp_path / "in.png", photo)
    assert cli("upscale", "in.png", "out.png", "--scale", "1.5,2.5").returncode == 0
    assert same(read_pixels(tmp_path / "out.png"), large := dasksr.upscale(photo, (1.5, 2.5)))
    assert cli("compare", "in.png", "--size", "330x180").returncode == 0
    from test_compare import read_crops

    ((_, plain, ours),) = read_crops(tmp_path / "in-compare.html")
    assert np.array_equal(ours[..., :3], large)
    assert np.array_equal(plain[..., :3], dasksr.upscale(photo, (1.5, 2.5), "lanczos"))


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("plain.tif", {"scale": 2, "size": "90x"}, "scale and size contradict"),
        ("plain.tif", {"scale": "2,2,2", "isotropic": True}, "contradict"),
        ("map.tif", {"like": "map.tif", "region": "0,0,5,5"}, "like and region contradict"),
        ("plain.tif", {"scale": 0.5}, "from 1 to 16"),
        ("plain.tif", {"scale": 17}, "from 1 to 16"),
        ("plain.tif", {"scale": "nan"}, "from 1 to 16"),
        ("plain.tif", {"size": "10x"}, "smaller than the source"),
        ("plain.tif", {"size": "1000x"}, "the most is 16"),
        ("plain.tif", {"size": "50"}, "size must be"),
        ("plain.tif", {"resolution": "600dpi"}, "states no size of a pixel"),
        ("scan.tif", {"resolution": "4800dpi"}, "has 150 dpi.*from 150dpi to 2400dpi"),
        ("plain.tif", {"resolution": "3 s"}, "resolution must be"),
        ("map.tif", {"resolution": (1, 2)}, "resolution must be"),
        ("pages.tif", {"resolution": "600dpi"}, "pages differ in resolution"),
        ("deep.tif", {"isotropic": True}, "needs x20 along z.*give a smaller scale"),
        ("map.tif", {"like": np.zeros((40, 60))}, "for a shape, give size"),
        ("degrees.tif", {"resolution": 10}, "pixels measure 0.001 .*from 6.25e-05 to 0.001"),
        ("map.tif", {"like": "coarse.tif"}, "smaller than the source"),
        ("map.tif", {"resolution": 3}, "smaller than the source"),
        ("degrees.tif", {"resolution": "10m"}, "without a unit"),
        ("plain.tif", {"like": "map.tif"}, "has no geotransform"),
        ("map.tif", {"like": "degrees.tif"}, "another CRS .EPSG:32610"),
        ("map.tif", {"like": "far.tif"}, "does not overlap"),
        ("plain.tif", {"isotropic": True}, "has no z axis"),
        ("stack.tif", {"isotropic": True}, "states no spacing"),
        ("film.tif", {"scale": "2,1,1"}, "time and channels are never enlarged"),
    ],
)
def test_what_cannot_be_done_is_refused_first(source, options, cause, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    band = np.zeros((2, 20, 30), "u1")
    tifffile.imwrite("plain.tif", band[0])
    tifffile.imwrite("scan.tif", band[0], resolution=(150, 150))
    tifffile.imwrite("stack.tif", band, metadata={"axes": "ZYX"})
    tifffile.imwrite("film.tif", band, imagej=True, metadata={"axes": "TYX"})
    spacing = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite("deep.tif", band, imagej=True, resolution=(5, 5), metadata=spacing)
    for page, dpi in ((band[0], 300), (band[0, :10], 150)):
        tifffile.imwrite("pages.tif", page, resolution=(dpi, dpi), metadata=None, append=True)
    geotiff("map.tif", band)
    geotiff("degrees.tif", band, crs="EPSG:4326", transform=Affine(1e-3, 0, 5, 0, -1e-3, 50))
    geotiff("coarse.tif", band, transform=Affine(1000, 0, 5e5, 0, -1000, 4e6))
    geotiff("far.tif", band, transform=Affine(1, 0, 6e5, 0, -1, 4e6))
    with pytest.raises(InputError, match=cause):
        dasksr.upscale_file(source, "out.tif", **options)
    assert not list(tmp_path.glob("*out*"))
