"""Scoring several models, and drawing quality against cost, scores per image and error maps."""

import logging
import os
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.keywords import ModelKeywords, sort_keywords, spelled_out
from dasksr.core.location import local_path
from dasksr.core.words import printable
from dasksr.engine.execution.workers import choose_workers
from dasksr.learning.contenders import Models, listed, load_contenders
from dasksr.learning.evaluation import ErrorMap, Evaluation, gain_over_lanczos, score_models
from dasksr.learning.pairs import open_examples, scale_of
from dasksr.learning.scoring import INTERPOLATIONS
from dasksr.learning.sources import Sensor
from dasksr.models import DEFAULT_MODEL
from dasksr.reports.figures import check_figure_path, keep_text_plain, new_figure, save_figure
from dasksr.reports.look import frame_in_words, upright

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

#: Beyond this many images, only those at the two ends of the ranking get a row.
MOST_ROWS = 120
_PLAIN = len(INTERPOLATIONS)
#: Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_WIDTH = 12

log = logging.getLogger(__name__)


@spelled_out
def evaluate_models(
    images: Any,
    models: Models = DEFAULT_MODEL,
    scale: int | None = None,
    psf: Any = None,
    *,
    noise: float | None = None,
    photons: float | None = None,
    low: Any = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> dict[str, dict[str, Any]]:
    """Score several models on the same input.

    Parameters
    ----------
    models
        Built-in names, paths or `Model` objects. Each takes those of the settings that it has.
    psf
        By default the first model's.
    report
        A .png, .pdf or .svg file to draw the results in. It is replaced only with ``overwrite``.
    images, scale, noise, photons, low, workers, client, progress, **keywords
        As in :func:`evaluate`.

    Returns
    -------
    dict
        What :func:`evaluate` returns, by each model's name.

    Examples
    --------
    >>> from skimage import data
    >>> list(dasksr.evaluate_models(data.coins(), ["general", "fast"]))
    ['general', 'fast']
    """
    options, settings = sort_keywords(keywords)
    sources = open_examples(images, low, scale, psf, sensor := Sensor(noise, photons))
    loaded = load_contenders(models := listed(models), scale_of(sources, scale), **settings)
    if report is not None:
        files = [file for image in sources for file in image.files]
        files += [file for model in loaded.values() for file in model.files]
        kernel = [local_path(psf)] if isinstance(psf, str | os.PathLike) else []
        check_figure_path(local_path(report), overwrite, files + kernel)
    expected = list(dict.fromkeys(model.degradation.psf for model in loaded.values()))
    if psf is None and low is None and len(expected) > 1:
        log.warning("warning: the models' PSFs differ, and all are scored under %s", expected[0])
    with choose_workers(workers, client, progress) as chosen:
        evaluation = score_models(
            sources, [*loaded.values()], options, psf, chosen, sensor, details=report is not None
        )
    if report is not None:
        save_figure(_Drawing(evaluation, list(loaded)).figure(), local_path(report), overwrite)
    return dict(zip(loaded, evaluation.tables(), strict=True))


def _shortened(name: str, length: int) -> str:
    name, half = printable(name), length // 2
    return name if len(name) <= length else f"{name[:half]}\N{HORIZONTAL ELLIPSIS}{name[-half:]}"


def _image_names(evaluation: Evaluation) -> list[str]:
    """Without the folders that all share, and numbered if they repeat, as those of arrays do."""
    paths = [Path(image.name) for image in evaluation.images]
    shared = (above for above in paths[0].parents if all(above in p.parents for p in paths))
    folder = next(shared, None)
    names = [str(path.relative_to(folder) if folder else path) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return [_shortened(name, 32) for name in names]


class _Drawing:
    def __init__(self, evaluation: Evaluation, models: list[str]) -> None:
        self._evaluation, self._images = evaluation, _image_names(evaluation)
        self._names = ["bicubic", "Lanczos", *(_shortened(name, 24) for name in models)]
        own = islice(zip(cycle(_COLORS), cycle("osD^v")), len(models))
        looks = [("#A0A0A0", "x"), ("#404040", "+"), *own]
        self._styles = [{"color": color, "marker": mark, "linestyle": ""} for color, mark in looks]

    def figure(self) -> Figure:
        evaluation, count = self._evaluation, len(self._images)
        side = min((_WIDTH - 1.5) / len(self._names), 3)
        shapes = [self._upright(found, found.picture).shape for found in evaluation.maps]
        maps = [side * float(np.clip(rows / columns, 0.4, 1.3)) + 0.3 for rows, columns in shapes]
        heights = [3.8, 1.3 + 0.17 * max(min(count, MOST_ROWS), 4), 0.7 + sum(maps)]
        figure = new_figure(_WIDTH, sum(heights) + 0.5)
        top, middle, bottom = figure.subfigures(3, squeeze=False, height_ratios=heights).flat
        degradation = evaluation.degradation
        images = f"{count:,} image{'s' * (count > 1)}"
        title = f"{images} at x{degradation.scale}, PSF {_shortened(degradation.psf, 60)}"
        figure.suptitle(title, fontsize=14, fontweight="bold")
        self._draw_costs(top)
        self._draw_scores(middle)
        self._draw_maps(bottom, maps)
        keep_text_plain(figure)
        return figure

    def _draw_costs(self, part: SubFigure) -> None:
        scores, costs = self._evaluation.scores, self._evaluation.costs
        assert costs is not None
        # An image that comes out exact, as a flat one does, has an infinite PSNR.
        finite = np.isfinite(scores).all(axis=(1, 2))
        means = np.mean(scores[finite] if finite.any() else scores, axis=0)
        milliseconds = np.maximum(1000 * costs, 0.01)
        exact = int(np.sum(~finite))
        left_out = f", without the {exact:,} exact" * (0 < exact < finite.size)
        _head(part, f"Quality against cost{left_out}")
        for axes, values, label in zip(
            part.subplots(1, 2), means.T, ("PSNR, dB", "SSIM"), strict=True
        ):
            marks = [
                axes.plot(cost, value, markersize=9, markeredgewidth=1.8, **style)[0]
                for cost, value, style in zip(milliseconds, values, self._styles, strict=True)
            ]
            axes.set(xscale="log", xlim=(milliseconds.min() / 3, milliseconds.max() * 3))
            axes.set(xlabel="CPU milliseconds per output megapixel", ylabel=f"Mean {label}")
            axes.xaxis.set_major_formatter("{x:,g}")
            steps = np.outer(10.0 ** np.arange(-2, 8), (1, 3)).ravel()
            axes.set_xticks(steps[(steps >= axes.get_xlim()[0]) & (steps <= axes.get_xlim()[1])])
            axes.minorticks_off()
            axes.margins(y=0.15)
            _tidy(axes)
        axes.legend(marks, self._names, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)

    def _draw_scores(self, part: SubFigure) -> None:
        scores = self._evaluation.scores
        gains = gain_over_lanczos(scores)
        order = np.argsort(gains[:, _PLAIN], kind="stable")
        title = f"Scores per image, by the gain of {self._names[_PLAIN]}"
        if len(order) > MOST_ROWS:
            order = np.delete(order, slice(MOST_ROWS // 2, -MOST_ROWS // 2))
            title += f": the {MOST_ROWS // 2} lowest and the {MOST_ROWS // 2} highest"
        _head(part, title)
        panels = {
            "PSNR, dB": scores[..., 0],
            "Gain over Lanczos, dB": gains,
            "SSIM": scores[..., 1],
        }
        row, rows = part.subplots(1, 3, sharey=True), np.arange(len(order))
        for axes, (label, values) in zip(row, panels.items(), strict=True):
            for column, style in zip(values[order].T, self._styles, strict=True):
                axes.plot(column, rows, markersize=5, fillstyle="none", **style)
            axes.set_xlabel(label)
            axes.locator_params("x", nbins=5)
            axes.tick_params(labeltop=len(order) > 30, left=False)
            _tidy(axes)
        row[0].set_yticks(rows, [self._images[number] for number in order], fontsize=8)
        row[0].set_ylim(len(order) - 0.3, -0.7)

    def _upright(self, found: ErrorMap, plane: np.ndarray) -> np.ndarray:
        return upright(plane, self._evaluation.images[found.number].metadata, found.frame)

    def _draw_maps(self, part: SubFigure, heights: list[float]) -> None:
        maps, names = self._evaluation.maps, self._names[1:]
        which = f", where {names[1]} gains least and most" * (len(maps) < len(self._images))
        _head(part, f"Error maps{which}")
        grid = part.subplots(len(maps), 1 + len(names), squeeze=False, height_ratios=heights)
        for row, found in zip(grid, maps, strict=True):
            picture, errors = self._upright(found, found.picture), found.errors[1:]
            aspect = "equal" if max(picture.shape) < 8 * min(picture.shape) else "auto"
            row[0].imshow(picture, cmap="gray", aspect=aspect)
            frame = frame_in_words(self._evaluation.images[found.number], found.frame)
            row[0].set_title(f"{self._images[found.number]} {frame}".rstrip(), fontsize=9)
            valid = errors[np.isfinite(errors)]
            highest = (valid.size and (np.percentile(valid, 99.5) or valid.max())) or 1
            psnrs = self._evaluation.scores[found.number, 1:, 0]
            for axes, name, error, psnr in zip(row[1:], names, errors, psnrs, strict=True):
                error = self._upright(found, error)
                shown = axes.imshow(error, cmap="magma", vmin=0, vmax=highest, aspect=aspect)
                axes.set_title(f"{name}: {psnr:.2f} dB", fontsize=9)
            bar = part.colorbar(shown, row[-1].inset_axes((1.04, 0, 0.05, 1)))
            bar.set_label("RMS error", fontsize=8)
            bar.ax.tick_params(labelsize=8)
            for axes in row:
                axes.set_axis_off()


def _head(part: SubFigure, title: str) -> None:
    part.suptitle(title, x=0.01, horizontalalignment="left", fontweight="bold")


def _tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#E8E8E8")
