"""Speed through each interface, and the memory of the command, on all cores."""

import contextlib
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import tifffile
from common import parse_arguments, print_table, race, read_pixels

import dasksr


def run_command(*arguments):
    """The largest resident memory, in MB, that the command or any of its workers reached."""
    peak = 0
    command = [sys.executable, "-m", "dasksr", "upscale", *map(str, arguments), "--overwrite"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command} failed")
    return round(peak / 1e6)


def measure(picture, side, model, folder, command_only):
    image = np.pad(picture, [(0, side), (0, side), (0, 0)], "symmetric")[:side, :side].copy()
    source, target = folder / "in.tif", folder / "out.tif"
    tifffile.imwrite(source, image, tile=(256, 256), compression="zlib")
    contenders = {
        "NumPy": partial(dasksr.upscale, image, model=model),
        "Dask": lambda: dasksr.upscale(da.from_array(image, (512, 512, 3)), model=model).compute(),
        "upscale_file": partial(dasksr.upscale_file, source, target, model=model, overwrite=True),
        "Command": partial(run_command, source, target, "--model", model),
    }
    chosen = {"Command": contenders["Command"]} if command_only else contenders
    seconds, results = race(chosen, rounds=3 if side < 2000 else 1)
    speeds = [4 * side**2 / seconds[name] / 1e6 if name in seconds else "" for name in contenders]
    return [model, side, *speeds, seconds["Command"], results["Command"]]


def main():
    arguments = parse_arguments(__doc__, sides="256,1024,4096", models="neighbor,sparse")
    picture = read_pixels(next((arguments.data / "domains" / "histology").iterdir()))[..., :3]
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            measure(picture, side, model, Path(folder), command_only=side > 5000)
            for model in arguments.models.split(",")
            for side in map(int, arguments.sides.split(","))
        )
        header = ["Model", "Input side", "NumPy", "Dask", "upscale_file", "Command"]
        print_table("RGB at x2, in output MP/s", [*header, "Command, s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
