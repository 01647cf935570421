"""xarray objects and masked arrays come back as what they were."""

import json

import dask
import dask.array as da
import numpy as np
import pytest
import rioxarray
import xarray as xr
import zarr
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from dasksr import DasksrError, upscale, upscale_file


@pytest.fixture
def scene(photo):
    coordinates = {"band": [1, 2, 3], "y": 4e6 - 30 * np.arange(20), "x": 500 + 30 * np.arange(24)}
    bands = np.moveaxis(photo[:20, :24], -1, 0)
    return xr.DataArray(bands, coordinates, tuple(coordinates), "red", {"units": "W"})


def test_coordinates_move_to_the_new_pixel_centres(scene):
    scene.x.attrs["units"] = "m"
    scene = scene.assign_coords(lon=scene.x * 2 + scene.y, name=("x", list("abcdefgh" * 3)), time=7)
    result, report = upscale(scene, 3, return_report=True)
    assert (result.dims, result.name, result.units, result.x.units) == (scene.dims, "red", "W", "m")
    assert report.model in result.attrs["dasksr"]
    assert np.array_equal(result, upscale(scene.values, 3))
    np.testing.assert_allclose(result.x, 490 + 10 * np.arange(72))
    np.testing.assert_allclose(result.y, 4e6 + 10 - 10 * np.arange(60))
    np.testing.assert_allclose(result.lon, result.x * 2 + result.y)
    assert ("".join(result["name"].values[:6]), result.time) == ("aaabbb", 7)


@pytest.mark.parametrize("rotation", [0, 30])
@pytest.mark.parametrize("rows", [1, 20])
def test_rioxarray_sees_the_same_ground(rotation, rows, scene, tmp_path):
    transform = Affine(30, 0, 5e5, 0, -30, 4e6) @ Affine.rotation(rotation)
    bare = scene[:, :rows].drop_vars(["x", "y"]).where(lambda a: a > 40, 0)
    bare.rio.write_crs(32612).rio.write_transform(transform).rio.write_nodata(0).rio.to_raster(
        tmp_path / "in.tif"
    )
    with rioxarray.open_rasterio(tmp_path / "in.tif") as source:
        result = upscale(source)
        assert result.rio.crs == source.rio.crs
        assert result.rio.transform().almost_equals(transform @ Affine.scale(0.5))
        assert result.rio.bounds() == pytest.approx(source.rio.bounds())
        assert np.array_equal(result == 0, (source == 0).values.repeat(2, 1).repeat(2, 2))
        if not rotation:
            assert result.y[0] == 4e6 - 7.5


def test_names_decide_the_axes(scene, photo):
    turned = scene.transpose("x", "band", "y")
    assert upscale(turned).identical(upscale(scene).transpose(*turned.dims))
    colors = upscale(photo[:20, :24])
    for rgb in (
        scene.assign_coords(band=["red", "green", "blue"]),
        scene.transpose("y", "x", "band"),
    ):
        assert np.array_equal(upscale(rgb).transpose("y", "x", "band"), colors)
    assert np.array_equal(upscale(xr.DataArray(photo[:20, :24])), colors)
    with pytest.raises(DasksrError, match="is y, not channels"):
        upscale(scene, channel_axis=1)


def test_a_dataset_stays_lazy_and_keeps_its_other_variables(scene):
    classes = (scene[0].drop_vars("band") // 64).assign_attrs(flag_values=[0, 1, 2, 3])
    variables = {
        "bands": scene,
        "classes": classes,
        "clear": classes > 1,
        "gain": ("band", [1, 2, 4]),
    }
    dataset = xr.Dataset(variables, attrs={"title": "scene"}).chunk(x=12)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        result = upscale(dataset)
    assert (result.title, list(result.gain.values)) == ("scene", [1, 2, 4])
    assert np.array_equal(result.bands, upscale(scene))
    assert np.array_equal(result.classes, classes.values.repeat(2, 0).repeat(2, 1))
    assert np.array_equal(result.clear, result.classes > 1)


def test_cell_bounds_narrow_with_the_cells(scene):
    scene.x.attrs["bounds"] = "edges"
    result = upscale(xr.Dataset({"red": scene, "edges": scene.x + xr.Variable("side", [-15, 15])}))
    np.testing.assert_allclose(result.edges, result.x + xr.Variable("side", [-7.5, 7.5]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_masked_array_keeps_its_mask_and_ignores_what_it_hides(dtype, photo):
    gaps = np.zeros((20, 24), bool)
    gaps[5:9, 7:] = True
    first, second = (
        np.ma.array(np.where(gaps, v, photo[:20, :24, 0]), dtype, mask=gaps, fill_value=9)
        for v in (0, 255)
    )
    result = upscale(first)
    assert (result.dtype, result.fill_value) == (dtype, 9)
    assert np.array_equal(result.mask, gaps.repeat(2, 0).repeat(2, 1))
    lazy = upscale(da.from_array(second, 12, asarray=False))
    assert np.array_equal(lazy.compute().filled(0), result.filled(0))


def test_labels_are_repeated_exactly():
    ids = np.array([[2**62 + 1, 5], [0, 2**62 + 2]])
    for array in (ids, da.from_array(ids, 1), np.ma.masked_equal(ids, 5)):
        result = upscale(array, 3, labels=True)
        assert np.array_equal(np.ma.getdata(np.asanyarray(result)), ids.repeat(3, 0).repeat(3, 1))


def test_control_points_and_rpcs_follow_the_pixels(scene):
    points = [GroundControlPoint(r, c, c / 9, -r / 7) for r, c in [(0, 0), (10.5, 24), (19, 7)]]
    source = scene.drop_vars(["x", "y"]).rio.write_gcps(points, "EPSG:4326")
    rpcs = {"line_off": 10, "line_scale": 10, "samp_off": 12, "samp_scale": 12, "lat_off": 40}
    source.spatial_ref.attrs["rpcs"] = json.dumps(rpcs)
    result = upscale(source, 3)
    found = [(p.row, p.col, p.x, p.y) for p in result.rio.get_gcps()]
    assert found == [(3 * p.row, 3 * p.col, p.x, p.y) for p in points]
    moved = {"line_off": 31, "line_scale": 30, "samp_off": 37, "samp_scale": 36, "lat_off": 40}
    assert json.loads(result.spatial_ref.rpcs) == moved


def test_longitudes_cross_the_date_line(scene):
    east = 170 + np.arange(24)
    scene.x.attrs["resolution"] = 30
    result = upscale(scene.assign_coords(lon=("x", (east + 180) % 360 - 180)))
    np.testing.assert_allclose(result.lon % 360, 169.75 + np.arange(48) / 2)
    assert result.x.resolution == 15


def test_another_variables_dimensions_are_not_taken_for_rows_and_columns(scene):
    dataset = xr.Dataset({"periods": (("time", "side"), np.ones((400, 2))), "red": scene[0]})
    assert upscale(dataset).sizes == {"time": 400, "side": 2, "y": 40, "x": 48}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_one_array_of_a_stored_dataset_reports_its_coordinates(scene, tmp_path):
    scene.to_dataset().to_zarr(tmp_path / "in.zarr")
    report = upscale_file(tmp_path / "in.zarr" / "red", tmp_path / "out.zarr")
    assert report.dropped[0].startswith("the coordinates of its group")


@pytest.mark.parametrize("chunks", [None, 8])
def test_floats_can_be_saved_again_as_the_integers_that_they_came_from(chunks, scene, tmp_path):
    water = xr.where(scene > 128, 65535, 1).where(scene.x > 600, 0).astype(np.uint16)
    water.rio.write_crs(32612).rio.write_nodata(0).rio.to_raster(tmp_path / "in.tif")
    with rioxarray.open_rasterio(tmp_path / "in.tif", masked=True, chunks=chunks) as source:
        result = upscale(source, model="fast").compute()
        result.rio.to_raster(tmp_path / "out.tif")
        stale = source.copy(data=source.data / 1e5)
        assert upscale(stale, model="fast").mean() == pytest.approx(float(stale.mean()), 0.05)
    with rioxarray.open_rasterio(tmp_path / "out.tif") as saved:
        assert (saved.dtype, saved.rio.nodata) == (np.uint16, 0)
        assert np.array_equal(saved == 0, (water == 0).values.repeat(2, 1).repeat(2, 2))
        assert np.abs(saved - result).max() <= 1


def test_a_masked_array_of_booleans_is_refused_like_a_plain_one():
    with pytest.raises(DasksrError, match="must be integers or floats, not bool"):
        upscale(np.ma.masked_array(np.eye(9, dtype=bool)))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("attributes", [{"missing_value": -999}, {"flag_values": [-999, 1, 2]}])
def test_a_stored_variable_means_what_it_does_in_memory(version, attributes, scene, tmp_path):
    band = scene[0].astype("i2").where(scene.x > 700, -999).assign_attrs(attributes)
    band.to_zarr(tmp_path / "in.zarr", zarr_format=version, consolidated=False)
    upscale_file(tmp_path / "in.zarr/red", tmp_path / "out.zarr")
    result = zarr.open_array(tmp_path / "out.zarr")[...]
    assert np.array_equal(result, upscale(band))
    assert (result[:, :14] == -999).all() and result[:, 14:].min() > -50


def test_a_pixel_size_in_an_unknown_order_is_not_carried_over(scene, tmp_path):
    attributes = {"resolution": [4, 4], "nodata": "none"}
    zarr.create_array(tmp_path / "in.zarr", data=scene.values[0], attributes=attributes)
    report = upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert zarr.open_array(tmp_path / "out.zarr").attrs.keys() == {"nodata", "dasksr"}
    assert "attribute resolution" in report.dropped[0]
