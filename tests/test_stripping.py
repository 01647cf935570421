"""Stripping keeps what is known to be harmless, wherever a source hides the rest."""

import numpy as np
import pytest
import rasterio
import tifffile
import zarr

from dasksr import formats, upscale_file

PIXELS = np.arange(2 * 16 * 16, dtype="u2").reshape(2, 16, 16)


def strip(source, target):
    """The output keeps the secret unless it is stripped."""

    def has_secret(path):
        files = [path, *path.rglob("*")]
        return any(b"SECRET" in file.read_bytes() for file in files if file.is_file())

    upscale_file(source, kept := target.with_name(f"kept-{target.name}"))
    upscale_file(source, target, strip_metadata=True)
    assert (has_secret(kept), has_secret(target)) == (True, False)
    return target


def test_imagej_keeps_its_calibration(tmp_path):
    settings = {"axes": "ZYX", "spacing": 2.5, "unit": "um", "min": 3.0, "max": 400.0}
    private = {"patient": "SECRET", "Info": "SECRET", "Labels": ["SECRET"] * 2}
    tifffile.imwrite(tmp_path / "in.tif", PIXELS, imagej=True, metadata=settings | private)
    with tifffile.TiffFile(strip(tmp_path / "in.tif", tmp_path / "out.tif")) as result:
        found = result.imagej_metadata
    assert [found[name] for name in ("slices", "spacing", "unit", "max")] == [2, 2.5, "um", 400]
    assert not found.keys() & private


def test_zarr_keeps_the_meaning_of_its_values(tmp_path):
    kept = {"units": "K", "scale_factor": 0.5, "valid_range": [0, 600], "proj:code": "EPSG:4326"}
    private = dict.fromkeys(("history", "proj:owner", "spatial:site", "my_units"), "SECRET")
    zarr.create_array(tmp_path / "in.zarr", data=PIXELS[0], attributes=kept | private)
    found = zarr.open_array(strip(tmp_path / "in.zarr", tmp_path / "out.zarr")).attrs
    assert {name: found[name] for name in kept} == kept


@pytest.mark.parametrize("target", ["out.tif", "out.zarr"])
def test_a_geotiff_keeps_its_place_and_its_scale(target, tmp_path):
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 1e5, 0, -10, 4e6)}
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 16, 16, 2, dtype="uint16", **place
    ) as file:
        file.write(PIXELS)
        file.scales = (0.5, 2)
        file.update_tags(PILOT="SECRET", TIFFTAG_ARTIST="SECRET")
        file.update_tags(2, "FARM", OWNER="SECRET")
    upscale_file(strip(tmp_path / "in.tif", tmp_path / target), tmp_path / "last.tif")
    with rasterio.open(tmp_path / "last.tif") as result:
        assert (result.crs.to_epsg(), result.res, result.scales) == (32632, (2.5, 2.5), (0.5, 2))


def test_ome_keeps_its_significant_bits(tmp_path):
    settings = {"axes": "ZYX", "SignificantBits": 10, "Name": "SECRET"}
    tifffile.imwrite(tmp_path / "in.ome.tif", PIXELS, metadata=settings)
    out = strip(tmp_path / "in.ome.tif", tmp_path / "out.ome.tif")
    assert formats.open_image(tmp_path / "in.ome.tif").metadata.bits == 10
    assert 'SignificantBits="10"' in tifffile.tiffcomment(out)
