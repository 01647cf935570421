"""How soon ``dasksr view`` shows a tiled pyramid in Chromium, and how much memory it takes.

The source is an RGB photograph, repeated, in deflate tiles. A gigapixel takes 3 GB in TMPDIR.
The browser is already open when the command starts, and shares the cores with the server.
"""

import argparse
import http.client
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import imagecodecs
import numpy as np
import psutil
import tifffile
from playwright.sync_api import sync_playwright
from skimage.data import astronaut

SCALE, STORED_TILE, WIDTH, HEIGHT = 4, 256, 1920, 1080
#: It answers with the milliseconds until a view is whole and its frame has been drawn.
UNTIL_WHOLE = """(place) => new Promise((resolve) => {
  const start = performance.now(), main = document.querySelector("main");
  const check = () => main.ariaBusy === "false"
    ? resolve(performance.now() - start) : requestAnimationFrame(check);
  if (!place) return check();
  addEventListener("hashchange", check, { once: true });
  location.hash = place;
})"""


def write_pyramid(path, side):
    """Each level repeats at most four tiles, which are compressed once."""
    levels = math.ceil(math.log2(side / STORED_TILE)) + 1
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(levels):
            step, length = 2**level, -(-side // 2**level)
            pattern = np.tile(astronaut()[::step, ::step], (step, step, 1))[:512, :512]
            halves = (slice(STORED_TILE), slice(STORED_TILE, None))
            encoded = [
                imagecodecs.zlib_encode(pattern[at].copy()) for at in product(halves, halves)
            ]
            places = product(range(-(-length // STORED_TILE)), repeat=2)
            file.write(
                (encoded[row % 2 * 2 + column % 2] for row, column in places),
                shape=(length, length, 3),
                dtype="uint8",
                tile=(STORED_TILE, STORED_TILE),
                compression="zlib",
                subifds=None if level else levels - 1,
                subfiletype=min(level, 1),
                metadata=None,
            )


@contextmanager
def serving(source):
    command = [sys.executable, "-m", "dasksr", "view", source, "--scale", str(SCALE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield psutil.Process(server.pid), server.stdout.readline().strip()
        finally:
            server.terminate()


def fetch(url, path):
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request("GET", address.path + path)
        response = connection.getresponse()
        if response.read() and response.status != 200:
            raise RuntimeError(f"{path}: status {response.status}")


def memory_after(server, url, side, count, random):
    """The most that is resident after any of these tiles: of both sides, and of four levels."""

    def resident_after(path):
        fetch(url, path)
        return server.memory_info().rss

    paths = []
    for level in random.choice([0, 0, 0, 1, 2, 3], count).tolist():
        column, row = random.integers(-(-side * SCALE // (512 << level)), size=2)
        paths.append(f"tiles/{random.integers(2)}/{level}/{column}_{row}.png")
    with ThreadPoolExecutor(5) as pool:
        return max(pool.map(resident_after, paths))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32_768, help="of the source, in pixels")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--jumps", type=int, default=20)
    parser.add_argument("--tiles", type=int, default=2000)
    arguments = parser.parse_args()
    side, random = arguments.side, np.random.default_rng(0)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_pyramid(source := Path(folder) / "source.tif", side)
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        with serving(source) as (_, url):  # The first run after an install compiles the kernels.
            fetch(url, "tiles/0/1/0_0.png"), fetch(url, "tiles/1/1/0_0.png")
            page.goto(url)
            page.evaluate(UNTIL_WHOLE)
            header = page.locator("header").bounding_box()["height"]
            page.set_viewport_size({"width": WIDTH, "height": HEIGHT + round(header)})

        starts = []
        for _ in range(arguments.starts):
            page.goto("about:blank")
            start = time.perf_counter()
            with serving(source) as (_, url):
                page.goto(url)
                page.evaluate(UNTIL_WHOLE)
                starts.append(time.perf_counter() - start)
        with serving(source) as (server, url):
            page.goto(url)
            page.evaluate(UNTIL_WHOLE)
            jumps = []
            for x, y in random.integers(WIDTH, side * SCALE - WIDTH, (arguments.jumps, 2)):
                time.sleep(1)  # A look at the view before.
                jumps.append(page.evaluate(UNTIL_WHOLE, f"#{x},{y},1") / 1000)
            if page.locator("#fault").is_visible():
                raise RuntimeError(page.locator("#fault").inner_text())
            most = memory_after(server, url, side, arguments.tiles, random)

    print(
        f"{side:,} x {side:,} RGB at x{SCALE}, Lanczos against general, {psutil.cpu_count()} cores"
    )
    for name, seconds in (("First picture", starts), (f"{WIDTH} x {HEIGHT} after a jump", jumps)):
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    print(f"Most memory over {arguments.tiles:,} random tiles: {most / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
