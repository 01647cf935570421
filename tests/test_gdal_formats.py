"""ENVI, HFA, NITF and GeoPackage, and JPEG tiles with gaps."""

import select
import socket
import subprocess
import sys
from contextlib import nullcontext

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from conftest import command, geotiff, textured

import dasksr
from dasksr import InputError

FAST = {"model": "fast", "workers": 1}
PLACE = {"crs": "EPSG:32610", "transform": rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)}
KINDS = {
    "ENVI": ("a.dat", {"interleave": "bil", "nodata": 0}),
    "HFA": ("b.img", {"nodata": 0}),
    "NITF": ("c.ntf", {"icords": "N"}),
    "GPKG": ("d.gpkg", {}),
}


def write(path, driver, bands, **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=bands.dtype, **PLACE | options
    ) as file:
        file.write(bands)


def scene(folder, driver, seed=0):
    name, options = KINDS[driver]
    bands = textured((1 if driver == "GPKG" else 4, 70, 80), 1, 4000, seed).astype("u2")
    write(folder / name, driver, bands, **options)
    return folder / name, bands


@pytest.mark.parametrize("driver", KINDS)
def test_pixels_and_place(tmp_path, driver):
    path, bands = scene(tmp_path, driver)
    dasksr.upscale_file(path, tmp_path / "out.tif", **FAST)
    with rasterio.open(tmp_path / "out.tif") as new, rasterio.open(path) as old:
        assert np.array_equal(new.read(), dasksr.upscale(bands, nodata=old.nodata, **FAST))
        assert (new.crs, new.nodata) == (PLACE["crs"], old.nodata)
        assert np.allclose(new.bounds, old.bounds, 0, 1e-6)


@pytest.mark.parametrize("driver", KINDS)
def test_a_truncated_file_fails(tmp_path, driver):
    path, _ = scene(tmp_path, driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="damaged"):
        dasksr.upscale_file(path, tmp_path / "out.tif", **FAST)


@pytest.mark.parametrize("driver", KINDS)
def test_side_cars_lead_to_no_host(tmp_path, monkeypatch, driver):
    path, _ = scene(tmp_path, driver)
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"/vsicurl/http://127.0.0.1:{listener.getsockname()[1]}/a.tif"
        item = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
        path.with_name(f"{path.name}.aux.xml").write_text(f"<PAMDataset>{item}</PAMDataset>")
        with pytest.raises(InputError, match="overviews") if driver == "NITF" else nullcontext():
            dasksr.upscale_file(path, tmp_path / "out.tif", **FAST)
        path.with_name(f"{path.name}.msk").write_text(
            '<VRTDataset rasterXSize="80" rasterYSize="70"><VRTRasterBand><SimpleSource>'
            f"<SourceFilename>{url}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
        )
        with pytest.raises(InputError, match="must be a TIFF"):
            dasksr.upscale_file(path, tmp_path / "masked.tif", **FAST)
        assert not select.select([listener], [], [], 0)[0]


def test_a_spill_file_is_read_only_if_it_is_whole(tmp_path):
    bands = textured((2, 70, 600), 0, 9).astype("f4")
    write(tmp_path / "a.img", "HFA", bands, use_spill="YES")
    pixels = dasksr.open(tmp_path / "a.img", model="fast")[..., 1]
    assert np.array_equal(pixels, dasksr.upscale(bands[1], **FAST))
    (tmp_path / "a.ige").write_bytes((tmp_path / "a.ige").read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        dasksr.open(tmp_path / "a.img")


def test_a_folder_does_each_image_once(tmp_path, cli):
    (folder := tmp_path / "in").mkdir()
    bands = scene(folder, "HFA")[1]
    for name in ("bare", "scene.img", "cube.dat"):
        write(folder / name, "ENVI", bands)
    for extra in folder.glob("*.aux.xml"):
        extra.unlink()
    (folder / "sky.hdr").write_text("#?RADIANCE")
    result = cli("upscale", "in", "out", "--model", "fast")
    assert result.returncode == 0
    assert "1 .hdr" in result.stdout + result.stderr
    assert ".dat" not in result.stdout + result.stderr
    made = sorted((tmp_path / "out").glob("*.tif"))
    assert [path.stem for path in made] == ["b", "bare", "cube", "scene"]
    with rasterio.open(made[1]) as new:
        assert np.array_equal(new.read(), dasksr.upscale(bands, **FAST))


@pytest.mark.parametrize("driver", ["ENVI", "HFA", "NITF"])
def test_a_source_at_a_url(tmp_path, s3, driver):
    import s3fs

    path, bands = scene(tmp_path, driver)
    for each in tmp_path.iterdir():
        s3fs.S3FileSystem().put(str(each), f"{s3}/{each.name}")
    pixels = dasksr.open(f"{s3}/{path.name}", model="fast")[..., 1]
    assert np.array_equal(
        pixels, dasksr.upscale(bands[1], nodata=KINDS[driver][1].get("nodata"), **FAST)
    )


def test_a_table_by_its_name(tmp_path):
    tables = {
        name: textured((1, 30, 40), 0, 9, len(name)).astype("f4") for name in ("dem", "a:b c")
    }
    for name, bands in tables.items():
        write(
            tmp_path / "a.gpkg", "GPKG", bands, raster_table=name, append_subdataset=name != "dem"
        )
    report = dasksr.upscale_file(tmp_path / "a.gpkg", tmp_path / "out.tif", **FAST)
    assert "a:b c" in report.dropped[0]
    for name, bands in tables.items():
        opened = dasksr.open(tmp_path / "a.gpkg", model="fast", series=name)
        assert np.array_equal(opened[...], dasksr.upscale(bands[0], **FAST))
    with pytest.raises(InputError, match="numbers, and no names"):
        dasksr.open(tmp_path / "out.tif", series="dem")


def test_the_second_image_of_a_nitf(tmp_path):
    first, second = textured((2, 1, 30, 40), 0, 4000).astype("u2")
    for bands, options in [(first, {"numi": 2}), (second, {"append_subdataset": "YES"})]:
        geotiff(tmp_path / "a.tif", bands)
        rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.ntf", "NITF", icords="N", **options)
    opened = dasksr.open(tmp_path / "a.ntf", model="fast", series=1)
    assert np.array_equal(opened[...], dasksr.upscale(second[0], **FAST))


@pytest.mark.parametrize(("target", "count", "nodata"), [("a.tif", 1, 0), ("a.cog.tif", 3, 255)])
def test_jpeg_tiles_mask_the_gaps(tmp_path, photo, target, count, nodata):
    bands = np.moveaxis(photo, -1, 0)[:count].clip(1, 254)
    bands[:, 30:60, 40:] = nodata
    geotiff(tmp_path / "in.tif", bands, nodata=nodata)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "exact.tif", **FAST)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / target, compression="jpeg", **FAST)
    with rasterio.open(tmp_path / target) as new, rasterio.open(tmp_path / "exact.tif") as exact:
        assert (new.nodata, new.count, new.bounds) == (None, count, exact.bounds)
        assert np.array_equal(new.read_masks(), exact.read_masks())
        assert np.abs(new.read(masked=True).astype(float) - exact.read(masked=True)).mean() < 3
    if "cog" in target:
        with rasterio.open(tmp_path / target, overview_level=0) as half:
            assert np.array_equal(half.read_masks(1) == 0, bands[0] == nodata)


_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak(*arguments):
    """Of the real command, in MiB."""
    if sys.platform != "linux":
        pytest.skip("the peak is read in Linux's unit")
    said = subprocess.check_output([sys.executable, "-c", _PEAK, *command(*arguments)])
    return int(said.split()[-1]) / 1024


@pytest.mark.slow
def test_a_gigabyte_of_netcdf_is_written_in_little_memory(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("v", (8000, 8000), "i4", chunks=(500, 500))[-1, -1] = 7
    assert peak("upscale", tmp_path / "in.h5", tmp_path / "out.nc") < 600
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["v"][15999, 15997:].tolist() == [0, 7, 7]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "NETCDF3_CLASSIC", "NETCDF4", "HDF5"])
def test_a_window_of_a_gigabyte_takes_little_memory(tmp_path, kind):
    side, corner, path = 16_000, textured((300, 300), 0, 9).astype("f4"), tmp_path / "in.dat"
    if kind == "HDF5":
        with h5py.File(path, "w") as file:
            file.create_dataset("v", (side, side), "f4")[-300:, -300:] = corner
    elif kind.startswith("NETCDF"):
        with netCDF4.Dataset(path, "w", format=kind) as file:
            file.set_fill_off()
            dims = file.createDimension("y", side), file.createDimension("x", side)
            file.createVariable("v", "f4", dims)[-300:, -300:] = corner
    else:
        path, options = tmp_path / KINDS[kind][0], PLACE | KINDS[kind][1]
        with rasterio.open(path, "w", kind, side, side, 1, dtype="float32", **options) as file:
            file.write(corner, 1, window=((side - 300, side),) * 2)
    assert peak("upscale", path, tmp_path / "out.nc", "--region", "15700,15700,300,300") < 600
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        made = file["v" if "v" in file.variables else "image"][-300:, -300:]
    nodata = KINDS[kind][1].get("nodata") if kind in KINDS else None
    assert np.array_equal(made, dasksr.upscale(corner, nodata=nodata)[-300:, -300:])
