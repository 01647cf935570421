"""What the trials and the benchmark of jobs share: test images, processes and waiting."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import tifffile
import zarr
from skimage import data

from dasksr import DasksrError, train
from dasksr.reports.describe import describe

ROOT = Path(__file__).resolve().parents[1]
DASKSR = [sys.executable, "-m", "dasksr"]
DASK = [sys.executable, "-m", "dask"]
#: For a server that a script starts. No client looks anywhere else for credentials.
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "trial",
    "AWS_SECRET_ACCESS_KEY": "trial",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what was started is ended.


def picture(side, seed=0):
    """A mirrored photograph, with noise so that no two tiles are alike."""
    margin = max(0, side - 512)
    pixels = np.pad(data.astronaut(), ((0, margin), (0, margin), (0, 0)), "symmetric")
    return pixels[:side, :side] ^ np.random.default_rng(seed).integers(0, 4, (side, side, 3), "u1")


def corrected_models(folder):
    """Both methods, able to correct boundary blur. The built-in `neighbor` cannot."""
    small = {"pairs": 12_000, "clusters": 120, "prototypes": 3, "boundary_iterations": 1}
    train(data.camera()[40:340, 120:420], "neighbor", 2, "gaussian:1", **small).save(
        path := folder / "neighbor.zarr"
    )
    return {"neighbor": str(path), "sparse": "sparse"}


def read_output(path):
    return zarr.open_array(path, mode="r")[...] if path.suffix == ".zarr" else tifffile.imread(path)


def tasks_done(destination):
    """How many tasks an unfinished job has recorded."""
    with suppress(DasksrError):
        facts = describe(str(destination))
        return facts.get("tiles_done", 0) + (facts.get("tiles_surveyed") or 0)
    return 0


def wait_for(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in line {condition.__code__.co_firstlineno}")
        time.sleep(pause)
    return value


@contextmanager
def started(command, log, **options):
    """A process that appends to ``log``. It ends with the block, and so does all that it starts."""
    with Path(log).open("ab") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, process_group=0, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(*command, **options):
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout
