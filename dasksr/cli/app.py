"""The ``dasksr`` command. Each subcommand imports what it needs, so that help is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dasksr
from dasksr.cli import display
from dasksr.destination import check_destination

app = typer.Typer(
    help="Upscale very large images by learning from examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Images = Annotated[list[Path], Argument(help="Sharp images, or folders of them.")]
ModelName = Annotated[str, Option(help="neighbor, sparse, or the path of a trained model.")]
Scale = Annotated[int | None, Option(help="[default: 2, or a trained model's own]")]
Workers = Annotated[int | None, Option(help="Local cores to use. [default: all]")]
Scheduler = Annotated[str | None, Option(help="The address of a running `dask scheduler`.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the destination if it exists.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
ChannelAxis = Annotated[int | None, Option(help="The channel axis of a bare Zarr array.")]
IbpIterations = Annotated[int | None, Option(help="Back-projection iterations. [default: 20]")]
BoundaryIterations = Annotated[
    int | None, Option(help="Iterations of boundary-blur correction; 0 turns it off.")
]
Weights = Annotated[
    str | None, Option(help="neighbor: nnls, or lle to sum to one. [default: nnls]")
]
Search = Annotated[str | None, Option(help="neighbor: graph, or exact (slow). [default: graph]")]
PSF_HELP = "bicubic, area, gaussian:SIGMA, taps:1,2,1, a kernel's file, or a chain joined by +."


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _show_version(asked: bool) -> None:
    if asked:
        display.say(f"dasksr {dasksr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a subcommand."""


@app.command()
def demo(
    out: Annotated[
        Path | None, Option(help="[default: dasksr-demo.png, or the next free number]")
    ] = None,
    scale: int = 3,
    model: ModelName = "neighbor",
    overwrite: Overwrite = False,
) -> None:
    """Upscale a sample picture, and save it before and after."""
    from dasksr.engine.demo import PANELS, free_name, run_demo

    out = out or free_name(Path("dasksr-demo.png"))
    loaded = dasksr.load_model(model, scale)
    scores = run_demo(out, loaded, overwrite)
    display.say(f"Saved {out}: {PANELS}")
    ours, plain = scores["model"]["psnr"], scores["lanczos"]["psnr"]
    display.say(f"PSNR at x{scale}: {loaded.method} {ours:.2f} dB, Lanczos {plain:.2f} dB")


@app.command()
def upscale(
    src: Annotated[Path, Argument(help="A PNG, JPEG, WebP or TIFF file, or a Zarr array.")],
    dst: Annotated[Path, Argument(help="A name that ends in .png, .jpg, .tif or .zarr.")],
    scale: Scale = None,
    model: ModelName = "neighbor",
    tile: Annotated[int | None, Option(help="The side of a tile, in input pixels.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    ibp_iterations: IbpIterations = None,
    ibp_tolerance: Annotated[
        float | None, Option(help="Use the fewest iterations that reach this RMS error.")
    ] = None,
    boundary_iterations: BoundaryIterations = None,
    weights: Weights = None,
    search: Search = None,
    channel_axis: ChannelAxis = None,
    alpha: Annotated[bool, Option("--alpha", help="A Zarr array's last channel is alpha.")] = False,
) -> None:
    """Enlarge an image."""
    start = time.perf_counter()
    report = dasksr.upscale_file(
        src,
        dst,
        scale,
        model,
        overwrite=overwrite,
        channel_axis=channel_axis,
        alpha=alpha,
        tile=tile,
        ibp_iterations=ibp_iterations,
        ibp_tolerance=ibp_tolerance,
        workers=workers,
        client=scheduler,
        processes=True,
        progress=True,
        **_given(boundary_iterations=boundary_iterations, weights=weights, search=search),
    )
    shape, error = " x ".join(map(str, report.shape)), report.back_projection_error
    display.say(f"Wrote {dst}: {shape}, by {report.model}, in {time.perf_counter() - start:.1f} s")
    display.say(f"Back-projection error: {error:.4g} RMS after {report.ibp_iterations} iterations")
    if ibp_tolerance is not None and error > ibp_tolerance:
        display.warn(f"warning: no count of iterations reached the tolerance of {ibp_tolerance:g}")
    if report.dropped:
        display.warn(f"warning: the output lacks {'; '.join(report.dropped)}")


@app.command()
def train(
    images: Images,
    out: Annotated[Path, Option(help="Where to save the model, such as model.zarr.")],
    method: Annotated[str, Option(help="neighbor or sparse.")] = "neighbor",
    scale: Annotated[int, Option(help="From 2 to 8.")] = 2,
    psf: Annotated[str, Option(help=PSF_HELP)] = "bicubic",
    seed: int = 0,
    pairs: Annotated[
        int | None, Option(help="Training pairs. [default: 50000; JKC 500000]")
    ] = None,
    patch_size: Annotated[int | None, Option(help="In output pixels.")] = None,
    boundary_iterations: BoundaryIterations = None,
    scheme: Annotated[int | None, Option(help="neighbor: 1, 2 or 3. [default: 3]")] = None,
    clusters: Annotated[
        int | None, Option(help="neighbor: 0 turns JKC off. [default: 450]")
    ] = None,
    prototypes: Annotated[int | None, Option(help="neighbor: per cluster. [default: 14]")] = None,
    neighbors: Annotated[int | None, Option(help="neighbor: K, up to 16. [default: 15]")] = None,
    weights: Weights = None,
    atoms: Annotated[int | None, Option(help="sparse: dictionary size. [default: 1000]")] = None,
    sparsity: Annotated[int | None, Option(help="sparse: atoms per patch. [default: 3]")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a model from your own images, scale and PSF."""
    from dasksr.io import find_images

    sources = [found for path in images for found in find_images(path)]
    check_destination(out, overwrite, [*sources, Path(psf)])
    settings = _given(
        pairs=pairs,
        patch_size=patch_size,
        boundary_iterations=boundary_iterations,
        scheme=scheme,
        clusters=clusters,
        prototypes=prototypes,
        neighbors=neighbors,
        weights=weights,
        atoms=atoms,
        sparsity=sparsity,
    )
    model = dasksr.train(
        images,
        method,
        scale,
        psf,
        seed,
        workers=workers,
        client=scheduler,
        progress=True,
        **settings,
    )
    model.save(out, overwrite)
    display.say(f"Wrote {out}: {model!r}, from {model.training['pairs']:,} pairs")


@app.command()
def evaluate(
    images: Images,
    model: ModelName = "neighbor",
    scale: Scale = None,
    psf: Annotated[str | None, Option(help=f"{PSF_HELP} [default: the model's]")] = None,
    as_json: AsJson = False,
    ibp_iterations: IbpIterations = None,
    boundary_iterations: BoundaryIterations = None,
    weights: Weights = None,
    search: Search = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Degrade sharp images, enlarge them again, and score a model beside bicubic and Lanczos."""
    scores = dasksr.evaluate(
        images,
        model,
        scale,
        psf,
        ibp_iterations=ibp_iterations,
        workers=workers,
        client=scheduler,
        progress=True,
        **_given(boundary_iterations=boundary_iterations, weights=weights, search=search),
    )
    (display.show_json if as_json else display.show_scores)(scores)


@app.command()
def info(
    path: Annotated[str, Argument(help="An image, a model, or a built-in model's name.")],
    scale: Scale = None,
    channel_axis: ChannelAxis = None,
    as_json: AsJson = False,
) -> None:
    """Describe an image or a model."""
    from dasksr.engine.describe import describe

    (display.show_json if as_json else display.show_fields)(describe(path, scale, channel_axis))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        display.warn(record.getMessage())


def main() -> None:
    # Collecting garbage among numba's and Zarr's imports, and again at exit, took a tenth of a
    # small job's time. Pixels are freed by reference counts, and do not wait for it.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Libraries log the faults that reach us as exceptions anyway, often with a traceback.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("dasksr").addHandler(_Notices())
    logging.getLogger("dasksr").setLevel(logging.INFO)
    # A batch system or a closed terminal ends a job. Unwinding removes the unfinished output.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, lambda number, _frame: sys.exit(128 + number))
    try:
        app()
    except (dasksr.DasksrError, OSError, MemoryError) as error:
        if os.environ.get("DASKSR_TRACEBACK"):
            raise
        display.warn(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)
