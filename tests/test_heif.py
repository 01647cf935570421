"""HEIC files, against the pixels that they were made from, and against Pillow and exiftool."""

import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import pyvips
from conftest import exiftool, read_pixels
from PIL import Image, ImageOps

from dasksr import DasksrError, formats, upscale, upscale_file, upscale_files
from dasksr.core.options import Options
from dasksr.stages import opening

LOSSLESS = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}


def write(path, pixels, mode="RGB", **options):
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(path, **options)
    return path


def read_whole(path):
    image = opening.open_source(path, Options())
    with image.open() as read:
        return read((), image.layout.bounds)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_once(orientation, photo, tmp_path):
    stored = Image.fromarray(photo)
    (tags := stored.getexif())[274] = orientation
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % orientation
    path = write(tmp_path / "in.HEIC", photo, exif=tags.tobytes(), xmp=xmp, **LOSSLESS)
    upscale_file(path, tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as out:
        assert b"Orientation" not in out.info["xmp"] or orientation == 1
        expected = upscale(np.asarray(ImageOps.exif_transpose(stored)))
        assert np.array_equal(ImageOps.exif_transpose(out), expected)


def test_metadata_is_kept(photo, tmp_path):
    p3 = pyvips.Image.new_from_array(photo, interpretation="srgb").icc_transform("p3")
    path = write(tmp_path / "in.heic", photo, icc_profile=p3.get("icc-profile-data"))
    fields = {"EXIF:Model": "Phone", "EXIF:GPSLatitude": 51.5, "XMP:Title": "Ünïcode 图"}
    out = tmp_path / "out.jpg"
    exiftool(path)  # Skips the test if it is absent.
    subprocess.run(["exiftool", *(f"-{k}={v}" for k, v in fields.items()), path], check=True)
    assert upscale_file(path, out).dropped == ()
    assert fields.items() <= exiftool(out).items()
    with Image.open(out) as result:
        assert result.info["icc_profile"] == p3.get("icc-profile-data")


@pytest.mark.parametrize(("mode", "bands"), [("L", 0), ("RGBA", [0, 1, 2, 0])])
def test_grey_and_alpha(mode, bands, photo, tmp_path):
    pixels = photo[:51, :77, bands]
    path = write(tmp_path / "in.heif", pixels, mode, **LOSSLESS)
    assert np.array_equal(read_whole(path).squeeze(), pixels)
    assert formats.open_image(path).layout.alpha == ("straight" if mode == "RGBA" else None)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_pictures_fill_16_bits(bits, photo, tmp_path):
    white = 2**bits - 1
    pixels = np.random.default_rng(0).integers(0, white + 1, (64, 66, 4), np.uint16)
    pixels[..., 3] = white
    path = write(tmp_path / "in.hif", pixels, f"RGBA;{bits}", **LOSSLESS)
    assert np.array_equal(read_whole(path), np.rint(pixels / white * 65_535))


def test_hdr_colours_and_other_pictures_are_kept_or_named(photo, tmp_path):
    heif = pillow_heif.from_pillow(Image.fromarray(photo[:64, :64]))
    heif.add_from_pillow(Image.fromarray(photo))
    codes = {"color_primaries": 9, "transfer_characteristics": 18}
    heif.save(path := tmp_path / "in.heic", primary_index=1, **codes)
    report = upscale_file(path, out := tmp_path / "out.png")
    assert (report.shape, report.dropped) == ((240, 264, 3), ("the other pictures in the file",))
    assert b"cICP\x09\x12\0\1" in out.read_bytes()
    assert "primaries" in upscale_file(path, tmp_path / "out.tif").dropped[0]


@pytest.mark.parametrize("tile_size", [0, 64])
@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_cut_off_copy_is_refused(tile_size, filler, photo, tmp_path):
    data = write(path := tmp_path / "in.heic", photo, tile_size=tile_size).read_bytes()
    for length in np.linspace(20, len(data) - 40, 25).astype(int):
        path.write_bytes(data[:length] + filler * (len(data) - length))
        with pytest.raises(DasksrError, match=r"in\.heic: damaged"):
            read_whole(path)


def test_padding_is_not_damage(photo, tmp_path):
    padded = Image.Exif().tobytes() + bytes(300)
    data = write(path := tmp_path / "in.heic", photo, exif=padded, **LOSSLESS).read_bytes()
    assert data.endswith(bytes(300))
    for tail in (b"", bytes(500)):
        path.write_bytes(data + tail)
        assert np.array_equal(read_whole(path), photo)


def test_what_does_not_fit_in_memory_is_refused(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.core.machine.SMALL", 0)
    monkeypatch.setattr("dasksr.core.machine._free_memory", lambda: photo.nbytes)
    with pytest.raises(DasksrError, match=r"in\.heic: this HEIF must be held whole"):
        read_whole(write(tmp_path / "in.heic", photo))


def test_a_folder_with_and_without_the_extra(photo, tmp_path):
    (phone := tmp_path / "phone").mkdir()
    write(phone / "a.HEIC", photo, **LOSSLESS)
    Image.fromarray(photo).save(phone / "b.JPG")
    upscale_files(phone, tmp_path / "large")
    assert np.array_equal(read_pixels(tmp_path / "large/a.tif"), upscale(photo))

    def without(*arguments):
        script = (
            "import sys; sys.modules['pillow_heif'] = None; import dasksr.cli.app as a; a.main()"
        )
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    result = without("upscale", "phone", "other")
    assert result.returncode == 0
    assert "Skipped: 1 .heic; HEIC needs the heic extra" in result.stdout
    assert without("info", "phone/a.HEIC").stderr.startswith("error: phone/a.HEIC: HEIC needs")
