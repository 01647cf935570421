"""Time this tree's interfaces beside another checkout's, such as the last release.

git worktree add ../before COMMIT && python scripts/benchmark_against.py --other ../before
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from common import parse_arguments, print_table, race, read_pixels

from dasksr.formats.folders import find_images

ARRAY = "import dasksr, tifffile, dask.array as da, xarray as xr; a = tifffile.imread('{}'); "
CALLS = {
    "NumPy": "dasksr.upscale(a)",
    "Dask": "dasksr.upscale(da.from_array(a, (1024, 1024, 3))).compute()",
    "xarray": "dasksr.upscale(xr.DataArray(a, dims=('y', 'x', 'rgb'), name='a'))",
}


def mosaic(folder, side):
    photographs = [p for p in map(read_pixels, find_images(folder)) if p.shape[2] == 3]
    tiles = [p[:256, :256] for p in photographs if min(p.shape[:2]) >= 256]
    count = side // 256
    rows = [[tiles[(y * count + x) % len(tiles)] for x in range(count)] for y in range(count)]
    return np.vstack([np.hstack(row) for row in rows])


def run(tree, folder, arguments):
    environment = os.environ | {"PYTHONPATH": str(tree)}
    shutil.rmtree(Path(folder, "large"), ignore_errors=True)  # Or a rerun would do nothing.
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def main():
    arguments = parse_arguments(__doc__, other="../before", side=4096, rounds=5, only="")
    trees = {"this": Path(__file__).resolve().parents[1], "other": Path(arguments.other).resolve()}
    with tempfile.TemporaryDirectory() as folder:
        image = mosaic(arguments.data / "train-open", arguments.side)
        tifffile.imwrite(Path(folder, "in.tif"), image, tile=(256, 256), compression="zlib")
        Path(folder, "small").mkdir()
        for number in range(300):
            tifffile.imwrite(Path(folder, f"small/{number}.tif"), image[number:][:128, :128])
        upscale = ["-m", "dasksr", "upscale", "--overwrite"]
        jobs = {"Start-up": [*upscale, "small/0.tif", "one.tif"]}
        jobs |= {
            f"TIFF to {s}": [*upscale, "in.tif", f"out.{s}"] for s in ("tif", "ome.zarr", "png")
        }
        jobs["Archive"] = [*upscale, "small", "large"]
        jobs |= {name: ["-c", ARRAY.format("in.tif") + call] for name, call in CALLS.items()}
        rows = []
        for name, job in jobs.items():
            if arguments.only in name:
                sides = {side: partial(run, tree, folder, job) for side, tree in trees.items()}
                seconds, _ = race(sides, arguments.rounds)
                rows.append([name, *seconds.values(), f"{seconds['this'] / seconds['other']:.3f}"])
        print_table("Seconds, start-up included", ["", "This", "Other", "Ratio"], rows)


if __name__ == "__main__":
    main()
