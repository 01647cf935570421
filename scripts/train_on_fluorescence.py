"""Train on the left half of a 16-bit fluorescence image, and score on the right half."""

import subprocess
import sys
import tempfile
from pathlib import Path

import tifffile
from common import parse_arguments

COMMANDS = [
    "train left.tif --out cells.zarr --method sparse --scale 3 --psf gaussian:2 --workers 2",
    "evaluate right.tif --model cells.zarr",
    "evaluate right.tif --model sparse --scale 3 --psf gaussian:2",
]


def main():
    image = tifffile.imread(
        next((parse_arguments(__doc__).data / "domains/fluorescence").iterdir())
    )
    middle = image.shape[1] // 2
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(Path(folder, "left.tif"), image[:, :middle])
        tifffile.imwrite(Path(folder, "right.tif"), image[:, middle:])
        for command in COMMANDS:
            print(f"$ dasksr {command}", flush=True)
            subprocess.run(
                [sys.executable, "-m", "dasksr", *command.split()], cwd=folder, check=True
            )


if __name__ == "__main__":
    main()
