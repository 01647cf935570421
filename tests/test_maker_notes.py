"""Maker notes and Unicode comments, in files that are built here and read by exiftool."""

import io
import struct

import pytest
import tifffile
from conftest import exiftool
from PIL import Image
from rio_cogeo.cogeo import cog_validate

from dasksr import upscale_file

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

TARGETS = ["out.jpg", "out.png", "out.webp", "out.tif", "out.cog.tif"]
PICTURE = Image.new("RGB", (16, 16), "teal")
HOME = 100


def directory(order, at, entries):
    """Entries are a tag, a kind and bytes. The values follow the table, which lies at ``at``."""
    table, values = struct.pack(f"{order}H", len(entries)), b""
    for code, kind, data in entries:
        count = len(data) // {3: 2, 4: 4, 13: 4}.get(kind, 1)
        place = struct.pack(f"{order}I", at + 6 + 12 * len(entries) + len(values))
        table += struct.pack(f"{order}HHI4s", code, kind, count, place if data[4:] else data)
        values += data if data[4:] else b""
    return table + bytes(4) + values


def photograph(path, order, make, entries):
    """With the first of EXIF's values at HOME."""
    at = HOME - 6 - 12 * len(entries)
    first = directory(order, 8, [(271, 2, make + b"\0"), (34665, 4, struct.pack(f"{order}I", at))])
    start = (b"II*\0\x08\0\0\0" if order == "<" else b"MM\0*\0\0\0\x08") + first
    PICTURE.save(path, exif=b"Exif\0\0" + start.ljust(at, b"\0") + directory(order, at, entries))
    return path


def canon(order):
    entries = [(2, 3, struct.pack(f"{order}4H", 2, 50, 907, 605)), (6, 2, b"IMG:High definition\0")]
    entries += [(7, 2, b"Firmware 1.2.3\0\0"), (8, 4, struct.pack(f"{order}I", 1001234))]
    footer = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", HOME)
    return b"Canon", directory(order, HOME, entries) + footer


def olympus(order):
    """With a directory below its first."""
    inner = directory(order, HOME + 52, [(0x101, 2, b"SERIAL-0042\0"), (0x104, 4, bytes(4))])
    entries = [(0x207, 2, b"D4040 camera!\0"), (0x2010, 13, struct.pack(f"{order}I", HOME + 52))]
    return b"OLYMPUS", b"OLYMP\0\1\0" + directory(order, HOME + 8, entries) + inner


def nikon(order, more=()):
    """Its offsets count from a TIFF header of its own."""
    start = b"Nikon\0\2\x10\0\0" + (b"II*\0\x08\0\0\0" if order == "<" else b"MM\0*\0\0\0\x08")
    entries = [(4, 2, b"FINE   \0"), (5, 2, b"CLOUDY \0"), *more]
    return b"NIKON", start + directory(order, 8, entries)


def notes(path):
    found = exiftool(path, "-MakerNotes:all", "-warning")
    return {name: value for name, value in found.items() if name != "SourceFile"}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("camera", [canon, olympus, nikon])
def test_a_maker_note_reads_the_same_in_every_format(camera, order, tmp_path):
    make, note = camera(order)
    expected = notes(source := photograph(tmp_path / "in.jpg", order, make, [(37500, 7, note)]))
    assert len(expected) >= 2 and "ExifTool:Warning" not in expected
    for name in TARGETS:
        upscale_file(source, tmp_path / name)
        assert notes(tmp_path / name) == expected
    assert cog_validate(tmp_path / "out.cog.tif", quiet=True)[0]
    upscale_file(tmp_path / "out.cog.tif", tmp_path / "again.jpg")
    assert notes(tmp_path / "again.jpg") == expected


def test_a_note_with_no_byte_order_of_its_own_is_in_its_files(tmp_path):
    make, note = canon(">")
    source = photograph(tmp_path / "in.jpg", ">", make, [(37500, 7, note)])
    upscale_file(source, tmp_path / "out.jpg")
    with Image.open(tmp_path / "out.jpg") as result:
        assert result.info["exif"][6:8] == b"MM"
        assert result.getexif().get_ifd(34665)[37500] == note
    upscale_file(source, tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.pages[0].tags[34665].value["MakerNote"] == canon("<")[1]


@pytest.mark.parametrize("target", ["out.jpg", "out.cog.tif"])
def test_a_notes_preview_goes_and_its_fields_stay(target, tmp_path):
    PICTURE.save(preview := io.BytesIO(), "JPEG")
    size = len(data := preview.getvalue())
    inner = directory(">", 66, [(513, 4, (96).to_bytes(4)), (514, 4, size.to_bytes(4))])
    make, note = nikon(">", [(17, 4, (66).to_bytes(4))])
    source = photograph(tmp_path / "in.jpg", ">", make, [(37500, 7, note + inner + data)])
    upscale_file(source, out := tmp_path / target)
    assert "MakerNotes:PreviewImage" in notes(source)
    assert notes(out).keys() & {"MakerNotes:PreviewImage", "ExifTool:Warning"} == set()
    assert notes(out)["MakerNotes:WhiteBalance"] == notes(source)["MakerNotes:WhiteBalance"]
    assert data[2:] not in out.read_bytes()


@pytest.mark.parametrize(
    ("order", "encoding", "comment"),
    [
        (">", "utf-16-be", "一张图片"),
        ("<", "utf-16-le", "一张图片"),
        (">", "utf-16-le", "As Windows writes é"),
        ("<", "utf-16-be", "Grüße 图"),
    ],
)
@pytest.mark.parametrize("has_note", [False, True])
def test_a_unicode_comment_is_in_its_files_byte_order(order, encoding, comment, has_note, tmp_path):
    make, note = canon(order)
    entries = [(37500, 7, note)] * has_note + [(37510, 7, b"UNICODE\0" + comment.encode(encoding))]
    source = photograph(tmp_path / "in.jpg", order, make, entries)
    for name in ("out.jpg", "out.cog.tif"):
        upscale_file(source, tmp_path / name)
        with Image.open(tmp_path / name) as result:
            exif = result.getexif()
            codec = "utf-16-le" if exif.endian == "<" else "utf-16-be"
            assert exif.get_ifd(34665)[37510][8:].decode(codec) == comment
