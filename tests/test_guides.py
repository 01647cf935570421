"""Enlarging to the grid of a sharper image, with its detail."""

import dask
import dask.array as da
import imagecodecs
import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
from conftest import geotiff, textured
from PIL import Image
from rasterio import Affine
from skimage import data

import dasksr
from dasksr.stages import enlarging

SCENE = np.moveaxis(data.astronaut()[20:260, 130:394], -1, 0).astype("f4")


def reduced(plane, size, box=None):
    """By Pillow, with ``size`` as width and height."""
    return np.array(Image.fromarray(plane.astype("f4")).resize(size, Image.BICUBIC, box))


def rms(first, second):
    return np.sqrt(np.mean((first.astype(float) - second) ** 2))


def same(first, second):
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)


def placed(size, right=0.0, down=0.0):
    return Affine(size, 0, 5e5 + right, 0, -size, 4e6 - down)


def read(path):
    with rasterio.open(path) as file:
        return file.read()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Red at half the size, and green and blue as guides."""
    monkeypatch.chdir(tmp_path)
    geotiff("in.tif", reduced(SCENE[0], (132, 120))[None])
    geotiff("green.tif", SCENE[1:2], transform=placed(1))
    geotiff("blue.tif", SCENE[2:], transform=placed(1))
    return ["green.tif", "blue.tif"]


@pytest.mark.parametrize("size", [(132, 120), (176, 160), (66, 60), (44, 40), (22, 20)])
def test_a_related_band_halves_the_error_and_the_report_is_true(size):
    small = reduced(SCENE[0], size).clip(0)
    large, report = dasksr.upscale(small, guide=SCENE[1:], return_report=True)
    assert rms(large, SCENE[0]) < 0.5 * rms(dasksr.upscale(small, size=(264, 240)), SCENE[0])
    wide = np.pad(large, 30, "symmetric")  # Pillow does not mirror at the border by itself.
    again = reduced(wide, size, (30, 30, 294, 270))
    assert report.back_projection_error == pytest.approx(rms(again, small), rel=0.02, abs=1e-3)
    assert large.mean() == pytest.approx(small.mean(), rel=1e-3) and large.min() >= 0


def test_the_reported_error_is_that_of_the_stored_pixels():
    small = reduced(SCENE[0], (132, 120)).clip(0, 255).astype("u1")
    large, report = dasksr.upscale(small, guide=SCENE[1], return_report=True, tile=40)
    again = dasksr.Degradation.from_psf("bicubic", 2)(large)
    assert report.back_projection_error == pytest.approx(rms(again, small), rel=1e-4)


@pytest.mark.parametrize("bands", [1, 4, 16])
def test_noise_costs_under_a_tenth_of_a_decibel(bands):
    small = reduced(SCENE[0], (132, 120))
    guided = dasksr.upscale(small, guide=textured((bands, 240, 264), 0, 255))
    assert rms(guided, SCENE[0]) < 10 ** (0.1 / 20) * rms(dasksr.upscale(small), SCENE[0])


@pytest.mark.parametrize("value", [7, np.nan])
def test_a_flat_or_empty_guide_leaves_the_models_pixels(value, photo):
    guide = np.full((240, 264), value, "f4")
    assert same(dasksr.upscale(photo, guide=guide), dasksr.upscale(photo))


@pytest.mark.parametrize(("gain", "offset"), [(1e-20, 0), (1e25, 0), (1, 1e9)])
def test_neither_units_nor_offsets_matter(gain, offset):
    small, guide = reduced(SCENE[0], (132, 120)).astype(float) + 99, SCENE[1].astype(float)
    moved = dasksr.upscale(small * gain + offset, guide=guide / gain - offset)
    assert np.abs((moved - offset) / gain - dasksr.upscale(small, guide=guide)).max() < 0.01


def test_what_lies_under_gaps_affects_nothing():
    small, holes = reduced(SCENE[0], (132, 120)), textured((240, 264), 0, 1) < 0.01
    holes[50:120, 80:200] = True
    gaps = np.zeros(small.shape, bool)
    gaps[80:90, 20:50] = True
    first, second = (
        dasksr.upscale(
            np.ma.masked_array(np.where(gaps, value, small), gaps),
            guide=np.ma.masked_array(np.where(holes, value, SCENE[1]), holes),
        )
        for value in (0, 1e6)
    )
    plain, seen = dasksr.upscale(np.ma.masked_array(small, gaps)), ~first.mask
    assert same(first.mask, plain.mask) and same(first.data[seen], second.data[seen])
    assert np.allclose(first.data[holes & seen], plain.data[holes & seen])
    assert rms(first[seen & ~holes], SCENE[0][seen & ~holes]) < 0.5 * rms(plain, SCENE[0])


def test_classes_alpha_ranges_and_flux_keep_their_rules(photo):
    guide = dasksr.upscale(photo)[..., 1]
    classes = photo[..., 0] // 64
    assert same(
        dasksr.upscale(classes, guide=guide, labels=True), classes.repeat(2, 0).repeat(2, 1)
    )
    rgba = np.dstack([photo, np.where(classes > 1, 255, 0).astype("u1")])
    large, plain = (dasksr.upscale(rgba, alpha=True, guide=g) for g in (guide, None))
    rgba[rgba[..., 3] == 0, :3] = 99
    visible = large[..., 3] > 0
    assert same(dasksr.upscale(rgba, alpha=True, guide=guide)[visible], large[visible])
    assert same(large[..., 3], plain[..., 3])
    limited = dasksr.upscale(photo, guide=guide, range=(50, 200))
    assert (limited.min(), limited.max()) == (50, 200)
    spots = (textured((240, 264), 0, 1) > 0.995) * 60.0
    counts = spots.reshape(120, 2, 132, 2).mean((1, 3)).astype("u2")
    assert dasksr.upscale(counts, guide=spots).mean() == pytest.approx(counts.mean(), rel=0.01)


def test_georeferencing_aligns_a_guide_that_is_off_by_part_of_a_pixel(tmp_path):
    small = reduced(SCENE[0], (120, 110), (10.5, 6.5, 250.5, 226.5))
    geotiff(tmp_path / "in.tif", small[None], transform=placed(2, 10.5, 6.5))
    geotiff(tmp_path / "pan.tif", SCENE[1:], transform=placed(1))
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", guide=tmp_path / "pan.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.transform, file.shape) == (placed(1), (240, 264))
        large, inner = file.read(1), np.s_[10:220, 14:246]
    plain = dasksr.open(tmp_path / "in.tif", like=tmp_path / "pan.tif")[...].squeeze()
    assert same(np.isnan(large), np.isnan(plain)) and np.isnan(large[:6]).all()
    assert rms(large[inner], SCENE[0][inner]) < 0.5 * rms(plain[inner], SCENE[0][inner])


@pytest.mark.parametrize("seed", range(8))
def test_tilings_regions_and_interfaces_give_identical_pixels(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dasksr.engine.arrays.lazy._LEAST_SIDE", 16)
    rng = np.random.default_rng(seed)
    scale, dtype = (2, 2, 3, 1.5, 2.6, 6, 2, 4)[seed], ("u2", "f4", "u1", "f8")[seed % 4]
    height, width = (int(n) for n in rng.permutation([rng.integers(9, 40), rng.integers(250, 300)]))
    scene = np.moveaxis(np.tile(data.astronaut(), (4, 4, 1)), -1, 0)
    shift, more = (
        (rng.uniform(-5, 5, 2), rng.integers(-9, 9)) if seed % 2 or seed > 5 else ((0, 0), 0)
    )
    sharp = scene[:, : round(height * scale) + more, : round(width * scale) + more].copy()
    small = np.stack([reduced(band, (width, height)) for band in sharp[:2]]).clip(1, 255)
    small[0, 3:8, 4:9] = sharp[1, 9:14, 5:20] = sharp[2][rng.random(sharp.shape[1:]) < 0.01] = 0
    geotiff("in.tif", small.astype(dtype), nodata=0)
    geotiff("guide.tif", sharp[1:], nodata=0, transform=placed(2 / scale, *shift))
    psf = "mtf:0.3" if seed in (0, 3, 5) else None
    options = {"model": "fast", "guide": "guide.tif", "labels": False, "psf": psf}
    report = dasksr.upscale_file("in.tif", "whole.tif", **options)
    whole, opened = read("whole.tif"), dasksr.open("in.tif", **options)
    assert not same(
        whole,
        dasksr.open("in.tif", model="fast", psf=psf, like="guide.tif")
        .to_xarray()
        .transpose("band", ...)
        .values,
    )
    assert dasksr.upscale_file("in.tif", "tiled.tif", tile=37, **options) == report
    assert same(read("tiled.tif"), whole)
    assert same(opened.to_xarray().transpose("band", ...).values, whole)
    dasksr.upscale_file("in.tif", "part.tif", region=(5, 5, width - 9, height - 8), **options)
    with rasterio.open("whole.tif") as big, rasterio.open("part.tif") as part:
        left, top = (round(n) for n in ~big.transform @ (part.transform.c, part.transform.f))
        inside = part.read()[:, max(-top, 0) :, max(-left, 0) :]
    cut = whole[:, max(top, 0) :, max(left, 0) :][:, : inside.shape[1], : inside.shape[2]]
    assert cut.size and same(cut, inside[:, : cut.shape[1], : cut.shape[2]])
    for chunks, guide_chunks in [(None, None), (50, None), (50, 70)]:
        source = rioxarray.open_rasterio("in.tif", chunks=chunks)
        guide = rioxarray.open_rasterio("guide.tif", chunks=guide_chunks)
        large, own = dasksr.upscale(source, model="fast", psf=psf, guide=guide, return_report=True)
        xr.align(large, guide, join="exact")
        assert same(large.values, whole)
        assert dask.compute(own)[0].back_projection_error == report.back_projection_error


def test_building_a_graph_computes_nothing_and_guides_do_not_share_a_name():
    def refuse(*_, **__):
        raise AssertionError("computed")

    small = reduced(SCENE[0], (132, 120))
    guides = [np.moveaxis(SCENE[1:], 0, -1), SCENE[2]]
    with dask.config.set(scheduler=refuse):
        lazy = [
            dasksr.upscale(da.from_array(small, 50), guide=da.from_array(g, 70)) for g in guides
        ]
    for large, guide in zip(dask.compute(*lazy), guides, strict=True):
        assert same(large, dasksr.upscale(small, guide=guide))


def test_each_time_point_follows_its_own_frame_of_the_guide():
    small = np.stack([reduced(band, (132, 120)) for band in (SCENE[0], SCENE[0, ::-1])])
    guide = xr.DataArray(np.stack([SCENE[1], SCENE[1, ::-1]]), dims=("time", "y", "x"))
    series = xr.DataArray(small, dims=guide.dims)
    each = np.stack([dasksr.upscale(a, guide=b) for a, b in zip(small, guide.values, strict=True)])
    for source in (series, series.chunk(time=1)):
        assert same(dasksr.upscale(source, guide=guide).values, each)
    with pytest.raises(dasksr.InputError, match="has 2 frames"):
        dasksr.upscale(small[0], guide=guide)


@pytest.mark.slow
def test_the_command_takes_several_pictures_and_a_cluster_agrees(cli, client, tmp_path):
    small, paths = reduced(SCENE[0], (132, 120)).clip(0, 255).astype("u1"), []
    imagecodecs.imwrite(tmp_path / "in.png", small)
    for n in (1, 2):
        imagecodecs.imwrite(path := tmp_path / f"{n}.png", SCENE[n].astype("u1"))
        paths.append(path)
    done = cli("upscale", "in.png", "out.tif", "--guide", "1.png", "--guide", "2.png", "--scale", 2)
    assert done.returncode == 0, done.stderr
    expected = dasksr.upscale(small, guide=SCENE[1:])
    assert same(tifffile.imread(tmp_path / "out.tif"), expected)
    dasksr.upscale_file(tmp_path / "in.png", tmp_path / "far.tif", guide=paths, client=client)
    assert same(tifffile.imread(tmp_path / "far.tif"), expected)
    assert same(dasksr.upscale(small, guide=[*SCENE[1:]], client=client, tile=50), expected)
    lazy = dasksr.upscale(da.from_array(small), guide=[paths[0], SCENE[2]])
    assert same(client.compute(lazy).result(), expected)


def test_a_job_resumes_unless_its_guide_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sharp = np.tile(SCENE[:, :40], 8)
    geotiff("in.tif", reduced(sharp[0], (1056, 20))[None])
    geotiff("guide.tif", sharp[1:], transform=placed(1))
    options = {"model": "fast", "tile": 128, "workers": 1, "guide": "guide.tif"}
    real, calls, limit = enlarging.upscale_block, [], [None]

    def counted(*arguments):
        if len(calls) == limit[0]:
            raise KeyboardInterrupt
        return calls.append(1) or real(*arguments)

    def stop(name):
        limit[0] = len(calls) + total * 3 // 4
        with pytest.raises(KeyboardInterrupt):
            dasksr.upscale_file("in.tif", name, **options)
        limit[0] = None
        calls.clear()

    monkeypatch.setattr(enlarging, "upscale_block", counted)
    report, total = dasksr.upscale_file("in.tif", "whole.tif", **options), len(calls)
    stop("out.tif")
    assert dasksr.upscale_file("in.tif", "out.tif", **options) == report and len(calls) < total
    assert same(read("out.tif"), read("whole.tif"))
    stop("other.tif")
    geotiff("guide.tif", sharp[1:] + 1, transform=placed(1))
    with pytest.raises(dasksr.InputError, match="changed"):
        dasksr.upscale_file("in.tif", "other.tif", **options)


def test_a_folder_is_redone_when_its_guide_changes(files, tmp_path):
    (tmp_path / "all").mkdir()
    (tmp_path / "in.tif").rename("all/in.tif")
    run = lambda: dasksr.upscale_files("all", "large", guide=files)[0].status  # noqa: E731
    assert run() == "done" and run() != "done"
    geotiff("blue.tif", SCENE[:1], transform=placed(1))
    assert run() == "done" and rms(read("large/in.tif"), SCENE[:1]) < 0.5


def test_compare_and_estimate_take_it_and_nothing_replaces_it(files):
    assert dasksr.estimate("in.tif", "out.tif", guide=files).megapixels == 240 * 264 / 1e6
    pages = [dasksr.compare("in.tif", f"{n}.html", guide=g) for n, g in enumerate([files, None])]
    assert pages[0].scale == 2 and pages[0].path.read_text() != pages[1].path.read_text()
    with pytest.raises(dasksr.InputError, match=r"blue\.tif"):
        dasksr.upscale_file("in.tif", "blue.tif", guide=files, overwrite=True)
    assert same(read("blue.tif"), SCENE[2:])


@pytest.mark.parametrize(
    ("written", "options", "cause"),
    [
        ({"transform": placed(4)}, {}, "coarser"),
        ({"transform": placed(2)}, {}, "no finer"),
        ({"transform": placed(0.1)}, {}, "the most is 16"),
        ({"transform": placed(1, 9000)}, {}, "does not overlap"),
        ({"transform": Affine(1, 0, 5e5, 0, 1, 4e6 - 240)}, {}, "mirrored"),
        ({"crs": "EPSG:32611"}, {}, "another CRS"),
        ({"transform": placed(1, 0.5)}, {"guide": ["green.tif", "bad.tif"]}, "another grid"),
        ({}, {"scale": 3}, "contradicts scale"),
        ({}, {"size": "300x"}, "contradicts size"),
        ({}, {"resolution": 0.5}, "contradicts resolution"),
        ({"transform": placed(1, 3)}, {"like": "green.tif"}, "contradicts like"),
        ({}, {"isotropic": True}, "contradict"),
        ({}, {"ibp_tolerance": 0}, "contradict"),
        ({}, {"guide": ["bad.tif"] * 17}, "17 bands"),
        ({}, {"guide": SCENE}, "must be a file"),
        ({}, {"guide": "absent.tif"}, "absent.tif"),
    ],
)
def test_an_unfit_guide_is_refused(written, options, cause, files, tmp_path):
    geotiff("bad.tif", SCENE[:1], **{"transform": placed(1)} | written)
    with pytest.raises(dasksr.DasksrError, match=cause):
        dasksr.upscale_file("in.tif", "out.tif", **{"guide": "bad.tif"} | options)
    assert not [*tmp_path.glob("*out*")]


def test_other_proportions_need_confirming():
    small = reduced(SCENE[0], (132, 60))
    with pytest.raises(dasksr.InputError, match="proportions"):
        dasksr.upscale(small, guide=SCENE[1])
    assert dasksr.upscale(small, (4, 2), guide=SCENE[1]).shape == (240, 264)
