"""What the scripts share: where the images are, the papers' protocol, tables and timing."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import dasksr
from dasksr import formats
from dasksr.formats.folders import find_images
from dasksr.imaging.color import luma


def parse_arguments(description, **flags):
    """Every script takes ``--data``. ``flags`` adds options, with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default, help="the folder of image sets")
    for name, value in flags.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} does not exist; see 'Image sets' in docs/benchmarks.md")
    return arguments


def read_pixels(path):
    image = formats.open_image(path)
    with image.open() as read:
        return read((), image.layout.bounds)


def read_lumas(folder):
    """Each image as 8-bit luma from 0 to 255, by name. Both papers are scored on this."""
    images = {path.stem.title(): read_pixels(path) for path in find_images(folder)}
    return {
        name: np.rint(luma(pixels)).astype(np.uint8) if pixels.shape[2] > 2 else pixels[..., 0]
        for name, pixels in images.items()
    }


def psnrs(images, model, contender="model", **options):
    """The PSNR of each image, as `dasksr evaluate` gives it."""
    return [row[contender]["psnr"] for row in dasksr.evaluate(images, model, **options)["images"]]


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print(
            "|",
            " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in row),
            "|",
            flush=True,
        )


def race(contenders, rounds=3):
    """Each function's best time and last result. They take turns, so that noise hits all alike."""
    seconds, results = dict.fromkeys(contenders, np.inf), {}
    for _ in range(rounds):
        for name, function in contenders.items():
            start = time.perf_counter()
            results[name] = function()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results


@contextmanager
def one_core():
    """Pin this process, where the system allows it, and stop libraries from starting threads."""
    affinity = getattr(psutil.Process(), "cpu_affinity", lambda *_: [])
    before = affinity()
    affinity(before[-1:])
    with threadpool_limits(1):
        yield
    affinity(before)


def run_command(*arguments, expected=0, **options):
    """A dasksr command's seconds, and its largest process's peak in MB. It needs Linux."""
    command = [sys.executable, "-m", "dasksr", *map(str, arguments)]
    start, peak = time.perf_counter(), 0.0
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as job,
    ):
        while job.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (job, *psutil.Process(job.pid).children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
            with suppress(subprocess.TimeoutExpired):
                job.wait(0.25)
        if job.returncode != expected:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    return time.perf_counter() - start, peak


def fsrcnn(path):
    """The peer, as a function of a plane from 0 to 1, in ONNX Runtime on one thread."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda plane: session.run(None, {"lr": plane[None, None]})[0][0, 0]
