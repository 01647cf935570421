"""Plotting what a model has learned: a dictionary's atoms, or a network's first filters."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.location import local_path
from dasksr.core.words import printable
from dasksr.learning.contenders import model_files
from dasksr.methods.conv.kernel import SIDE
from dasksr.methods.conv.layers import MIDDLE
from dasksr.models import Model, load_model
from dasksr.reports.figures import check_figure_path, keep_text_plain, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SHOWN = 144
#: A title, and patches as (count, rows, columns, 1 or 3 channels).
Panel = tuple[str, np.ndarray]


def plot_model(
    model: Model | PathLike,
    out: PathLike | None = None,
    scale: int | None = None,
    *,
    overwrite: bool = False,
) -> "Figure":
    """Draw the atoms of ``neighbor`` or ``sparse``, or the first filters of a network.

    The matplotlib figure is returned, and saved if ``out`` names a .png, .pdf or .svg file.
    """
    if out is not None:
        check_figure_path(local_path(out), overwrite, model_files([model]))
    loaded = load_model(model, scale)
    panels = [*{"conv": _conv_filters, "onnx": _onnx_filters}.get(loaded.method, _atoms)(loaded)]
    if not panels:
        raise InputError(f"{model}: has no convolution whose weights could be shown")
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


def _atoms(model: Model) -> Iterator[Panel]:
    for name, arrays in sorted(model.dictionaries.items(), reverse=True):
        count = len(arrays["details"])
        shown = np.linspace(0, count - 1, min(count, _MOST_SHOWN)).astype(int)
        # Atoms are stored as features. This is the faintest window that has those features.
        windows = arrays["atoms"][shown] @ np.linalg.pinv(arrays["analysis"], 1e-4)
        which = f"{len(shown)} of {count:,} {name} atoms"
        yield f"{which}: what they match", _squares(windows)
        yield "The details that they add", _squares(arrays["details"][shown])


def _squares(rows: np.ndarray) -> np.ndarray:
    side = math.isqrt(rows.shape[1])
    return rows.reshape(-1, side, side, 1)


def _conv_filters(model: Model) -> Iterator[Panel]:
    for name, arrays in sorted(model.dictionaries.items()):
        # They are stored as weights of the differences from the middle pixel.
        (differences,) = arrays["first"]
        filters = np.insert(differences, MIDDLE, -differences.sum(axis=1), axis=1)
        which = f" of pass {name[-1]}" * (len(model.dictionaries) > 1)
        yield f"The {len(filters)} first filters{which}, {SIDE} x {SIDE}", _squares(filters)


def _onnx_filters(model: Model) -> Iterator[Panel]:
    import onnx

    graph = onnx.load_from_string(model.dictionaries["network"]["graph"].tobytes()).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Cast", "Identity") and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
        elif node.op_type == "Conv" and node.input[1] in tensors:
            weights = onnx.numpy_helper.to_array(tensors[node.input[1]]).astype(np.float32)
            if weights.ndim == 4 and weights[0, 0].size > 1:  # A 1 x 1 layer only mixes colours.
                count, inputs, rows, columns = weights.shape
                shown = weights[:_MOST_SHOWN, : 3 if inputs == 3 else 1]
                title = f"{len(shown)} of {count} first filters, {rows} x {columns}"
                title += f", on the first of {inputs} inputs" * (inputs not in (1, 3))
                yield title, np.moveaxis(shown, 1, -1)
                return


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
