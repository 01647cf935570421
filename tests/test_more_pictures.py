"""BMP, GIF, AVIF, JPEG XL, JPEG 2000, MPO and old-style JPEG, against other libraries."""

import struct
import subprocess
import sys
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import pyvips
import rasterio
import tifffile
from conftest import command, exiftool, geotiff, textured
from PIL import Image, ImageCms, ImageOps, ImageSequence
from test_jobs import QUICK, expected, interrupt, source, tiles  # noqa: F401

import dasksr
from dasksr import DasksrError, formats, upscale, upscale_file
from dasksr.core.metadata import ifd
from dasksr.formats.picture import boxes, libjxl

WRITTEN = ["avif", "jxl", "jp2"]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
#: With a steeper curve, for which JPEG XL has no name.
PROFILE = SRGB.replace(b"\0\2\x66\x66", b"\0\2\xb0\0")
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">' + b" " * 300 + b"</x:xmpmeta>"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    image = formats.open_image(path)
    layout = image.layout
    with image.open() as window:
        frames = [window(index, layout.bounds) for index in np.ndindex(layout.frames)]
    return np.squeeze(frames)


def by_others(path):
    """Pillow has no JPEG XL, and cuts colour to 8 bits."""
    if path.suffix == ".jxl":
        return imagecodecs.jpegxl_decode(path.read_bytes(), keeporientation=True)
    if path.suffix == ".jp2":
        return imagecodecs.jpeg2k_decode(path.read_bytes(), verbose=2)
    return pyvips.Image.new_from_file(str(path)).numpy()


def with_bands(photo, bands):
    alpha = np.maximum(photo[::-1, :, :1], 1)
    return np.dstack([photo[..., : 3 if bands > 2 else 1], alpha])[..., :bands].squeeze()


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("suffix", WRITTEN)
def test_outputs_are_lossless_and_sealed(suffix, bands, photo, tmp_path, capfd):
    Image.fromarray(pixels := with_bands(photo[:40, :50], bands)).save("in.png")
    upscale_file("in.png", target := tmp_path / f"out.{suffix}")
    large = upscale(pixels, alpha=bands % 2 == 0, channel_axis=2 if bands > 1 else None)
    assert np.array_equal(read(target), large)
    capfd.readouterr()
    found = by_others(target)
    if found.size > large.size:  # libvips makes grey RGB.
        found = found[..., [0, -1][:bands]].squeeze()
    assert np.array_equal(found, large)
    assert not capfd.readouterr().err
    assert dasksr.verify(target) == {str(target): None}


@pytest.mark.parametrize("suffix", WRITTEN)
def test_sixteen_bits(suffix, photo, tmp_path):
    deep = photo[:40, :50].astype("u2") * 256 + 77
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(deep))
    upscale_file("in.png", "plain.tif")
    report = upscale_file("in.png", target := tmp_path / f"out.{suffix}")
    large = tifffile.imread("plain.tif").astype(int)
    if suffix == "avif":
        assert report.dropped == ("the bits beyond AVIF's 12",)
        assert np.abs(read(target) - large).max() <= 8
        assert np.abs(np.asarray(Image.open(target)) - large / 257).max() < 1
    else:
        assert np.array_equal(by_others(target), large) and np.array_equal(read(target), large)
    layout = formats.open_image(target).layout
    assert layout.joins_colors() or suffix == "jp2"


@pytest.mark.parametrize("quality", [None, 90])
@pytest.mark.parametrize("suffix", WRITTEN)
def test_metadata_and_quality(suffix, quality, photo, tmp_path):
    fields = Image.Exif()
    fields[315] = "An archivist"
    Image.fromarray(photo).save("in.jpg", dpi=(300, 200), exif=fields, icc_profile=PROFILE, xmp=XMP)
    report = upscale_file("in.jpg", target := tmp_path / f"out.{suffix}", quality=quality)
    assert not report.dropped
    error = np.abs(read(target).astype(int) - upscale(np.asarray(Image.open("in.jpg")))).mean()
    assert 0 < error < 3 if quality else error == 0
    metadata = formats.open_image(target).metadata
    assert metadata.icc_profile == PROFILE and b"xmpmeta" in metadata.xmp and 315 in metadata.exif
    assert metadata.resolution.per_inch == pytest.approx((600, 400), rel=1e-4)
    if suffix == "avif":
        assert Image.open(target).info["icc_profile"] == PROFILE
    found = exiftool(target)
    assert found["EXIF:Artist"] == "An archivist" and found["EXIF:XResolution"] == 600
    assert not [key for key in found if "Warning" in key]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation, photo, tmp_path):
    fields, pixels = Image.Exif(), with_bands(photo[:16, :24], 4)
    fields[274] = orientation
    Image.fromarray(pixels).save("in.avif", exif=fields)
    for name in ("out.png", "out.avif", "out.jxl"):
        upscale_file("in.avif", name)
        assert formats.open_image(tmp_path / name).metadata.orientation == orientation
    upright = np.asarray(ImageOps.exif_transpose(Image.open("out.png")))
    assert np.array_equal(ImageOps.exif_transpose(Image.open("out.avif")), upright)
    assert np.array_equal(by_others(tmp_path / "out.avif"), upright)
    assert np.array_equal(imagecodecs.jpegxl_decode((tmp_path / "out.jxl").read_bytes()), upright)


@pytest.mark.parametrize("suffix", WRITTEN)
def test_outputs_resume(suffix, source, tiles, expected, tmp_path):  # noqa: F811
    interrupt(tiles, source, target := tmp_path / f"out.{suffix}")
    upscale_file(source, target, **QUICK)
    assert np.array_equal(by_others(target), expected)


@pytest.mark.parametrize(("dtype", "options"), [("int16", {}), ("uint16", {"nbits": 12})])
def test_jpeg_2000_keeps_its_place(dtype, options, tmp_path):
    bands = textured((5, 30, 40), 0 if options else -900, 4000).astype(dtype)
    geotiff(tmp_path / "in.tif", bands, **options)
    upscale_file("in.tif", "out.tif")
    upscale_file("in.tif", "out.jp2")
    with rasterio.open("out.tif") as plain, rasterio.open("out.jp2") as found:
        assert plain.crs and (found.crs, found.transform) == (plain.crs, plain.transform)
        assert np.array_equal(found.read(), plain.read())
        assert found.tags(1, "IMAGE_STRUCTURE").get("NBITS") == ("12" if options else None)
        assert np.array_equal(np.moveaxis(by_others(tmp_path / "out.jp2"), 2, 0), plain.read())


@pytest.mark.parametrize("suffix", ["png", "webp", *WRITTEN])
def test_premultiplied_alpha_is_straightened(suffix, tmp_path):
    alpha = np.tile(np.linspace(0, 255, 40), (30, 1))[..., None]
    stored = np.rint(np.dstack([alpha * [0.8, 0.4, 0.2], alpha])).astype("u1")
    tifffile.imwrite("in.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    upscale_file("in.tif", "out.tif")
    upscale_file("in.tif", target := tmp_path / f"out.{suffix}")
    large, found = tifffile.imread("out.tif"), by_others(target).astype(float)
    assert np.array_equal(found[..., 3], large[..., 3])
    assert np.abs(found[..., :3] * found[..., 3:] / 255 - large[..., :3]).max() <= 1
    assert np.abs(found[:, 30:, :3] - [204, 102, 51]).max() < 6


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_bmp(mode, photo, tmp_path):
    """It is large enough for several bands."""
    Image.fromarray(np.tile(photo[:, :131], (12, 9, 1))).convert(mode).save(
        "in.bmp", dpi=(300, 150)
    )
    shown = Image.open("in.bmp").convert({"1": "L", "P": "RGB"}.get(mode))
    assert np.array_equal(read(tmp_path / "in.bmp"), shown)
    assert formats.open_image(tmp_path / "in.bmp").metadata.resolution[:2] == (300, 150)


def bmp(height, bits, compression, palette, pixels, profile=b""):
    header = struct.pack(
        "<IiiHHII8xI4x", 124, 4, height, 1, bits, compression, 0, len(palette) // 4
    )
    place = 124 + len(palette + pixels), len(profile)
    header += bytes(16) + b"DEBM" + bytes(52) + struct.pack("<II4x", *place)
    start = b"BM" + struct.pack("<8xI", 138 + len(palette))
    return start + header + palette + pixels + profile


@pytest.mark.parametrize(
    ("height", "compression", "pixels"),
    [(-2, 0, b"\0\0\0\0\1\1\1\1"), (2, 1, b"\4\1\0\0\4\0\0\1")],
)
def test_bmp_from_the_top_or_in_runs(height, compression, pixels, tmp_path):
    path = tmp_path / "in.bmp"
    path.write_bytes(bmp(height, 8, compression, b"\1\2\3\0\4\5\6\0", pixels, PROFILE))
    assert read(path).tolist() == [[[3, 2, 1]] * 4, [[6, 5, 4]] * 4]
    assert formats.open_image(path).metadata.icc_profile == PROFILE


@pytest.mark.parametrize("suffix", ["bmp", "gif"])
def test_a_map_keeps_its_classes(suffix, photo, tmp_path):
    (picture := Image.fromarray(photo).quantize(7)).save(f"in.{suffix}")
    (tmp_path / "in.wld").write_text("10\n0\n0\n-10\n5\n95\n")
    upscale_file(f"in.{suffix}", "out.tif")
    with rasterio.open("out.tif") as found:
        assert found.transform[:6] == (5, 0, 0, 0, -5, 100)
        assert np.array_equal(found.read(1)[::2, ::2], picture)
        assert list(found.colormap(1)[2][:3]) == picture.getpalette()[6:9]


@pytest.mark.parametrize("suffix", ["bmp", "gif"])
def test_a_mask_with_a_palette_gets_no_new_class(suffix):
    classes = np.random.default_rng(0).integers(0, 4, (8, 8), "u1").repeat(12, 0).repeat(12, 1)
    (mask := Image.fromarray(classes)).putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 9, 9, 200])
    mask.save(f"in.{suffix}")
    upscale_file(f"in.{suffix}", "out.png")
    assert np.array_equal(Image.open("out.png"), classes.repeat(2, 0).repeat(2, 1))


def test_an_animated_gif_keeps_its_frames_and_timing(photo, tmp_path):
    first, *others = (Image.fromarray(photo[n : n + 30, :40]) for n in (0, 30, 60))
    timing = {"duration": [50, 120, 70], "loop": 0, "comment": "By hand"}
    first.save("in.gif", save_all=True, append_images=others, **timing)
    assert formats.open_image(tmp_path / "in.gif").metadata.text == {"Comment": "By hand"}
    upscale_file("in.gif", "out.webp")
    frames = (ImageSequence.Iterator(Image.open(name)) for name in ("in.gif", "out.webp"))
    for small, large, time in zip(*frames, timing["duration"], strict=True):
        assert np.array_equal(large.convert("RGB"), upscale(np.asarray(small.convert("RGB"))))
        assert large.info["duration"] == time


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("options", [{}, {"range": "limited"}, {"alpha_premultiplied": True}])
def test_avif_from_pillow(mode, options, photo, tmp_path):
    Image.fromarray(with_bands(photo[:33, :45], len(mode))).save("in.avif", **options)
    shown = np.asarray(Image.open("in.avif").convert(mode)).astype(int)
    assert np.abs(read(tmp_path / "in.avif") - shown).mean() < 1
    assert not formats.open_image(tmp_path / "in.avif").may_hold_classes


def test_avif_keeps_the_code_points_of_hdr(photo, tmp_path):
    deep = photo[:20, :20].astype("u2") * 4
    coded = imagecodecs.avif_encode(deep, bitspersample=10, primaries=9, transfer=16)
    (tmp_path / "in.avif").write_bytes(coded)
    assert np.array_equal(read(tmp_path / "in.avif"), np.rint(deep * (65535 / 1023)))
    upscale_file("in.avif", "out.avif")
    assert b"nclx\0\x09\0\x10" in (tmp_path / "out.avif").read_bytes()


@pytest.mark.parametrize("name", ["in.avif", "in.jxl", "in.mpo"])
def test_further_pictures_are_named(name, photo, tmp_path):
    frames = np.stack([photo[:24, :32], photo[60:84, :32]])
    if name == "in.jxl":
        (tmp_path / name).write_bytes(imagecodecs.jpegxl_encode(frames))
    else:
        first, second = map(Image.fromarray, frames)
        first.save(name, save_all=True, append_images=[second], quality=95, duration=100)
    (lost,) = upscale_file(name, "out.png").dropped
    assert "after the first" in lost or "other pictures" in lost
    assert np.abs(np.asarray(Image.open("out.png")) - upscale(frames[0]).astype(int)).mean() < 4


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("level", [None, 80])
def test_jpeg_xl_from_imagecodecs(dtype, level, photo, tmp_path):
    pixels = (photo * {"u1": 1.0, "u2": 257.0, "f4": 1 / 255}[dtype]).astype(dtype)
    (path := tmp_path / "in.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, level))
    assert np.array_equal(read(path), by_others(path))
    assert formats.open_image(path).may_hold_classes == (dtype != "f4" and not level)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_lossy_jpeg_xl_comes_back_in_its_own_wide_profile(bands, dtype, photo, tmp_path):
    curve = np.linspace(0, 1, 256, dtype="f4")
    wide = [0.73, 0.27, 1, 0.16, 0.84, 1, 0.04, 0.01, 1]
    profile = imagecodecs.cms_profile(
        "rgb" if bands > 2 else "gray",
        whitepoint=[0.3457, 0.3585, 1],
        primaries=wide if bands > 2 else None,
        transferfunction=0.7 * curve**1.5 + 0.3 * curve**3,
    )
    top = np.iinfo(dtype).max
    pixels = np.dstack([photo, photo[::-1, :, 0]])[..., :bands].astype(dtype, "C") * (top // 255)
    (path := tmp_path / "in.jxl").write_bytes(libjxl.encode(pixels, 97, profile, 1))
    assert formats.open_image(path).metadata.icc_profile == profile
    assert np.abs(read(path).reshape(pixels.shape) - pixels.astype(int)).mean() < 0.008 * top


def test_jpeg_xl_that_was_a_jpeg_has_packed_metadata(photo, tmp_path):
    fields = Image.Exif()
    fields[315] = "An archivist"
    Image.fromarray(photo).save(file := BytesIO(), "JPEG", exif=fields, icc_profile=PROFILE)
    coded = imagecodecs.jpegxl_encode_jpeg(file.getvalue())
    packed = boxes.box(b"brob", b"xml ", imagecodecs.brotli_encode(XMP))
    (path := tmp_path / "in.jxl").write_bytes(coded + packed)
    metadata = formats.open_image(path).metadata
    assert (metadata.icc_profile, metadata.xmp) == (PROFILE, XMP) and 315 in metadata.exif
    assert np.abs(read(path) - np.asarray(Image.open(file)).astype(int)).mean() < 1.5


def old_jpeg_page(pixels, start, orientation, has_tables):
    """A JPEG, and the tags that point into it: at its tables one by one, or at its header."""
    Image.fromarray(pixels).save(file := BytesIO(), "JPEG", quality=95)
    data, at, places, samples = file.getvalue(), 2, {519: [], 520: [], 521: []}, pixels[0, 0].size
    while data[at + 1] != 0xDA:
        if data[at + 1] in (0xDB, 0xC4):
            places[519 if data[at + 1] == 0xDB else 520 + data[at + 4] // 16].append(start + at + 5)
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    at += 2 + int.from_bytes(data[at + 2 : at + 4])
    longs = {273: start + at, 279: len(data) - at}
    if has_tables:
        longs |= {code: [*found, found[-1]][:samples] for code, found in places.items()}
    else:
        longs |= {513: start, 514: at}
    shorts = {256: pixels.shape[1], 257: len(pixels), 258: [8] * samples, 259: 6, 274: orientation}
    shorts |= {262: 6 if samples > 1 else 1, 277: samples, 278: len(pixels), 512: 1}
    fields = {code: ifd.numbers(ifd.SHORT, np.array(n)) for code, n in shorts.items()}
    return data, fields | {code: ifd.numbers(ifd.LONG, np.array(n)) for code, n in longs.items()}


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("has_tables", [False, True])
def test_pages_of_old_style_jpeg(bands, orientation, has_tables, photo, tmp_path):
    body, pages, shown = b"", [], []
    for pixels in (photo[:48, :64], photo[60:108, :64]):
        data, fields = old_jpeg_page(
            with_bands(pixels, bands), 8 + len(body), orientation, has_tables
        )
        body, pages = body + data + bytes(len(data) % 2), [*pages, fields]
        shown.append(np.asarray(Image.open(BytesIO(data))).astype(int))
    start, path = 8 + len(body), tmp_path / "in.tif"
    path.write_bytes(ifd.header(start, big=False) + body + ifd.pack(pages, start))
    assert np.abs(read(path) - shown).mean() < (1.5 if bands > 1 else 0.1)
    upscale_file(path, "out.tif")
    assert formats.open_image(tmp_path / "out.tif").metadata.orientation == orientation


def test_a_scanner_s_old_style_jpeg(shared):
    path = shared / "formats/tiff/old-style-jpeg-compression.tif"
    assert np.array_equal(read(path), Image.open(path).convert("RGB"))


def save(pixels, path):
    if path.suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(pixels))
    else:
        Image.fromarray(pixels).save(path)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("suffix", ["gif", "avif", "jxl", "bmp"])
def test_a_cut_off_file_is_refused(suffix, has_zeros, photo, tmp_path):
    save(photo, path := tmp_path / f"in.{suffix}")
    data = path.read_bytes()
    has_zeros &= suffix != "bmp"  # There, they are black.
    path.write_bytes(data[: len(data) * 2 // 3].ljust(len(data) * has_zeros, b"\0"))
    with pytest.raises(DasksrError, match=f"in.{suffix}: damaged"):
        upscale_file(path, "out.png")


def test_a_folder_and_urls(photo, tmp_path, cli):
    (tmp_path / "in").mkdir()
    for name in ("a.bmp", "b.gif", "c.avif", "d.jxl", "e.jp2", "f.mpo"):
        save(photo[:20, :30], path := tmp_path / "in" / name)
        upscale_file(f"simplecache::file://{path}", f"{name}.png")
        assert np.array_equal(Image.open(f"{name}.png"), upscale(read(path)))
    (tmp_path / "in/g.NEF").touch()
    assert "camera raw is not read: develop" in cli("upscale", "in", "out").stdout
    made = sorted(path.name for path in (tmp_path / "out").glob("?.*"))
    assert made == ["a.tif", "b.tif", "c.avif", "d.jxl", "e.tif", "f.jpg"]


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a.nef", b"MM\0*\0\0\0\x08", "camera raw.*develop"),
        ("cr2.tif", b"II*\0\x10\0\0\0CR\2\0", "camera raw.*develop"),
        ("a.cr3", b"\0\0\0\x18ftypcrx ", "camera raw.*develop"),
        ("a.psd", b"8BPS\0\1", "PSD.*flattened"),
        ("pdf.jpg", b"%PDF-1.7", "PDF.*pdfimages"),
        ("IM0001", bytes(128) + b"DICM", "DICOM.*bfconvert"),
        ("a.exr", b"v/1\1", "OpenEXR.*float TIFF"),
        ("a.mov", b"\0\0\0\x14ftypqt  ", "video.*ffmpeg"),
        ("a.zip", b"PK\3\4", "ZIP.*unpack"),
        (
            "a.png",
            imagecodecs.apng_encode(np.eye(4, dtype="u1")[:, None].repeat(9, 1).repeat(3, 2)),
            "animated PNG.*WebP",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_format_and_a_way_forward(name, start, words, tmp_path):
    (tmp_path / name).write_bytes(start + bytes(100))
    with pytest.raises(DasksrError, match=words) as caught:
        upscale_file(name, "out.tif")
    assert "damaged" not in str(caught.value)


@pytest.mark.slow
def test_a_large_bmp_becomes_jpeg_2000_in_little_memory(photo, tmp_path):
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peaks = []
    for side in (2000, 6000):
        Image.fromarray(np.pad(photo, [(0, side), (0, side), (0, 0)], "edge")).save("in.bmp")
        # By default, the larger image would get larger tiles.
        run = command("upscale", "in.bmp", f"{side}.jp2", "--tile", "512")
        peaks.append(int(subprocess.check_output([sys.executable, "-c", measure, *run])))
    assert peaks[1] - peaks[0] < 100_000  # In kB. The output grows by 400 MB.
