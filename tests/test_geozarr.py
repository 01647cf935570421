"""A georeferenced Zarr output, as GDAL opens it."""

import numpy as np
import pytest
import rasterio
import zarr
from rasterio import Affine

import dasksr

QUICK = {"model": "fast", "workers": 1}
UTM = {"crs": "EPSG:32632", "transform": Affine(10, 0, 1e5, 0, -20, 4e6)}
DEGREES = {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 7.25, 0, -0.001, 46.5)}


def enlarge(folder, bands, dtype, profile, **options):
    """To Zarr, and for comparison to TIFF. The first chunk is all nodata, or else all zeros."""
    pixels = np.random.default_rng(0).uniform(1, 100, (bands, 9, 330)).astype(dtype)
    pixels[..., :300] = profile.get("nodata", 0)
    with rasterio.open(folder / "in.tif", "w", "GTiff", 330, 9, bands, dtype=dtype, **profile) as f:
        f.write(pixels)
    dasksr.upscale_file(folder / "in.tif", folder / "out.tif", **QUICK)
    dasksr.upscale_file(folder / "in.tif", folder / "out.zarr", **QUICK, **options)
    return folder / "out.zarr", folder / "out.tif"


@pytest.mark.parametrize(
    ("bands", "dtype", "profile", "compression"),
    [
        (1, "int16", UTM | {"nodata": -9999}, None),
        (1, "float32", DEGREES | {"nodata": np.nan}, "lz4"),
        (3, "uint8", UTM, None),
        (4, "uint16", DEGREES | {"nodata": 0}, "none"),
        (5, "float64", UTM | {"interleave": "band", "nodata": -1.5}, None),
    ],
)
def test_gdal_sees_what_it_sees_in_a_geotiff(bands, dtype, profile, compression, tmp_path):
    store, tiff = enlarge(tmp_path, bands, dtype, profile, compression=compression)
    with rasterio.open(store) as found, rasterio.open(tiff) as expected:
        np.testing.assert_array_equal(found.read(), expected.read(), strict=True)
        np.testing.assert_equal(found.nodata, profile.get("nodata"))
        assert found.crs == profile["crs"]
        assert found.transform.almost_equals(expected.transform, 1e-9)
    assert dasksr.upscale_file(store, tmp_path / "again.tif", **QUICK).dropped == ()
    with rasterio.open(tmp_path / "again.tif") as again:
        np.testing.assert_equal((again.count, again.nodata), (bands, profile.get("nodata")))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_rotated_grid_is_not_given_a_wrong_transform(tmp_path):
    turned = Affine(8, 6, 1e5, 6, -8, 4e6)
    store, tiff = enlarge(tmp_path, 3, "uint8", UTM | {"transform": turned})
    with rasterio.open(store) as found, rasterio.open(tiff) as expected:
        assert np.array_equal(found.read(), expected.read())
        assert found.transform in (Affine.identity(), expected.transform)
        assert zarr.open_array(store).attrs["spatial:transform"] == list(expected.transform)[:6]


@pytest.mark.parametrize("name", ["0/1", "X/0"])
def test_verify_finds_damage_without_a_checksum_codec(name, tmp_path):
    store, _ = enlarge(tmp_path, 1, "uint8", UTM, compression="none")
    assert dasksr.verify(store) == {str(store): None}
    (store / name).write_bytes((store / name).read_bytes()[::-1])
    assert f"{name} has changed" in dasksr.verify(store)[str(store)]


@pytest.mark.parametrize(("dtype", "mark"), [("u8", 2**64 - 2), ("i8", 1 - 2**63)])
def test_a_64_bit_nodata_stays_exact_from_store_to_store(dtype, mark, tmp_path):
    pixels = np.full((9, 9), 7, dtype)
    pixels[:4] = mark
    said = {"_ARRAY_DIMENSIONS": ["y", "x"], "spatial:transform": list(UTM["transform"])[:6]}
    options = {"zarr_format": 2, "fill_value": mark, "attributes": said}
    zarr.create_array(tmp_path / "in.zarr", data=pixels, **options)
    dasksr.upscale_file(tmp_path / "in.zarr", tmp_path / "out.zarr", **QUICK)
    result = zarr.open_array(tmp_path / "out.zarr", mode="r")
    assert int(result.fill_value) == mark
    assert np.array_equal(result[...], pixels.repeat(2, 0).repeat(2, 1))
