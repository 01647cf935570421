"""Plotting what a model has learned: a dictionary's atoms, or a network's first filters."""

import math
from typing import TYPE_CHECKING

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.location import local_path
from dasksr.core.words import printable
from dasksr.models import Model, load_model
from dasksr.reports.figures import check_figure_path, keep_text_plain, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_model(
    model: Model | PathLike,
    out: PathLike | None = None,
    scale: int | None = None,
    *,
    overwrite: bool = False,
) -> "Figure":
    """Draw the atoms of ``neighbor`` or ``sparse``, or the first filters of a network.

    Parameters
    ----------
    model, scale
        As in :func:`load_model`.
    out
        A .png, .pdf or .svg file to save it in. It is replaced only with ``overwrite``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = dasksr.plot_model("general", "filters.png")
    >>> figure.axes[0].get_title()
    'The 32 first filters, 5 x 5'
    """
    loaded = load_model(model, scale)
    if out is not None:
        check_figure_path(local_path(out), overwrite, loaded.files)
    if not (panels := loaded.panels()):
        raise InputError(f"{model}: has no convolution whose weights could be shown, and no atoms")
    mosaics = [_mosaic(patches) for _, patches in panels]
    rows, columns = math.ceil(len(panels) / 2), min(len(panels), 2)
    aspect = mosaics[0].shape[0] / mosaics[0].shape[1]
    width = 8 if columns == 1 else 13
    figure = new_figure(width, rows * (width / columns * aspect + 0.3) + 0.7)
    grid = figure.subplots(rows, columns, squeeze=False).flat
    for axes, (title, _), mosaic in zip(grid, panels, mosaics, strict=False):
        axes.imshow(mosaic, interpolation="nearest")
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    figure.suptitle(printable(f"{loaded!r}, PSF {loaded.degradation.psf}"), fontweight="bold")
    figure.supxlabel("Mid-grey is zero. Each patch is scaled to its own peak.", fontsize=9)
    keep_text_plain(figure)
    if out is not None:
        save_figure(figure, local_path(out), overwrite)
    return figure


def _mosaic(patches: np.ndarray) -> np.ndarray:
    """As RGB, with white lines between the patches."""
    from skimage.util import montage

    peaks = np.abs(patches).max(axis=(1, 2, 3), keepdims=True)
    levels = np.nan_to_num(0.5 + patches / np.where(peaks, 2 * peaks, 1), nan=0.5).clip(0, 1)
    levels = np.broadcast_to(levels, (*levels.shape[:3], 3))
    zoom = math.ceil(20 / max(patches.shape[1:3]))
    columns = 16 if len(patches) > 32 else 8
    return montage(
        levels.repeat(zoom, axis=1).repeat(zoom, axis=2),
        fill=(1, 1, 1),
        grid_shape=(math.ceil(len(patches) / columns), columns),
        padding_width=2,
        channel_axis=-1,
    )
