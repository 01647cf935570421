"""Run every block of the manual's three guides in an empty folder, and draw their pictures.

Each picture is cut from the files that its guide has just made. The guides credit the sources.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

import imagecodecs
import numpy as np
import tifffile
import zarr
from make_readme_picture import GAP, labelled
from matplotlib.colors import LightSource
from PIL import Image

DOCS = Path(__file__).parents[1] / "docs"
#: The side of a panel, in pixels.
SIDE = 288


def follow(guide, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    where = {"cwd": folder, "env": os.environ | {"PATH": path}}
    page = (DOCS / f"{guide}.md").read_text("utf-8")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True, **where)
            continue
        for line in code.splitlines():
            print("$", line, flush=True)
            if line.startswith("dasksr view"):
                visit(shlex.split(line), where)
            else:
                subprocess.run(shlex.split(line), check=True, **where)


def visit(command, where):
    """The viewer serves until it is ended."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **where) as viewer:
        try:
            with urlopen(viewer.stdout.readline().strip()) as answer:
                assert b"<title>" in answer.read()
        finally:
            viewer.send_signal(signal.SIGTERM)


def lanczos(pixels, scale):
    """Pillow's, as an independent reference."""
    size = pixels.shape[1] * scale, pixels.shape[0] * scale
    bands = np.moveaxis(np.atleast_3d(pixels).astype("f4"), 2, 0)
    large = [Image.fromarray(band).resize(size, Image.Resampling.LANCZOS) for band in bands]
    return np.dstack(large).squeeze()


def row(small, large, top, left, title, show=np.asarray, zoom=1):
    """Three panels, whose corner is at ``top`` and ``left`` of the input."""
    scale = round(large.shape[1] / small.shape[1])
    smooth = show(lanczos(small, scale))
    sides = {"Input": show(small).repeat(scale, 0).repeat(scale, 1), "Lanczos": smooth}
    panels = []
    for name, pixels in (sides | {title: show(large)}).items():
        crop = pixels[top * scale :, left * scale :][: SIDE // zoom, : SIDE // zoom]
        rgb = np.broadcast_to(np.atleast_3d(crop), (*crop.shape[:2], 3)).clip(0, 255).astype("u1")
        panels += [labelled(rgb.repeat(zoom, 0).repeat(zoom, 1), name), white(SIDE, GAP)]
    return np.hstack(panels[:-1])


def white(height, width):
    return np.full((height, width, 3), 255, np.uint8)


def satellite(folder):
    def shaded(heights):
        metres = 90 * 344 / len(heights)
        return 255 * LightSource(315, 45).hillshade(heights, dx=metres, dy=metres)

    terrain, fine, colour, sharp = (
        tifffile.imread(folder / f"{name}.tif") for name in ("terrain", "whole", "colour", "sharp")
    )
    return (
        row(terrain, fine, 150, 150, "dasksr", shaded, zoom=2),
        row(colour, sharp, 130, 90, "dasksr --guide"),
    )


def microscopy(folder):
    cell, fine, slide = (
        tifffile.imread(folder / f"{name}.tif") for name in ("cell.ome", "fine.ome", "slide")
    )
    large = np.moveaxis(zarr.open_group(folder / "slide.ome.zarr")["0"][...].squeeze(), 0, 2)
    return (
        row(cell, fine, 100, 118, "dasksr", lambda pixels: pixels / 16, zoom=2),
        row(slide, large, 400, 60, "dasksr"),
    )


def photographs(folder):
    names = "rocket.jpg", "print.jpg", "scans/box-1/coins.png", "large/box-1/coins.png"
    rocket, printed, coins, large = (np.asarray(Image.open(folder / name)) for name in names)
    return row(rocket, printed, 300, 150, "dasksr"), row(coins, large, 150, 310, "dasksr")


GUIDES = {draw.__name__: draw for draw in (satellite, microscopy, photographs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guides", nargs="*", default=list(GUIDES))
    parser.add_argument("--out", type=Path, default=DOCS, help="the folder for the pictures")
    arguments = parser.parse_args()
    for guide in arguments.guides:
        with tempfile.TemporaryDirectory() as folder:
            follow(guide, folder)
            upper, lower = GUIDES[guide](Path(folder))
        picture = np.vstack([upper, white(GAP, upper.shape[1]), lower])
        # Lossless, so that no codec adds to a side or takes from it.
        encoded = imagecodecs.webp_encode(picture, lossless=True)
        (arguments.out / f"{guide}.webp").write_bytes(encoded)


if __name__ == "__main__":
    main()
