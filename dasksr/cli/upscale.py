"""``dasksr upscale``."""

import time
from typing import Annotated

from typer import Option

import dasksr
from dasksr.cli import display, formats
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
from dasksr.location import as_location


def upscale(
    src: formats.Source,
    dst: formats.Destination,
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
    alpha: formats.Alpha = False,
    labels: formats.Labels = None,
    region: formats.Region = None,
    series: formats.Series = None,
    dtype: formats.Dtype = None,
    compression: formats.Compression = None,
    quality: formats.Quality = None,
    pyramid: formats.Pyramid = None,
    cog: formats.Cog = False,
    ome_version: formats.OmeVersion = None,
    shard: formats.Shard = False,
    strip_metadata: formats.StripMetadata = False,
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
        labels=labels,
        region=region,
        series=series,
        dtype=dtype,
        compression=compression,
        quality=quality,
        pyramid=pyramid,
        cog=cog,
        ome_version=ome_version,
        shard=shard,
        strip_metadata=strip_metadata,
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
    seconds = time.perf_counter() - start
    if report.labels:
        display.say(f"Wrote {as_location(dst)}: {shape}, by nearest neighbour, in {seconds:.1f} s")
        display.say("The values were taken for classes; --no-labels sends them through the model")
    else:
        display.say(f"Wrote {as_location(dst)}: {shape}, by {report.model}, in {seconds:.1f} s")
        count = report.ibp_iterations
        display.say(f"Back-projection error: {error:.4g} RMS after {count} iterations")
    if ibp_tolerance is not None and error > ibp_tolerance:
        display.warn(f"warning: no count of iterations reached the tolerance of {ibp_tolerance:g}")
    if report.dropped:
        display.warn(f"warning: the output lacks {'; '.join(report.dropped)}")
