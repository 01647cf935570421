"""``dasksr upscale`` and ``dasksr verify``."""

import gc
import math
import time
from collections import Counter
from datetime import timedelta
from typing import Annotated, Any

from typer import Argument, Exit, Option

import dasksr
from dasksr.cli import display
from dasksr.cli.options import (
    GRID,
    MODEL,
    OUTPUT,
    RUNNING,
    SOURCE,
    Factors,
    ModelName,
    Overwrite,
    given,
    taking,
)
from dasksr.core.location import as_location
from dasksr.core.machine import keep_freed_memory
from dasksr.core.words import size_in_words


@taking(*GRID, *SOURCE, *MODEL, *OUTPUT, *RUNNING)
def upscale(
    # Text, because a Path would turn the two slashes of a URL into one.
    src: Annotated[
        list[str], Argument(help="An image or its URL. Or a folder, a pattern or several paths.")
    ],
    dst: Annotated[
        str,
        Argument(help="Its suffix picks the format, as .tif, .png or .ome.zarr do. Or a folder."),
    ],
    scale: Factors = None,
    model: ModelName = "general",
    overwrite: Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the size, memory and time, and write nothing.")
    ] = False,
    format: Annotated[
        str | None, Option(help="For a folder: the outputs' suffix. [default: each source's]")
    ] = None,
    **keywords: Any,
) -> None:
    """Enlarge an image, or many. If it is stopped, the same command resumes."""
    options = given(locals() | {"progress": True}, "src", "dst", "dry_run")
    from dasksr.engine.archives.names import is_archive

    keep_freed_memory()
    start, ibp_tolerance = time.perf_counter(), keywords["ibp_tolerance"]
    if keywords["scheduler"] or keywords["dashboard"]:
        # Collect garbage more often than `main` does, since Dask leaves some for each task.
        gc.set_threshold(20_000)
    has_many = is_archive(src, dst)
    if format and not has_many:
        raise dasksr.DasksrError(
            "--format is for a folder; the name of one output picks its format"
        )
    if keywords["mosaic"] and not has_many:
        raise dasksr.InputError("--mosaic is for a folder of tiles, with a folder as DST")
    if dry_run:
        _show_estimate(dasksr.estimate(src, dst, **options))
    elif has_many:
        options["processes"] = keywords["dashboard"]
        _show_archive(dasksr.upscale_files(src, dst, **options), dst, start, ibp_tolerance)
    else:
        _show_report(dasksr.upscale_file(src[0], dst, **options), dst, start, ibp_tolerance)


def _show_report(report: dasksr.Report, dst: str, start: float, tolerance: float | None) -> None:
    shape, error = report.dimensions, report.back_projection_error
    seconds = time.perf_counter() - start
    if report.labels:
        display.say(f"Wrote {as_location(dst)}: {shape}, by nearest neighbour, in {seconds:.1f} s")
        display.say("The values were taken for classes; --no-labels sends them through the model")
    else:
        display.say(f"Wrote {as_location(dst)}: {shape}, by {report.model}, in {seconds:.1f} s")
        count = report.ibp_iterations
        display.say(f"Back-projection error: {error:.4g} RMS after {count} iterations")
    if report.class_bands:
        bands = ", ".join(map(str, report.class_bands))
        display.say(f"Bands taken for classes: {bands}; --no-labels sends them through the model")
    if tolerance is not None and error > tolerance:
        display.warn(f"warning: no count of iterations reached the tolerance of {tolerance:g}")
    if report.dropped:
        display.warn(f"warning: the output lacks {'; '.join(report.dropped)}")


def _show_archive(
    reports: list[dasksr.FileReport], dst: str, start: float, tolerance: float | None
) -> None:
    from dasksr.formats.folders import MANIFEST, kinds_in_words

    done, limit = (
        [r for r in reports if r.status == "done"],
        math.inf if tolerance is None else tolerance,
    )
    remarks = {
        "were taken for classes, and enlarged by nearest neighbour": sum(
            bool(r.labels) for r in done
        ),
        "had bands that were taken for classes": sum(bool(r.class_bands) for r in done),
        **Counter(f"lost {what}" for r in done for what in r.dropped or ()),
        "did not reach the tolerance": sum((r.back_projection_error or 0) > limit for r in done),
    }
    for remark, count in remarks.items():
        if count:
            display.warn(f"warning: {count:,} of the files {remark}")
    for report in reports:
        if report.error:
            display.warn(f"error: {report.error}")
    counts = Counter(report.status for report in reports)
    display.say(
        f"{counts['done']:,} done, {counts['unchanged']:,} unchanged, {counts['failed']:,} failed "
        f"and {counts['skipped']:,} skipped, in {time.perf_counter() - start:.1f} s"
    )
    if counts["skipped"]:
        display.say(
            f"Skipped: {kinds_in_words(r.source for r in reports if r.status == 'skipped')}"
        )
    display.say(f"Manifest: {as_location(dst) / MANIFEST}")
    if counts["failed"]:
        raise Exit(1)


def _show_estimate(estimate: dasksr.Estimate) -> None:
    shape = estimate.dimensions or f"{estimate.files:,} files"
    duration = timedelta(seconds=math.ceil(estimate.seconds))
    display.show_fields(
        {
            "output": f"{shape} ({estimate.megapixels:,.1f} megapixels)",
            "output size": f"about {size_in_words(estimate.output_bytes)}",
            "disk needed": f"about {size_in_words(estimate.disk_bytes)}",
            "memory per worker": f"about {size_in_words(estimate.memory_bytes)}",
            "tiles": f"{estimate.tiles:,}",
            "time": f"about {duration} on {estimate.cores} core{'s' * (estimate.cores > 1)}",
        }
    )


def verify(
    dst: Annotated[str, Argument(help="An output, or the output folder of an archive.")],
) -> None:
    """Check a finished output against the checksums that it was written with."""
    faults = dasksr.verify(dst, progress=True)
    for fault in filter(None, faults.values()):
        display.warn(f"error: {fault}")
    if any(faults.values()):
        raise Exit(1)
    display.say(f"{as_location(dst)}: intact" + f" ({len(faults):,} files)" * (len(faults) > 1))
