"""The page of ``dasksr compare``: its pixels, how it shows any source, and its controls."""

import base64
import io
import json
import re

import numpy as np
import pytest
import pyvips
import tifffile
import zarr
from PIL import Image, ImageOps
from playwright.sync_api import expect
from skimage import color, data

import dasksr
from dasksr import DasksrError
from dasksr.core.image import ArrayImage
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.core.words import time_in_words
from dasksr.reports import crops
from dasksr.reports.describe import describe
from dasksr.stages.upscaled import Upscaled

NAME = "<b>[red]x.png"


def read_crops(path):
    """For each crop: the input, Lanczos and each model, as RGBA."""
    facts = json.loads(re.search(r'id="facts">(.*?)</script>', path.read_text())[1])

    def decode(url):
        with Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as image:
            return np.asarray(image.convert("RGBA")).astype(int)

    return [[decode(url) for url in crop["sides"]] for crop in facts["crops"]]


@pytest.fixture
def compare(tmp_path):
    """The result for a file in the test's folder, and the sides of its first crop."""

    def run(name, **options):
        page = dasksr.compare(tmp_path / name, tmp_path / "page.html", overwrite=True, **options)
        return page, read_crops(page.path)[0]

    return run


@pytest.mark.parametrize(("scale", "models"), [(2, ["general", "sparse"]), (3, ["clean"])])
def test_crops_are_those_of_a_full_run(scale, models, compare, tmp_path, photo):
    tifffile.imwrite(tmp_path / "in.tif", photo, tile=(32, 32))
    page, (source, smooth, *results) = compare(
        "in.tif", models=models, scale=scale, region="71,63,30,25"
    )
    window = np.s_[63 * scale : 88 * scale, 71 * scale : 101 * scale]
    assert page.regions == ((71, 63, 30, 25),)
    assert np.array_equal(source[..., :3], photo[63:88, 71:101])
    for model, result in zip(models, results, strict=True):
        assert np.array_equal(result[..., :3], dasksr.upscale(photo, scale, model)[window])
    pillow = Image.fromarray(photo).resize((132 * scale, 120 * scale), Image.Resampling.LANCZOS)
    assert np.abs(smooth[..., :3] - np.asarray(pillow)[window]).mean() < 0.3


def test_a_window_keeps_the_last_bit_of_floats(photo):
    """Eight bits would hide a conv model's cells lying on another grid."""
    image = ArrayImage(photo.astype("f4"))
    with Upscaled(image, dasksr.load_model("general"), Options()).open() as read:
        for start in (122, 124):
            expected = dasksr.upscale(image.array)[start:180, start:180]
            assert np.array_equal(read((), Window(start, start, 180, 180)), expected)


def test_the_detail_of_a_huge_source_is_found_and_all_of_it_is_timed(compare, tmp_path):
    """Ten gigapixels, so that reading all of them would not end."""
    huge = zarr.create_array(tmp_path / "a.zarr", shape=(10**5,) * 2, chunks=(512,) * 2, dtype="u1")
    huge[68_500:69_012, 31_000:31_512] = data.camera()
    page, _ = compare("a.zarr")
    ((left, top, width, height),) = page.regions
    assert 31_000 <= left <= 31_512 - width and 68_500 <= top <= 69_012 - height
    assert page.seconds["general"] > 10
    assert compare("a.zarr", region=(31_100, 68_600, 8, 8))[0].seconds["general"] > 10


def test_only_the_top_of_a_stream_is_decoded(compare, tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "_DECODED_BYTES", 1_500_000)
    tall = np.tile(data.camera(), (24, 2))
    Image.fromarray(tall).save(path := tmp_path / "tall.png", compress_level=0)
    path.write_bytes(path.read_bytes()[:-2_000_000])  # Decoding that far would fail.
    page, _ = compare("tall.png")
    rows = int(re.search(r"first ([\d,]+) rows", " ".join(page.notes))[1].replace(",", ""))
    assert max(top + height for _, top, _, height in page.regions) <= rows < 1500

    tall[:6000] = 0  # Strips can be skipped, so this one is searched from top to bottom.
    tifffile.imwrite(tmp_path / "tall.tif", tall, rowsperstrip=16)
    page, _ = compare("tall.tif")
    assert page.regions[0][1] > 5800 and "rows" not in " ".join(page.notes)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset", "gap"),
    [("u2", 16, 100, 65535), ("i2", 4, -900, -9999), ("f4", 1e-5, 0, np.nan), ("f8", 9, 0, -1e300)],
)
def test_data_is_stretched_alike_on_all_sides(dtype, gain, offset, gap, compare, tmp_path, photo):
    grey = photo[..., 1]
    values = (grey.astype(float) * gain + offset).astype(dtype)
    values[10:30, 20:50] = gap
    nodata = [(42113, "s", 0, str(gap), True)] if gap is not np.nan else []
    tifffile.imwrite(tmp_path / "in.tif", values, extratags=nodata)
    page, (source, *sides) = compare("in.tif")
    valid = source[..., 3] == 255
    assert valid.sum() == grey.size - 600 and not valid[10:30, 20:50].any()
    low, high = np.percentile(grey[valid], (0.1, 99.9))
    expected = ((grey - low) / (high - low)).clip(0, 1) * 255
    assert np.abs(source[..., 0] - expected)[valid].max() <= 1
    assert "stretched" in " ".join(page.notes)
    for side in sides:
        assert np.array_equal(side[..., 3], source[..., 3].repeat(2, 0).repeat(2, 1))
        reduced = side[..., 0].reshape(120, 2, 132, 2).mean(axis=(1, 3))
        assert np.abs(reduced - source[..., 0])[valid].mean() < 3


def test_pictures_keep_their_look(compare, tmp_path, photo):
    alpha = np.linspace(100, 255, 132).astype("u1") * np.ones((120, 1), "u1")
    lab = color.rgb2lab(photo) * (2.55, 1, 1)
    Image.fromarray(np.dstack([photo, alpha])).save(tmp_path / "alpha.png")
    Image.fromarray(photo).convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    tifffile.imwrite(tmp_path / "deep.tif", photo * np.uint16(257))
    tifffile.imwrite(tmp_path / "float.tif", photo / np.float32(255), photometric="rgb")
    tifffile.imwrite(tmp_path / "lab.tif", lab.round().astype(int).astype("u1"), photometric=8)
    dimmed = np.dstack([np.rint(photo * (alpha[..., None] / 255)).astype("u1"), alpha])
    tifffile.imwrite(tmp_path / "alpha.tif", dimmed, extrasamples=["assocalpha"])
    for name in ("alpha.png", "alpha.tif", "cmyk.jpg", "deep.tif", "float.tif", "lab.tif"):
        _, (source, *sides) = compare(name)
        assert np.abs(source[..., :3] - photo).mean() < 1, name
        assert np.all(source[..., 3] == (alpha if "alpha" in name else 255)), name
        for side in sides:
            assert np.allclose(side.mean(axis=(0, 1)), source.mean(axis=(0, 1)), atol=1), name


@pytest.mark.parametrize("orientation", range(1, 9))
def test_crops_are_upright(orientation, compare, tmp_path, photo):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(photo[:20, :30]).save(tmp_path / "in.png", exif=exif)
    with Image.open(tmp_path / "in.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    page, (source, _, ours) = compare("in.png")
    assert np.array_equal(source[..., :3], expected)
    assert ours.shape[0] == 2 * len(expected)

    height, width, _ = expected.shape
    assert f'"size": [{width}, {height}]' in page.path.read_text()
    assert f'"enlarged": [{2 * width}, {2 * height}]' in page.path.read_text()
    facts = describe(str(tmp_path / "in.png"))
    assert (facts["width"], facts["height"]) == (width, height)
    report = dasksr.upscale_file(tmp_path / "in.png", tmp_path / "out.png")
    assert report.dimensions == f"{2 * width} x {2 * height} pixels, 3 channels"


def test_bands_and_frames(compare, tmp_path, photo):
    stack = np.zeros((3, 6, 120, 132), "u1")
    stack[2] = np.moveaxis(np.dstack([photo, 255 - photo]), -1, 0)
    zarr.create_array(tmp_path / "in.zarr", data=stack)
    page, (source, _, ours) = compare("in.zarr", channel_axis=1, bands="6,2,1")
    assert np.array_equal(source[..., :3], np.dstack(stack[2, [5, 1, 0]]))
    assert np.array_equal(ours[..., 0], dasksr.upscale(stack[2, 5]))
    assert '"at frame 2"' in page.path.read_text()
    assert "Of 6 bands, these are shown: 6 in red, 2 in green, 1 in blue." in page.notes
    with pytest.raises(DasksrError, match="numbers from 1 to 6"):
        compare("in.zarr", channel_axis=1, bands="0,7")


def test_labels_are_shown_in_their_palette(compare, tmp_path, photo):
    indexed = Image.fromarray(photo).quantize(5)
    indexed.save(tmp_path / "in.png")
    page, (source, *sides) = compare("in.png", labels=True)
    assert np.array_equal(source, indexed.convert("RGBA"))
    assert all(np.array_equal(side, source.repeat(2, 0).repeat(2, 1)) for side in sides)
    assert "classes" in page.notes[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("pixels", "shown"),
    [
        (np.full((1, 1), 200, "u1"), (200, 200, 200, 255)),
        (np.zeros((2, 700), "u1"), (0, 0, 0, 255)),
        (np.full((40, 30), 7000, "u2"), (128, 128, 128, 255)),
        (np.full((40, 30), np.nan, "f4"), (0, 0, 0, 0)),
    ],
)
def test_tiny_and_blank_images(pixels, shown, compare, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", pixels)
    page, sides = compare("in.tif")
    assert all(np.all(side == shown) for side in sides)
    assert len(page.regions) == 1 and "flat or missing" in page.notes[0]


def test_nothing_is_replaced_unasked(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo).save("a.b.html", "png")
    tifffile.imwrite("large.tif", shape=(3000, 3000), dtype="u1")
    (old := tmp_path / "a.b-compare.html").write_text("someone's work")
    for arguments, options, cause in [
        (["a.b.html"], {}, "already exists"),
        (["a.b.html", "a.b.html"], {"overwrite": True}, "is the source"),
        (["a.b.html", "large.tif"], {"overwrite": True}, "must end in .html"),
        (["large.tif"], {"region": "0,0,2100,2100"}, "up to 2048 x 2048"),
        (["large.tif"], {"region": "2990,0,20,20"}, "reaches outside"),
        (["large.tif"], {"models": []}, "no models"),
    ]:
        with pytest.raises(DasksrError, match=cause):
            dasksr.compare(*arguments, **options)
    assert old.read_text() == "someone's work" and len(list(tmp_path.iterdir())) == 3
    assert dasksr.compare("a.b.html", overwrite=True).path.samefile(old)


def test_times_in_words():
    words = [time_in_words(seconds) for seconds in (0.2, 1.26, 100, 150, 40_000, 10**6)]
    ends = ["1 s", "1.3 s", "100 s", "2.5 min", "11 h", "12 days"]
    assert [text.split(" ", 1)[1] for text in words] == ends


@pytest.mark.slow
def test_the_page_in_a_browser(browser, cli, tmp_path):
    Image.fromarray(data.astronaut()[:256]).save(tmp_path / NAME)
    dasksr.load_model("sparse").save(tmp_path / (odd := "<!--<script><img src=x>.zarr"))
    result = cli("compare", NAME, "--model", "general", "--model", odd)
    assert result.stdout.startswith("Wrote <b>[red]x-compare.html: 2 crops at x2"), result.stderr
    sides = read_crops(path := tmp_path / "<b>[red]x-compare.html")

    page, requests, faults = browser.new_page(viewport={"width": 1200, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))  # A blocked request too.
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator(".name")).to_have_text(["general", odd])
    expect(page.locator(".time")).to_have_text([re.compile(r"\d s$")] * 2)
    assert page.title().startswith(NAME) and page.locator("b, h1 *, .name *").count() == 0

    def assert_shows(crop, left, right, split):
        """The screen holds those very pixels, on a band that avoids the labels and the knob."""
        page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
        box, view = (page.locator(s).bounding_box() for s in ("#left img", "#view"))
        shot = page.screenshot(clip=box | {"y": box["y"] + 100, "height": 100})
        seen, edge = np.asarray(Image.open(io.BytesIO(shot)))[..., :3], view["x"] - box["x"]
        line = round(edge + split * view["width"])
        for side, columns in ((left, np.s_[: line - 3]), (right, np.s_[line + 3 :])):
            assert np.array_equal(seen[:, columns], sides[crop][side][100:200, columns, :3])

    expect(zoom := page.locator("#zoom")).to_have_text("200%")
    page.get_by_role("button", name="Fit").click()
    assert_shows(0, 1, 2, 0.5)
    view, slider = page.locator("#view").bounding_box(), page.get_by_role("slider")
    slider.drag_to(page.locator("#view"), target_position={"x": 0.3 * view["width"], "y": 300})
    expect(slider).to_have_attribute("aria-valuenow", "30")
    assert_shows(0, 1, 2, 0.3)
    slider.press("ArrowRight")
    expect(slider).to_have_attribute("aria-valuenow", "32")
    slider.press("ArrowLeft")

    page.locator("#models button").nth(1).click()
    page.get_by_alt_text("Crop 2").click()
    expect(zoom).to_have_text("200%")
    page.get_by_label("Zoom out").click()
    assert_shows(1, 1, 3, 0.3)
    page.locator("#against").select_option(label="general")
    expect(page.locator(".tag")).to_have_text(["general", odd])
    assert_shows(1, 2, 3, 0.3)

    page.get_by_label("Zoom in").click()
    page.mouse.move(900, 400)
    page.mouse.wheel(0, -100)
    expect(zoom).to_have_text("400%")
    before = page.locator("#left img").bounding_box()
    page.mouse.down()
    page.mouse.move(860, 430)
    page.mouse.up()
    moved = before | {"x": before["x"] - 40, "y": before["y"] + 30, "width": 2048}
    assert [page.locator(f"#{s} img").bounding_box() for s in ("left", "right")] == [moved] * 2
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not faults

    page.locator("#view").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowUp"):
        page.keyboard.press(key)
    moved |= {"x": moved["x"] - 120, "y": moved["y"] + 60}
    assert page.locator("#left img").bounding_box() == moved
    expect(slider).to_have_attribute("aria-valuenow", "30")
    for key, shown in (("+", "800%"), ("-", "400%"), ("0", "100%")):
        page.keyboard.press(key)
        expect(zoom).to_have_text(shown)

    (other := tmp_path / "other.html").write_text("elsewhere")
    page.goto(other.as_uri())
    page.go_back()
    expect(page.locator("#right img")).to_be_visible()
    expect(page.locator("#against :checked")).to_have_text(page.inner_text("#left .tag"))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(360, 640), (667, 375)])
def test_the_page_on_a_phone(width, height, browser, tmp_path):
    Image.fromarray(data.astronaut()[:256, :256]).save(tmp_path / "in.png")
    models = ["general", "fast", "clean"]
    path = dasksr.compare(tmp_path / "in.png", tmp_path / "page.html", models).path
    screen = {"width": width, "height": height}
    page = browser.new_page(viewport=screen, is_mobile=True, has_touch=True)
    page.goto(path.as_uri())
    for part in page.locator("#models button, header button, #against, #view").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    page.locator("#models button").last.tap()
    expect(page.locator("#right .tag")).to_have_text("clean")
    page.screenshot(path=tmp_path / "phone.png")

    fingers, view = page.context.new_cdp_session(page), page.locator("#view").bounding_box()
    x, y = round(view["x"] + view["width"] / 2), round(view["y"] + view["height"] / 2)

    def touch(before, after):
        """Fingers start at these distances right of the middle, and slide to the others."""
        for kind, offsets in (("Start", before), ("Move", after), ("End", ())):
            points = [{"id": n, "x": x + dx, "y": y} for n, dx in enumerate(offsets)]
            event = {"type": f"touch{kind}", "touchPoints": points}
            fingers.send("Input.dispatchTouchEvent", event)
        return page.locator("#left img").bounding_box()

    first = page.locator("#left img").bounding_box()
    pinched = touch((-40, 40), (-120, 120))
    assert pinched["width"] == pytest.approx(3 * first["width"], abs=1)
    assert pinched["x"] + pinched["width"] / 2 == pytest.approx(x, abs=2)
    assert touch((60,), (110,))["x"] == pytest.approx(pinched["x"] + 50, abs=1)
    touch((0,), (-view["width"] / 4,))
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "25")


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_rgb_profile_goes_to_the_browser(mode, compare, tmp_path, photo):
    p3 = pyvips.Image.new_from_array(photo, interpretation="srgb").icc_transform("p3")
    profile = p3.get("icc-profile-data")
    Image.fromarray(photo).convert(mode).save(tmp_path / "in.tif", icc_profile=profile)
    page, _ = compare("in.tif")
    pngs = re.findall(r"image/png;base64,([^\"]+)", page.path.read_text())
    found = {Image.open(io.BytesIO(base64.b64decode(png))).info.get("icc_profile") for png in pngs}
    assert found == {profile if mode == "RGB" else None}
    assert any("approximate" in note for note in page.notes) == (mode == "L")
