"""Metadata past the limit, and TIFF tags of the wrong type or count, fail in one line."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from dasksr import DasksrError, upscale_file

PICTURE = Image.new("RGB", (16, 16), "teal")


def overlapping(size):
    """An EXIF block whose 2,000 fields each cover the whole of it."""
    entries = b"".join(struct.pack("<HHII", 60_000 + n, 7, size, 0) for n in range(2000))
    return b"Exif\0\0" + (b"II*\0\x08\0\0\0" + struct.pack("<H", 2000) + entries).ljust(size, b"\0")


def write_too_much(path):
    if path.name == "text.png":
        chunks, packed = PngImagePlugin.PngInfo(), zlib.compress(b"a" * 8_000_000)
        for number in range(130):
            chunks.add(b"zTXt", b"key%d\0\0" % number + packed)
        PICTURE.save(path, pnginfo=chunks)
    elif path.stem == "exif":
        PICTURE.save(path, exif=overlapping(60_000))
    elif path.stem == "xmp":
        PICTURE.save(path, xmp=b"<a>" + b"<b/>" * 1_100_000 + b"</a>")
    else:  # Each page points at the first one's description.
        with tifffile.TiffWriter(path) as tiff:
            for text in ["a" * 10**6, *["a page"] * 200]:
                tiff.write(np.zeros((4, 4), "u1"), description=text, metadata=None)
        with tifffile.TiffFile(path) as tiff:
            first, *others = (page.tags[270].offset for page in tiff.pages)
        data = bytearray(path.read_bytes())
        for at in others:
            data[at : at + 12] = data[first : first + 12]
        path.write_bytes(data)


@pytest.mark.parametrize(
    "name", ["text.png", "exif.jpg", "exif.png", "exif.webp", "xmp.webp", "pages.tif"]
)
def test_too_much_metadata_is_refused_in_little_memory(name, tmp_path):
    write_too_much(source := tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(DasksrError, match=f"{name}: its metadata is over the limit of 64 MiB$"):
            upscale_file(source, tmp_path / "out.png")
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert [*tmp_path.iterdir()] == [source]


def test_large_text_within_the_limit_is_kept_whole(tmp_path):
    (chunks := PngImagePlugin.PngInfo()).add_text(
        "workflow", text := "0123456789" * 2_000_000, True
    )
    PICTURE.save(tmp_path / "in.png", pnginfo=chunks)
    assert upscale_file(tmp_path / "in.png", tmp_path / "out.png").dropped == ()
    assert text.encode() in (tmp_path / "out.png").read_bytes()


def write_tiff(path, kind):
    pixels = np.arange(2 * 16 * 16 * 3, dtype="u2").reshape(2, 16, 16, 3)
    geo = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 2, 48, 0)), (42113, "s", 0, "7")]
    geo += [(34735, "H", 8, (1, 1, 0, 1, 2048, 0, 1, 4326)), (50844, "d", 92, (1.0,) * 92)]
    geo += [(42112, "s", 0, "<GDALMetadata/>"), (34264, "d", 16, np.eye(4).ravel().tolist())]
    photo = [
        (274, "H", 1, 6),
        (315, "s", 0, "Ada"),
        (700, "B", 8, b"<a>b</a>"),
        (286, "2I", 1, (1, 2)),
    ]
    photo += [
        (33723, "B", 8, b"\x1c\2\x5a\0\3Rio"),
        (34675, "B", 24, bytes(24)),
        (297, "H", 2, (0, 1)),
    ]
    grey, palette = pixels[..., 0], np.zeros((3, 256), "u2")
    data, options = {
        "geo": (grey[0], {"extratags": geo, "tile": (16, 16), "compression": "zlib"}),
        "photo": (pixels[0], {"extratags": photo, "compression": "lzw", "predictor": True}),
        "jpeg": (pixels[0].astype("u1"), {"compression": "jpeg"}),
        "palette": (grey.astype("u1"), {"colormap": palette, "metadata": None}),
        "imagej": (grey, {"imagej": True, "metadata": {"axes": "ZYX", "Info": "a", "unit": "um"}}),
        "ome": (grey.astype("f4"), {"ome": True, "bigtiff": False}),
    }[kind]
    tifffile.imwrite(path, data, resolution=(300, 300), **options)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("kind", ["geo", "photo", "jpeg", "palette", "imagej", "ome"])
def test_a_tag_of_any_type_and_count_works_or_fails_in_one_line(kind, tmp_path):
    write_tiff(source := tmp_path / "in.tif", kind)
    with tifffile.TiffFile(source) as tiff:
        places = [tag.offset for page in tiff.pages for tag in page.aspage().tags]
    whole, random, refused = source.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        data, at = bytearray(whole), random.choice(places)
        if random.random() < 0.6:
            struct.pack_into("<H", data, at + 2, random.integers(19))
        else:
            struct.pack_into("<I", data, at + 4, random.choice([0, 1, 2, 3, 5, 40, 2**31]))
        source.write_bytes(data)
        target = tmp_path / random.choice(["out.tif", "out.ome.tif", "out.png", "out.zarr"])
        try:
            upscale_file(source, target, overwrite=True)
        except DasksrError as error:
            assert str(error).startswith(str(tmp_path)) and "\n" not in str(error)
            refused += "wrong type or count" in str(error)
    assert refused
