"""Tiles that take their halos from their neighbours."""

from itertools import pairwise, product

import numpy as np
import pytest
import rasterio
from conftest import geotiff, textured
from rasterio.merge import merge
from rasterio.transform import Affine
from scipy import ndimage

import dasksr

DEM = ndimage.gaussian_filter(textured((1, 100, 121), 0, 9000), 1.5)
ROWS, COLUMNS = [0, 20, 71, 100], [0, 41, 50, 121]


def cut_up(folder, band, overlap=0, **options):
    folder.mkdir()
    for (top, bottom), (left, right) in product(pairwise(ROWS), pairwise(COLUMNS)):
        place = Affine(2, 0, 5e5 + 2 * left, 0, -2, 4e6 - 2 * top)
        part = band[:, top : bottom + overlap, left : right + overlap]
        geotiff(folder / f"{-left}_{top}.tif", part, transform=place, **options)
    return folder


def run(folder, **options):
    reports = dasksr.upscale_files(folder, folder.with_name("out"), mosaic=True, **options)
    return {report.source: report.status for report in reports}


@pytest.mark.parametrize(
    ("dtype", "overlap", "options"),
    [
        ("f4", 0, {}),
        ("i2", 1, {"scale": 3}),
        ("f4", 0, {"resolution": 0.8}),
        ("u2", 0, {"model": "sparse"}),
        ("f4", 0, {"psf": "mtf:0.3"}),
    ],
)
def test_nine_tiles_give_the_pixels_of_the_whole(dtype, overlap, options, tmp_path):
    band = DEM.astype(dtype)
    band[:, 17:23, 38:45] = 0
    geotiff(tmp_path / "whole.tif", band, nodata=0)
    dasksr.upscale_file(tmp_path / "whole.tif", tmp_path / "large.tif", **options)
    assert {*run(cut_up(tmp_path / "in", band, overlap, nodata=0), **options).values()} == {"done"}
    joined, transform = merge(sorted((tmp_path / "out").glob("*.tif")))
    with rasterio.open(tmp_path / "large.tif") as whole:
        assert transform.almost_equals(whole.transform)
        assert np.array_equal(joined, whole.read())


def test_a_hole_is_a_gap_and_filling_it_redoes_only_its_neighbours(client, tmp_path):
    folder, band = cut_up(tmp_path / "in", DEM.astype("f4")), DEM[0].astype("f4")
    (folder / "-50_71.tif").rename(tmp_path / "spare.tif")
    assert {*run(folder, client=client).values()} == {"done"}
    band[71:, 50:] = np.nan
    joined = merge(sorted((tmp_path / "out").glob("*.tif")), nodata=np.nan)[0][0]
    assert np.array_equal(joined, dasksr.upscale(band), equal_nan=True)
    assert {*run(folder).values()} == {"unchanged"}
    (tmp_path / "spare.tif").rename(folder / "-50_71.tif")
    statuses = run(folder)
    assert (statuses["-50_20.tif"], statuses["0_0.tif"]) == ("done", "unchanged")
    joined = merge(sorted((tmp_path / "out").glob("*.tif")))[0]
    assert np.array_equal(joined, dasksr.upscale(DEM.astype("f4")))


def test_classes_are_judged_once_for_all_tiles(tmp_path):
    classes = np.full(DEM.shape, 4, "u1")
    classes[:, 20:, 50:] = 9  # Each tile alone is flat.
    run(cut_up(tmp_path / "in", classes))
    joined = merge(sorted((tmp_path / "out").glob("*.tif")))[0]
    assert np.array_equal(joined, classes.repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"transform": Affine(2, 0, 5e5 + 0.7, 0, -2, 4e6)}, "is not on the grid of"),
        ({"transform": Affine(3, 0, 5e5, 0, -3, 4e6)}, "is not on the grid of"),
        ({"crs": "EPSG:32611"}, "another CRS"),
        ({"crs": None, "transform": None}, "has no geotransform"),
    ],
)
def test_tiles_off_the_grid_are_refused_before_any_work(odd, cause, cli, tmp_path):
    geotiff(cut_up(tmp_path / "in", DEM) / "odd.tif", DEM, **odd)
    result = cli("upscale", "in", "out", "--mosaic")
    assert result.returncode == 1 and "odd.tif: " in result.stderr and cause in result.stderr
    assert not list(tmp_path.glob("out/*"))


def test_a_tolerance_is_refused_since_tiles_would_differ_in_iterations(tmp_path):
    with pytest.raises(dasksr.InputError, match="ibp_tolerance and mosaic"):
        dasksr.upscale_files(cut_up(tmp_path / "in", DEM), tmp_path, mosaic=True, ibp_tolerance=0)
