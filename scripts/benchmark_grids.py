"""Fractional scales, depth and mosaics: quality, speed and memory.

``--part`` is quality, depth, speed, stack or mosaic. ``--volume`` names a real volume as a .npy.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from benchmark_against import mosaic
from common import parse_arguments, print_table, race, read_lumas, run_command
from PIL import Image
from scipy import ndimage

import dasksr
from dasksr.core.options import Options
from dasksr.imaging.metrics import psnr
from dasksr.stages.mosaic import Mosaic

GDAL = """import sys, rasterio.shutil
source = f"vrt://{sys.argv[1]}?outsize={sys.argv[3]}%,{sys.argv[3]}%&r=lanczos"
rasterio.shutil.copy(source, sys.argv[2], "GTiff", tiled=True, compress="deflate", zlevel=1,
    predictor=2, num_threads="all_cpus")"""


def lead(sharp, scale):
    """Over Lanczos, in dB, after a bicubic reduction that is rounded to 8 bits."""
    size = np.round(np.divide(sharp.shape, scale)).astype(int)[::-1].tolist()
    small = np.asarray(Image.fromarray(sharp).resize(size, Image.BICUBIC))
    inner = (slice(border := int(np.ceil(np.max(scale))), -border),) * 2
    plain = np.asarray(Image.fromarray(small).resize(sharp.shape[::-1], Image.LANCZOS))
    ours = dasksr.upscale(small, size=sharp.shape[::-1])
    return psnr(sharp[inner], ours[inner]) - psnr(sharp[inner], plain[inner])


def quality(arguments, _folder):
    images, rows = read_lumas(arguments.data / "set14").values(), []
    for scale, step in [(1.1, 11), (1.5, 3), (2.5, 5), (5, 5), (7, 7), (10, 10), ((2, 3), 6)]:
        crops = (i[: i.shape[0] // step * step, : i.shape[1] // step * step] for i in images)
        rows.append([str(scale), np.mean([lead(crop, scale) for crop in crops])])
    print_table("The lead of general over Lanczos on Set14, in dB", ["Scale", "Lead"], rows)


def cells():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(96, 96, 96)), 4)
    bodies = (field > field.std()) * 120 + (np.abs(field + field.std()) < field.std() / 5) * 200
    return ndimage.gaussian_filter(bodies.astype("f4"), 0.8) + 10


def depth(arguments, _folder):
    volumes = {"Synthetic cells and membranes": cells()}
    if arguments.volume:
        volumes[Path(arguments.volume).stem] = np.load(arguments.volume).astype("f4")
    rows = []
    for name, volume in volumes.items():
        truth = volume[: len(volume) // 3 * 3]
        samplings = {"Mean of 3": truth.reshape(-1, 3, *truth.shape[1:]).mean(axis=1)}
        for sigma in (1, 1.5):
            samplings[f"Gaussian {sigma}"] = ndimage.gaussian_filter1d(truth, sigma, axis=0)[1::3]
        for blur, coarse in samplings.items():
            cubic = ndimage.zoom(coarse, (3, 1, 1), grid_mode=True, mode="reflect")
            results = (dasksr.upscale(coarse, (3, 1, 1), model) for model in ("lanczos", "general"))
            rows.append([name, blur, *(psnr(truth, r) - psnr(truth, cubic) for r in results)])
    header = ["Volume", "Blur along z", "lanczos", "general"]
    print_table("The lead over cubic splines along z, in dB", header, rows)


def speed(arguments, folder):
    image = mosaic(arguments.data / "train-open", 4096)
    tifffile.imwrite(source := folder / "in.tif", image, tile=(256, 256), compression="zlib")
    ours = [sys.executable, "-m", "dasksr", "upscale", source, folder / "a.tif", "--overwrite"]
    rows = []
    for scale, whole in ((1.5, 2), (2.5, 3)):
        commands = [[*ours, "--scale", str(each)] for each in (scale, whole)]
        commands.append(
            [
                sys.executable,
                "-W",
                "ignore",
                "-c",
                GDAL,
                source,
                folder / "b.tif",
                f"{100 * scale:g}",
            ]
        )
        runs = (partial(subprocess.run, each, check=True, capture_output=True) for each in commands)
        own, next_whole, gdal = race(dict(enumerate(runs)))[0].values()
        rows.append([str(scale), own, next_whole, own / next_whole, gdal])
    header = ["Scale", "general", "At the next whole scale", "Ratio", "GDAL's Lanczos, level 1"]
    print_table("Seconds for 4096 x 4096 RGB, from TIFF to TIFF", header, rows)


def stack(arguments, folder):
    plane = np.tile(read_lumas(arguments.data / "set5")["Baby"], (4, 4)) * np.uint16(16)
    planes = (np.roll(plane, z, axis=1) for z in range(256))
    said = {"shape": (256, 2048, 2048), "dtype": "u2", "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(folder / "in.tif", planes, compression="zstd", **said)
    options = "--scale", "3,1,1", "--model", arguments.model
    row = run_command("upscale", folder / "in.tif", folder / "out.ome.zarr", *options)
    print_table("A 2048 x 2048 x 256 stack at x3 along z", ["Seconds", "Peak MB"], [row])


def tiles(_arguments, folder):
    pixels = np.random.default_rng(0).integers(0, 900, (1, 32, 32), "i2")
    for row, column in np.ndindex(100, 100):
        place = {
            "crs": "EPSG:32610",
            "transform": rasterio.Affine(1, 0, 32 * column, 0, -1, 32 * row + 32),
        }
        with rasterio.open(
            folder / f"{row}-{column}.tif", "w", "GTiff", 32, 32, 1, dtype="int16", **place
        ) as file:
            file.write(pixels)
    start = time.perf_counter()
    planned = Mosaic(sorted(folder.iterdir()), dasksr.load_model(), Options(mosaic=True))
    records = [planned.record(source) for source in planned.windows]
    print_table(
        "Planning a mosaic", ["Tiles", "Seconds"], [[len(records), time.perf_counter() - start]]
    )


def main():
    arguments = parse_arguments(__doc__, part="", volume="", model="general")
    parts = {"quality": quality, "depth": depth, "speed": speed, "stack": stack, "mosaic": tiles}
    for name in [arguments.part] if arguments.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](arguments, Path(folder))


if __name__ == "__main__":
    main()
