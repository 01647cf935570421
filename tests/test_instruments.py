"""ND2, CZI and LIF, and what they share with MRC and FITS: URLs, folders, and reading by window."""

import subprocess
import time
from contextlib import suppress

import fsspec
import imagecodecs
import mrcfile
import numpy as np
import psutil
import pytest
import tifffile
from astropy.io import fits
from conftest import command, textured
from instruments import COLORS, NAMES, write_czi, write_lif, write_nd2
from ome_types import from_tiff
from test_java_readers import read  # noqa: F401
from test_jobs import QUICK as JOB
from test_jobs import interrupt, tiles  # noqa: F401

import dasksr

QUICK = {"model": "fast", "workers": 1}
WRITERS = {"nd2": write_nd2, "czi": write_czi, "lif": write_lif}
ALL = WRITERS | {
    "mrc": lambda path, pixels: mrcfile.write(path, pixels.squeeze()),
    "fits": lambda path, pixels: fits.writeto(path, pixels.squeeze()),
    "fz": lambda path, pixels: fits.CompImageHDU(pixels.squeeze()).writeto(path),
}


def acquisition(shape=(2, 2, 3, 2, 20, 31), high=2000, dtype="u2"):
    return textured(shape, high // 4, high).astype(dtype, order="C")


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, {}) for suffix in WRITERS),
        ("nd2", {"compressed": True}),
        ("czi", {"compression": "zstd1:"}),
    ],
)
def test_a_position_with_its_axes_sizes_and_channels(suffix, options, tmp_path):
    WRITERS[suffix](source := tmp_path / f"in.{suffix}", pixels := acquisition(), **options)
    dasksr.upscale_file(source, out := tmp_path / "out.ome.tif", series=1, **QUICK)
    with tifffile.TiffFile(out) as tiff:
        found, axes = tiff.asarray(), tiff.series[0].axes
    assert axes == "TCZYX"
    assert np.array_equal(found, dasksr.upscale(pixels[1].swapaxes(1, 2), model="fast"))
    said = from_tiff(out, validate=True).images[0].pixels
    steps = said.physical_size_x, said.physical_size_y, said.physical_size_z
    assert steps == pytest.approx((0.25, 0.25, 2))
    assert [each.name for each in said.channels] == NAMES
    assert [bytes(each.color.as_rgb_tuple()).hex().upper() for each in said.channels] == COLORS
    if suffix != "czi":  # Its writer states neither.
        assert (said.significant_bits, said.time_increment) == (12, 1.5)
    with pytest.raises(dasksr.InputError, match="has no series 2"):
        dasksr.open(source, model="fast", series=2)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_colour_camera(suffix, tmp_path):
    pixels = acquisition((1, 1, 1, 3, 20, 31), 255, "u1")
    WRITERS[suffix](source := tmp_path / f"in.{suffix}", pixels, rgb=True)
    expected = dasksr.upscale(np.moveaxis(pixels.squeeze(), 0, -1), model="fast")
    assert np.array_equal(dasksr.open(source, model="fast")[3:, 5:], expected[3:, 5:])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", WRITERS)
def test_bio_formats_sees_the_same_in_a_source(suffix, read, tmp_path):  # noqa: F811
    WRITERS[suffix](source := tmp_path / f"in.{suffix}", acquisition((1, 2, 3, 2, 20, 32)))
    said, (planes,) = read("bioformats", source)
    expected = dasksr.upscale(planes.reshape(2, 3, 2, 20, 32).astype("u2"), model="fast")
    image = dasksr.open(source, model="fast")
    assert np.array_equal(image[...], expected.swapaxes(1, 2))
    if suffix != "nd2":  # It takes that from parts which these small files lack.
        assert float(said["steps"].split()[0]) == pytest.approx(2 * image.metadata.grid["X"].step)


def test_a_folder_of_every_kind_and_its_rerun(tmp_path):
    pixels = acquisition((1, 1, 2, 1, 20, 31))
    (folder := tmp_path / "in").mkdir()
    for suffix, write in ALL.items():
        write(folder / f"{suffix}.{suffix}", pixels)
    reports = dasksr.upscale_files(folder, out := tmp_path / "out", **QUICK)
    assert {each.status for each in reports} == {"done"}
    readers = {f"{suffix}.ome.tif": tifffile.imread for suffix in WRITERS}
    readers |= {"mrc.mrc": mrcfile.read, "fits.fits": fits.getdata, "fz.fits": fits.getdata}
    for name, reader in readers.items():
        assert np.array_equal(reader(out / name), dasksr.upscale(pixels.squeeze(), model="fast"))
    assert {each.status for each in dasksr.upscale_files(folder, out, **QUICK)} == {"unchanged"}


@pytest.mark.parametrize("suffix", ALL)
def test_a_url_and_a_file_that_is_cut_short(suffix, tmp_path):
    ALL[suffix](path := tmp_path / f"in.{suffix}", pixels := acquisition((1, 1, 2, 1, 90, 70)))
    data, url = path.read_bytes(), f"memory://instruments/in.{suffix}"
    fsspec.filesystem("memory").pipe_file(url, data)
    if suffix == "czi":
        with pytest.raises(dasksr.InputError, match="download it first"):
            dasksr.open(url, model="fast")
    else:
        expected = dasksr.upscale(pixels.squeeze(), model="fast")
        assert np.array_equal(dasksr.open(url, model="fast")[...], expected)
    path.write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(dasksr.InputError, match=f"in.{suffix}: damaged"):
        dasksr.upscale_file(path, tmp_path / "out.tif", **QUICK)


def test_an_old_nd2_is_not_taken_for_jpeg_2000(tmp_path):
    (tmp_path / "in.nd2").write_bytes(
        imagecodecs.jpeg2k_encode(np.ones((40, 40), "u1"), codecformat="jp2")
    )
    with pytest.raises(dasksr.InputError, match="ND2 of version 1 is not read"):
        dasksr.open(tmp_path / "in.nd2", model="fast")


@pytest.mark.parametrize(("suffix", "reader"), [("mrc", mrcfile.read), ("fits", fits.getdata)])
def test_outputs_resume(suffix, reader, tiles, tmp_path):  # noqa: F811
    ALL[suffix](source := tmp_path / f"in.{suffix}", pixels := acquisition((1, 1, 8, 1, 40, 50)))
    interrupt(tiles, source, out := tmp_path / f"out.{suffix}")
    dasksr.upscale_file(source, out, **JOB)
    assert 0 < tiles.count < 8
    assert np.array_equal(reader(out), dasksr.upscale(pixels.squeeze(), **JOB))
    assert dasksr.verify(out) == {str(out): None}


def peak_memory(*arguments):
    """Sampled, since a child inherits its parent's own record of it."""
    peak = 0
    with psutil.Popen(command(*arguments), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ALL)
def test_a_window_of_a_large_file_takes_little_memory(suffix, tmp_path):
    tile, peaks = acquisition((1, 1, 1, 1, 512, 512)), []
    for count in (2, 24):  # 2 MB, and 300.
        path, options = tmp_path / f"{count}.{suffix}", {"side": 1024} if suffix == "czi" else {}
        ALL[suffix](path, np.tile(tile, (count, count)), **options)
        job = ["upscale", path, tmp_path / f"{count}.tif", "--workers", 1]
        peaks.append(peak_memory(*job, "--region", "500,500,300,300"))
        path.unlink()
    assert peaks[1] < peaks[0] + 100e6
