"""``dasksr view``."""

from typing import Annotated, Any

from typer import Argument, Option

import dasksr
from dasksr.cli import display
from dasksr.cli.options import GRID, MODEL, RUNNING, SOURCE, Factors, ModelNames, given, taking


@taking(*{*GRID, *SOURCE, *MODEL, *RUNNING} - {"mosaic", "dashboard", "tile"})
def view(
    src: Annotated[str, Argument(help="An image of any size, or its URL.")],
    scale: Factors = None,
    model: ModelNames = None,
    port: Annotated[int | None, Option(help="On loopback. [default: any that is free]")] = None,
    **keywords: Any,
) -> None:
    """Browse an enlarged image, computed as you look.

    It serves a page that sets Lanczos against each model. With --scale 1, it shows the file itself.
    """
    viewer = dasksr.view(models=model or "general", progress=True, **given(locals(), "model"))
    display.say(viewer.url)
    display.warn("Open this address in a browser. Ctrl-C ends the viewer.")
    viewer.wait()
