"""Scoring models beside bicubic and Lanczos interpolation, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, Unpack

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.keywords import ModelKeywords, sort_keywords, spelled_out
from dasksr.core.layout import Index
from dasksr.core.options import Options
from dasksr.core.pieces import cut_pieces, split_frames
from dasksr.engine.execution.devices import each_on_device, pixels_shown
from dasksr.engine.execution.workers import Workers, choose_workers
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import SSIM_RADIUS, decibels
from dasksr.learning.pairs import open_examples, scale_of
from dasksr.learning.scoring import INTERPOLATIONS, Job, Trial, score_piece
from dasksr.learning.sources import Sensor, read_degradation, value_range
from dasksr.methods.training import Pair, whole_blocks
from dasksr.models import DEFAULT_MODEL, Model, load_model

_BLOCK_SIDE = 512
_TIMED_BLOCKS = 8
_MAPS_AT_EACH_END = 2


@spelled_out
def evaluate(
    images: Any,
    model: Model | PathLike = DEFAULT_MODEL,
    scale: int | None = None,
    psf: Any = None,
    *,
    noise: float | None = None,
    photons: float | None = None,
    low: Any = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> dict[str, Any]:
    """Degrade sharp images, enlarge them again, and score them beside bicubic and Lanczos.

    Parameters
    ----------
    images
        Files, folders or arrays.
    psf
        How they are degraded, as in :func:`train`. By default as the model expects.
    noise, photons
        The sensor's noise: a standard deviation in the image's own values, and shot noise for
        this many photons in the brightest pixel.
    low
        What a real sensor recorded of ``images``, matched by name or else by order. Nothing is
        then simulated. A small shift and a difference in brightness are corrected.
    model, scale, workers, client, progress, **keywords
        As in :func:`upscale`.

    Returns
    -------
    dict
        PSNR and SSIM for ``bicubic``, ``lanczos`` and ``model``: for each image under
        ``"images"``, and averaged under ``"mean"``.

    Examples
    --------
    >>> from skimage import data
    >>> mean = dasksr.evaluate(data.coins())["mean"]
    >>> mean["model"]["psnr"] > mean["lanczos"]["psnr"]
    True
    """
    options, settings = sort_keywords(keywords)
    sources = open_examples(images, low, scale, psf, sensor := Sensor(noise, photons))
    loaded = load_model(model, scale_of(sources, scale)).with_settings(**settings)
    with choose_workers(workers, client, progress) as chosen:
        return score_models(sources, [loaded], options, psf, chosen, sensor).tables()[0]


class ErrorMap(NamedTuple):
    """Of one frame of one image. A cell without a valid pixel is NaN."""

    #: The image's place in the list, and the frame.
    number: int
    frame: Index
    #: The mean of the sharp image's scored values in each cell.
    picture: np.ndarray
    #: For each contender, the RMS error in each cell.
    errors: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """The contenders are the `INTERPOLATIONS`, and then the models."""

    images: list[Image]
    models: list[Model]
    degradation: Degradation
    #: PSNR and SSIM, as (images, contenders, 2).
    scores: np.ndarray
    #: With ``details``: each contender's CPU seconds for a megapixel of output.
    costs: np.ndarray | None
    #: With ``details``: of the images where the first model gains least and most over Lanczos.
    maps: list[ErrorMap]

    def tables(self) -> list[dict[str, Any]]:
        """For each model, what :func:`evaluate` returns."""
        plain, names = range(len(INTERPOLATIONS)), (*INTERPOLATIONS, "model")

        def row(values: np.ndarray, column: int) -> dict[str, Any]:
            pairs = zip(names, values[[*plain, column]].tolist(), strict=True)
            return {name: {"psnr": psnr, "ssim": ssim} for name, (psnr, ssim) in pairs}

        return [
            {
                "model": repr(model),
                "scale": model.scale,
                "psf": "real pairs" if isinstance(self.images[0], Pair) else self.degradation.psf,
                "images": [
                    {"name": image.name} | row(scores, column)
                    for image, scores in zip(self.images, self.scores, strict=True)
                ],
                "mean": row(np.mean(self.scores, axis=0), column),
            }
            for column, model in enumerate(self.models, len(plain))
        ]


def gain_over_lanczos(scores: np.ndarray) -> np.ndarray:
    """From (..., contenders, 2), in dB. Two results that are both exact differ by nothing."""
    psnr, lanczos = scores[..., 0], scores[..., [list(INTERPOLATIONS).index("lanczos")], 0]
    return np.subtract(psnr, lanczos, out=np.zeros_like(psnr), where=psnr != lanczos)


def score_models(
    images: list[Image],
    models: list[Model],
    options: Options,
    psf: Any,
    workers: Workers,
    sensor: Sensor,
    details: bool = False,
) -> Evaluation:
    """All are given the same input, degraded by ``psf`` or else by the first model's PSF."""
    first = models[0]
    degradation = first.degradation if psf is None else read_degradation(psf, first.scale)
    pixels = sum(pixels_shown(image.layout) for image in images) / first.scale**2
    models = each_on_device(models, options.device, pixels, workers)
    trials = [_trial(image, first.scale, sensor, details) for image in images]
    side = _BLOCK_SIDE * first.scale
    blocks = [split_frames(i, t.area, side) for i, t in zip(images, trials, strict=True)]
    total = sum(map(len, blocks))
    timed = cycle([details] + [False] * (total // _TIMED_BLOCKS))

    def jobs() -> Iterator[Job]:
        for image, trial, own in zip(images, trials, blocks, strict=True):
            halo = max(trial.halo(model, options, degradation) for model in models)
            for piece in cut_pieces(image, own, halo, trial.area):
                real = image.cropped(piece.window).low if isinstance(image, Pair) else None
                yield Job(trial, piece, next(timed), real)

    scores: list[np.ndarray] = []
    costs: list[np.ndarray] = []
    maps: list[ErrorMap] = []
    task = partial(score_piece, models, options, degradation)
    with workers.running(task, jobs(), total, "Scoring") as results:
        for number, (image, trial, own) in enumerate(zip(images, trials, blocks, strict=True)):
            layers = 2 + len(INTERPOLATIONS) + len(models)
            sums, cells = [], np.zeros((layers * details, *trial.cells(trial.area).shape))
            for (_, block), scored in zip(own, results, strict=False):
                sums.append(scored.sums)
                costs += [] if scored.costs is None else [scored.costs]
                if scored.cells is not None:
                    cells[:, *trial.cells(block).slices] += scored.cells
            scores.append(_scores(image, trial, sums))
            if trial.mapped is not None:
                means = cells[1:] / np.where(cells[0], cells[0], np.nan)
                maps.append(ErrorMap(number, trial.mapped, means[0], np.sqrt(means[1:])))
                maps.sort(key=lambda m: gain_over_lanczos(scores[m.number])[len(INTERPOLATIONS)])
                del maps[_MAPS_AT_EACH_END:-_MAPS_AT_EACH_END]
        next(results, None)  # This ends the progress bar.
    per_megapixel = 1e6 * np.sum(costs, 0)[1:] / np.sum(costs, 0)[0] if costs else None
    return Evaluation(images, models, degradation, np.array(scores), per_megapixel, maps)


def _trial(image: Image, scale: int, sensor: Sensor, is_mapped: bool) -> Trial:
    layout = image.layout
    if min(layout.bounds.shape) < (smallest := 3 * scale + 2 * SSIM_RADIUS):
        raise InputError(f"{image.name}: too small to score; it needs {smallest} pixels a side")
    middle = tuple(length // 2 for length in layout.frames) if is_mapped else None
    return Trial(
        layout, whole_blocks(layout, scale), _peak(image), middle, sensor.noise_in([image])
    )


def _scores(image: Image, trial: Trial, sums: list[np.ndarray]) -> np.ndarray:
    """A row of PSNR and SSIM for each contender."""
    squares, pixels, similarity, windows = np.sum(sums, axis=0).T
    if not windows.all():
        raise InputError(f"{image.name}: has too few valid pixels to score")
    psnr = [decibels(error, trial.peak) for error in squares / pixels]
    return np.column_stack([psnr, similarity / windows])


def _peak(image: Image) -> float:
    """255 for 8-bit images. Others seldom fill their dtype, so theirs is the range of the data."""
    if image.layout.dtype.itemsize == 1:
        return 255.0
    low, high = value_range(image)
    return high - low if high > low else 1.0
