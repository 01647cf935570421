"""GDAL's items and GeoTIFF's text, as GDAL and tifffile read them."""

import numpy as np
import pytest
import rasterio
import tifffile

from dasksr import formats, upscale_file
from dasksr.core.metadata import geo

PLACE = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 1e5, 0, -10, 4e6)}


def create(path, count=1, **options):
    return rasterio.open(path, "w", "GTiff", 16, 16, count, dtype="uint16", **PLACE | options)


def test_picked_bands_keep_their_own_items(tmp_path):
    with create(tmp_path / "in.tif", 3) as file:
        file.descriptions, file.scales = ("R&D <é>", None, "nir"), (1, 2, 3)
        file.update_tags(3, WAVE="842")
        file.update_tags(SENSOR="MSI")
    tags = formats.open_image(tmp_path / "in.tif").metadata.geo_tags
    assert geo.band_names(tags) == {0: "R&D <é>", 2: "nir"}
    item = (42112, "s", 0, geo.band_items(tags, [2, 0, 2])[42112].encode())
    pixels = np.zeros((4, 4, 3), "u2")
    tifffile.imwrite(tmp_path / "picked.tif", pixels, photometric="rgb", extratags=[item])
    with pytest.warns(match="no geotransform"), rasterio.open(tmp_path / "picked.tif") as result:
        assert (result.descriptions, result.scales) == (("nir", "R&D <é>", "nir"), (3, 1, 3))
        assert [result.tags(band).get("WAVE") for band in (1, 2, 3)] == ["842", None, "842"]
        assert result.tags()["SENSOR"] == "MSI"


def test_items_that_count_pixels_are_dropped(tmp_path):
    stale = {"EXIF_PixelXDimension": 16, "crs#GeoTransform": "0 1 0 0 0 1", "DATACOLUMNS": 16}
    with create(tmp_path / "in.tif") as file:
        file.update_tags(**stale, SUN_HEIGHT=40)
        file.update_tags(ns="ENVI", samples=16, lines=16, sensor_type="AVIRIS")
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert {*result.tags()} & {*stale, "SUN_HEIGHT"} == {"SUN_HEIGHT"}
        assert result.tags(ns="ENVI") == {"sensor_type": "AVIRIS"}


@pytest.mark.parametrize("names", [["out.tif"], ["out.cog.tif"], ["a.zarr", "b.tif"]])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_text_keeps_its_bytes(names, encoding, tmp_path):
    first, second = "Réseau géodésique|".encode(encoding), b"WGS 84|"
    item = '<Item name="LIEU">Orléans</Item>'.encode(encoding)
    keys = (1, 1, 0, 4, 1024, 0, 1, 2, 1026, 34737, len(first), 0, 2048, 0, 1, 4326)
    tags = [
        (33550, "d", 3, (1, 1, 0)),
        (33922, "d", 6, (0, 0, 0, 2, 48, 0)),
        (34735, "H", 20, (*keys, 2049, 34737, len(second), len(first))),
        (34737, "s", 0, first + second),
        (42112, "s", 0, b"<GDALMetadata>%s</GDALMetadata>" % item),
    ]
    tifffile.imwrite(path := tmp_path / "in.tif", np.zeros((8, 8), "u1"), extratags=tags)
    for name in names:
        upscale_file(path, path := tmp_path / name)
    assert first + second + b"\0" in path.read_bytes()
    assert item in path.read_bytes()


@pytest.mark.parametrize(("dtype", "nodata"), [("u8", 2**64 - 1), ("i8", 1 - 2**63)])
def test_a_64_bit_nodata_value_stays_exact(dtype, nodata, tmp_path):
    pixels = np.array([[nodata, nodata - 1, 5]] * 3, dtype)
    tifffile.imwrite(tmp_path / "in.tif", pixels, extratags=[(42113, "s", 0, str(nodata))])
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.pages[0].tags[42113].value == str(nodata)
        assert np.array_equal(result.asarray(), pixels.repeat(2, 0).repeat(2, 1))
