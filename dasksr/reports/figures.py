"""What every plot shares. Only `Figure` is used, so no window opens and no backend is needed."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from dasksr.core.destination import check_destination, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".pdf", ".svg")


def check_figure_path(path: Path, overwrite: bool, sources: Iterable[Location]) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name must end in .png, .pdf or .svg")
    check_destination(path, overwrite, sources)


def new_figure(width: float, height: float) -> Figure:
    """In inches."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    return Figure((width, height), dpi=110, layout=ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.07))


def keep_text_plain(figure: Figure) -> None:
    """matplotlib would read a file named ``$x$.png`` as mathematics."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    from matplotlib import rc_context

    with (
        staged(path, overwrite) as draft,
        blaming(path, "cannot be written"),
        rc_context({"svg.fonttype": "none"}),  # Text stays text, for the viewer's fonts to draw.
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi="figure")
