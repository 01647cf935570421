"""The page of ``dasksr view`` in Chromium, on a desktop's screen and on a phone's."""

import re
import shlex
import shutil
import time

import numpy as np
import pytest
import tifffile
from conftest import textured
from PIL import Image
from skimage import data
from viewing import decode

import dasksr
from dasksr.viewer.overview import Scan

pytestmark = pytest.mark.slow
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

DESKTOP = {"viewport": {"width": 1200, "height": 700}}
PHONE = {"viewport": {"width": 360, "height": 640}, "device_scale_factor": 2}
PHONE |= {"is_mobile": True, "has_touch": True}
NAME = "<b>x.png"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


class Screen:
    def __init__(self, browser, url, device, ending=""):
        self.context = browser.new_context(
            permissions=["clipboard-read", "clipboard-write"], **device
        )
        self.page = page = self.context.new_page()
        self.url, self.density, self.has_touch = (
            url,
            device.get("device_scale_factor", 1),
            device is PHONE,
        )
        self.requests, self.faults, self._last = [], [], url
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda message: self.faults.append(message.text))
        page.goto(url + ending)
        self.box = page.locator("main").bounding_box()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()

    def settle(self):
        self.page.wait_for_timeout(200)
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def place(self):
        """X, Y and the zoom, which the address gets at the end of a movement."""
        self.page.wait_for_url(lambda url: url != self._last)
        self.settle()
        self._last = self.page.url
        return np.array(self._last.partition("#")[2].split(","), float)

    def jump(self, left, top):
        """To 100%, with this pixel in the corner."""
        x, y = (self.box[side] * self.density / 2 for side in ("width", "height"))
        self.page.evaluate(f"location.hash = '#{left + x},{top + y},1'")
        self.settle()

    def drag(self, *fingers):
        """Each goes from one point to another."""
        steps = np.array([np.linspace(start, end, 6) for start, end in fingers]).swapaxes(0, 1)
        if not self.has_touch:
            self.page.mouse.move(*steps[0, 0])
            self.page.mouse.down()
            self.page.mouse.move(*steps[-1, 0], steps=5)
            return self.page.mouse.up()
        session = self.context.new_cdp_session(self.page)
        for kind, points in (("Start", steps[0]), *(("Move", s) for s in steps[1:]), ("End", [])):
            self.page.wait_for_timeout(200 * (kind == "End"))  # Or it would be a flick.
            touches = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(points)]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
            )

    def assert_shows(self, left, right, split, most=0):
        """From their corners on, in the rows above the labels."""
        self.settle()
        shot = decode(self.page.screenshot(clip=self.box))[..., :3].astype(int)
        rows, width = slice(11 * self.density), shot.shape[1]
        line = round(split * width)
        for pixels, columns in ((left, np.s_[: line - 4]), (right, np.s_[line + 4 : width])):
            assert np.abs(shot[rows, columns] - pixels[rows, columns]).max() <= most


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_moving_comparing_and_copying(device, browser, tmp_path):
    source = np.tile(data.astronaut(), (2, 2, 1))[:700]
    Image.fromarray(source).save(tmp_path / NAME)
    smooth, sharp = (dasksr.upscale(source, 4, model) for model in ("lanczos", "general"))
    with dasksr.view(tmp_path / NAME, 4) as viewer, Screen(browser, viewer.url, device) as screen:
        page, width, middle = (
            screen.page,
            screen.box["width"],
            screen.box["y"] + screen.box["height"] / 2,
        )
        screen.settle()
        expect(page.locator("h1")).to_have_text(NAME)
        assert page.title().startswith(NAME) and page.locator("b").count() == 0
        expect(page.locator("#size")).to_contain_text("1,024 \u00d7 700 \u2192 4,096 \u00d7 2,800")
        expect(page.locator("#hint")).to_be_visible()
        for control in page.locator("button:visible, select:visible").all():
            box = control.bounding_box()
            assert 0 <= box["x"] <= width - box["width"]

        screen.requests.clear()
        screen.jump(700, 480)
        screen.assert_shows(smooth[480:, 700:], sharp[480:, 700:], 0.5)
        asked = [url.split("tiles/")[1].split(".")[0] for url in screen.requests if "tiles/" in url]
        line = int(700 + width * screen.density / 2) // 512
        for side, level, name in (path.split("/") for path in asked):
            column = int(name.split("_")[0])  # No other level, and nothing that is hidden.
            assert level == "0" and (column <= line if side == "1" else column >= line)
        screen.drag([(width / 2, middle), (width / 4, middle)])
        screen.assert_shows(smooth[480:, 700:], sharp[480:, 700:], 0.25)
        page.get_by_role("slider").press("ArrowRight")
        page.get_by_label("Left side").select_option("general")
        page.get_by_label("Right side").select_option("Lanczos")
        screen.assert_shows(sharp[480:, 700:], smooth[480:, 700:], 0.3)

        (page.touchscreen.tap if screen.has_touch else page.mouse.move)(40, screen.box["y"] + 200)
        x, y = 700 + 40 * screen.density, 480 + 200 * screen.density
        expect(page.locator("#point")).to_have_text(
            f"x {x // 4} y {y // 4} {' '.join(map(str, sharp[y, x]))}"
        )
        length = int(page.locator("#ruler").inner_text().removesuffix(" source px"))
        bar = page.locator("#ruler div").bounding_box()["width"]
        assert bar * screen.density == pytest.approx(4 * length)

        page.get_by_role("button", name="Copy command").click()
        expect(page.locator("dialog h2")).to_have_text("Copied to the clipboard")
        words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
        size = (-int(-screen.box[side] * screen.density // 4) for side in ("width", "height"))
        assert words[:3] == ["dasksr", "upscale", str(tmp_path / NAME)]
        assert words[4:] == ["--scale", "4", "--region", "175,120,{},{}".format(*size)]
        page.get_by_role("button", name="Close").click()

        screen.place()
        screen.drag([(300, 250), (200, 200)])
        before = screen.place()
        centre = np.array([screen.box["width"], screen.box["height"]]) / 2
        assert np.allclose(
            before[:2], np.add(centre, (100, 50)) * screen.density + np.array([700, 480]), atol=2
        )
        if screen.has_touch:
            screen.drag([(200, 220), (150, 220)], [(250, 220), (300, 220)])
            assert screen.place()[2] == pytest.approx(3, 0.2)
        else:
            page.mouse.wheel(0, -100)
            assert (zoomed := screen.place())[2] > 1.2
            page.keyboard.press("ArrowDown")
            assert (moved := screen.place())[1] > zoomed[1]
            page.keyboard.press("-")
            assert screen.place()[2] < moved[2]
            page.keyboard.press("1")
            assert screen.place()[2] == 1
        page.get_by_role("button", name="Fit").click()
        assert np.array_equal(screen.place()[:2], (2048, 1400))
        assert not screen.faults
        assert all(url.startswith(viewer.url) for url in screen.requests)


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_bands_plane_and_stretch(device, browser, tmp_path):
    stack = textured((3, 4, 400, 500), 1000, 2000).astype(np.uint16)
    tifffile.imwrite(path := tmp_path / "in.ome.tif", stack, metadata={"axes": "ZCYX"})
    full = dasksr.open(path, 4)
    with dasksr.view(path, 4) as viewer, Screen(browser, viewer.url, device) as screen:
        page = screen.page
        screen.settle()
        screen.jump(100, 100)
        page.get_by_label("Left side").select_option("general")
        page.get_by_role("button", name="Display").click()

        def assert_shows(plane, bands):
            screen.settle()
            ends = [e.input_value() for e in page.locator("#bands input:visible").all()]
            low, high = np.array(ends, float).reshape(-1, 2).T
            values = np.dstack([full[plane, band, 100:300, 100:] for band in bands])
            expected = ((values - low) / (high - low) * 255).clip(0, 255)
            screen.assert_shows(expected, expected, 0.5, 0.51)
            return low, high

        assert np.allclose(assert_shows(1, [0, 1, 2]), [[1000], [2000]], atol=20)
        page.get_by_label("Band 1", exact=True).select_option("4")
        assert_shows(1, [3, 1, 2])
        page.get_by_label("High end of band 2").fill("1500")
        page.keyboard.press("Enter")
        page.locator("#planes input").fill("2")
        assert assert_shows(2, [3, 1, 2])[1][1] == 1500
        page.get_by_role("button", name="Stretch to this view").click()
        assert assert_shows(2, [3, 1, 2])[1][1] > 1950
        assert not screen.faults


def test_a_stretch_follows_the_reading(browser, tmp_path, monkeypatch):
    ramp = np.linspace(0, 4000, 4096).astype(np.uint16)[:, None].repeat(1024, axis=1)
    Image.fromarray(ramp).save(path := tmp_path / "in.png")
    slow_down(monkeypatch, 0.15)
    with (
        dasksr.view(path, 1, labels=False) as viewer,
        Screen(browser, viewer.url, DESKTOP) as screen,
    ):
        high = screen.page.get_by_label("High end of band 1")
        assert float(high.input_value()) < 3000
        expect(high).to_have_value(re.compile(r"^39\d\d"))


def slow_down(monkeypatch, seconds):
    """For each block of a scan, as a huge file would."""
    reduce = Scan._reduce
    monkeypatch.setattr(Scan, "_reduce", lambda *given: (time.sleep(seconds), reduce(*given)))


def test_progress_and_damage_are_shown(browser, tmp_path, monkeypatch):
    pixels = np.tile(data.camera().clip(99), (8, 8))
    Image.fromarray(pixels).save(path := tmp_path / "in.png", compress_level=1)
    path.write_bytes((whole := path.read_bytes())[: -(10**5)] + bytes(10**5 - 12) + whole[-12:])
    slow_down(monkeypatch, 0.4)

    def rows_shown(screen):
        return (decode(screen.page.screenshot(clip=screen.box))[:, 400, 0] >= 99).mean()

    with (
        dasksr.view(path, 1, labels=False) as viewer,
        Screen(browser, viewer.url, DESKTOP) as screen,
    ):
        expect(screen.page.locator("#reading")).to_contain_text("Reading the file")
        expect(screen.page.locator("#reading")).to_be_visible()
        early = rows_shown(screen)
        expect(screen.page.get_by_role("alert")).to_contain_text("in.png: damaged or truncated PNG")
        screen.settle()
        assert 0 < early < 0.6 < rows_shown(screen) < 1
        expect(screen.page.locator("#reading")).to_be_hidden()
        expect(screen.page.get_by_role("slider")).to_be_hidden()
