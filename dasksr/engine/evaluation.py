"""Scoring a model beside bicubic and Lanczos interpolation, block by block."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dasksr.destination import PathLike
from dasksr.engine.pieces import Piece, cut_pieces, split_frames
from dasksr.engine.plan import Options
from dasksr.engine.scoring import CONTENDERS, Trial, score_piece
from dasksr.engine.sources import open_sources, read_degradation, whole_blocks, with_gaps_as_nan
from dasksr.engine.workers import Workers, choose_workers
from dasksr.errors import DasksrError
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import SSIM_RADIUS, decibels
from dasksr.io.image import Image
from dasksr.models import DEFAULT_MODEL, Model, load_model

_BLOCK_SIDE = 512


def evaluate(
    images: Any,
    model: Model | PathLike = DEFAULT_MODEL,
    scale: int | None = None,
    psf: Any = None,
    *,
    ibp_iterations: int | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Degrade sharp images by ``psf`` (the model's own by default), enlarge them and score them.

    Returns PSNR and SSIM for ``bicubic``, ``lanczos`` and ``model``: for each image under
    ``"images"``, and averaged under ``"mean"``. Other parameters are as in :func:`upscale`.
    """
    loaded = load_model(model, scale).with_settings(**settings)
    options = Options(loaded, ibp_iterations=ibp_iterations)
    degradation = loaded.degradation if psf is None else read_degradation(psf, loaded.scale)
    sources = open_sources(images)
    for image in sources:
        if min(image.layout.bounds.shape) < (smallest := 3 * loaded.scale + 2 * SSIM_RADIUS):
            raise DasksrError(
                f"{image.name}: too small to score; it needs {smallest} pixels a side"
            )
    with choose_workers(workers, client, progress) as chosen:
        scores = _score_images(sources, options, degradation, chosen)

    def table(values: np.ndarray) -> dict[str, Any]:
        rows = zip(CONTENDERS, values.tolist(), strict=True)
        return {name: {"psnr": psnr, "ssim": ssim} for name, (psnr, ssim) in rows}

    return {
        "model": repr(loaded),
        "scale": loaded.scale,
        "psf": degradation.psf,
        "images": [{"name": i.name} | table(s) for i, s in zip(sources, scores, strict=True)],
        "mean": table(np.mean(scores, axis=0)),
    }


def _score_images(
    images: list[Image], options: Options, degradation: Degradation, workers: Workers
) -> list[np.ndarray]:
    """For each image, a row of PSNR and SSIM for each contender."""
    scale = degradation.scale
    trials = [
        Trial(image.layout, whole_blocks(image.layout, scale), _peak(image)) for image in images
    ]
    blocks = [
        split_frames(i, t.area, _BLOCK_SIDE * scale) for i, t in zip(images, trials, strict=True)
    ]

    def jobs() -> Iterator[tuple[Trial, Piece]]:
        for image, trial, own in zip(images, trials, blocks, strict=True):
            pieces = cut_pieces(image, own, trial.halo(options, degradation), trial.area)
            yield from ((trial, piece) for piece in pieces)

    task = partial(score_piece, options, degradation)
    with workers.running(task, jobs(), sum(map(len, blocks)), "Scoring") as results:
        sums = iter(list(results))
    scores = []
    for image, trial, own in zip(images, trials, blocks, strict=True):
        squares, pixels, similarity, windows = np.sum([next(sums) for _ in own], axis=0).T
        if not windows.all():
            raise DasksrError(f"{image.name}: has too few valid pixels to score")
        psnr = [decibels(error, trial.peak) for error in squares / pixels]
        scores.append(np.column_stack([psnr, similarity / windows]))
    return scores


def _peak(image: Image) -> float:
    """255 for 8-bit images. Others seldom fill their dtype, so theirs is the range of the data."""
    if image.layout.dtype.itemsize == 1:
        return 255.0
    low, high, bounds = np.inf, -np.inf, image.layout.bounds
    for piece in cut_pieces(image, split_frames(image, bounds, 2048), 0, bounds):
        values = with_gaps_as_nan(piece.read(), image.layout)
        low = np.fmin.reduce(values, None, initial=low)
        high = np.fmax.reduce(values, None, initial=high)
    return float(high - low) if high > low else 1.0
