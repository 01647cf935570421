"""``dasksr info``."""

from typing import Annotated

from typer import Argument

from dasksr.cli import display
from dasksr.cli.options import AsJson, ChannelAxis, Scale


def info(
    path: Annotated[str, Argument(help="An image, a model, or a built-in model's name.")],
    scale: Scale = None,
    channel_axis: ChannelAxis = None,
    as_json: AsJson = False,
) -> None:
    """Describe an image or a model."""
    from dasksr.engine.describe import describe

    (display.show_json if as_json else display.show_fields)(describe(path, scale, channel_axis))
