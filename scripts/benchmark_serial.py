"""The shares of CPU time that more cores cannot shorten, for each pair of formats. It needs Linux.

Each job runs on two threads of this process, after a small one that has loaded all that it needs.

Under the GIL: a timer that counts CPU time interrupts whichever thread is running, and a compiled
handler asks whether that thread holds the GIL. So a kernel that has released it is not counted,
and neither is time spent waiting, for the GIL or for a core. The share is a sample: see its error.

On one thread: from each thread's CPU clock, all but the pool's tasks. These count too:
  - a task that no other overlapped, as the only one of its step;
  - a task's writes to a file that other tasks write, since the system locks the file for each.
A decoder that must go in order has its own thread, and so counts. The only other locks that are
held over pixels are those of a striped source's temporary files. There are eight, so they do not.
"""

import ctypes
import gc
import math
import resource
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
import tifffile
from benchmark_against import mosaic
from common import parse_arguments, print_table

import dasksr
from dasksr import formats
from dasksr.core.image import ArrayImage
from dasksr.formats.tiff import writer as tiff_writer

SOURCES = ("tiled.tif", "striped.tif", "in.ome.zarr")
OUTPUTS = ("tif", "cog.tif", "ome.tif", "ome.zarr", "png")
#: Samples without the GIL, and with it.
SAMPLES = np.zeros(2, np.int64)


def start_sampling():
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    pointer = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.c_size_t)
    as_pointer, address = pointer(("labs", ctypes.CDLL(None))), SAMPLES.ctypes.data

    @numba.cfunc("void(int32)")
    def handler(_signal):
        as_pointer(address)[holds_gil()] += 1

    ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(handler.address))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    return handler


class Clock:
    """Adds up the CPU time of the tasks that ran beside others."""

    def __init__(self):
        self.shared, self._submitted, self._ended = [], [], []
        self._submit, self._write_at = ThreadPoolExecutor.submit, tiff_writer.write_at
        self._own = threading.local()

    def submit(self, pool, function, *arguments):
        if pool._max_workers == 1:
            return self._submit(pool, function, *arguments)
        is_first = len(self._submitted) == len(self._ended)
        self._submitted.append(None)
        number = len(self._submitted)

        def timed():
            self._own.locked, start = 0, time.thread_time()
            try:
                return function(*arguments)
            finally:
                if not (is_first and number == len(self._submitted)):
                    self.shared.append(time.thread_time() - start - self._own.locked)
                self._ended.append(None)

        return self._submit(pool, timed)

    def write_at(self, *arguments):
        start = time.thread_time()
        self._write_at(*arguments)
        self._own.locked = getattr(self._own, "locked", 0) + time.thread_time() - start


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def measure(source, target, model):
    gc.collect()  # Or what start-up has left would be walked through in the middle of a job.
    clock, start = Clock(), cpu_seconds()
    SAMPLES[:] = 0
    with (
        patch.object(ThreadPoolExecutor, "submit", lambda *a: clock.submit(*a)),
        patch.object(tiff_writer, "write_at", clock.write_at),
    ):
        dasksr.upscale_file(source, target, model=model, workers=2)
    seconds, count = cpu_seconds() - start, SAMPLES.sum()
    gil = SAMPLES[1] / count
    error = math.sqrt(gil * (1 - gil) / count)
    return seconds, f"{1 - sum(clock.shared) / seconds:.1%}", f"{gil:.1%} ± {error:.1%}"


def write_sources(folder, image):
    folder.mkdir()
    packed = {"compression": "zlib", "predictor": True, "compressionargs": {"level": 1}}
    tifffile.imwrite(folder / "tiled.tif", image, tile=(256, 256), **packed)
    tifffile.imwrite(folder / "striped.tif", image, rowsperstrip=1, **packed)  # As GDAL does.
    formats.write_image(folder / "in.ome.zarr", ArrayImage(image), overwrite=False)


def main():
    arguments = parse_arguments(__doc__, side=8192, model="general", only="")
    image = mosaic(arguments.data / "train-open", arguments.side)
    model, _handler = dasksr.load_model(arguments.model), start_sampling()

    def rows(folder):
        write_sources(folder / "small", image[:1280, :1280])
        write_sources(folder / "large", image)
        for source, suffix in ((s, o) for s in SOURCES for o in OUTPUTS):
            if arguments.only in f"{source} {suffix}":
                for size in ("small", "large"):
                    with tempfile.TemporaryDirectory(dir=folder) as out:
                        figures = measure(folder / size / source, Path(out, f"o.{suffix}"), model)
                yield source, suffix, *figures

    with tempfile.TemporaryDirectory() as folder:
        header = ["From", "To", "CPU seconds", "On one thread", "Under the GIL"]
        print_table(f"{arguments.side} x {arguments.side} RGB at x2", header, rows(Path(folder)))
    signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
