"""NetCDF and HDF5. The sources are made, and the outputs read, by the NetCDF library and GDAL."""

from unittest.mock import Mock

import h5py
import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
from conftest import geotiff, textured

import dasksr
from dasksr import InputError
from dasksr.formats import open_image
from dasksr.formats.netcdf.writer import NetcdfWriter

FAST = {"model": "fast", "workers": 1}
LAT, LON = np.arange(20) * 0.5 + 40.25, np.arange(24) * 0.5 - 9.75


def run(source, target, **options):
    return dasksr.upscale_file(source, source.parent / target, **FAST | options)


def plain(array, **options):
    return dasksr.upscale(array, **FAST | options)


def climate(path, kind="NETCDF4", **storage):
    """South-up and packed, with bounds before the first picture."""
    stored = textured((5, 2, 20, 24), -900, 900).astype("i2")
    stored[:, :, 3:6, 4:9] = -9999
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.setncatts({"title": "A run", "contact": "someone"})
        for name, length in {"time": None, "plev": 2, "lat": 20, "lon": 24, "nv": 2}.items():
            file.createDimension(name, length)

        def add(name, dims, values, **attributes):
            variable = file.createVariable(name, values.dtype, dims)
            variable[...] = values
            variable.setncatts(attributes)

        add("lat_edges", ("lat", "nv"), np.stack([LAT - 0.25, LAT + 0.25], 1))
        add("time", ("time",), np.arange(5.0) ** 2, units="days since 2000-01-01")
        add("plev", ("plev",), np.array([850, 500], "i4"), units="hPa")
        add("lat", ("lat",), LAT.astype("f4"), units="degrees_north", bounds="lat_edges")
        add("lon", ("lon",), LON, units="degrees_east")
        add("height", (), np.array(2.0), units="m")
        dims = ("time", "plev", "lat", "lon")
        air = file.createVariable("ta", "i2", dims, fill_value=-9999, **storage)
        air[...] = stored
        air.setncatts({"scale_factor": 0.01, "add_offset": 273.0, "units": "K"})
        air.setncatts({"coordinates": "height", "comment": "from <Zürich>"})
        add("land", ("lat", "lon"), (stored[0, 0] > 0).astype("i1"), flag_values=np.int8([0, 1]))
    return stored


@pytest.mark.parametrize(
    ("kind", "storage"),
    [
        ("NETCDF3_CLASSIC", {}),
        ("NETCDF3_64BIT_OFFSET", {}),
        ("NETCDF4", {"zlib": True, "chunksizes": (4, 1, 8, 16)}),
        ("NETCDF4_CLASSIC", {}),
    ],
)
def test_a_variable_keeps_its_name_attributes_and_coordinates(tmp_path, kind, storage):
    stored = climate(tmp_path / "in.nc", kind, **storage)
    report = run(tmp_path / "in.nc", "out.nc")
    assert report.dropped == ("the file's other images (land), which --series reads",)
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file.dimensions["time"].isunlimited()
        file.set_auto_maskandscale(False)
        assert np.array_equal(file["ta"][...], plain(stored, nodata=-9999))
    with xr.open_dataset(tmp_path / "out.nc") as new, xr.open_dataset(tmp_path / "in.nc") as old:
        assert (new.ta.dims, new.ta.attrs, new.title) == (old.ta.dims, old.ta.attrs, "A run")
        assert all(new[name].identical(old[name]) for name in ("time", "plev", "height"))
        assert np.allclose(new.lat, np.arange(40) * 0.25 + 40.125)
        assert np.allclose(new.lat_edges, new.lat.values[:, None] + [-0.125, 0.125])
        assert new.ta.isnull().sum() == 4 * old.ta.isnull().sum()
        assert abs(new.ta.mean() - old.ta.mean()) < 0.1
        lazy = dasksr.open(tmp_path / "in.nc", model="fast").to_xarray()
        assert xr.decode_cf(lazy.to_dataset()).ta.equals(new.ta)
    with rasterio.open(f"netcdf:{tmp_path / 'out.nc'}:ta") as file:
        assert np.allclose(file.bounds, (-10, 40, 2, 50))


@pytest.mark.slow
def test_an_output_verifies_and_is_read_again(tmp_path, cli):
    climate(tmp_path / "in.nc")
    assert cli("upscale", "in.nc", "out.nc", "--series", "land", "--model", "fast").returncode == 0
    assert cli("verify", "out.nc").returncode == 0
    with xr.open_dataset(tmp_path / "in.nc") as old, xr.open_dataset(tmp_path / "out.nc") as new:
        assert np.array_equal(new.land, old.land.values.repeat(2, 0).repeat(2, 1))
    assert open_image(tmp_path / "out.nc").layout.labels


def test_a_job_that_stops_while_it_writes_resumes(tmp_path, monkeypatch):
    stored = climate(tmp_path / "in.nc")
    with monkeypatch.context() as patch, pytest.raises(dasksr.DasksrError):
        patch.setattr(NetcdfWriter, "read", Mock(side_effect=OSError(28, "No space left")))
        run(tmp_path / "in.nc", "out.nc")
    monkeypatch.setattr(NetcdfWriter, "place", Mock(side_effect=AssertionError("done twice")))
    run(tmp_path / "in.nc", "out.nc")
    with xr.open_dataset(tmp_path / "out.nc", mask_and_scale=False) as new:
        assert np.array_equal(new.ta, plain(stored, nodata=-9999))


def test_a_south_up_grid_stays_in_its_place(tmp_path):
    stored = climate(tmp_path / "in.nc")
    expected = plain(stored, nodata=-9999)[..., 4:24, 6:30]
    report = run(tmp_path / "in.nc", "out.tif", region=(3, 2, 12, 10), series="ta")
    assert "time, plev" in report.dropped[0]
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), expected)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert np.allclose(file.xy(0, 0), (-8.375, 41.125))
        assert np.allclose(file.xy(19, 23), (-2.625, 45.875))
        assert (file.crs, file.nodata) == ("EPSG:4326", -9999)
        assert (file.scales, file.offsets, file.units) == ((0.01,), (273,), ("K",))
    run(tmp_path / "in.nc", "out.nc", region=(3, 2, 12, 10))
    with xr.open_dataset(tmp_path / "out.nc") as new:
        assert np.allclose([new.lon[0], new.lat[0], new.lat[-1]], [-8.375, 41.125, 45.875])
    run(tmp_path / "in.nc", "out.zarr", series="land")
    with rasterio.open(tmp_path / "out.zarr") as file:
        assert np.allclose(file.xy(0, 0), (-9.875, 40.125))


def test_stripping_keeps_the_meaning(tmp_path):
    climate(tmp_path / "in.nc")
    run(tmp_path / "in.nc", "out.nc", strip_metadata=True)
    with xr.open_dataset(tmp_path / "out.nc") as new:
        assert (new.ta.attrs, [*new.attrs]) == ({"units": "K"}, ["dasksr"])
        assert new.time[1] == np.datetime64("2000-01-02")


@pytest.mark.parametrize(("crs", "count"), [("EPSG:32610", 3), ("EPSG:4326", 1), ("EPSG:2227", 1)])
def test_a_geotiff_lies_in_the_same_place_for_every_reader(tmp_path, crs, count):
    bands = textured((count, 20, 24), 1, 4000).astype("u2")
    bands[:, :3] = 0
    geotiff(
        tmp_path / "in.tif",
        bands,
        crs=crs,
        nodata=0,
        transform=rasterio.Affine(2, 0, 10, 0, -1, 50),
    )
    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.scales, file.descriptions = [0.5] * count, ["nir", "red", "green"][:count]
    assert not run(tmp_path / "in.tif", "out.nc").dropped
    run(tmp_path / "out.nc", "again.tif")
    for name, scale in [("out.nc", 2), ("again.tif", 4)]:
        with rasterio.open(tmp_path / name) as file:
            assert file.transform.almost_equals(
                rasterio.Affine(2 / scale, 0, 10, 0, -1 / scale, 50)
            )
            assert (file.crs, file.nodata, file.scales) == (crs, 0, (0.5,) * count)
            assert scale == 4 or np.array_equal(file.read(), plain(bands, nodata=0))
    with xr.open_dataset(tmp_path / "out.nc", decode_coords="all") as new:
        assert (new.image.rio.crs, new.image.rio.bounds()) == (crs, (10, 30, 58, 50))
    with rioxarray.open_rasterio(tmp_path / "out.nc") as new:
        assert (new.rio.crs, new.rio.bounds()) == (crs, (10, 30, 58, 50))


def test_what_one_variable_cannot_hold_is_refused(tmp_path):
    bands = textured((2, 20, 24), 1, 9)
    geotiff(tmp_path / "in.tif", bands, transform=rasterio.Affine(2, 1, 10, 1, -2, 50))
    with pytest.raises(InputError, match="rotated"):
        run(tmp_path / "in.tif", "out.nc")
    geotiff(tmp_path / "in.tif", bands)
    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.scales = [1, 2]
    with pytest.raises(InputError, match="differ in scale"):
        run(tmp_path / "in.tif", "out.nc")


def test_colour_and_physical_size_come_back(tmp_path, photo):
    tifffile.imwrite(tmp_path / "in.tif", photo, resolution=(254, 254), resolutionunit="inch")
    run(tmp_path / "in.tif", "out.nc")
    with xr.open_dataset(tmp_path / "out.nc") as new:
        assert np.array_equal(new.image.transpose("y", "x", "band"), plain(photo))
        assert (new.x.units, float(new.x[1] - new.x[0])) == ("micrometer", 50)
    again = open_image(tmp_path / "out.nc")
    assert (again.layout.color, again.metadata.grid["X"].step) == ("rgb", 50)
    run(tmp_path / "out.nc", "green.nc", bands=[2])
    with xr.open_dataset(tmp_path / "green.nc") as new:
        assert np.array_equal(new.image, plain(plain(photo)[..., 1]))


def test_a_projection_in_kilometres_with_columns_first(tmp_path):
    values = textured((24, 20), 0, 9).astype("f4")
    mapping = pyproj.CRS("EPSG:3035").to_cf()
    del mapping["crs_wkt"]
    coordinates = {
        "e": ("e", np.arange(24) + 4000.5, {"units": "km", "axis": "X"}),
        "n": ("n", 3019.5 - np.arange(20), {"units": "km", "axis": "Y"}),
    }
    rain = (("e", "n"), values, {"grid_mapping": "crs"})
    xr.Dataset({"crs": ((), 0, mapping), "rain": rain}, coordinates).to_netcdf(tmp_path / "in.nc")
    run(tmp_path / "in.nc", "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert np.array_equal(file.read(1), plain(values.T))
        assert np.allclose(file.bounds, (4e6, 3e6, 4.024e6, 3.02e6))
        assert file.crs.to_dict()["proj"] == "laea"


def test_a_swath_keeps_its_positions_across_the_date_line(tmp_path):
    rows, columns = np.mgrid[:20, :24]
    lon = (170 + columns + rows / 10 + 180) % 360 - 180
    variables = {
        "lon": (("j", "i"), lon, {"units": "degrees_east"}),
        "lat": (("j", "i"), rows / 2, {"units": "degrees_north"}),
        "sst": (("j", "i"), textured((20, 24), 0, 9)),
    }
    xr.Dataset(variables).to_netcdf(tmp_path / "in.nc")
    assert "the coordinates lon, lat" in run(tmp_path / "in.nc", "out.tif").dropped
    run(tmp_path / "in.nc", "out.nc")
    rows, columns = np.mgrid[:40, :48] / 2 - 0.25
    with xr.open_dataset(tmp_path / "out.nc") as new:
        assert np.allclose(new.lon % 360, 170 + columns + rows / 10)
        assert np.allclose(new.lat, rows / 2)


def test_unsigned_bytes_ranges_and_several_marks(tmp_path):
    values = textured((20, 24), 100, 200).astype("u1")
    values[:2], values[8:10], values[15:] = 255, 254, 251
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format="NETCDF3_CLASSIC") as file:
        dims = file.createDimension("y", 20), file.createDimension("x", 24)
        ice = file.createVariable("ice", "i1", dims, fill_value=-1)
        ice[...] = values.view("i1")
        ice.setncatts({"missing_value": np.int8(-2), "valid_range": np.int8([0, -6])})
        ice._Unsigned = "true"
    run(tmp_path / "in.nc", "out.nc", labels=False)
    run(tmp_path / "in.nc", "out.tif", labels=False)
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        new = file["ice"][...]
    assert np.array_equal(new.mask, (values > 250).repeat(2, 0).repeat(2, 1))
    assert np.array_equal(
        new.compressed(), plain(np.ma.masked_greater(values, 250)).clip(0, 250).compressed()
    )
    with rasterio.open(tmp_path / "out.tif") as file:
        assert not file.read_masks(1)[16:20].any()


def test_what_was_never_written_is_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        dims = file.createDimension("y", 20), file.createDimension("x", 24)
        file.createVariable("v", "f4", dims)[:10] = textured((10, 24), 0, 9)
    run(tmp_path / "in.nc", "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["v"][20:].mask.all()
        assert np.abs(file["v"][:20].data).max() < 20


def test_hdf5_asks_for_a_name(tmp_path, photo):
    grey = textured((20, 1100), 0, 9)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["a/photo"] = photo
        file.create_dataset("b/grey", data=grey.astype(">f8"), chunks=(1, 1100), compression="lzf")
    with pytest.raises(InputError, match="a/photo, b/grey; name one"):
        run(tmp_path / "in.h5", "out.tif")
    with pytest.raises(InputError, match="no series c; it has a/photo, b/grey"):
        run(tmp_path / "in.h5", "out.tif", series="c")
    for series, expected in [("/a/photo", photo), ("grey", grey), ("1", grey)]:
        run(tmp_path / "in.h5", "out.tif", series=series, overwrite=True)
        assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), plain(expected))


def test_hdf5_reads_no_other_file(tmp_path):
    values = textured((20, 24), 0, 9)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["v"] = values
    values.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["link"] = h5py.ExternalLink(tmp_path / "other.h5", "v")
        file.create_dataset("raw", (20, 24), "f8", external=str(tmp_path / "raw"))
        layout = h5py.VirtualLayout((20, 24), "f8")
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "v", (20, 24))
        file.create_virtual_dataset("virtual", layout)
    for series in ("link", "raw", "virtual"):
        with pytest.raises(InputError, match=r"no series|draws on other files"):
            run(tmp_path / "in.h5", "out.tif", series=series)


def test_a_source_at_a_url(tmp_path, s3):
    import s3fs

    stored = climate(tmp_path / "in.nc")
    s3fs.S3FileSystem().put(str(tmp_path / "in.nc"), f"{s3}/in.nc")
    opened = dasksr.open(f"{s3}/in.nc", model="fast")
    assert np.array_equal(opened[1, 1], plain(stored[1, 1], nodata=-9999))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", "NETCDF3_64BIT_DATA"])
def test_a_truncated_or_unread_file_gives_one_line(tmp_path, cli, kind):
    climate(tmp_path / "in.nc", kind)
    (tmp_path / "in.nc").write_bytes((tmp_path / "in.nc").read_bytes()[:-500])
    result = cli("info", "in.nc")
    (line,) = result.stderr.splitlines()
    assert result.returncode and ("nccopy" if "DATA" in kind else "damaged") in line


def test_any_scale_and_depth_keep_values_at_their_coordinates(tmp_path):
    at = {"depth": np.arange(12) * 5.0, "lat": 50 - np.arange(20) / 4, "lon": np.arange(24) / 4}
    field = xr.Dataset(coords=at)

    def heat(data):
        return (100 + data.depth + 20 * data.lat - 20 * data.lon).astype("f4")

    field.assign(heat=heat(field)).to_netcdf(tmp_path / "in.nc")
    dasksr.upscale_file(tmp_path / "in.nc", tmp_path / "out.nc", (2.5, 1.5, 2.25))
    with xr.open_dataset(tmp_path / "out.nc") as found:
        assert found.heat.shape == (30, 30, 54)
        assert abs(found.heat - heat(found))[10:-10, 8:-8, 12:-12].max() < 0.1 * 5


def test_packed_wide_integers_are_no_classes(tmp_path):
    stored = textured((20, 24), 0, 10**6).astype("i4")
    xr.DataArray(stored, dims=("y", "x"), attrs={"scale_factor": 1e-3}).to_netcdf(tmp_path / "a.nc")
    found = dasksr.open(tmp_path / "a.nc", model="lanczos")
    assert np.array_equal(found, dasksr.upscale(stored, model="lanczos", labels=False))


@pytest.mark.parametrize("name", ["lev", "k"])
def test_planes_are_added_along_a_declared_z(name, tmp_path):
    coordinates = {name: (name, [0.0, 4, 12], {"axis": "Z"}), "y": range(8), "x": range(9)}
    xr.DataArray(textured((3, 8, 9), 0, 9), coordinates, name="v").to_netcdf(tmp_path / "in.nc")
    dasksr.upscale_file(tmp_path / "in.nc", tmp_path / "out.nc", (2, 1, 1), "nearest")
    assert [*xr.load_dataset(tmp_path / "out.nc")[name].values] == [-1, 1, 3, 6, 10, 14]


def test_planes_are_added_to_a_stack_whose_axes_have_no_names(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["stack"] = stack = textured((5, 20, 24), 0, 9)
    dasksr.upscale_file(tmp_path / "in.h5", tmp_path / "out.nc", (2, 1, 1), "nearest")
    assert np.array_equal(xr.load_dataset(tmp_path / "out.nc")["stack"], stack.repeat(2, 0))
