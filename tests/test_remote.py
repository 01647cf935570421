"""S3, against moto's server on loopback."""

import numpy as np
import pytest
import s3fs
import tifffile
from conftest import read_pixels
from PIL import Image
from rio_cogeo.cogeo import cog_validate

from dasksr import DasksrError, upscale, upscale_file

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def system(s3):
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.mark.parametrize("name", ["in.png", "in.jp2", "in.tif", "tiled.tif"])
def test_sources_on_s3(name, s3, system, photo, tmp_path):
    if name == "tiled.tif":
        tifffile.imwrite(tmp_path / name, photo, tile=(64, 64), compression="zlib")
    else:
        Image.fromarray(photo).save(tmp_path / name)
    system.put_file(tmp_path / name, f"{s3}/{name}")
    upscale_file(f"{s3}/{name}", tmp_path / "out.tif")
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), upscale(photo))


@pytest.mark.parametrize("name", ["out.zarr", "out.ome.zarr", "out.cog.tif"])
def test_destinations_on_s3(name, s3, system, photo, tmp_path):
    url, source = f"{s3}/folder/{name}", tmp_path / "in.tif"
    tifffile.imwrite(source, np.tile(photo, (1, 3, 1)))
    upscale_file(source, url)
    tifffile.imwrite(source, photo[:30])
    with pytest.raises(DasksrError, match="already exists"):
        upscale_file(source, url)
    upscale_file(source, url, overwrite=True)
    with pytest.raises(DasksrError, match="the source"):
        upscale_file(url, url, overwrite=True)
    upscale_file(url, tmp_path / "again.tif", labels=True)
    again = read_pixels(tmp_path / "again.tif")
    again = np.moveaxis(again, 0, -1) if "ome" in name else again
    assert np.array_equal(again[::2, ::2], upscale(photo[:30]))
    stored = system.find(s3)
    assert all(f"{key}/".startswith(f"{url[5:]}/") for key in stored)
    assert not [key for key in stored if "unfinished" in key or key.endswith("c/0/1/0")]
    if name == "out.cog.tif":
        system.get_file(url, tmp_path / name)
        assert cog_validate(tmp_path / name, strict=True) == (True, [], [])


def test_a_failed_job_leaves_no_store_that_opens_and_spares_the_old_one(
    s3, system, photo, tmp_path
):
    Image.fromarray(photo).save(good := tmp_path / "good.png")
    (bad := tmp_path / "bad.png").write_bytes(good.read_bytes()[:9000])
    upscale_file(good, f"{s3}/old.zarr")
    before = system.cat(system.find(f"{s3}/old.zarr"))
    for name in ("new.zarr", "old.zarr"):
        with pytest.raises(DasksrError, match="truncated"):
            upscale_file(bad, f"{s3}/{name}", overwrite=True)
    assert system.cat(system.find(f"{s3}/old.zarr")) == before
    assert not system.exists(f"{s3}/new.zarr/zarr.json")


def test_what_is_missing_on_s3_is_named(s3, photo, tmp_path):
    with pytest.raises(DasksrError, match=f"{s3}/none.tif: cannot be read .No such file"):
        upscale_file(f"{s3}/none.tif", tmp_path / "out.tif")
    tifffile.imwrite(tmp_path / "in.tif", photo)
    for name in ("out.zarr", "out.tif"):
        with pytest.raises(DasksrError, match=f"s3://no-such-bucket/{name}: .*bucket"):
            upscale_file(tmp_path / "in.tif", f"s3://no-such-bucket/{name}")
