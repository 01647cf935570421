"""Damaged files and impossible headers fail by name, and leave nothing behind."""

import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from dasksr import DasksrError, upscale_file
from dasksr.core.options import Options
from dasksr.stages import opening


def read_whole(path):
    image = opening.open_source(path, Options())
    with image.open() as read:
        return read((), image.layout.bounds)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.png", {}),
        ("in.jpg", {}),
        ("in.jpg", {"progressive": True}),
        ("in.webp", {}),
        ("in.jp2", {}),
        ("in.tif", {"compression": "jpeg"}),
        ("in.tif", {"compression": "tiff_lzw"}),
    ],
)
def test_a_file_cut_anywhere_is_refused_or_whole(name, options, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / name, **options)
    data, whole, refused = path.read_bytes(), read_whole(path), 0
    for length in np.linspace(20, len(data) - 1, 25).astype(int):
        path.write_bytes(data[:length])
        try:
            assert np.array_equal(read_whole(path), whole)
        except DasksrError as error:
            assert str(error).startswith(f"{path}: ")
            refused += 1
    assert refused >= 22


def test_a_jpeg_cut_short_and_then_ended_is_refused(photo, tmp_path):
    data = bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(photo)))
    (path := tmp_path / "in.jpg").write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    with pytest.raises(DasksrError, match=r"in\.jpg: damaged or truncated JPEG .*premature end"):
        upscale_file(path, tmp_path / "out.tif")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xd9"])
def test_stray_bytes_between_a_jpegs_segments_do_no_harm(marker, photo, tmp_path):
    data = bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(photo)))
    (path := tmp_path / "in.jpg").write_bytes(data.replace(marker, bytes(40) + marker, 1))
    assert np.array_equal(read_whole(path), imagecodecs.jpeg8_decode(data))
    path.write_bytes(path.read_bytes()[: len(data) // 2] + b"\xff\xd9")
    with pytest.raises(DasksrError, match="truncated"):
        read_whole(path)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_changed_byte_is_caught_by_the_checksum(name, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / name, compression="tiff_adobe_deflate")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)
    with pytest.raises(DasksrError, match="damaged"):
        read_whole(path)


def test_a_damaged_exif_block_does_not_stop_the_pixels(photo, tmp_path):
    exif, random = Image.Exif(), np.random.default_rng(0)
    exif.update({274: 6, 282: 300.0, 315: "Ada"})
    exif.get_ifd(34665).update({41486: 9.5, 37500: b"0123456789"})
    block = np.frombuffer(exif.tobytes(), np.uint8)
    for _ in range(60):
        damaged = block.copy()
        damaged[random.integers(6, len(block), 3)] = random.choice([0, 1, 2, 7, 11, 12, 255], 3)
        Image.fromarray(photo[:8, :8]).save(tmp_path / "in.jpg", exif=damaged.tobytes())
        upscale_file(tmp_path / "in.jpg", tmp_path / "out.jpg", overwrite=True)


def claim(path, side):
    """A small file whose header claims ``side`` pixels each way."""
    pixels = np.zeros((16, 16, 3), np.uint8)
    if path.suffix == ".png":
        data = bytes(imagecodecs.png_encode(pixels))
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    elif path.suffix == ".jpg":
        Image.fromarray(pixels).save(path, progressive=True)
        path.write_bytes(
            path.read_bytes().replace(b"\0\x10\0\x10\x03", struct.pack(">HHB", side, side, 3))
        )
    elif path.suffix == ".zarr":
        zarr.create_array(path, shape=(side, side), chunks=(side, side), dtype="u1")
    else:
        tifffile.imwrite(
            path, pixels, tile=(16, 16) if "tiled" in path.name else None, metadata=None
        )
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name in ("ImageWidth", "ImageLength"):
                tiff.pages[0].tags[name].overwrite(side)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_impossible_headers_are_refused_at_once_in_little_memory(tmp_path):
    causes = {
        ("disk.png", 990_000): "temporary space",
        ("limit.png", 2_000_000): "over the limit",
        ("progressive.jpg", 65_000): "held whole",
        ("strips.tif", 900_000): "than its size needs",
        ("tiled.tif", 900_000): "than its size needs",
        ("chunk.zarr", 900_000): "held whole",
    }
    for name, side in causes:
        claim(tmp_path / name, side)
    script = (
        "import resource, sys, dasksr; resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))\n"
        "for name in sys.argv[1:]:\n"
        "    try: dasksr.upscale_file(name, 'out.tif')\n"
        "    except dasksr.DasksrError as error: print(error)"
    )
    command = [sys.executable, "-c", script, *(name for name, _ in causes)]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60).splitlines()
    for ((name, _), cause), line in zip(causes.items(), lines, strict=True):
        assert line.startswith(name) and cause in line


@pytest.mark.parametrize("name", ["in.jpg", "in.jp2"])
def test_a_copy_that_ends_in_zeros_is_refused_but_padding_is_not(name, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / name)
    data, whole = path.read_bytes(), read_whole(path)
    path.write_bytes(data + bytes(500))
    assert np.array_equal(read_whole(path), whole)
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(DasksrError, match=rf"{name}: .*ends in zeros"):
        read_whole(path)


@pytest.mark.parametrize("options", [{"quality": 30}, {"quality": 90}, {"lossless": True}])
@pytest.mark.parametrize("kind", ["plain", "alpha", "exif", "animated"])
def test_a_webp_that_ends_in_zeros_is_refused(kind, options, photo, tmp_path):
    picture = Image.fromarray(np.dstack([photo, photo[..., 0]]) if kind == "alpha" else photo)
    more = {
        "exif": {"exif": Image.Exif().tobytes()},
        "animated": {"save_all": True, "append_images": [picture.rotate(180)]},
    }
    picture.save(path := tmp_path / "in.webp", **options, **more.get(kind, {}))
    data = path.read_bytes()
    for share in (0.3, 0.6, 0.9):
        path.write_bytes(data[: int(len(data) * share)].ljust(len(data), b"\0"))
        with pytest.raises(DasksrError, match=r"in.webp: damaged"):
            upscale_file(path, tmp_path / "out.webp")


@pytest.mark.parametrize("options", [{"quality": 100}, {"lossless": True, "quality": 0}])
def test_a_webp_whose_flat_area_is_coded_as_zeros_is_read(options, photo, tmp_path):
    pixels = np.zeros((900, 600, 3), np.uint8)
    pixels[:120, :132] = photo
    Image.fromarray(pixels).save(path := tmp_path / "in.webp", method=0, **options)
    assert path.read_bytes().endswith(bytes(32))
    with Image.open(path) as expected:
        assert np.array_equal(read_whole(path), expected)
