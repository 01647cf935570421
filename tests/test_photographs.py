"""Photographs and scans: their look and their metadata, as Pillow and exiftool see them."""

import re
import subprocess

import imagecodecs
import numpy as np
import pytest
import pyvips
import rasterio
import tifffile
from conftest import exiftool, read_pixels
from PIL import Image, ImageCms, ImageOps, ImageSequence

from dasksr import DasksrError, upscale, upscale_file

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SUFFIXES = [".jpg", ".png", ".tif", ".webp"]
FIELDS = {
    "EXIF:Artist": "Ada <L> & Co",
    "EXIF:DateTimeOriginal": "2020:01:02 03:04:05",
    "EXIF:FNumber": 2.8,
    "EXIF:GPSLatitude": 51.5,
    "XMP:Title": "Ünïcode 图",
    "IPTC:City": "Paris",
}


@pytest.fixture(scope="module")
def tagged(photo, tmp_path_factory):
    """A file of each format, with the fields that exiftool writes, big-endian where it can."""
    folder = tmp_path_factory.mktemp("tagged")
    for suffix in SUFFIXES:
        Image.fromarray(photo[:20, :30]).save(folder / f"in{suffix}")
    exiftool(folder / "in.png")
    fields = [f"-{name}={value}" for name, value in FIELDS.items()]
    subprocess.run(
        ["exiftool", "-q", "-n", "-XMP-exif:ExifImageWidth=30", *fields, folder], check=True
    )
    return folder


@pytest.mark.parametrize("source", SUFFIXES)
@pytest.mark.parametrize("target", SUFFIXES)
def test_exif_xmp_and_iptc_cross_formats(source, target, tagged, tmp_path):
    report = upscale_file(tagged / f"in{source}", out := tmp_path / f"out{target}")
    found = exiftool(out, "-all", "-validate", "-warning", "-a")
    expected = FIELDS | {"EXIF:ExifImageWidth": 60, "XMP:ExifImageWidth": 60}
    if target == ".tif":  # TIFF has tags of its own for the size.
        del expected["EXIF:ExifImageWidth"]
    if ".webp" in (source, target):
        del expected["IPTC:City"]
    assert {name: found.get(name) for name in expected} == expected
    assert report.model in found["EXIF:Software"]
    assert found["ExifTool:Validate"].startswith("0 ")  # The number of errors.
    assert ["IPTC" in what for what in report.dropped] == [True] * (target == ".webp" != source)


@pytest.mark.parametrize("target", [*SUFFIXES, ".ome.tif"])
def test_stripping_drops_the_personal_fields(target, tagged, tmp_path):
    report = upscale_file(tagged / "in.jpg", out := tmp_path / f"out{target}", strip_metadata=True)
    found = exiftool(out)
    assert not {*FIELDS} & {*found}
    assert (report.dropped, found["EXIF:Software"][:6]) == ((), "dasksr")


def test_a_maker_note_stays_where_its_offsets_point(photo, tmp_path):
    exif, note = Image.Exif(), b"offsets into the block" * 9
    exif.get_ifd(34665)[37500] = note
    Image.fromarray(photo[:9, :9]).save(tmp_path / "in.jpg", exif=exif)

    def home(name):
        data = (tmp_path / name).read_bytes()
        return data.index(note) - min(
            at for mark in (b"II*\0", b"MM\0*") if (at := data.find(mark)) >= 0
        )

    for name in ("out.jpg", "out.png", "out.tif", "out.webp"):
        upscale_file(tmp_path / "in.jpg", tmp_path / name)
        assert home(name) == home("in.jpg")
        with Image.open(tmp_path / name) as result:
            assert result.getexif().get_ifd(34665)[37500] == note


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("source", "target"), [(".jpg", ".webp"), (".webp", ".tif"), (".tif", ".jpg")]
)
def test_every_orientation_shows_as_the_source_did(orientation, source, target, photo, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(photo[:24, 30:70]).save(tmp_path / f"in{source}", exif=exif)
    upscale_file(tmp_path / f"in{source}", tmp_path / f"out{target}")
    with (
        (tmp_path / f"in{source}").open("rb") as old,
        (tmp_path / f"out{target}").open("rb") as new,
    ):
        before, after = (ImageOps.exif_transpose(Image.open(file)) for file in (old, new))
    assert np.abs(np.asarray(after.reduce(2), float) - before).mean() < 3


def test_comments_are_kept_or_reported(photo, tmp_path):
    Image.fromarray(photo[:9, :9]).save(tmp_path / "in.jpg", comment=b"caf\xe9")
    assert upscale_file(tmp_path / "in.jpg", tmp_path / "out.jpg").dropped == ()
    assert upscale_file(tmp_path / "in.jpg", tmp_path / "out.png").dropped == ()
    with Image.open(tmp_path / "out.jpg") as jpeg, Image.open(tmp_path / "out.png") as png:
        assert (jpeg.info["comment"], png.text["Comment"]) == (b"caf\xe9", "café")
        assert "dpi" not in png.info
    assert "comments" in upscale_file(tmp_path / "in.jpg", tmp_path / "out.tif").dropped[0]


def test_lab_is_enlarged_across_the_sign_of_its_axes(photo, tmp_path):
    picture = Image.fromarray(photo).convert("LAB")
    picture.save(tmp_path / "in.tif")
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as result:
        assert result.mode == "LAB"
        assert np.abs(np.asarray(result.convert("RGB"), float) - upscale(photo)).mean() < 2
    with pytest.raises(DasksrError, match="PNG cannot hold 3 channels of lab"):
        upscale_file(tmp_path / "in.tif", tmp_path / "out.png")


def test_plain_ycbcr_becomes_rgb(photo, tmp_path):
    Image.fromarray(photo).convert("YCbCr").save(tmp_path / "in.tif", compression="tiff_lzw")
    upscale_file(tmp_path / "in.tif", tmp_path / "out.png")
    assert np.abs(read_pixels(tmp_path / "out.png").astype(int) - upscale(photo)).mean() < 2


def test_twelve_bits_keep_their_values_and_their_look(photo, tmp_path):
    values = photo[:30, :31, 0] * np.uint16(16)
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 31, 30, 1, dtype="uint16", nbits=12
    ) as file:
        file.write(values, 1)
    expected = upscale(values).clip(0, 4095)
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.tags(1, "IMAGE_STRUCTURE")["NBITS"] == "12"
        assert np.array_equal(result.read(1), expected)
    upscale_file(tmp_path / "in.tif", tmp_path / "out.png")
    assert np.array_equal(read_pixels(tmp_path / "out.png"), np.rint(expected / 4095 * 65535))


def test_jpeg_2000_keeps_its_profile_and_its_look(photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = bytes(
        imagecodecs.jpeg2k_encode(photo[:40, :40] >> 4, bitspersample=4, codecformat="jp2")
    )
    # Swap the named colour space for the profile, in a header box that grows to match.
    head, box = data.index(b"jp2h") - 4, data.index(b"colr") - 4
    size = int.from_bytes(data[head : head + 4]) + len(profile) - 4
    colr = (11 + len(profile)).to_bytes(4) + b"colr\2\0\0" + profile
    parts = [data[:head], size.to_bytes(4), data[head + 4 : box], colr, data[box + 15 :]]
    (tmp_path / "in.jp2").write_bytes(b"".join(parts))
    upscale_file(tmp_path / "in.jp2", tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as result:
        assert result.info["icc_profile"] == profile
        assert np.array_equal(result, upscale((photo[:40, :40] >> 4) * 17))


@pytest.mark.parametrize("mode", ["YCbCr", "LA", "RGBA", "CMYK", "I;16"])
def test_jpeg_2000_of_each_kind(mode, photo, tmp_path):
    picture = (
        Image.fromarray(photo[:40, :40]).convert("L" if mode == "I;16" else "RGB").convert(mode)
    )
    picture.save(tmp_path / "in.jp2")
    upscale_file(tmp_path / "in.jp2", tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as result:
        assert result.mode == mode.replace("YCbCr", "RGB")
        expected = np.asarray(picture.convert(result.mode), float)
        assert np.mean(result, (0, 1)) == pytest.approx(expected.mean((0, 1)), abs=1.5)


@pytest.mark.parametrize("planar", [False, True])
def test_pages_keep_their_own_size_kind_and_resolution(planar, photo, tmp_path):
    pages = [photo[:40, :30, 0], photo[:25, :50], photo[:40, :30, 1] > 128]
    with tifffile.TiffWriter(tmp_path / "in.tif") as tiff:
        for number, page in enumerate(pages, 1):
            kind = "minisblack" if page.ndim == 2 else "rgb"
            tiff.write(
                np.moveaxis(page, -1, 0) if planar and kind == "rgb" else page,
                photometric=kind,
                resolution=(100 * number,) * 2,
                description=f"p{number}",
                metadata=None,
            )
    assert upscale_file(tmp_path / "in.tif", tmp_path / "out.tif").dropped == ()
    pages[2] = pages[2] * np.uint8(255)
    with Image.open(tmp_path / "out.tif") as result:
        for number, (page, found) in enumerate(
            zip(pages, ImageSequence.Iterator(result), strict=True), 1
        ):
            assert (found.info["dpi"][0], found.tag_v2[270]) == (200 * number, f"p{number}")
            assert np.abs(np.asarray(found, float) - upscale(page)).mean() < 1
    with pytest.raises(DasksrError, match="pages that differ"):
        upscale_file(tmp_path / "in.tif", tmp_path / "out.zarr")


def test_an_animated_webp_keeps_its_frames_and_timing(photo, tmp_path):
    frames = [Image.fromarray(photo[n : n + 20, :30]) for n in (0, 30, 60)]
    frames[0].save(
        tmp_path / "in.webp",
        save_all=True,
        append_images=frames[1:],
        duration=[50, 70, 90],
        loop=3,
        lossless=True,
    )
    assert upscale_file(tmp_path / "in.webp", tmp_path / "out.webp").dropped == ()
    with Image.open(tmp_path / "out.webp") as result:
        for frame, found, time in zip(
            frames, ImageSequence.Iterator(result), (50, 70, 90), strict=True
        ):
            assert np.array_equal(found.convert("RGB"), upscale(np.asarray(frame)))
            assert (found.info["duration"], found.info["loop"]) == (time, 3)


def test_lossy_webp_does_not_see_under_alpha_zero(photo, tmp_path):
    rgba, results = np.dstack([photo[:40, :40], np.full((40, 40), 255, np.uint8)]), []
    for hidden in (0, 255):
        rgba[:, 21:] = (hidden, 0, hidden, 0)
        imagecodecs.imwrite(tmp_path / "in.png", rgba)
        upscale_file(tmp_path / "in.png", tmp_path / "out.webp", quality=70, overwrite=True)
        results.append(read_pixels(tmp_path / "out.webp")[:, :42])
    assert np.array_equal(*results)


@pytest.mark.parametrize("bits", [2, 8])
@pytest.mark.parametrize("target", ["out.png", "out.tif"])
def test_labels_keep_a_palette_png_as_indices(bits, target, photo, tmp_path):
    picture = Image.fromarray(photo).quantize(4)
    picture.save(tmp_path / "in.png", bits=bits)
    assert upscale_file(tmp_path / "in.png", tmp_path / target, labels=True).dropped == ()
    with Image.open(tmp_path / target) as result:
        assert (result.mode, result.getpalette()[:12]) == ("P", picture.getpalette()[:12])
        assert np.array_equal(result, np.asarray(picture).repeat(2, 0).repeat(2, 1))


def test_dtype_keeps_a_pictures_look(photo, tmp_path):
    rgba = np.ascontiguousarray(photo[:20, :20, [0, 1, 2, 0]])
    imagecodecs.imwrite(tmp_path / "in.png", rgba * np.uint16(257))
    upscale_file(tmp_path / "in.png", tmp_path / "8.png", dtype="uint8")
    assert np.array_equal(read_pixels(tmp_path / "8.png"), upscale(rgba, alpha=True))
    upscale_file(tmp_path / "8.png", tmp_path / "16.png", dtype="uint16", labels=False)
    assert read_pixels(tmp_path / "16.png").mean() == pytest.approx(rgba.mean() * 257, 0.01)


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "strips.tif", "strip.tif"])
def test_a_large_source_is_streamed_by_bands(name, photo, monkeypatch, tmp_path):
    monkeypatch.setattr("dasksr.formats.bands._BAND_BYTES", 5000)
    monkeypatch.setattr("dasksr.formats.tiff.pages.SMALL", 30_000)
    if name.endswith("tif"):
        tifffile.imwrite(
            tmp_path / name, photo, compression="lzw", rowsperstrip=7 if "strips" in name else 999
        )
    else:
        Image.fromarray(photo).save(tmp_path / name)
    upscale_file(tmp_path / name, tmp_path / "out.tif", region=(0, 100, 132, 20), tile=32)
    with Image.open(tmp_path / name) as source:
        expected = upscale(np.asarray(source))[200:]
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), expected)


def test_pages_that_tifffile_wrote_one_at_a_time_all_come_along(photo, tmp_path):
    pages = [photo[:20, :30, 0], photo[:20, :30, 1], photo[:25, :18, 2]]
    for number, page in enumerate(pages):
        tifffile.imwrite(tmp_path / "in.tif", page, append=True, description="ab"[number:] or None)
    assert upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", labels=True).dropped == ()
    with Image.open(tmp_path / "out.tif") as result:
        found = [(np.array(page), page.tag_v2.get(270)) for page in ImageSequence.Iterator(result)]
    assert [text for _, text in found] == ["ab", "b", None]
    for page, (pixels, _) in zip(pages, found, strict=True):
        assert np.array_equal(pixels, page.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("space", ["lab", "labs"])
def test_lab_as_libvips_stores_it(space, photo, tmp_path):
    picture = pyvips.Image.new_from_array(photo[:30, :30].copy(), interpretation="srgb")
    picture.colourspace(space).tiffsave(tmp_path / "in.tif")
    upscale_file(tmp_path / "in.tif", tmp_path / "out.tif")
    result = pyvips.Image.new_from_file(tmp_path / "out.tif").colourspace("srgb").numpy()
    assert np.abs(result.astype(float) - upscale(photo[:30, :30])).mean() < 2


def test_alpha_before_another_channel_is_still_alpha(photo, tmp_path):
    pixels = photo[:20, :20, [0, 1, 2, 0, 1]]
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", extrasamples=[2, 0])
    assert upscale_file(tmp_path / "in.tif", tmp_path / "out.tif").dropped == ()
    with rasterio.open(tmp_path / "out.tif") as result:
        assert [kind.name for kind in result.colorinterp[3:]] == ["alpha", "undefined"]
    assert "kinds of channels" in upscale_file(tmp_path / "in.tif", tmp_path / "o.zarr").dropped[0]


def test_a_grey_pictures_profile_is_kept_or_reported(photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = Image.fromarray(photo[:9, :9, 0])
    picture.save(tmp_path / "in.png", icc_profile=profile)  # As Pillow leaves it after convert().
    for name in ("out.png", "out.webp"):
        assert upscale_file(tmp_path / "in.png", tmp_path / name).dropped == ()
        with Image.open(tmp_path / name) as result:
            assert result.info["icc_profile"] == profile
    picture.save(tmp_path / "in.jpg", icc_profile=profile[:16] + b"GRAY" + profile[20:])
    assert upscale_file(tmp_path / "in.jpg", tmp_path / "o.webp").dropped == ("the ICC profile",)


def test_a_cameras_fields_draw_no_warning_from_exiftool(photo, tmp_path):
    Image.fromarray(photo[:9, :9]).save(source := tmp_path / "in.jpg", dpi=(300, 300))
    exiftool(source)
    subprocess.run(["exiftool", "-q", "-FNumber=2", "-WhitePoint=0.25 0.5", source], check=True)
    for suffix in SUFFIXES:
        upscale_file(source, out := tmp_path / f"out{suffix}")
        assert exiftool(out)["EXIF:WhitePoint"] == "0.25 0.5"
        found = exiftool(out, "-validate", "-warning", "-a", "-G4")
        warnings = [text for name, text in found.items() if name.endswith("Warning")]
        # exiftool knows only TIFF's baseline, which has strips and no deflate.
        assert [text for text in warnings if not re.search("Strip|Compression", text)] == []


@pytest.mark.parametrize(
    ("flag", "is_named"), [('MotionPhoto="1"', 1), ('MicroVideo="1"', 1), ('MotionPhoto="0"', 0)]
)
def test_a_motion_photo_s_video_is_named_as_lost(flag, is_named, photo, tmp_path):
    xmp = f"<rdf:Description GCamera:{flag}/>".encode()
    Image.fromarray(photo).save(path := tmp_path / "in.jpg", xmp=xmp)
    path.write_bytes(path.read_bytes() + b"\0\0\0\x18ftypmp42")
    dropped = upscale_file(path, tmp_path / "out.jpg").dropped
    assert dropped == ("the motion photo's video",) * is_named


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_an_alpha_channel_that_hides_nothing_need_not_fit_in_a_jpeg(mode, photo, tmp_path):
    (shot := Image.fromarray(photo).convert(mode)).save(tmp_path / "shot.png")
    shot.convert(mode[:-1]).save(tmp_path / "plain.png")
    report = upscale_file(tmp_path / "shot.png", tmp_path / "shot.jpg")
    upscale_file(tmp_path / "plain.png", tmp_path / "plain.jpg")
    assert np.array_equal(Image.open(tmp_path / "shot.jpg"), Image.open(tmp_path / "plain.jpg"))
    assert report.dropped == ("the alpha channel, all opaque",)
    shot.putpixel((131, 119), (254,) * len(mode))
    shot.save(tmp_path / "shot.png")
    with pytest.raises(DasksrError, match=r"shot\.png: JPEG cannot hold its alpha"):
        upscale_file(tmp_path / "shot.png", tmp_path / "other.jpg")
    assert len([*tmp_path.iterdir()]) == 4
