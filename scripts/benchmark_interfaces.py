"""Each model through each interface, beside the bare model, on all cores. Then the other commands.

``--parts`` picks among large, awkward, options and commands.
"""

import math
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import tifffile
import xarray
from common import parse_arguments, print_table, race, read_pixels, run_command

import dasksr
from dasksr.core.window import Window
from dasksr.engine.execution.cluster import start_local
from dasksr.formats.tiff.codec import compress, cut_tiles
from dasksr.models import BUILTIN_NAMES, CONTROL_NAMES, DEFAULT_MODEL

CORES = len(os.sched_getaffinity(0))
IN_MEMORY, ON_DISK = ("NumPy", "Dask", "xarray"), ("CLI", "Batch", "Cluster")
#: For each input: its axes, its shape for a number of pixels to model, and the side of its chunks.
INPUTS = {
    "Large RGB": ("yxs", lambda n: (math.isqrt(n),) * 2 + (3,), 1024),
    "RGB thumbnails, 96 x 96": ("yxs", lambda n: (96, 96, 3), 1024),
    "A strip 40 high": ("yx", lambda n: (40, n // 40), 8192),
    "13 bands of uint16": ("syx", lambda n: (13, *[math.isqrt(n // 13)] * 2), 1024),
    "1,000 planes": ("zyx", lambda n: (1000, *[max(17, math.isqrt(n // 1000))] * 2), 1024),
    "Float with NaN": ("yx", lambda n: (math.isqrt(n),) * 2, 1024),
    "Chunks of 32": ("yx", lambda n: (math.isqrt(n),) * 2, 32),
    "One chunk": ("yx", lambda n: (math.isqrt(n),) * 2, 1 << 20),
}


@dataclass
class Case:
    arrays: list
    axes: str
    chunk: int

    @classmethod
    def of(cls, kind, picture, pixels):
        axes, shape_for, chunk = INPUTS[kind]
        shape = shape_for(pixels)
        if axes == "yxs":
            array = np.pad(picture, [(0, shape[0]), (0, shape[1]), (0, 0)], "symmetric")
            copies = max(1, round(pixels / shape[0] / shape[1]))
            return cls([array[: shape[0], : shape[1]].copy()] * copies, axes, chunk)
        rows, columns = math.prod(shape[:-1]), shape[-1]
        grey = picture[:rows, :columns, 1]
        grey = np.pad(grey, [(0, rows - len(grey)), (0, columns - grey.shape[1])], "symmetric")
        if "uint16" in kind:
            grey = grey * np.uint16(37)
        if "NaN" in kind:
            grey = np.where(grey < np.percentile(grey[::9], 5), np.nan, grey / 7).astype("f4")
        return cls([grey.reshape(shape)], axes, chunk)

    def frames(self, arrays):
        """Each as (rows, columns, samples)."""
        if self.axes == "yxs":
            return arrays
        return [plane for array in arrays for plane in array.reshape(-1, *array.shape[-2:], 1)]

    def lazy(self, array):
        sides = [self.chunk if axis in "yx" else 1 if axis == "z" else -1 for axis in self.axes]
        return da.from_array(array, sides, name=False)

    def write(self, folder):
        """As deflated TIFF, with a chunk to a tile or in one strip."""
        folder.mkdir()
        side = min(self.chunk, 256)
        stored = {"tile": (side, side)} if self.chunk < 1e6 else {"rowsperstrip": self.chunk}
        stored |= {"photometric": "rgb" if self.axes == "yxs" else "minisblack"}
        stored |= {"planarconfig": "separate"} if self.axes == "syx" else {}
        for number, array in enumerate(self.arrays):
            tifffile.imwrite(
                folder / f"{number}.tif",
                array,
                compression="zlib",
                compressionargs={"level": 1},
                predictor=True,
                **stored,
            )


def on_all_cores(function, frames, side):
    jobs = [(frame, part) for frame in frames for part in Window.covering(frame.shape).split(side)]
    with ThreadPoolExecutor(CORES) as pool:
        for _ in pool.map(lambda job: function(*job) is None, jobs):
            pass


def bare_model(model, planes):
    def enlarge(plane, tile):
        window = tile.grown(model.halo, Window.covering(plane.shape))
        return model(plane[window.slices], tile.within(window))

    on_all_cores(enlarge, planes, 512)


def bare_codec(sources, results):
    for path in sources:
        tifffile.imread(path, maxworkers=CORES)

    def deflate(frame, tile):
        return compress(cut_tiles(frame[tile.slices], 256, predicts=True).data, "deflate")

    on_all_cores(deflate, results, 256)


def time_case(case, name, client, start_up, rounds):
    """The best seconds of the bare model and codec, and of each interface, less start-up."""
    model, channel_axis = dasksr.load_model(name), case.axes.find("s")
    upscale = partial(
        dasksr.upscale, model=name, channel_axis=None if channel_axis < 0 else channel_axis
    )
    dims = [{"s": "band" if case.axes == "syx" else "rgb"}.get(axis, axis) for axis in case.axes]
    planes = [np.nan_to_num(f[..., 0]).astype(np.float32) for f in case.frames(case.arrays)]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in"), Path(folder, "out")
        case.write(source)
        files = sorted(source.iterdir())
        ends = (files[0], Path(folder, "out.tif")) if len(files) == 1 else (source, target)
        on_cluster = dasksr.upscale_file if len(files) == 1 else dasksr.upscale_files
        contenders = {
            "codec": partial(bare_codec, files, case.frames([*map(upscale, case.arrays)])),
            "model": partial(bare_model, model, planes),
            "NumPy": lambda: [*map(upscale, case.arrays)],
            "Dask": lambda: dask.compute(*(upscale(case.lazy(a)) for a in case.arrays)),
            "xarray": lambda: [
                dasksr.upscale(xarray.DataArray(a, dims=dims), model=name) for a in case.arrays
            ],
            "CLI": partial(run_command, "upscale", *ends, "--model", name),
            "Batch": partial(dasksr.upscale_files, source, target, model=name),
            "Cluster": partial(on_cluster, *ends, model=name, client=client),
        }
        seconds = dict.fromkeys(contenders, math.inf)
        for key in [*contenders] * rounds:
            os.sync()
            seconds[key] = min(seconds[key], race({key: contenders[key]}, 1)[0][key])
            shutil.rmtree(target, ignore_errors=True)
            Path(folder, "out.tif").unlink(missing_ok=True)
    seconds["CLI"] -= start_up
    return seconds


def ratios(seconds):
    model, both = seconds["model"], seconds["model"] + seconds["codec"]
    shares = [seconds[key] / (both if key in ON_DISK else model) for key in IN_MEMORY + ON_DISK]
    return [model, seconds["codec"], *shares]


def calibrate(name, picture, client):
    """The pixels that the model does in a second on one core, and the command's start-up time."""
    model, plane = dasksr.load_model(name), picture[:512, :512, 1]
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(source := Path(folder, "in.tif"), picture[:32, :32])
        command = "upscale", source, Path(folder, "out.tif"), "--model", name, "--overwrite"
        seconds, _ = race(
            {"model": partial(model, plane), "CLI": partial(run_command, *command)}, 2
        )
    dasksr.upscale(picture, model=name, client=client, tile=256)  # Workers load their kernels.
    return plane.size / seconds["model"], seconds["CLI"]


HEADER = ["Model, s", "Codec, s", *IN_MEMORY, *ON_DISK]


def large(arguments, picture, client):
    rows, growth = [], []
    for name in arguments.models.split(","):
        rate, start_up = calibrate(name, picture, client)
        pixels = round(rate * arguments.seconds)
        timed = partial(time_case, name=name, client=client, start_up=start_up)
        seconds = timed(Case.of("Large RGB", picture, pixels), rounds=arguments.rounds)
        rows.append([name, math.isqrt(pixels), start_up, *ratios(seconds)])
        if name == DEFAULT_MODEL:
            tenth = timed(Case.of("Large RGB", picture, pixels // 10), rounds=arguments.rounds)
            growth.append([seconds[key] / tenth[key] / 10 for key in IN_MEMORY + ON_DISK])
    print_table(
        "Large RGB, as a multiple of the bare time", ["", "Side", "Start-up, s", *HEADER], rows
    )
    print_table("Time per pixel at ten times the size", IN_MEMORY + ON_DISK, growth)


def awkward(arguments, picture, client):
    for name in arguments.awkward.split(","):
        rate, start_up = calibrate(name, picture, client)
        pixels = round(rate * arguments.seconds / 5)
        rows = (
            [kind, *ratios(time_case(Case.of(kind, picture, pixels), name, client, start_up, 1))]
            for kind in [*INPUTS][1:]
        )
        print_table(f"Awkward inputs through {name}", ["", *HEADER], rows)


def cpu_seconds(function):
    times = []
    for _ in range(2):  # The first loads its kernels.
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def option_row(pixels, axes, keywords, folder):
    """Each interface's nanoseconds of CPU time for an input pixel."""
    source, target = folder / "in.tif", folder / "out.tif"
    said = {"photometric": "rgb" if axes == "yxs" else "minisblack", "metadata": {"axes": axes}}
    tifffile.imwrite(source, pixels, tile=(256, 256), compression="zlib", **said)
    of_file = dict(keywords)
    if "guide" in keywords:
        tifffile.imwrite(path := folder / "guide.tif", keywords["guide"], tile=(256, 256))
        of_file["guide"] = path
    of_file.pop("alpha", None)
    chunks = [1024 if axis in "yx" else -1 for axis in axes]
    labelled = xarray.DataArray(pixels, dims=[{"s": "rgb"}.get(axis, axis) for axis in axes])
    runs = [
        lambda: dasksr.upscale(pixels, **keywords),
        lambda: dasksr.upscale(da.from_array(pixels, chunks), **keywords).compute(),
        lambda: dasksr.upscale(labelled, **keywords),
        lambda: dasksr.upscale_file(source, target, overwrite=True, **of_file),
    ]
    count = pixels[..., 0].size if axes == "yxs" else pixels.size
    return [round(cpu_seconds(run) / count * 1e9) for run in runs]


def options(_arguments, picture, _client):
    (rgb,) = Case.of("Large RGB", picture, 2048**2).arrays
    grey, disc = rgb[..., 1].copy(), np.hypot(*np.indices((2048, 2048)) - 1024) < 900
    cases = {
        "x2": (rgb, "yxs", {}),
        "x1.5": (rgb, "yxs", {"scale": 1.5}),
        "2 x 3": (rgb, "yxs", {"scale": (2, 3)}),
        "x5": (rgb[:1024, :1024], "yxs", {"scale": 5}),
        "`lanczos`": (rgb, "yxs", {"model": "lanczos"}),
        "`best`": (rgb[:1024, :1024], "yxs", {"model": "best"}),
        "`--psf`": (rgb, "yxs", {"psf": "mtf:0.3"}),
        "`--ibp-iterations 20`": (rgb, "yxs", {"ibp_iterations": 20}),
        "Alpha": (np.dstack([rgb, disc * np.uint8(255)]), "yxs", {"alpha": True}),
        "One band": (grey, "yx", {}),
        "One band, `--nodata`": (grey * disc, "yx", {"nodata": 0}),
        "One band, float64": (grey.astype("f8"), "yx", {}),
        "One band, `--guide`": (grey[::2, ::2].copy(), "yx", {"guide": rgb[..., 0].copy()}),
        "One band, x2 along z": (grey.reshape(64, 256, 256), "zyx", {"scale": (2, 1, 1)}),
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = ([name, *option_row(*case, Path(folder))] for name, case in cases.items())
        print_table("Nanoseconds of CPU time for an input pixel", ["", *IN_MEMORY, "File"], rows)


def commands(arguments, picture, client):
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), {}
        for pixels in (2_500_000, 25_000_000):
            Case.of("Large RGB", picture, pixels).write(source := folder / str(pixels))
            source, output = source / "0.tif", source / "out.tif"
            train = "train", source, "--out", folder / "m.zarr", "--overwrite", "--method"
            runs = {
                "upscale": ("upscale", source, output),
                "verify": ("verify", output),
                "evaluate": ("evaluate", source),
                "compare": ("compare", source, "--out", folder / "page.html", "--overwrite"),
                "train --method sparse": (*train, "sparse"),
                "train --method neighbor": (*train, "neighbor"),
                "train --method conv --steps 100": (*train, "conv", "--steps", 100),
            }
            for title, words in runs.items():
                seconds, peak = run_command(*words)
                rows.setdefault(title, [f"`{title}`"]).extend([seconds, round(peak)])
    print_table(
        "Whole commands", ["", "2.5 MP, s", "Peak MB", "25 MP, s", "Peak MB"], rows.values()
    )


if __name__ == "__main__":
    parsed = parse_arguments(
        __doc__,
        parts="large,awkward,options,commands",
        models=",".join(name for name in BUILTIN_NAMES if name not in CONTROL_NAMES),
        awkward=DEFAULT_MODEL,
        seconds=10.0,
        rounds=2,
    )
    histology = read_pixels(min((parsed.data / "domains" / "histology").iterdir()))[..., :3]
    with start_local(CORES) as local:
        for part in parsed.parts.split(","):
            globals()[part](parsed, histology, local)
