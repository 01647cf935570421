"""``dasksr info``, ``dasksr compare`` and ``dasksr psf``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dasksr
from dasksr.cli import display
from dasksr.cli.options import (
    GRID,
    MODEL,
    SOURCE,
    AsJson,
    Factors,
    ModelNames,
    Overwrite,
    Scale,
    given,
    taking,
)
from dasksr.core.location import as_location
from dasksr.core.words import time_in_words


@taking("channel_axis")
def info(
    path: Annotated[str, Argument(help="An image, a model, or a built-in model's name.")],
    scale: Scale = None,
    as_json: AsJson = False,
    plot: Annotated[
        Path | None, Option(help="Draw a model's atoms or filters in this .png, .pdf or .svg.")
    ] = None,
    overwrite: Overwrite = False,
    **keywords: Any,
) -> None:
    """Describe an image or a model."""
    from dasksr.reports.describe import describe

    facts = describe(path, scale, **keywords)
    if plot:
        if facts["kind"] != "model":
            raise dasksr.DasksrError(f"{as_location(path)}: is not a model, so it has no plot")
        dasksr.plot_model(path, plot, scale, overwrite=overwrite)
    (display.show_json if as_json else display.show_fields)(facts)
    if plot:
        (display.warn if as_json else display.say)(f"Wrote {plot}")


@taking(
    *{*GRID, *SOURCE, *MODEL, "device", "workers"} - {"mosaic", "region", "bands", "ibp_tolerance"}
)
def compare(
    src: Annotated[str, Argument(help="An image of any size, or its URL.")],
    model: ModelNames = None,
    scale: Factors = None,
    region: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="Show this window. [default: the most detailed ones]"),
    ] = None,
    out: Annotated[Path | None, Option(help="[default: NAME-compare.html]")] = None,
    overwrite: Overwrite = False,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="One to three bands to show. [default: 1,2,3]")
    ] = None,
    **keywords: Any,
) -> None:
    """Write a page that compares models on your image.

    It shows Lanczos against each model on a few crops, and the time for the whole image.
    """
    page = dasksr.compare(models=model or "general", **given(locals(), "model"))
    crops, cores = len(page.regions), page.cores
    factors = page.scale if isinstance(page.scale, tuple) else [page.scale]
    at = ",".join(f"{factor:.3g}" for factor in factors)
    display.say(f"Wrote {page.path}: {crops} crop{'s' * (crops > 1)} at x{at}")
    for note in page.notes:
        display.say(note)
    display.say(f"The whole image, on {cores} core{'s' * (cores > 1)}:")
    for name, seconds in page.seconds.items():
        display.say(f"  {name}: {time_in_words(seconds)}")


def psf(
    image: Annotated[str, Argument(help="An image of sparse beads or stars, or its URL.")],
    out: Annotated[Path, Option(help="The kernel's file, for --psf.")] = Path("psf.npy"),
    scale: Annotated[int, Option(help="The scale at which the kernel will be used.")] = 2,
    band: Annotated[int, Option(help="The band to measure, counted from 1.")] = 1,
    plot: Annotated[
        Path | None, Option(help="A .png, .pdf or .svg to draw it in. [default: OUT as .png]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a PSF from beads or stars, and draw it."""
    plot = plot or out.parent / f"{out.stem}.png"
    measured = dasksr.measure_psf(**given(locals()))
    (down, across), count = measured.fwhm, measured.sources
    display.say(f"Wrote {out} and {plot}, from {count} point source{'s' * (count > 1)}")
    display.say(f"FWHM: {down:.2f} pixels down and {across:.2f} across")
    width = (down + across) / 2
    display.say(f"The kernel is for --scale {scale}. For any scale, use --psf fwhm:{width:.2f}")
