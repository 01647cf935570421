"""Outputs as the real Bio-Formats and plain ImageJ open them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from dasksr import upscale_file

#: Where .ci/run puts them.
BIOFORMATS = Path(sys.prefix, "share/bioformats/bioformats/jars/bioformats_package.jar")
JARS = [Path("/usr/share/java/ij.jar"), Path(os.environ.get("BIOFORMATS_JAR", BIOFORMATS))]
QUICK = {"model": "fast", "workers": 1}


@pytest.fixture(scope="module")
def read():
    """From a program's name and a path to what it says of the file, and its flattened levels."""
    if not shutil.which("javac") or not all(jar.is_file() for jar in JARS):
        pytest.skip("a JDK, ImageJ or Bio-Formats is absent; .ci/run installs them")
    program = ["java", "-Djava.awt.headless=true", "-XX:TieredStopAtLevel=1"]
    program += ["-cp", os.pathsep.join(map(str, JARS)), Path(__file__).with_name("Readers.java")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(program, **pipes) as java:

        def ask(name, path):
            print(name, path, file=java.stdin, flush=True)
            said = dict(line.split("=", 1) for line in iter(lambda: next(java.stdout)[:-1], ""))
            assert "error" not in said, said["error"]
            count = int(said.get("levels", 1))
            return said, [np.fromfile(f"{path}.{level}", ">f4") for level in range(count)]

        yield ask


def noise(shape, dtype):
    return np.random.default_rng(0).uniform(0, 250, shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("out.ome.tif", "u2", {}),
        ("out.ome.tif", "f4", {"compression": "lzw"}),
        ("out.ome.tif", "u1", {"compression": "zstd", "strip_metadata": True}),
        ("out.tif", "u2", {}),
    ],
)
def test_bio_formats_reads_a_calibrated_stack(name, dtype, options, read, tmp_path):
    described = {
        "axes": "TZCYX",
        "Name": "Zellkern\nNr. 1",
        "Channel": {"Name": ["β-actin", "核 <é>"]},
    }
    described |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 30.0}
    described |= {"PhysicalSizeZUnit": "Å"}
    xml = tifffile.OmeXml()
    pixels = noise((2, 3, 2, 10, 300), dtype)
    xml.addimage(dtype, pixels.shape, (12, 1, 1, 10, 300, 1), **described)
    text = xml.tostring(declaration=True).replace("\nNr", "&#10;Nr").encode()
    tifffile.imwrite(tmp_path / "in.ome.tif", pixels, description=text, metadata=None)
    upscale_file(tmp_path / "in.ome.tif", out := tmp_path / name, **QUICK, **options)
    said, levels = read("bioformats", out)
    assert (said["format"], said["tzc"]) == ("OME-TIFF", "2|3|2")
    assert said["steps"] == "0.25 µm|0.125 µm|30.0 Å"
    assert said["channels"] == "β-actin|核 <é>"
    assert (said["name"] == "Zellkern Nr. 1") == ("strip_metadata" not in options)
    assert len(levels) == (3 if ".ome" in name else 1)
    with tifffile.TiffFile(out) as tiff:
        for found, level in zip(levels, tiff.series[0].levels, strict=True):
            assert np.array_equal(found, level.asarray().ravel())


def test_bio_formats_reads_a_slide(read, photo, tmp_path):
    scan = np.tile(photo[:20], (1, 2, 1))
    tifffile.imwrite(tmp_path / "in.tif", scan, resolution=(2e4, 2e4), resolutionunit=3)
    upscale_file(tmp_path / "in.tif", out := tmp_path / "out.ome.tif", **QUICK)
    said, levels = read("bioformats", out)
    assert (said["tzc"], said["steps"], len(levels)) == ("1|1|3", "0.25 µm|0.25 µm|null", 3)
    assert np.array_equal(levels[0], np.moveaxis(tifffile.imread(out), -1, 0).ravel())


def test_bio_formats_reads_a_declared_depth(read, tmp_path):
    described = {"axes": "ZYX", "SignificantBits": 12}
    tifffile.imwrite(tmp_path / "in.ome.tif", noise((2, 9, 9), "u2"), metadata=described)
    upscale_file(tmp_path / "in.ome.tif", out := tmp_path / "out.ome.tif", **QUICK)
    said, [found] = read("bioformats", out)
    assert said["bits"] == "12"
    assert np.array_equal(found, tifffile.imread(out).ravel())


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_bio_formats_reads_plain_bands(dtype, read, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((9, 9, 5), dtype), planarconfig="contig")
    upscale_file(tmp_path / "in.tif", out := tmp_path / "out.ome.tif", **QUICK)
    said, [found] = read("bioformats", out)
    assert said["tzc"] == "1|1|5"
    assert np.array_equal(found, tifffile.imread(out).astype(dtype.replace("i", "u")).ravel())


@pytest.mark.parametrize("compression", [None, "deflate", "lzw"])
@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("TZCYX", (2, 3, 2, 9, 11), "u1"),
        ("TZCYX", (2, 3, 2, 9, 11), "u2"),
        ("ZYX", (3, 9, 11), "f4"),
        ("ZYX", (3, 9, 11), "i2"),
        ("TYXS", (2, 9, 11, 3), "u1"),
        ("YXS", (9, 11, 3), "u1"),
        ("YX", (9, 11), "u2"),
    ],
)
def test_plain_imagej_opens_a_stack(axes, shape, dtype, compression, read, monkeypatch, tmp_path):
    monkeypatch.setattr("dasksr.formats.tiff.imagej._STRIP_BYTES", 150)
    said = {"axes": axes, "unit": "um", "spacing": 3.5, "finterval": 0.5, "Info": "Größe"}
    source, out = tmp_path / "in.tif", tmp_path / "out.tif"
    tifffile.imwrite(source, noise(shape, dtype), imagej=True, resolution=(4, 2), metadata=said)
    assert upscale_file(source, out, compression=compression, **QUICK).dropped == ()
    upscale_file(source, tmp_path / "tiled.tif", compression="zstd", **QUICK)
    expected = tifffile.imread(tmp_path / "tiled.tif")
    before, (after, [found]) = read("imagej", source)[0], read("imagej", out)
    lengths = dict(zip(axes, shape, strict=True))
    assert after["tzc"] == "|".join(str(lengths.get(letter, 1)) for letter in "TZC")
    assert after["steps"].split("|") == ["0.125", "0.25", *before["steps"].split("|")[2:]]
    assert (after["unit"], after["info"]) == ("µm", "Größe")
    assert np.array_equal(found, expected.ravel())
    assert np.array_equal(tifffile.imread(out), expected)


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("unit", [rb"\u00B5m", "µm".encode(), "µm".encode("latin-1")])
def test_plain_imagej_reads_a_unit_however_it_was_spelled(unit, strip, read, tmp_path):
    said = b"ImageJ=1.53t\nimages=6\nchannels=2\nslices=3\nhyperstack=true\nunit=%s\n" % unit
    source, out = tmp_path / "in.tif", tmp_path / "out.tif"
    options = {"metadata": None, "photometric": "minisblack", "resolutionunit": 1}
    tifffile.imwrite(source, noise((6, 9, 9), "u1"), description=said, resolution=(4, 4), **options)
    upscale_file(source, out, strip_metadata=strip, **QUICK)
    after, [found] = read("imagej", out)
    assert (after["tzc"], after["unit"], after["steps"][:5]) == ("1|3|2", "µm", "0.125")
    assert np.array_equal(found, tifffile.imread(out).ravel())
