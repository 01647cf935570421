"""Time whole commands on two cores: a gigapixel image, a plan of a million tiles, and an archive.

Needs Linux, and about 15 GB in TMPDIR. The archive's peer is FSRCNN, from ``--peer``.
"""

import json
import math
import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import tifffile
import zarr
from common import fsrcnn, parse_arguments, print_table, run_command
from PIL import Image
from trials import DASK, DASKSR, ROOT, picture, started, tasks_done, wait_for


def write_scene(path, side):
    """A deflated, tiled TIFF that repeats one picture, so that it takes seconds to make."""
    pixels, count = picture(1024), math.ceil(side / 256)
    parts = pixels.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3)
    tiles = [imagecodecs.deflate_encode(imagecodecs.delta_encode(p, axis=1)) for p in parts]
    repeated = (tiles[row % 4 * 4 + column % 4] for row, column in np.ndindex(count, count))
    stored = {"tile": (256, 256), "compression": "adobe_deflate", "predictor": 2, "bigtiff": True}
    tifffile.imwrite(path, repeated, shape=(side, side, 3), dtype="u1", **stored)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    os.sync()  # Or the next run pays for this one's writing.


def gigapixel(folder, arguments):
    sides, results = (round(arguments.side / math.sqrt(10)), arguments.side), {}
    for side in sides:
        write_scene(folder / f"{side}.tif", side)
    os.sync()
    for suffix in arguments.outputs.split(","):
        for side, workers in ((sides[0], 2), (sides[1], 2), (sides[1], 1)):
            command = ["upscale", folder / f"{side}.tif", output := folder / f"out{suffix}"]
            seconds, peak = run_command(*command, "--workers", workers, *arguments.options.split())
            results[suffix, side, workers] = seconds, 4 * side**2 / 1e6 / seconds, round(peak)
            if (side, workers) == (sides[1], 2):
                print(f"verify on {suffix}: {run_command('verify', output)[0]:.1f} s", flush=True)
            remove(output)
    header = ["Output", "Input side", "Workers", "Seconds", "Output MP/s", "Peak MB"]
    print_table("One large image, by 2", header, [[*k, *v] for k, v in results.items()])
    for suffix in arguments.outputs.split(","):
        tenth, full, one = (value for key, value in results.items() if key[0] == suffix)
        print(
            f"{suffix}: at ten times the size, {tenth[1] / full[1]:.2f}x the time per pixel and "
            f"{full[2] / tenth[2]:.2f}x the memory. "
            f"Two workers are {one[0] / full[0]:.2f}x as fast."
        )
    page = run_command("compare", folder / f"{sides[1]}.tif", "--out", folder / "page.html")
    print(f"compare on the large image: {page[0]:.1f} s and {page[1]:.0f} MB")


def million_tiles(folder, arguments):
    """The tiles are empty class maps, so that what is measured is the cost of running a task."""
    zarr.create_array(folder / "in.zarr", shape=(256_000, 256_000), dtype="u1", chunks=(512, 512))
    facts, output = folder / "scheduler.json", folder / "out.zarr"
    local = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={facts}"]
    with ExitStack() as stack:

        def start(*command):
            return psutil.Process(stack.enter_context(started(command, folder / "log")).pid)

        scheduler = start(*DASK, "scheduler", "--port=0", *local)
        start(*DASK, "worker", "--nthreads=2", "--no-nanny", *local)
        wait_for(lambda: "Registered to" in (folder / "log").read_text())
        address, begun = json.loads(facts.read_text())["address"], time.perf_counter()
        options = ["--tile=256", "--labels", "--scheduler", address]
        client = start(*DASKSR, "upscale", folder / "in.zarr", output, *options)
        wait_for(lambda: tasks_done(output))
        print(f"\nThe first task had ended {time.perf_counter() - begun:.1f} s after the command.")
        samples = []
        for quarter in range(1, 5):
            wanted = arguments.tasks * quarter // 4
            wait_for(lambda wanted=wanted: tasks_done(output) >= wanted, 3600, 1)
            seconds = [sum(process.cpu_times()[:2]) for process in (scheduler, client)]
            memory = [process.memory_info().rss / 1e6 for process in (scheduler, client)]
            samples.append([tasks_done(output), *memory, *seconds])
        client.send_signal(signal.SIGTERM)
    header = ["Tasks done", "Scheduler MB", "Client MB"]
    print_table("A plan of 1,000,000 tiles", header, [sample[:3] for sample in samples])
    tasks, _, _, *seconds = np.subtract(samples[-1], samples[0])
    for name, cost in zip(("scheduler", "client"), np.divide(seconds, tasks), strict=True):
        print(f"The {name} spends {cost * 1000:.2f} ms of CPU on a task: {1 / cost:.0f} a second.")


def write_archive(folder, data, count):
    """JPEG, PNG and TIFF, a fifth of them grey. Returns the small files and the others."""
    photos = [Image.open(path).convert("RGB") for path in sorted((data / "b100").iterdir())]
    chance, small = np.random.default_rng(0), []
    for number in range(count):
        photo, size = photos[number % len(photos)], chance.integers(96, 321, 2)
        corner = chance.integers(0, photo.size - size + 1)
        suffix = chance.choice([".jpg", ".png", ".tif"], p=[0.5, 0.3, 0.2])
        small.append(path := folder / f"box-{number // 200}" / f"{number}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        crop = photo.crop((*corner.tolist(), *(corner + size).tolist()))
        crop.convert("L" if chance.random() < 0.2 else "RGB").save(path, compress_level=1)
    others = [folder / name for name in ("large.jpg", "large.png", "large.tif")]
    for path in others:
        Image.fromarray(picture(2560)).save(path, compress_level=1)
    for path in others[:]:
        others.append(cut := path.with_stem("cut"))
        cut.write_bytes(path.read_bytes()[:3000])
    (folder / "Thumbs.db").write_bytes(bytes(100))
    return small, others


def start_peer(model):
    global network
    network = fsrcnn(model)


def peer(path):
    """FSRCNN on luma and bicubic chroma, saved with the settings that dasksr uses."""
    with suppress(OSError), Image.open(path) as image:
        luma, *chroma = (image if image.mode == "L" else image.convert("YCbCr")).split()
        plane = network(np.asarray(luma, np.float32) / 255)
        large = Image.fromarray(np.clip(plane * 255 + 0.5, 0, 255).astype(np.uint8))
        if chroma:
            chroma = [band.resize(large.size, Image.Resampling.BICUBIC) for band in chroma]
            large = Image.merge("YCbCr", [large, *chroma]).convert("RGB")
        settings = {
            ".jpg": {"quality": 95, "subsampling": 0},
            ".png": {"compress_level": 3},
            ".tif": {"compression": "tiff_adobe_deflate"},
        }
        large.save(path.parents[0] / f".peer-{path.name}", **settings[path.suffix])


def archive(folder, arguments):
    small, others = write_archive(folder / "in", arguments.data, arguments.files)
    os.sync()
    command = ["upscale", folder / "in", folder / "out", *arguments.options.split()]
    (ours, peak), (again, _) = run_command(*command, expected=1), run_command(*command, expected=1)
    lines = (folder / "out/dasksr-manifest.jsonl").read_text().splitlines()
    assert sum(json.loads(line)["status"] == "unchanged" for line in lines) == len(small) + 3
    with get_context("spawn").Pool(2, start_peer, [str(arguments.peer)]) as pool:
        pool.map(peer, small[:8], 1)  # Its start is left out of its time.
        start = time.perf_counter()
        for batch in [pool.map_async(peer, others, 1), pool.map_async(peer, small, 8)]:
            batch.get()
        theirs = time.perf_counter() - start
        pool.close()
        pool.join()
    rows = [
        ["dasksr", ours, theirs / ours],
        ["FSRCNN pool", theirs, 1.0],
        ["dasksr, with nothing to do", again, ""],
    ]
    title = f"{len(small):,} small files, 3 large and 3 broken (dasksr's peak: {peak:.0f} MB)"
    print_table(title, ["Run", "Seconds", "Speed"], rows)


if __name__ == "__main__":
    parsed = parse_arguments(
        __doc__,
        parts="gigapixel,million_tiles,archive",
        side=32768,
        outputs=".ome.zarr,.tif",
        tasks=12_000,
        files=10_000,
        options="",
        peer=ROOT.parent / "shared/peers/fsrcnn-x2.onnx",
    )
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as scratch:
        write_scene(warm := Path(scratch, "warm.tif"), 600)  # Compiles the kernels, if need be.
        run_command("upscale", warm, warm.with_suffix(".ome.zarr"), *parsed.options.split())
    for part in parsed.parts.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch), parsed)
