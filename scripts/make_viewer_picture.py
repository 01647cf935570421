"""A screenshot of ``dasksr view`` for the README, on NASA's portrait of Eileen Collins.

The photograph ships with scikit-image, and is in the public domain. It is enlarged as it is.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import imagecodecs
from playwright.sync_api import expect, sync_playwright
from skimage.data import astronaut

import dasksr

#: The output's pixel in the middle, and the zoom.
PLACE = "#680,1540,1"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/viewer.webp"))
    out = parser.parse_args().out
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        imagecodecs.imwrite(source := Path(folder) / "astronaut.png", astronaut())
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": 900, "height": 480})
        with dasksr.view(source, 4, "best") as viewer:
            page.goto(viewer.url + PLACE)
            expect(page.locator("#ruler")).to_be_visible(timeout=60_000)
            expect(page.locator("main")).to_have_attribute("aria-busy", "false", timeout=60_000)
            page.mouse.move(600, 300)
            expect(page.locator("#point")).to_be_visible()
            pixels = imagecodecs.png_decode(page.screenshot())
    out.write_bytes(imagecodecs.webp_encode(pixels, level=95, lossless=False))
    print(f"{out}: {out.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
