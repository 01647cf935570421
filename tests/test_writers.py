"""Writers: any order of blocks, resuming, pyramids and codecs. No model is involved."""

import gc
import json
import os
import pickle
import random
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import imagecodecs
import numpy as np
import ome_types
import pytest
import rasterio
import tensorstore
import tifffile
import zarr

from dasksr import DasksrError, formats
from dasksr.core.destination import Draft
from dasksr.core.layout import Layout
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.formats.pyramid import halve

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BLANK = Metadata(software="test")
OUTPUTS = [
    ("out.tif", {}),
    ("out.tif", {"pyramid": True, "compression": "zstd"}),
    ("out.cog.tif", {}),
    ("out.ome.tif", {"compression": "lzw"}),
    ("out.zarr", {"compression": "lz4"}),
    ("out.zarr", {"shard": True}),
    ("out.ome.zarr", {}),
    ("out.ome.zarr", {"shard": True, "compression": "none"}),
    ("out.ome.zarr", {"ome_version": "0.4"}),
    ("out.webp", {}),
]


@pytest.fixture(scope="module")
def wide(photo):
    """Odd sizes, several blocks, and levels beyond those that a worker makes."""
    return np.tile(photo, (9, 33, 1))[:1031, :4301]


def plan(path, pixels, metadata=BLANK, meaning=(), **options):
    layout = replace(Layout.of_array(pixels, "test"), **dict(meaning))
    return formats.Output.plan(path, layout, metadata, Options(**options))


def levels_of(path):
    if path.suffix == ".zarr":
        node = zarr.open(path, mode="r")
        driver = "zarr3" if node.metadata.zarr_format == 3 else "zarr"
        is_group = isinstance(node, zarr.Group)
        paths = [path / name for name in sorted(node)] if is_group else [path]
        arrays = (tensorstore.open({"driver": driver, "kvstore": f"file://{p}"}) for p in paths)
        levels = [array.result().read().result() for array in arrays]
        return [np.moveaxis(level, 0, -1) for level in levels] if is_group else levels
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as tiff:
            return [level.asarray() for level in tiff.series[0].levels]
    return [imagecodecs.imread(path)]


def plain_half(pixels):
    padded = np.pad(pixels, [(0, n % 2) for n in pixels.shape[:2]] + [(0, 0)], "edge")
    return np.rint(sum(padded[y::2, x::2] / 4 for y in (0, 1) for x in (0, 1)))


@pytest.mark.parametrize(("name", "options"), OUTPUTS)
def test_blocks_in_any_order_across_crashes(name, options, wide, tmp_path):
    pixels = wide[:300, :700] if name.endswith("webp") else wide
    output, draft = plan(tmp_path / name, pixels, **options), Draft(tmp_path / name, tmp_path)

    def place(writer, window):
        encode = pickle.loads(pickle.dumps(writer.encode))
        return json.dumps(writer.place((), window, encode((), window, pixels[window.slices])))

    with closing(output.open(draft)) as writer:
        windows = list(output.layout.bounds.split(max(writer.chunk, 256)))
        random.Random(0).shuffle(windows)
        receipts = {window: place(writer, window) for window in windows[::2]}
        writer.sync()
        place(writer, windows[1])  # This one is not recorded.
    with pytest.raises(DasksrError):
        formats.open_image(draft.path)
    for _ in range(2):  # The second time, the crash came after finishing.
        with closing(output.open(draft)) as writer:
            for window, receipt in receipts.items():
                assert writer.restore((), window, json.loads(receipt))
            receipts |= {w: place(writer, w) for w in windows if w not in receipts}
            writer.finish()
        levels = levels_of(draft.path)
        assert np.array_equal(levels[0], pixels)
    assert len(levels) == (6 if output.options.pyramid else 1)
    for larger, smaller in pairwise(levels):
        assert np.array_equal(smaller, plain_half(larger))


def flip(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "flipped": flip,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "gone": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("name", "options"), OUTPUTS)
def test_a_block_is_refused_if_any_of_its_files_is_damaged(name, options, damage, wide, tmp_path):
    pixels = wide[:16, :2100]  # With a spool for the smallest levels of a pyramid.
    output, draft = plan(tmp_path / name, pixels, **options), Draft(tmp_path / name, tmp_path)
    with closing(output.open(draft)) as writer:
        windows = list(output.layout.bounds.split(max(writer.chunk, 1024)))
        receipts = {w: writer.place((), w, writer.encode((), w, pixels[w.slices])) for w in windows}
    files = {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file() and p.stat().st_size}
    assert files
    for path, data in files.items():
        DAMAGES[damage](path)
        with closing(output.open(draft)) as writer:
            refused = [w for w in windows if not writer.restore((), w, receipts[w])]
        assert len(refused) == 1 or (refused and damage == "gone")
        path.write_bytes(data)


def test_a_stray_chunk_does_not_show_through_an_empty_block(tmp_path):
    pixels, path = np.zeros((9, 9), np.uint8), tmp_path / "out.zarr"
    output, draft = plan(path, pixels), Draft(path, tmp_path)
    window = output.layout.bounds
    with closing(output.open(draft)) as writer:
        receipt = writer.place((), window, writer.encode((), window, pixels[..., None]))
    (path / "c/0").mkdir(parents=True)
    (path / "c/0/0").write_bytes(b"stray")
    with closing(output.open(draft)) as writer:
        assert writer.restore((), window, receipt)
        writer.finish()
    assert np.array_equal(zarr.open_array(path)[...], pixels)


def write(path, pixels, **options):
    output = plan(path, pixels, **options)
    with closing(output.open(Draft(path, path.parent))) as writer:
        window = output.layout.bounds
        writer.place((), window, writer.encode((), window, np.atleast_3d(pixels)))
        writer.finish()
    return output


def declaring(bits, shape):
    pixels = np.random.default_rng(0).integers(0, 2**bits, shape, "u1" if bits <= 8 else "u2")
    return pixels, replace(BLANK, bits=bits)


@pytest.mark.parametrize("bits", [*range(1, 8), *range(9, 16)])
@pytest.mark.parametrize("name", ["out.tif", "out.cog.tif"])
def test_gdal_reads_every_packed_depth(bits, name, tmp_path):
    compression = ["deflate", "zstd", "lzw", "none"][bits % 4]
    pixels, metadata = declaring(bits, (21, 301, 3 + bits % 2))
    meaning = {"color": "rgb", "alpha": "mask"} if bits % 2 else {"color": "bands"}
    write(tmp_path / name, pixels, metadata=metadata, meaning=meaning, compression=compression)
    with rasterio.open(tmp_path / name) as result:
        assert result.tags(1, ns="IMAGE_STRUCTURE")["NBITS"] == str(bits)
        assert np.array_equal(np.moveaxis(result.read(), 0, -1), pixels[..., :3])
        assert np.array_equal(result.read_masks(1) > 0, pixels[..., -1] > 0) or not bits % 2
    if ".cog" in name and not bits % 2:
        with rasterio.open(tmp_path / name, overview_level=0) as result:
            assert np.array_equal(np.moveaxis(result.read(), 0, -1), plain_half(pixels))


def test_packed_classes_keep_their_values_and_palette(tmp_path):
    pixels, metadata = declaring(2, (9, 9))
    metadata = replace(metadata, palette=bytes([1, 2, 3, 255, 4, 5, 6, 255] * 2))
    for name in ("out.tif", "out.png"):
        write(tmp_path / name, pixels, metadata=metadata, meaning={"labels": True})
        with rasterio.open(tmp_path / name) as result:
            assert np.array_equal(result.read(1), pixels)
            assert result.colormap(1)[3] == (4, 5, 6, 255)


@pytest.mark.parametrize(("dtype", "bits", "nodata"), [("u2", 12, 65_535), ("u2", 6, None)])
def test_packing_changes_no_mark_and_no_dtype(dtype, bits, nodata, tmp_path):
    pixels, path = np.array([[1, nodata or 2]], dtype), tmp_path / "out.tif"
    output = write(path, pixels, metadata=replace(BLANK, bits=bits), meaning={"nodata": nodata})
    assert output.dropped == (f"the declared depth of {bits} bits",)
    np.testing.assert_array_equal(tifffile.imread(path), pixels, strict=True)


@pytest.mark.parametrize(("bits", "full"), [(3, 255), (12, 65_535)])
def test_other_formats_declare_or_stretch_a_depth(bits, full, tmp_path):
    pixels, metadata = declaring(bits, (9, 9))
    for name in ("out.ome.tif", "out.zarr", "out.ome.zarr", "out.png"):
        write(tmp_path / name, pixels, metadata=metadata)
    xml = tifffile.tiffcomment(tmp_path / "out.ome.tif")
    assert ome_types.from_xml(xml).images[0].pixels.significant_bits == bits
    assert ome.read_xml(xml)[0].bits == bits
    assert ome.read_xml(xml.replace('"uint', '"int'))[0].bits is None
    undeclared = replace(ome.read_xml(xml)[0], bits=None)
    assert "Significant" not in ome.write_xml(Layout((9, 9), pixels.dtype), undeclared, False, None)
    assert np.array_equal(tifffile.imread(tmp_path / "out.ome.tif"), pixels)
    for name in ("out.zarr", "out.ome.zarr"):
        assert zarr.open(tmp_path / name, mode="r").attrs["dasksr"]["bits"] == bits
    shown = imagecodecs.imread(tmp_path / "out.png")
    assert np.array_equal(shown, np.rint(pixels / (2**bits - 1) * full))


@pytest.mark.parametrize(("dtype", "mark"), [("u8", 2**64 - 1), ("i8", 1 - 2**63)])
@pytest.mark.parametrize("options", [{}, {"ome_version": "0.4"}])
def test_a_64_bit_nodata_stays_exact_in_zarr(dtype, mark, options, tmp_path):
    pixels, path = np.full((9, 9), mark, dtype), tmp_path / "out.zarr"
    write(path, pixels, meaning={"nodata": mark}, **options)
    array = zarr.open_array(path / "0" if options else path, mode="r")
    assert (array.attrs["_FillValue"], int(array.fill_value)) == (mark, mark)
    assert np.array_equal(array[...], pixels)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it asks Linux what is open")
@pytest.mark.parametrize("small", [0, 10**9])
@pytest.mark.parametrize("name", ["out.jpg", "out.webp", "out.cog.tif", "out.ome.zarr"])
def test_a_closed_writer_holds_no_file(name, small, wide, monkeypatch, tmp_path):
    """Windows cannot delete one that is open or mapped."""
    monkeypatch.setattr("dasksr.formats.picture.vips.SMALL", small)
    gc.disable()
    try:
        write(tmp_path / name, wide[:200, :1000])
        held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        held += Path("/proc/self/maps").read_text().splitlines()
    finally:
        gc.enable()
    assert [line for line in held if str(tmp_path) in line] == []


@pytest.mark.parametrize("compression", ["deflate", "zstd", "lzw", "none"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "u4", "f4", ">f8"])
def test_gdal_reads_every_lossless_codec(dtype, compression, photo, tmp_path):
    write(tmp_path / "out.tif", pixels := photo.astype(dtype), compression=compression)
    with rasterio.open(tmp_path / "out.tif") as result:
        assert np.array_equal(np.moveaxis(result.read(), 0, -1), pixels)
        assert (result.compression.name if result.compression else "none") == compression


@pytest.mark.parametrize("bands", [slice(None), 0])
def test_jpeg_tiles_follow_the_quality(bands, photo, tmp_path):
    errors = []
    for quality in (30, 95):
        write(
            path := tmp_path / f"{quality}.tif",
            photo[..., bands],
            compression="jpeg",
            quality=quality,
        )
        with rasterio.open(path) as result:
            pixels = np.moveaxis(result.read(), 0, -1).squeeze()
        errors.append(np.abs(pixels.astype(int) - photo[..., bands]).mean())
    assert errors[1] < 2.5 < errors[0] < 7


@pytest.mark.parametrize("name", ["out.webp", "out.png"])
@pytest.mark.parametrize("bands", [slice(None), 0])
def test_a_large_picture_is_streamed_to_its_codec(name, bands, photo, monkeypatch, tmp_path):
    write(whole := tmp_path / f"whole-{name}", photo[..., bands])
    monkeypatch.setattr("dasksr.formats.picture.vips.SMALL", 0)
    monkeypatch.setattr("dasksr.formats.picture.png_chunks._STRIP_BYTES", 999)
    write(tmp_path / name, photo[..., bands])
    assert np.array_equal(imagecodecs.imread(tmp_path / name), imagecodecs.imread(whole))


def test_a_large_output_is_a_bigtiff(monkeypatch, photo, tmp_path):
    monkeypatch.setattr("dasksr.formats.tiff.writer._BIG", 1000)
    for name in ("out.tif", "out.cog.tif", "out.ome.tif"):
        write(tmp_path / name, pixels := np.tile(photo, (3, 3, 1)))
        with tifffile.TiffFile(tmp_path / name) as tiff, rasterio.open(tmp_path / name) as result:
            assert tiff.is_bigtiff
            assert np.array_equal(np.moveaxis(result.read(), 0, -1), pixels)


def test_levels_leave_out_what_is_missing():
    square = np.array([[10, 0, 0, 0], [20, 0, 0, 0]], np.uint8)[..., None]
    assert halve(square, Layout((2, 4), square.dtype, nodata=0)).tolist() == [[[15], [0]]]
    assert halve(square, Layout((2, 4), square.dtype, labels=True)).tolist() == [[[10], [0]]]
    floats = np.where(square, square, np.nan)
    np.testing.assert_equal(halve(floats, Layout((2, 4), floats.dtype)), [[[15], [np.nan]]])
    hidden = np.dstack([np.where(square, square, 99), np.where(square, np.uint8(255), 0)])
    for alpha, expected in (("straight", 128), ("mask", 255)):
        half = halve(hidden, Layout((2, 4, 2), hidden.dtype, 2, alpha=alpha))
        assert half[0, 0].tolist() == [15, expected]
        assert half[0, 1, 1] == 0


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("out.png", {"compression": "zstd"}, "compression does not apply to PNG"),
        ("out.tif", {"compression": "lz4"}, "must be one of deflate"),
        ("out.tif", {"quality": 80}, "without --compression jpeg"),
        ("out.jpg", {"quality": 0}, "from 1 to 100"),
        ("out.jpg", {"pyramid": True}, "pyramid does not apply"),
        ("out.zarr", {"cog": True}, "must end in .tif"),
        ("out.tif", {"ome_version": "0.4"}, "ome_version does not apply"),
        ("out.zarr", {"ome_version": "0.3"}, "must be one of"),
        ("out.zarr", {"ome_version": "0.4", "shard": True}, "shard does not apply to OME-Zarr 0.4"),
    ],
)
def test_options_that_do_not_fit_the_format_are_refused(name, options, cause, photo, tmp_path):
    with pytest.raises(DasksrError, match=cause):
        plan(tmp_path / name, photo, **options)
