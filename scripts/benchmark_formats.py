"""Each reader and writer against tiled TIFF, a COG against GDAL's, and the memory of large jobs.

`--side` is that of the large jobs' source. The timings use a quarter of it.
"""

import os
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyvips
import rasterio
import rasterio.shutil
import zarr
from common import parse_arguments, print_table, race, read_pixels, run_command
from rasterio.enums import Resampling
from rasterio.transform import Affine
from rasterio.vrt import WarpedVRT

import dasksr
from dasksr.models import DEFAULT_MODEL

TILED = {"tile": True, "tile_width": 256, "tile_height": 256}
DEFLATE = {"compression": "deflate", "predictor": "horizontal", "level": 1}
PLACE = {"crs": "EPSG:32612", "transform": Affine(1, 0, 5e5, 0, -1, 4e6)}
GDAL_COG = {"compress": "deflate", "predictor": "yes", "level": 1, "num_threads": "all_cpus"}
WRITERS = {
    "Tiled TIFF": (".tif", {}),
    "TIFF, Zstandard": (".tif", {"compression": "zstd"}),
    "TIFF, LZW": (".tif", {"compression": "lzw"}),
    "TIFF, JPEG": (".tif", {"compression": "jpeg"}),
    "COG": (".cog.tif", {}),
    "OME-TIFF": (".ome.tif", {}),
    "Zarr": (".zarr", {}),
    "OME-Zarr 0.5": (".ome.zarr", {}),
    "OME-Zarr 0.5, sharded": (".ome.zarr", {"shard": True}),
    "OME-Zarr 0.4": (".ome.zarr", {"ome_version": "0.4"}),
    "JPEG": (".jpg", {}),
    "PNG": (".png", {}),
    "WebP, quality 90": (".webp", {"quality": 90}),
    "WebP, lossless": (".webp", {}),
}
#: For codecs that run on one thread, once the tiles are done: libvips alone, with our settings.
CODECS = {
    "JPEG": ".jpg[Q=95]",
    "WebP, quality 90": ".webp[Q=90,effort=2]",
    "WebP, lossless": ".webp[lossless,Q=25,effort=1]",
}
#: Between them, these cover each source and each pyramid.
LARGE_JOBS = [
    ("PNG", "Tiled TIFF"),
    ("JPEG", "COG"),
    ("TIFF in strips", "OME-TIFF"),
    ("COG", "OME-Zarr 0.5"),
    ("OME-Zarr", "OME-Zarr 0.5, sharded"),
    ("TIFF in one strip", "OME-Zarr 0.4"),
]


def make_source(kind, image, folder):
    """Written by other libraries, as a stream where they can."""
    by_vips = {
        "Tiled TIFF": ("tiled.tif", TILED | DEFLATE),
        "TIFF in strips": ("strips.tif", DEFLATE | {"tile_height": 16}),
        "PNG": ("in.png", {"compression": 1}),
        "JPEG": ("in.jpg", {"Q": 90}),
        "WebP": ("in.webp", {"Q": 90, "effort": 2}),
    }
    if kind in by_vips:
        name, options = by_vips[kind]
        image.write_to_file(path := folder / name, **options)
        return path
    if kind == "OME-Zarr":
        return make_ome_zarr(image, folder / "in.ome.zarr")
    image.write_to_file(plain := folder / "plain.tif", bigtiff=True, **TILED)
    with rasterio.open(plain, "r+") as file:
        file.crs, file.transform = PLACE.values()
    one_strip = {"compress": "deflate", "zlevel": 1, "blockysize": image.height}
    name, driver, options = {
        "COG": ("cog.tif", "COG", GDAL_COG | {"overview_resampling": "nearest"}),
        "TIFF in one strip": ("strip.tif", "GTiff", one_strip | {"profile": "baseline"}),
        "JPEG 2000": ("in.jp2", "JP2OpenJPEG", {}),
        "VRT": ("in.vrt", "VRT", {}),
    }[kind]
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        rasterio.shutil.copy(plain, folder / name, driver, **options)
    return folder / name


def make_ome_zarr(image, path):
    axes = [{"name": "c", "type": "channel"}] + [{"name": n, "type": "space"} for n in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    colors = {"R": "FF0000", "G": "00FF00", "B": "0000FF"}
    own = {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": [level]}],
        "omero": {"channels": [{"label": name, "color": c} for name, c in colors.items()]},
    }
    group = zarr.create_group(path, attributes={"ome": own})
    shape = (3, image.height, image.width)
    array = group.create_array("0", shape=shape, chunks=(1, 1024, 1024), dtype="u1")
    for top in range(0, image.height, 1024):
        band = image.crop(0, top, image.width, min(1024, image.height - top)).numpy()
        array[:, top : top + 1024] = np.moveaxis(band, -1, 0)
    return path


def gdal_cog(source, target):
    """What `gdalwarp -r lanczos -of COG` does, on all cores, at our level of compression."""
    with rasterio.open(source) as file:
        grid = {"width": 2 * file.width, "height": 2 * file.height}
        grid["transform"] = file.transform @ Affine.scale(0.5)
        with WarpedVRT(
            file, resampling=Resampling.lanczos, NUM_THREADS="ALL_CPUS", **grid
        ) as warped:
            rasterio.shutil.copy(warped, target, "COG", overview_resampling="average", **GDAL_COG)


def time_formats(image, folder, model, rounds):
    upscale = partial(dasksr.upscale_file, model=model, overwrite=True)
    kinds = ["Tiled TIFF", "TIFF in strips", "TIFF in one strip", "COG", "OME-Zarr"]
    kinds += ["PNG", "JPEG", "WebP", "JPEG 2000", "VRT"]
    sources = {kind: make_source(kind, image, folder) for kind in kinds}
    upscale(sources["Tiled TIFF"], large := folder / "large.tif")
    megapixels = 4 * image.width * image.height / 1e6
    title = f"{image.width} x {image.height} RGB at x2, by {model}"

    def row(name, seconds):
        return [
            name,
            seconds[name],
            megapixels / seconds[name],
            seconds[name] / seconds["Tiled TIFF"],
        ]

    header = ["Seconds", "Output MP/s", "Times tiled TIFF"]
    jobs = {kind: partial(upscale, path, folder / "out.tif") for kind, path in sources.items()}
    seconds, _ = race(jobs, rounds)
    print_table(f"Reading: {title}", ["Source", *header], (row(kind, seconds) for kind in kinds))

    jobs = {
        name: partial(upscale, sources["Tiled TIFF"], folder / f"out{suffix}", **options)
        for name, (suffix, options) in WRITERS.items()
    }
    seconds, _ = race(jobs, rounds)
    pixels = pyvips.Image.new_from_file(str(large)).copy_memory()
    alone, _ = race({name: partial(pixels.write_to_buffer, s) for name, s in CODECS.items()}, 1)
    rows = ([*row(name, seconds), alone.get(name, "")] for name in WRITERS)
    print_table(f"Writing: {title}", ["Destination", *header, "The codec alone, s"], rows)

    target = folder / "out.cog.tif"
    jobs = {"dasksr": upscale, "GDAL, Lanczos": gdal_cog}
    seconds, _ = race({n: partial(job, sources["COG"], target) for n, job in jobs.items()}, rounds)
    rows = ([name, time, time / seconds["dasksr"]] for name, time in seconds.items())
    print_table(f"COG to COG: {title}", ["Program", "Seconds", "Times dasksr"], rows)


def large_job(image, folder, model, kind, writer):
    folder.mkdir()
    source, (suffix, options) = make_source(kind, image, folder), WRITERS[writer]
    flags = [
        f"--{name.replace('_', '-')}" + f"={v}" * (v is not True) for name, v in options.items()
    ]
    flags += ["--strip-metadata"] * (kind == "COG")  # OME-Zarr cannot hold georeferencing.
    os.sync()
    seconds, peak = run_command(
        "upscale", source, folder / f"out{suffix}", "--model", model, *flags
    )
    shutil.rmtree(folder)
    return [kind, writer, seconds, 4 * image.width * image.height / seconds / 1e6, round(peak)]


def main():
    arguments = parse_arguments(
        __doc__, side=16_384, model=DEFAULT_MODEL, rounds=1, parts="time,memory"
    )
    warnings.simplefilter("ignore")
    picture = read_pixels(min((arguments.data / "domains" / "histology").iterdir()))[..., :3]

    def mirrored(side):
        return pyvips.Image.new_from_array(picture).embed(0, 0, side, side, extend="mirror")

    with tempfile.TemporaryDirectory() as name:
        if "time" in arguments.parts:
            time_formats(
                mirrored(arguments.side // 4), Path(name), arguments.model, arguments.rounds
            )
        if "memory" in arguments.parts:
            image, folder = mirrored(arguments.side), Path(name, "large")
            print_table(
                f"The command, on {arguments.side} x {arguments.side} RGB at x2",
                ["Source", "Destination", "Seconds", "Output MP/s", "Peak MB in any process"],
                (large_job(image, folder, arguments.model, *job) for job in LARGE_JOBS),
            )


if __name__ == "__main__":
    main()
