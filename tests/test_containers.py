"""Whatever holds the pixels, they come out as those of the plain array."""

import dask.array as da
import imagecodecs
import numpy as np
import pytest
import rasterio.shutil
import rioxarray
import tifffile
import xarray as xr
import zarr
from conftest import geotiff, read_pixels, textured

import dasksr

DTYPES = ["u1", "u2", "i2", ">i2", "i4", "f4", "f8"]
NAMES = [("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("row", "col"), ("a", "b")]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_xarray(rng, values):
    """Of (frames, rows, columns), in any order if the names tell what is what."""
    rows, columns = pick(rng, NAMES)
    dims = (pick(rng, ["time", "z", "band", "level"]), rows, columns)
    array = xr.DataArray(values, dims=dims, name=pick(rng, [None, "dem", "band_data", 0]))
    if rng.random() < 0.7:
        array = array.assign_coords({d: 10 - 0.5 * np.arange(array.sizes[d]) for d in dims})
        if rng.random() < 0.5:
            array[columns].attrs["bounds"] = "edges"
    if rng.random() < 0.3:
        array.encoding = {"zlib": True, "dtype": values.dtype, "chunksizes": (1, 5, 5)}
    if rng.random() < 0.5:
        array = array.chunk({d: int(rng.integers(1, 30)) for d in dims})
    return array.transpose(*rng.permutation(dims)) if rows != "a" else array, dims


@pytest.mark.parametrize("seed", range(60))
def test_any_container(seed):
    rng = np.random.default_rng(seed)
    shape = (pick(rng, [1, 2, 3, 5]), *rng.integers(17, 40, 2))
    values = textured(shape, 0, 120, seed).astype(pick(rng, DTYPES))
    expected = np.stack([dasksr.upscale(plane, model="fast") for plane in values])
    kind = ["DataArray", "Dataset", "masked", "dask", "DataArray"][seed % 5]
    if kind in ("masked", "dask"):
        axis = int(rng.integers(3))
        given = np.moveaxis(values, 0, axis)
        given = np.ma.array(given, mask=False) if kind == "masked" else given
        if kind == "dask" or rng.random() < 0.5:
            given = da.from_array(given, tuple(rng.integers(1, 30, 3)), asarray=False)
        large = dasksr.upscale(given, model="fast", channel_axis=axis, color="bands")
        large = np.moveaxis(np.asarray(large), axis, 0)
    else:
        array, dims = draw_xarray(rng, values)
        given = array if kind == "DataArray" else xr.Dataset({"v": array, "n": ((), 1)})
        large = dasksr.upscale(given, model="fast", color="bands")
        assert kind == "Dataset" or large.name == array.name
        large = (large if kind == "DataArray" else large["v"]).transpose(*dims).values
    assert large.dtype.name == values.dtype.name
    assert np.array_equal(large, expected)


def write_any(rng, folder, image):
    choices = ["strips", "tiles", "zarr 2", "zarr 3", "geotiff", "vrt", "ome"]
    if image.dtype == "u1" or (image.dtype == "u2" and image.ndim == 2):
        choices += ["png", "jp2"]
    kind, path = pick(rng, choices), folder / "in.tif"
    look = {"photometric": "rgb" if image.ndim == 3 else "minisblack"}
    if kind in ("png", "jp2"):
        imagecodecs.imwrite(path := folder / f"in.{kind}", image)
    elif "zarr" in kind:
        chunks = tuple(rng.integers(2, 30, image.ndim).tolist())
        zarr.create_array(
            path := folder / "in.zarr", data=image, chunks=chunks, zarr_format=int(kind[-1])
        )
    elif kind in ("geotiff", "vrt"):
        geotiff(path, np.moveaxis(np.atleast_3d(image), -1, 0), compress="lzw")
        if kind == "vrt":
            rasterio.shutil.copy(path, path := folder / "in.vrt", driver="VRT")
    else:
        layout = {"tile": (16, 32)} if kind == "tiles" else {"rowsperstrip": 5}
        order = pick(rng, "<>")
        tifffile.imwrite(path, image, ome=kind == "ome", byteorder=order, **layout, **look)
    return path


@pytest.mark.parametrize("seed", range(40))
def test_any_pair_of_formats(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(17, 60, 2), 3)[: rng.integers(2, 4)]
    image = textured(shape, 0, 250, seed).astype(pick(rng, ["u1", "u1", "u2", "i2", "f4", "f8"]))
    targets = ["a.tif", "a.cog.tif", "a.ome.tif", "a.zarr"] + ["a.png"] * (image.dtype == "u1")
    source, target = write_any(rng, tmp_path, image), tmp_path / pick(rng, targets)
    strips = target.suffix == ".png"  # It cannot hold georeferencing.
    dasksr.upscale_file(
        source, target, model="fast", tile=int(rng.integers(9, 70)), strip_metadata=strips
    )
    large, expected = read_pixels(target), dasksr.upscale(image, model="fast")
    large = np.moveaxis(large, 0, -1) if large.shape != expected.shape else large
    assert large.dtype == image.dtype and np.array_equal(large, expected)


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": 16}])
def test_a_dem_from_rioxarray(options, tmp_path):
    dem = textured((1, 30, 40), 800, 1200).astype("f4")
    dem[0, :5, :9] = -9999
    geotiff(tmp_path / "dem.tif", dem, nodata=-9999)
    with rioxarray.open_rasterio(tmp_path / "dem.tif", **options) as opened:
        large = dasksr.upscale(opened).fillna(-9999).values
    assert np.array_equal(large, dasksr.upscale(dem, nodata=-9999))


def test_a_masked_array_keeps_its_digits_and_its_mask():
    values = 2**40 + textured((20, 30), 0, 900).astype("i8")
    mask = np.eye(20, 30, dtype=bool)
    expected = dasksr.upscale(np.where(mask, -1, values), nodata=-1)
    masked = np.ma.array(values, mask=mask)
    for large in (dasksr.upscale(masked), dasksr.upscale(da.from_array(masked, 9)).compute()):
        assert np.array_equal(large.filled(-1), expected)


def test_every_missing_value_is_missing():
    values = textured((20, 20), 10, 200).astype("u1")
    values[:3], values[-3:] = 254, 255
    marked = xr.DataArray(values, dims=("y", "x"), attrs={"missing_value": [254, 255]})
    large = dasksr.upscale(marked).values
    assert (large[:6] == 254).all() and (large[-6:] == 255).all()
    assert np.array_equal(large[6:-6], dasksr.upscale(values | (values == 254), nodata=255)[6:-6])


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("lon", {}), ("XLONG", {}), ("nav_lon", {}), ("where", {"units": "degrees_east"})],
)
def test_longitudes_and_their_bounds_are_coordinates(name, attributes):
    def wrapped(degrees):
        return (degrees + 180) % 360 - 180

    east, corners = np.tile(170.5 + np.arange(20.0), (18, 1)), np.array([-0.5, 0.5, 0.5, -0.5])
    swath = xr.Dataset(
        {
            "radiance": (("y", "x"), textured((18, 20), 0, 1)),
            name: (("y", "x"), wrapped(east), attributes | {"bounds": "cell"}),
            "cell": (("y", "x", "corner"), wrapped(east[..., None] + corners)),
        }
    )
    large, reports = dasksr.upscale(swath, return_report=True)
    expected = 170.25 + np.arange(40) / 2
    assert list(reports) == ["radiance"]
    assert np.abs(wrapped(large[name].values - expected)).max() < 1e-9
    assert np.abs(wrapped(large.cell.values - expected[:, None] - corners / 2)).max() < 1e-9


def test_a_fill_value_in_a_coordinate_is_not_mixed_in():
    north = np.tile(np.arange(20.0), (18, 1)).T
    north[:2] = -999
    array = xr.DataArray(north * 0, {"lat": (("y", "x"), north, {"_FillValue": -999})}, ("y", "x"))
    large = dasksr.upscale(array).lat.values[:, 0]
    assert (large[:5] == -999).all() and np.allclose(large[5:], 2.25 + np.arange(35) / 2)
