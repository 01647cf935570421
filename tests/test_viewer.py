"""The server of ``dasksr view``: its tiles, how it shows any source, and whom it answers."""

import gc
import io
import shlex
import signal
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import pyvips
import rasterio
import tifffile
import typer
import zarr
from conftest import command, geotiff, textured
from PIL import Image, ImageCms, ImageOps
from skimage import data
from viewing import ask, decode, get, level_of, reduced, tile

import dasksr
from dasksr import formats
from dasksr.cli.app import app
from dasksr.core.keywords import SourceKeywords
from dasksr.formats.levels import stored_levels
from dasksr.viewer import overview, sides, tiles
from dasksr.viewer.command import PYTHON_ONLY


@pytest.fixture
def view(tmp_path):
    """The address of a viewer for a file in the test's folder."""
    viewers = []

    def start(name, *arguments, **keywords):
        viewers.append(dasksr.view(tmp_path / name, *arguments, **keywords))
        return viewers[-1].url

    yield start
    for viewer in viewers:
        viewer.close()


@pytest.fixture
def full_run(tmp_path):
    def run(name, scale=None, **keywords):
        dasksr.upscale_file(
            tmp_path / name, tmp_path / "full.tif", scale, overwrite=True, **keywords
        )
        return tifffile.imread(tmp_path / "full.tif")

    return run


@pytest.fixture(scope="module")
def small(tmp_path_factory, photo):
    path = tmp_path_factory.mktemp("view") / "in.png"
    Image.fromarray(photo).save(path)
    with dasksr.view(path) as viewer:
        yield viewer.url


def assert_near(shown, expected, most=1):
    height, width = expected.shape[:2]
    assert np.abs(shown[:height, :width, :3] - expected.astype(float)).max() <= most


def test_each_level_and_side(view, full_run, tmp_path):
    source = data.astronaut()[:150, 100:370]
    tifffile.imwrite(tmp_path / "in.tif", source, tile=(64, 64))
    url = view("in.tif", 4, ["general", "fast"])
    assert ask(url, "facts")["sides"] == ["general", "fast", "Lanczos"]
    for side, model in enumerate(["general", "fast", "lanczos"]):
        full = full_run("in.tif", 4, model=model)
        assert np.array_equal(level_of(url, 0, side)[..., :3], full)
        assert_near(level_of(url, 1, side), reduced(full, 2), 0.5)
        assert np.array_equal(level_of(url, 2, side)[..., :3], source)
    found = ask(url, "point", at=(601, 83), side=2)
    assert found["values"].split() == [*map(str, full[83, 601])]
    assert found["place"].split() == ["x", "150", "y", "20"]
    assert ask(url, "point", at=(601, 83))["values"].split() == [*map(str, source[20, 150])]


@pytest.mark.parametrize("seed", range(4))
def test_an_overview_lies_under_the_output(seed, view, tmp_path):
    """On a ramp, an error of a part of a pixel shows in the values."""
    random, (rows, columns) = np.random.default_rng(seed), np.mgrid[:60, :1500]
    ramps = np.dstack([rows * 4, abs(columns % 120 - 60) * 4, rows]).astype(np.uint8)
    orientation = [(274, "H", 1, int(random.integers(1, 9)))]
    tifffile.imwrite(tmp_path / "in.tif", ramps, extratags=orientation)
    region = (random.integers(99), random.integers(9), 1400, 50)
    url = view("in.tif", scale := round(random.uniform(1.5, 3), 2), "bicubic", region=region)
    output = level_of(url)[..., :3]
    for level in (1, 2, 3):
        expected, shown = reduced(output, 2**level), level_of(url, level)
        assert shown[..., 3].all()
        errors = (shown[: len(expected), : expected.shape[1], :3] - expected)[..., :2]
        assert np.abs(errors).mean() < 0.25 * (4 * 2**level / scale)  # A quarter of a pixel.


def test_another_raster_may_reach_beyond_the_source(view, tmp_path):
    geotiff(tmp_path / "in.tif", textured((1, 40, 200), 0, 255).astype(np.uint8))
    wider = rasterio.Affine(1, 0, 5e5 - 200, 0, -1, 4e6)
    geotiff(tmp_path / "grid.tif", np.zeros((1, 80, 600), np.uint8), transform=wider)
    url = view("in.tif", like=tmp_path / "grid.tif")
    for level in (0, 1):
        seen = level_of(url, level)[..., 3]
        assert not seen[:, : 200 >> level].any() and seen[:, 200 >> level :].all()
    found = ask(url, "command", side=0, view=(0, 0, 9, 9))
    assert found["command"].endswith("grid.tif") and "whole image" in found["remarks"][0]


OPTIONS = [
    {"scale": "2.5,3", "region": (10, 20, 90, 70)},
    {"size": "300x"},
    {"psf": "gaussian:1", "noise": 2.0},
    {"ibp_tolerance": 0.7, "scale": 3},
    {"guide": "guide.tif"},
    {"range": (20, 200), "color": "bands", "ibp_iterations": 2},
]


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: next(iter(options)))
def test_options_shape_the_tiles_and_the_command(options, view, full_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sharp = data.astronaut()[:240, 100:364]
    tifffile.imwrite("guide.tif", sharp[..., 1])
    Image.fromarray(sharp).reduce(2).save("it's $HOME.png")
    url, full = view("it's $HOME.png", **options), full_run("it's $HOME.png", **options)
    assert np.array_equal(level_of(url)[..., :3], full)

    words = shlex.split(ask(url, "command", side=0, view=(90, 60, 60, 60))["command"])
    typer.main.get_command(app).main(words[1:], standalone_mode=False)
    part = tifffile.imread(words[3])
    assert np.less(part.shape[:2], 67).all() and np.greater_equal(part.shape[:2], 60).all()
    corners = [(y, x) for y in range(56, 61) for x in range(86, 91)]
    assert any(np.array_equal(full[y:, x:][: len(part), : part.shape[1]], part) for y, x in corners)


def test_the_command_line_has_every_keyword_that_a_command_may_hold():
    commands = typer.main.get_command(app).commands
    for name in ("upscale", "view"):
        lacking = SourceKeywords.__annotations__.keys() - {p.name for p in commands[name].params}
        assert lacking - {"tile"} == {*PYTHON_ONLY}


@pytest.mark.parametrize("orientation", range(2, 9))
def test_tiles_are_upright(orientation, view, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(data.astronaut()[:40, :300])
    stored.save(tmp_path / "in.png", exif=exif)
    with Image.open(tmp_path / "in.png") as file:
        upright = np.asarray(ImageOps.exif_transpose(file))
    url = view("in.png", 2, "nearest")
    assert np.array_equal(level_of(url)[..., :3], upright.repeat(2, 0).repeat(2, 1))
    assert np.array_equal(level_of(url, 1)[..., :3], upright)
    words = shlex.split(ask(url, "command", side=0, view=(4, 6, 2, 2))["command"])
    x, y, *size = map(int, words[words.index("--region") + 1].split(","))
    assert size == [1, 1] and stored.getpixel((x, y)) == tuple(upright[3, 2])


def test_bands_are_enlarged_alone_as_they_are_together(view, full_run, tmp_path):
    bands = textured((6, 40, 50), 100, 3000).astype(np.uint16)
    bands[:, :10, :10] = 0
    geotiff(tmp_path / "in.tif", bands, nodata=0)
    url, full = view("in.tif"), full_run("in.tif")
    shown = level_of(url, bands=(6, 2, 4), stretch=(0, 2550, 1000, 2020, 0, 5100))
    expected = (full[..., [5, 1, 3]] - np.array([0, 1000, 0])) / (10, 4, 20)
    assert_near(shown, expected.clip(0, 255), 0.501)
    assert np.array_equal(shown[..., 3] == 0, full[..., 0] == 0)
    found = ask(url, "point", at=(31, 30), side=0, bands=(6, 2))
    assert found["values"].split() == [str(full[30, 31, 5]), str(full[30, 31, 1])]
    assert found["place"].endswith("500031.5, 3999969.5")
    assert ask(url, "point", at=(0, 0), side=0, bands=1)["values"] == "no data"
    assert ask(url, "ruler", at=(0, 0))["metres"] == pytest.approx(1 / 0.9996, 1e-4)
    ((low, high),) = ask(url, "look", bands=3)["ranges"]
    assert 100 <= low < 150 and 2950 < high < 3000  # Nodata is left out.
    corner = ask(url, "look", bands=3, view=(40, 40, 4, 2))["ranges"]
    assert np.allclose(corner, np.sort(bands[2, 20, 20:22]), atol=3)


@pytest.mark.slow
def test_a_band_alone_gets_its_own_filter_for_a_psf(view, full_run, tmp_path):
    noise = textured((5, 96, 96), 0, 1) * np.arange(5)[:, None, None] * 9
    geotiff(tmp_path / "in.tif", (data.camera()[100:196, 200:296] * 0.8 + noise).astype(np.uint8))
    url, full = (
        view("in.tif", psf="gaussian:1", device="auto"),
        full_run("in.tif", psf="gaussian:1"),
    )
    assert np.array_equal(level_of(url, bands=(5, 1, 3))[..., :3], full[..., [4, 0, 2]])


def test_a_microscope_has_planes_and_coloured_channels(view, full_run, tmp_path):
    stack = textured((3, 2, 30, 40), 0, 255).astype(np.uint8)
    channels = {"Name": ["DAPI", "GFP"], "Color": [0x0000FFFF, 0x00FF00FF]}
    described = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": channels}
    tifffile.imwrite(tmp_path / "in.ome.tif", stack, metadata=described)
    url, full = view("in.ome.tif", "2,2,2"), full_run("in.ome.tif", "2,2,2")
    facts = ask(url, "facts")
    assert facts["bands"] == ["1 DAPI", "2 GFP"]
    assert [(axis["length"], axis["start"]) for axis in facts["axes"]] == [(6, 3), (1, 0)]
    shown = level_of(url, plane=(5, 0))
    assert np.array_equal(shown[..., [2, 1]], np.moveaxis(full[5], 0, -1))
    assert not shown[..., 0].any()
    assert np.array_equal(level_of(url, plane=(4, 0), bands=2)[..., 0], full[4, 1])
    assert ask(url, "ruler", at=(0, 0))["metres"] == pytest.approx(0.25e-6)


def test_palettes_classes_and_alpha(view, tmp_path, photo):
    classes = np.kron([[1, 2, 7]], np.ones((300, 200))).astype(np.uint8)
    geotiff(tmp_path / "plain.tif", classes[None])
    geotiff(tmp_path / "map.tif", classes[None])
    with rasterio.open(tmp_path / "map.tif", "r+") as file:
        file.write_colormap(1, {1: (10, 20, 30), 2: (200, 0, 0), 7: (0, 99, 0)})
    url = view("map.tif", 3)
    for level in range(3):  # Reduced or enlarged, no colours are mixed.
        colors = Image.fromarray(level_of(url, level)[..., :3]).getcolors()
        assert {color for _, color in colors} == {(10, 20, 30), (200, 0, 0), (0, 99, 0)}
    url = view("plain.tif", labels=True)
    assert ask(url, "look")["byClass"]
    assert len(Image.fromarray(level_of(url, 2, stretch="classes")).getcolors()) == 3

    clear = np.dstack([photo, photo[..., 0]])
    Image.fromarray(clear).save(tmp_path / "clear.png")
    url = view("clear.png", 1)
    assert ask(url, "facts")["sides"] == []
    assert np.array_equal(level_of(url), clear)
    deep = np.moveaxis(clear, -1, 0).astype(np.uint16)
    geotiff(tmp_path / "deep.tif", deep, photometric="rgb", alpha="yes")
    assert np.array_equal(level_of(view("deep.tif", 1))[..., 3], clear[..., 3])


def test_colour_profiles(view, tmp_path, photo):
    picture = pyvips.Image.new_from_array(photo, interpretation="srgb")
    picture.icc_transform("p3").write_to_file(tmp_path / "p3.tif")
    picture.icc_transform("cmyk").write_to_file(tmp_path / "cmyk.tif")
    with Image.open(tmp_path / "p3.tif") as wide:
        profile = wide.info["icc_profile"]
        wide.save(tmp_path / "slide.tif", icc_profile=profile + bytes(10**5))
    served = get(view("p3.tif", 1), "tiles/0/0/0_0.png").body
    assert Image.open(io.BytesIO(served)).info["icc_profile"] == profile
    assert np.abs(level_of(view("slide.tif", 1))[..., :3] - photo.astype(int)).mean() < 0.5
    with Image.open(tmp_path / "cmyk.tif") as inks:
        own, screen = io.BytesIO(inks.info["icc_profile"]), ImageCms.createProfile("sRGB")
        expected = ImageCms.profileToProfile(inks, own, screen, outputMode="RGB")
    assert_near(level_of(view("cmyk.tif", 1)), np.asarray(expected))


def test_pages_have_their_own_sizes(view, tmp_path):
    pages = [data.camera()[:50, :70], data.coins()[:90, :30]]
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for page in pages:
            file.write(page, metadata=None, resolution=(300, 300))
    url = view("in.tif", 1)
    for number, page in enumerate(pages):
        assert np.array_equal(level_of(url, plane=number)[..., 0], page)
    assert ask(url, "ruler", at=(0, 0))["remark"] == "at 300 dpi"


def write_pyramid(path, pixels):
    """With a level that no reduction of ``pixels`` would give."""
    level = 255 - pixels[::2, ::2]
    if path.name == "sub.ome.tif":
        with tifffile.TiffWriter(path) as file:
            file.write(pixels, tile=(64, 64), subifds=1)
            file.write(level, tile=(64, 64), subfiletype=1)
    elif path.name == "slide.svs":
        with tifffile.TiffWriter(path) as file:
            for page, tiled in ((pixels, (64, 64)), (pixels[::8, ::8], None), (level, (64, 64))):
                file.write(page, tile=tiled, description="Aperio Image Library", metadata=None)
    elif path.suffix == ".tif":
        compression = "lerc" if "lerc" in path.name else "deflate"
        geotiff(path, 255 - pixels[None], tiled=True, compress=compression)
        settings = {"TIFF_USE_OVR": "beside" in path.name, "GDAL_TIFF_INTERNAL_MASK": True}
        with rasterio.Env(**settings), rasterio.open(path, "r+") as file:
            if "mask" in path.name:
                file.write_mask(True)
            file.build_overviews([2])
            level = file.read(1, out_shape=level.shape)
            file.write(pixels[None])
    else:
        tifffile.imwrite(plain := path.with_name("plain.tif"), pixels)
        dasksr.upscale_file(plain, path, 1)
        zarr.open_array(path / "1", mode="r+")[...] = level
    return level


@pytest.mark.parametrize(
    "name",
    ["sub.ome.tif", "slide.svs", "cog.tif", "mask.tif", "beside.tif", "lerc.tif", "out.ome.zarr"],
)
def test_a_stored_pyramid_is_used(name, view, tmp_path):
    level = write_pyramid(tmp_path / name, np.tile(data.camera(), (1, 2))[:320])
    assert stored_levels(formats.open_image(tmp_path / name))[0].layout.bounds.shape == (160, 512)
    assert np.array_equal(level_of(view(name, 1), 1)[..., 0], level)


def test_a_volume_has_a_pyramid_with_fewer_planes(view, tmp_path):
    volume = textured((4, 20, 600), 0, 255).astype(np.uint8)
    group, datasets = zarr.open_group(tmp_path / "in.zarr", zarr_format=2), []
    for path, step in (("0", 1), ("1", 2)):
        group.create_array(path, data=volume[::step, ::step, ::step])
        scale = {"type": "scale", "scale": [step] * 3}
        datasets.append({"path": path, "coordinateTransformations": [scale]})
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    url = view("in.zarr", 1)
    assert np.array_equal(level_of(url, 1, plane=3)[..., 0], volume[2, ::2, ::2])
    assert np.array_equal(level_of(url, 0, plane=3)[..., 0], volume[3])


@pytest.fixture(scope="module")
def large():
    return np.tile(data.camera(), (9, 3))[:4500, :1500]


@pytest.mark.parametrize("name", ["in.png", "strips.tif", "tiles.tif"])
def test_a_source_without_a_pyramid_fills_in(name, large, view, tmp_path, monkeypatch):
    if name == "in.png":
        Image.fromarray(large).save(tmp_path / name, compress_level=1)
    else:
        tifffile.imwrite(tmp_path / name, large, tile=(256, 256) if "tiles" in name else None)
    advance = overview.Scan.advance  # One block for each request.
    monkeypatch.setattr(overview.Scan, "advance", lambda s, w, t: advance(s, w, min(t, 1e-3)))
    url = view(name, 1, labels=False)
    if name == "in.png":
        assert get(url, "tiles/0/0/0_8.png").status == 202
    first = get(url, "tiles/0/4/0_0.png")
    seen = decode(first.body)[..., 3]
    assert 0 < float(first.headers["Progress"]) < 1 and seen[0, 0] and not seen[-1, -1]
    for level in (4, 2, 1):
        assert_near(shown := level_of(url, level), reduced(large, 2**level), 1.5)
        assert shown[..., 3].all()
    assert np.array_equal(tile(url, 0, 0, 0, 8)[..., 0], large[4096:, :512])


def test_a_damaged_tile_shows_its_cause(large, view, tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", large, tile=(256, 256), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[-1])
        file.write(b"damaged" * 9)
    url = view("in.tif", labels=False)
    answer = get(url, "tiles/0/0/5_17.png")
    assert answer.status == 500 and b"in.tif: damaged or truncated TIFF" in answer.body
    assert b"x=1280, y=4352" in answer.body
    seen = tile(url, 0, 5, 0, 0)[..., 3]
    assert seen[:256].all() and not seen[-1, -1]
    assert "damaged or truncated" in unquote(get(url, "tiles/0/5/0_0.png").headers["Fault"])
    assert tile(url, 0, 0, 0, 0)[..., 3].all()


def test_a_damaged_png_is_shown_down_to_the_damage(large, view, tmp_path):
    Image.fromarray(large).save(path := tmp_path / "in.png", compress_level=1)
    path.write_bytes((whole := path.read_bytes())[: -(10**4)] + bytes(10**4 - 12) + whole[-12:])
    url = view("in.png", 1, labels=False)
    seen = tile(url, 0, 4, 0, 0)[..., 3]
    assert seen[:128].all() and not seen[-1].any()
    answer = get(url, "tiles/0/0/0_8.png")
    assert answer.status == 500 and b"in.png: damaged or truncated PNG" in answer.body
    assert np.array_equal(tile(url, 0, 0, 0, 0)[..., 0], large[:512, :512])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_gdal_reads_on_one_thread_and_closes_on_another(tmp_path):
    bands = textured((1, 30, 40), 0, 255).astype(np.uint8)
    geotiff(tmp_path / "in.tif", bands, compress="lerc")
    with dasksr.view(tmp_path / "in.tif", 1) as viewer:
        assert np.array_equal(level_of(viewer.url)[..., 0], bands[0])
    gc.collect()


def test_abandoned_tiles_are_not_computed_and_the_cache_is_bounded(large, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "in.tif", large, tile=(256, 256))
    pulled, has_begun, may_go, pull = [], threading.Event(), threading.Event(), sides._pull

    def held(image, task):
        if task[1].shape == (512, 512):  # The others warm the kernels.
            pulled.append(task[1].left // 512)
            has_begun.set()
            may_go.wait(60)
        return pull(image, task)

    monkeypatch.setattr(sides, "_pull", held)
    monkeypatch.setattr(tiles, "CACHE_BYTES", 10**6)
    with dasksr.view(tmp_path / "in.tif", 4, "nearest", workers=1, labels=False) as viewer:
        address = urlsplit(url := viewer.url)
        for path in ("0/0/9_0", "0/0/8_0", "0/1/3_0"):
            with socket.create_connection((address.hostname, address.port)) as connection:
                start = f"GET {address.path}tiles/{path}.png HTTP/1.1"
                connection.sendall(f"{start}\r\nHost: localhost\r\n\r\n".encode())
                has_begun.wait(60)
                ask(url, "facts")  # By its answer, the request before it has been read.
        ask(url, "facts")
        may_go.set()
        for column in (9, 1, 1, 2, 3, 4, 1):
            tile(url, 0, 0, column, 0)
    # What had begun is kept. Three tiles fit in the cache, so 1 is computed again.
    assert pulled == [9, 1, 2, 3, 4, 1]


def test_only_the_printed_address_is_answered(small):
    address = urlsplit(small)
    root = f"http://{address.netloc}/"
    assert address.hostname == "127.0.0.1" and len(address.path) > 20
    for path in ("", "facts", "tiles/0/0/0_0.png", "main.js"):
        assert get(small, path).status == 200
        assert get(small, path, headers={"Host": "localhost:9"}).status == 200
        assert get(root, path).status == get(f"{root}{'x' * 24}/", path).status == 403
        for host in ("example.org", f"127.0.0.1.example.org:{address.port}"):
            assert get(small, path, headers={"Host": host}).status == 403
    assert get(small.rstrip("/")).status == 302
    assert get(small, method="POST").status == 405


BAD = """../server.py %2e%2e/server.py tiles/2/0/0_0.png tiles/0/9/0_0.png tiles/0/0/1_0.png
    tiles/0/0/-1_0.png tiles/0/0/0_0.png?bands=4 tiles/0/0/0_0.png?bands=1,2,3,1 look?bands=x
    tiles/0/0/0_0.png?plane=1 tiles/0/0/0_0.png?stretch=0,1 tiles/0/0/0_0.png?stretch=classes
    tiles/0/0/0_0.png?bands=1&stretch=5,5 tiles/0/0/0_0.png?bands=1&stretch=0,nan look?view=1
    look?bands=%ff point point?at=999,0 point?at=0,0&side=2 ruler?at=-1,0 command?side=0
    command?side=1&view=0,0,9,9 command?side=0&view=999,0,9,9
    look?bands=99999999999999999999999 look?view=0,0,-99999999999999999999999,1"""


def test_bad_requests(small):
    for path in BAD.split():
        assert get(small, path).status in (400, 404), path


def test_bad_arguments(small, tmp_path, photo):
    Image.fromarray(photo).save(path := tmp_path / "in.png")
    with pytest.raises(dasksr.InputError, match="cannot be listened on"):
        dasksr.view(path, port=urlsplit(small).port)
    with pytest.raises(dasksr.InputError, match="needs a path"):
        dasksr.view(photo)


def test_a_command_has_no_secrets(tmp_path, photo):
    tifffile.imwrite(tmp_path / "in.tif", photo, tile=(32, 32))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        public = f"127.0.0.1:{server.server_port}/in.tif"
        with dasksr.view(f"http://me:secret@{public}?key=secret", 1) as viewer:
            assert np.array_equal(level_of(viewer.url)[..., :3], photo)
            found = ask(viewer.url, "command", side=0, view=(0, 0, 9, 9))
            assert "secret" not in found["command"] + str(ask(viewer.url, "facts"))
        server.shutdown()
    assert f"http://{public}" in shlex.split(found["command"]) and found["remarks"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.tif", "in.png"])
def test_a_cluster_computes_the_tiles(name, client, view, full_run, tmp_path, monkeypatch):
    pixels = data.astronaut()[:200, :300]
    tifffile.imwrite(tmp_path / "in.tif", pixels, tile=(64, 64))
    Image.fromarray(pixels).save(tmp_path / "in.png")
    full = full_run(name, 2)
    monkeypatch.setattr("dasksr.stages.enlarging.upscale_block", None)  # Here, it would fail.
    assert np.array_equal(level_of(view(name, client=client.scheduler.address))[..., :3], full)


@pytest.mark.slow
def test_the_command_serves_until_ctrl_c(tmp_path, large):
    Image.fromarray(large).save(tmp_path / "in.png")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    arguments = command("view", tmp_path / "in.png", "--scale", "4")
    # In the background, it would inherit an order to ignore the signal.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(arguments, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert tile(url, 0, 0, 1, 1).shape == (512, 512, 4)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 0 and errors.count("\n") == 1, errors


@pytest.mark.slow
def test_a_notebook_shows_it_inline(tmp_path, photo):
    import nbformat
    from nbclient import NotebookClient

    Image.fromarray(photo).save(tmp_path / "in.png")
    cells = [
        "import dasksr, urllib.request\ndasksr.view('in.png')",
        "opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))\n"
        "opener.open(_.url + 'tiles/0/0/0_0.png').status",
    ]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    ((shown,), (status,)) = (cell.outputs for cell in book.cells)
    assert shown.data["text/html"].startswith('<iframe src="http://127.0.0.1:')
    assert status.data["text/plain"] == "200"
