"""``dasksr upscale``."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dasksr
from dasksr.cli import display
from dasksr.cli.options import (
    BoundaryIterations,
    ChannelAxis,
    IbpIterations,
    ModelName,
    Overwrite,
    Scale,
    Scheduler,
    Search,
    Weights,
    Workers,
    given,
)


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
        **given(boundary_iterations=boundary_iterations, weights=weights, search=search),
    )
    shape, error = " x ".join(map(str, report.shape)), report.back_projection_error
    display.say(f"Wrote {dst}: {shape}, by {report.model}, in {time.perf_counter() - start:.1f} s")
    display.say(f"Back-projection error: {error:.4g} RMS after {report.ibp_iterations} iterations")
    if ibp_tolerance is not None and error > ibp_tolerance:
        display.warn(f"warning: no count of iterations reached the tolerance of {ibp_tolerance:g}")
    if report.dropped:
        display.warn(f"warning: the output lacks {'; '.join(report.dropped)}")
