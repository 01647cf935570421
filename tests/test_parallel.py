"""What workers do in place of one thread: strips, chunks, bands of PNG and JPEG, and results."""

import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numcodecs
import numpy as np
import pytest
import pyvips
import rasterio
import tifffile
import zarr
from conftest import geotiff, read_pixels
from PIL import Image
from rio_cogeo import cog_validate
from test_jobs import tiles  # noqa: F401
from test_writers import DAMAGES, plain_half, plan
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ShardingCodec, TransposeCodec

import dasksr
from dasksr import DasksrError, formats
from dasksr.core.destination import Draft
from dasksr.core.layout import Layout
from dasksr.core.window import Window
from dasksr.engine.execution import dask_internals
from dasksr.engine.execution.workers import choose_workers
from dasksr.formats import bands
from dasksr.formats.kernels import stored_by_channel, stored_by_pixel
from dasksr.formats.pyramid import halve
from dasksr.formats.tiff import pages
from dasksr.formats.zarr.chunks import Chunks
from dasksr.reports.describe import describe

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

REPEATED = {"labels": True, "tile": 128, "workers": 3}
SURVEYED = {"scale": 1.7, "ibp_tolerance": 0.5, "ibp_iterations": 1}


@pytest.fixture(autouse=True)
def thin_bands(monkeypatch):
    monkeypatch.setattr(bands, "_BAND_BYTES", 20_000)


def noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


def doubled(pixels, axis=0):
    return pixels.repeat(2, axis).repeat(2, axis + 1)


def windows_in(bounds, count=12):
    rng = np.random.default_rng(1)
    for _ in range(count):
        (top, bottom), (left, right) = (
            sorted(rng.choice(n + 1, 2, replace=False).tolist()) for n in bounds.shape
        )
        yield Window(top, left, bottom, right)


@pytest.mark.parametrize("seed", range(16))
def test_any_window_of_strips_is_what_gdal_wrote(seed, tmp_path):
    rng = np.random.default_rng(seed)
    pixels = noise((rng.choice([1, 2]), 61, 530), dtype := ["u1", "i2", "f4", "f8"][seed % 4])
    geotiff(
        path := tmp_path / "in.tif",
        pixels,
        compress=["deflate", "lzw", "zstd", "packbits"][seed // 4],
        predictor=1 if seed >= 12 else int(rng.choice([1, 3 if "f" in dtype else 2])),
        blockysize=int(rng.choice([1, 7])),
        interleave=str(rng.choice(["pixel", "band"])),
        endianness=str(rng.choice(["little", "big"])),
    )
    image = formats.open_image(path)
    with image.open() as read, ThreadPoolExecutor(3) as pool:
        windows = list(windows_in(image.layout.bounds))
        for window, found in zip(windows, pool.map(lambda w: read((), w), windows), strict=True):
            assert np.array_equal(found, np.moveaxis(pixels, 0, -1)[window.slices])


def test_a_strip_that_is_short_of_pixels_is_refused(tmp_path):
    strips = (zlib.compress(bytes(40 - (n == 3))) for n in range(9))
    shape = {"shape": (9, 40), "dtype": "u1", "rowsperstrip": 1}
    tifffile.imwrite(tmp_path / "in.tif", strips, compression="zlib", **shape)
    with pytest.raises(DasksrError, match=r"in\.tif: .*strip 3 is cut short"):
        dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", **REPEATED)


@pytest.mark.parametrize("stored", [{"rowsperstrip": 3}, {"tile": (64, 64)}])
def test_workers_decode_each_strip_or_tile_once(stored, tmp_path, monkeypatch):
    pixels, reads, real = noise((3, 200, 600)), [], pages._stored
    tifffile.imwrite(
        tmp_path / "in.tif", pixels, compression="zlib", photometric="minisblack", **stored
    )

    def counted(page, file, number):
        reads.append((page.offset, number, threading.current_thread().name))
        return real(page, file, number)

    monkeypatch.setattr(pages, "_stored", counted)
    options = {"model": "fast", "labels": False, "tile": 128, "workers": 1}
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", **options)
    assert set(Counter(read[:2] for read in reads).values()) == {1}
    assert "MainThread" not in {read[2] for read in reads}
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), dasksr.upscale(pixels, **options))


def test_strips_reach_a_cluster(client, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", pixels := noise((300, 600)), compression="zlib")
    options = REPEATED | {"workers": None, "client": client}
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.png", **options)
    assert np.array_equal(read_pixels(tmp_path / "out.png"), doubled(pixels))


@pytest.mark.parametrize("in_order", [False, True])
def test_a_band_that_failed_is_tried_again_and_spoils_none_above(in_order):
    pixels, faults, asked = noise((100, 1000, 1)), [OSError("once")], []

    def decode(_index, window):
        asked.append(window.top)
        if window.top == 20 and faults:
            raise faults.pop()
        return pixels[window.slices]

    with bands.by_window(Layout((100, 1000), pixels.dtype), decode, 1, in_order) as read:
        assert np.array_equal(read((), Window(0, 0, 9, 9)), pixels[:9, :9])
        while in_order and faults:  # It is read ahead, with nobody asking.
            time.sleep(0.01)
        with pytest.raises(OSError, match="once"):
            read((), Window(30, 0, 50, 9))
        assert np.array_equal(read((), Window(30, 250, 50, 999)), pixels[30:50, 250:999])
    assert asked[:5] == [0, 20, 0, 20, 40] if in_order else asked == [0, 20, 20, 40]


STORES = [
    {},
    {"compressors": None, "serializer": BytesCodec(endian="big")},
    {"compressors": [BloscCodec(cname="lz4", shuffle="bitshuffle"), GzipCodec()]},
    {"shards": (2, 32, 40)},
    {
        "serializer": ShardingCodec(chunk_shape=(1, 8, 10), index_location="start"),
        "compressors": None,
    },
    {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    # Zarr itself decodes these.
    {"filters": [TransposeCodec(order=(0, 2, 1))]},
    {"zarr_format": 2, "order": "F"},
]


@pytest.mark.parametrize("stored", STORES)
def test_any_window_of_a_store_is_what_zarr_wrote(stored, tmp_path):
    pixels, path = noise((3, 70, 90), "u2"), tmp_path / "in.zarr"
    pixels[:, :40, :45] = pixels[:, 48:, 60:] = 7  # Chunks and shards that are left out.
    array = zarr.create_array(path, data=pixels, chunks=(2, 16, 20), fill_value=7, **stored)
    if stored in STORES[:-2]:
        Chunks(array.metadata)
    image = formats.open_image(path)
    with image.open() as read:
        for number, window in enumerate(windows_in(image.layout.bounds)):
            found = read((number % 3,), window)[..., 0]
            assert np.array_equal(found, pixels[number % 3][window.slices])


@pytest.mark.parametrize("damage", ["flipped", "cut"])
@pytest.mark.parametrize("options", [{}, {"shard": True}])
def test_a_damaged_chunk_is_refused(damage, options, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((30, 30)))
    dasksr.upscale_file(tmp_path / "in.tif", store := tmp_path / "in.zarr", **REPEATED | options)
    DAMAGES[damage](store / "c/0/0")
    with pytest.raises(DasksrError, match=r"in\.zarr: damaged"):
        dasksr.upscale_file(store, tmp_path / "out.tif", **REPEATED)


def test_a_store_is_read_over_ftp(tmp_path):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    zarr.create_array(tmp_path / "in.zarr", data=(pixels := noise((200, 260))), chunks=(70, 70))
    (users := DummyAuthorizer()).add_anonymous(str(tmp_path))
    handler = type("Handler", (FTPHandler,), {"authorizer": users})
    server, stop = FTPServer(("127.0.0.1", 0), handler, IOLoop()), threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.02, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    try:
        url = f"ftp://127.0.0.1:{server.address[1]}/in.zarr"
        dasksr.upscale_file(url, tmp_path / "out.tif", **REPEATED)
    finally:
        stop.set()
        thread.join()
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), doubled(pixels))


def write_bands(path, pixels, rows, **options):
    output = plan(path, pixels, **options)
    with closing(output.open(Draft(path, path.parent))) as writer:
        receipts = {
            w: writer.place((), w, writer.encode((), w, np.atleast_3d(pixels)[w.slices]))
            for w in output.layout.bounds.split(rows, pixels.shape[1])
        }
        writer.finish()
    return output, receipts


def by_libvips(path):
    return pyvips.Image.new_from_buffer(path.read_bytes(), "", fail_on="warning").numpy()


@pytest.mark.parametrize("rows", [1, 7, 99])
@pytest.mark.parametrize(("channels", "dtype"), [((), "u1"), ((3,), "u1"), ((4,), "u2")])
def test_bands_of_a_png_make_one_zlib_stream(rows, channels, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.formats.picture.png_chunks._STRIP_BYTES", 300)
    pixels = noise((40, 33, *channels), dtype) * np.dtype(dtype).type(201)
    meaning = {"color": "rgb", "alpha": "straight"} if channels == (4,) else {}
    write_bands(path := tmp_path / "out.png", pixels, rows, meaning=meaning)
    rest, stream = path.read_bytes()[8:], b""
    while rest:
        length = int.from_bytes(rest[:4])
        stream, rest = stream + rest[8 : 8 + length] * (rest[4:8] == b"IDAT"), rest[12 + length :]
    assert len(zlib.decompress(stream)) == pixels.nbytes + len(pixels)  # It checks the Adler-32.
    assert np.array_equal(by_libvips(path), pixels)
    with rasterio.open(path) as result:
        assert np.array_equal(np.moveaxis(result.read(), 0, -1).squeeze(), pixels)
    assert dtype == "u2" or np.array_equal(Image.open(path), pixels)


@pytest.mark.parametrize("quality", [70, 95])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_bands_of_a_jpeg_decode_as_one_encoder_s_would(mode, quality, photo, tmp_path):
    picture = Image.fromarray(np.tile(photo, (6, 1, 1))[:701, :101]).convert(mode)
    meaning = {"color": "cmyk"} if mode == "CMYK" else {}
    path = tmp_path / "out.jpg"
    write_bands(path, np.asarray(picture), 192, quality=quality, meaning=meaning)
    subsampling = 2 * (mode == "RGB" and quality < 90)
    picture.save(whole := tmp_path / "whole.jpg", quality=quality, subsampling=subsampling)
    assert np.array_equal(Image.open(path), Image.open(whole))
    assert np.array_equal(by_libvips(path), by_libvips(whole))


def test_the_widest_jpeg_has_restart_markers_that_fit(tmp_path):
    pixels = np.broadcast_to((np.arange(65_500) // 300).astype("u1"), (70, 65_500))
    write_bands(path := tmp_path / "out.jpg", pixels, 64)
    assert np.abs(by_libvips(path).astype("i2") - pixels).max() <= 1


@pytest.mark.parametrize("name", ["out.png", "out.jpg"])
def test_a_damaged_band_is_refused_with_those_below(name, tmp_path):
    output, receipts = write_bands(path := tmp_path / name, noise((64 * 5, 50)), 64)
    DAMAGES["flipped"](path)
    with closing(output.open(Draft(path, tmp_path))) as writer:
        assert [writer.restore((), *pair) for pair in receipts.items()] == [True] * 2 + [False] * 3


@pytest.mark.parametrize("name", ["out.png", "out.jpg"])
@pytest.mark.parametrize("options", [{}, pytest.param(SURVEYED, marks=pytest.mark.slow)])
def test_bands_resume_with_the_pixels_and_report_of_tiles(name, options, tiles, photo, tmp_path):  # noqa: F811
    options = options | {"model": "fast", "tile": 128, "workers": 1}
    tifffile.imwrite(source := tmp_path / "in.tif", np.tile(photo[..., 0], (5, 2)))
    report = dasksr.upscale_file(source, tmp_path / "whole.tif", **options)
    expected, tiles.count = read_pixels(tmp_path / "whole.tif"), 0
    dasksr.upscale_file(source, tmp_path / f"whole-{name}", **options)
    tiles.count, tiles.limit = 0, tiles.count - 4
    with pytest.raises(KeyboardInterrupt):
        dasksr.upscale_file(source, target := tmp_path / name, **options)
    assert describe(str(target))["tiles_done"] > 1
    tiles.count, tiles.limit = 0, 9
    resumed = dasksr.upscale_file(source, target, **options | {"workers": 3})
    assert replace(resumed, dropped=()) == replace(report, dropped=())
    if name == "out.jpg":
        expected = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(expected, 95))
    assert np.array_equal(Image.open(target), expected)
    assert dasksr.verify(target) == {str(target): None}


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 4)])
def test_levels_do_not_depend_on_the_order_in_memory(dtype, channels):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (37, 70, channels), dtype)
    layout = Layout(pixels.shape, pixels.dtype, 2)
    for same in (
        pixels,
        apart := stored_by_channel(pixels),
        stored_by_pixel(apart[:, ::-1])[:, ::-1],
    ):
        assert np.array_equal(same, pixels)
        assert np.array_equal(halve(same, layout), plain_half(pixels))
    assert apart[..., 0].flags.c_contiguous and stored_by_pixel(apart).flags.c_contiguous


def test_threads_put_a_cog_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.formats.tiff.writer._RUN_BYTES", 90_000)
    geotiff(tmp_path / "in.tif", pixels := noise((1, 300, 2100)))
    dasksr.upscale_file(tmp_path / "in.tif", path := tmp_path / "out.cog.tif", **REPEATED)
    assert cog_validate(path, strict=True) == (True, [], [])
    data = Path(path).read_bytes()
    with tifffile.TiffFile(path) as tiff:
        for step, page in enumerate(tiff.pages):
            assert np.array_equal(page.asarray(), doubled(pixels[0])[:: 2**step, :: 2**step])
            for at, size in zip(page.dataoffsets, page.databytecounts, strict=True):
                assert data[at - 4 : at] == size.to_bytes(4, "little")
                assert data[at + size : at + size + 4] == data[at + size - 4 : at + size]


@pytest.mark.parametrize(("size", "reach"), [(9, True), (10**6, True), (10**6, False)])
def test_the_scheduler_is_asked_only_for_results_out_of_reach(size, reach, client, monkeypatch):
    gathered, real = [], client.gather
    monkeypatch.setattr(client, "gather", lambda *a, **k: gathered.append(1) or real(*a, **k))
    if not reach:
        monkeypatch.setattr(dask_internals, "greet", None)

    def task(number):
        time.sleep(0.02)
        return bytes([number]) * size

    with choose_workers(None, client, False) as workers:
        for _ in range(2):  # The first large result of a worker is on its way before a greeting.
            gathered.clear()
            assert list(workers.map(task, range(8))) == [bytes([n]) * size for n in range(8)]
    assert len(gathered) == (0 if reach else 8)
