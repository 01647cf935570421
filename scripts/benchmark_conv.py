"""The conv models: their quality, their cost beside FSRCNN, and whole commands beside Lanczos.

``--parts`` picks among quality, cost, files and start_up.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from common import (
    fsrcnn,
    one_core,
    parse_arguments,
    print_table,
    psnrs,
    race,
    read_lumas,
    read_pixels,
    run_command,
)
from PIL import Image

import dasksr
from dasksr.models import BUILTIN_SCALES, CONV_NAMES

#: Each peer is a program of its own, from `sys.argv[1]` to `sys.argv[2]`, at deflate level 1.
VIPS = """import sys, pyvips
image = pyvips.Image.new_from_file(sys.argv[1]).resize(2, kernel="lanczos3")
image.tiffsave(sys.argv[2], tile=True, tile_width=256, tile_height=256, compression="deflate",
    level=1)"""
GDAL = """import sys, rasterio.shutil
rasterio.shutil.copy(f"vrt://{sys.argv[1]}?outsize=200%,200%&r=lanczos", sys.argv[2], "GTiff",
    tiled=True, compress="deflate", predictor=2, zlevel=1, num_threads="all_cpus")"""
PEERS = {"libvips": VIPS, "GDAL": GDAL}


def quality(arguments):
    def row(name, scale):
        sets = [arguments.data / folder for folder in ("set5", "set14", "b100")]
        model, contender = ("fast", "lanczos") if name == "Lanczos" else (name, "model")
        return [
            f"x{scale}",
            name,
            *(np.mean(psnrs(s, model, contender, scale=scale)) for s in sets),
        ]

    rows = (row(name, scale) for scale in BUILTIN_SCALES for name in ("Lanczos", *CONV_NAMES))
    print_table("Standard protocol, dB", ["Scale", "Model", "Set5", "Set14", "B100"], rows)


def mosaic(photographs, side):
    """Squares of 512 pixels, each from the next photograph, turned so that neighbours differ."""
    squares = [p[:512, :512] for p in photographs if min(p.shape[:2]) >= 512]
    count = side // 512
    turned = [np.rot90(squares[n % len(squares)], n // len(squares)) for n in range(count**2)]
    return np.vstack([np.hstack(turned[row * count : (row + 1) * count]) for row in range(count)])


def cost(arguments):
    photograph = mosaic([*read_lumas(arguments.data / "train-open").values()], 1024)
    # FSRCNN branches on each value's sign, so it is slower on noise. dasksr's time is the same.
    noise = np.random.default_rng(0).integers(0, 256, photograph.shape, np.uint8)
    rows = []
    with one_core():
        for scale in BUILTIN_SCALES:
            peer = fsrcnn(arguments.data.parent / "peers" / f"fsrcnn-x{scale}.onnx")
            contenders = {
                n: partial(dasksr.upscale, photograph, scale, n, workers=1) for n in CONV_NAMES
            }
            contenders["FSRCNN"] = partial(peer, photograph / np.float32(255))
            contenders["noise"] = partial(peer, noise / np.float32(255))
            seconds, _ = race(contenders, rounds=5)
            times = [round(seconds[n] / photograph.size * 1e9) for n in ("clean", "FSRCNN")]
            ratios = [seconds[name] / seconds["FSRCNN"] for name in CONV_NAMES]
            rows.append([f"x{scale}", *times, *ratios, seconds["clean"] / seconds["noise"]])
    header = ["Scale", "clean, ns", "FSRCNN, ns", *CONV_NAMES, "clean, against FSRCNN on noise"]
    print_table("Cost on one core, per input pixel and as a share of FSRCNN's", header, rows)


def files(arguments):
    photographs = [
        read_pixels(p)[..., :3] for p in sorted((arguments.data / "train-open").iterdir())
    ]
    with tempfile.TemporaryDirectory() as folder:
        source, image = Path(folder, "in.tif"), mosaic(photographs, arguments.side)
        tifffile.imwrite(source, image, tile=(256, 256), compression="zlib", predictor=True)

        def size_after(run):
            run(target := Path(folder, "out.tif"))
            size = target.stat().st_size
            target.unlink()
            return size / 1e6

        def python(*command):
            subprocess.run([sys.executable, *command], check=True, capture_output=True)

        ours = "-m", "dasksr", "upscale", "--model"
        runs = {name: partial(python, *ours, name, source) for name in ("general", "fast")}
        runs |= {name: partial(python, "-c", program, source) for name, program in PEERS.items()}
        contenders = {name: partial(size_after, run) for name, run in runs.items()}
        seconds, sizes = race(contenders, arguments.rounds)
    best = "GDAL"  # libvips' files are far larger.
    rows = [
        [name, seconds[name], seconds[best] / seconds[name], round(size), size / sizes[best]]
        for name, size in sizes.items()
    ]
    header = ["Program", "Seconds", f"Speed, to {best}", "MB", f"Size, to {best}"]
    print_table(
        f"{arguments.side} x {arguments.side} RGB to a x2 TIFF, whole processes", header, rows
    )


def start_up(arguments):
    picture = next((arguments.data / "domains" / "aerial").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.jpg"), Path(folder, "out.jpg")
        Image.fromarray(read_pixels(picture)[:1000, :1000, :3]).save(source, quality=90)
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        run = partial(run_command, "upscale", source, target, "--overwrite", env=environment)
        times = [race({"run": run}, rounds)[0]["run"] for rounds in (1, 3)]
    print_table(
        "A 1 MP JPEG from the shell, seconds", ["First run, which compiles", "Later"], [times]
    )


if __name__ == "__main__":
    every = "quality,cost,start_up,files"
    parsed = parse_arguments(__doc__, parts=every, side=8192, rounds=5)
    for part in parsed.parts.split(","):
        globals()[part](parsed)
