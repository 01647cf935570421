"""Scoring a model beside bicubic and Lanczos interpolation, block by block."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dasksr.destination import PathLike
from dasksr.engine.pieces import cut_pieces, split_frames
from dasksr.engine.plan import Options
from dasksr.engine.sources import open_sources, read_degradation, whole_blocks, with_gaps_as_nan
from dasksr.engine.tile import upscale_block
from dasksr.engine.workers import Workers, choose_workers
from dasksr.errors import DasksrError
from dasksr.imaging.color import luma
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import SSIM_RADIUS, decibels, ssim_map
from dasksr.imaging.resampling import bicubic, lanczos
from dasksr.imaging.validity import fill_invalid, to_dtype
from dasksr.imaging.window import Window
from dasksr.io.image import Image, Layout
from dasksr.models import DEFAULT_MODEL, Model, load_model

CONTENDERS = ("bicubic", "lanczos", "model")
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
    scale = degradation.scale
    areas = [whole_blocks(image.layout, scale) for image in images]
    blocks = [split_frames(i, a, _BLOCK_SIDE * scale) for i, a in zip(images, areas, strict=True)]
    peaks = [_peak(image) for image in images]

    def jobs() -> Any:
        for image, area, own, peak in zip(images, areas, blocks, peaks, strict=True):
            halo = options.recipe(_as_float(image.layout)).halo(options.counts)
            halo += degradation.radius + SSIM_RADIUS
            for piece in cut_pieces(image, own, halo * scale, area):
                yield image.layout, area.grown(-scale, area), peak, piece

    task = partial(_score_piece, options, degradation)
    with workers.running(task, jobs(), sum(map(len, blocks)), "Scoring") as results:
        sums = list(results)
    scores = []
    for image, own, peak in zip(images, blocks, peaks, strict=True):
        total, sums = np.sum(sums[: len(own)], axis=0), sums[len(own) :]
        if not total[:, 3].all():
            raise DasksrError(f"{image.name}: has too few valid pixels to score")
        scores.append(np.array([(decibels(e / n, peak), s / m) for e, n, s, m in total]))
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


def _as_float(layout: Layout) -> Layout:
    """The layout of what `with_gaps_as_nan` returns."""
    shape = (*layout.bounds.shape, layout.channels - bool(layout.alpha))
    return replace(
        layout, shape=shape, dtype=np.dtype(np.float32), channel_axis=2, alpha=None, nodata=None
    )


def _as_stored(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round and clip as saving would, but keep the gaps."""
    return np.where(np.isnan(pixels), pixels, to_dtype(np.nan_to_num(pixels), dtype)).astype(
        np.float32
    )


def _each_band(function: Any, pixels: np.ndarray) -> np.ndarray:
    return np.stack([function(band) for band in np.moveaxis(pixels, -1, 0)], axis=-1)


def _scored_planes(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    if layout.color != "rgb":
        return np.moveaxis(pixels, -1, 0)
    # Published figures for 8-bit colour use video luma, which runs from 16 to 235.
    return luma(pixels)[None] * (219 / 255) + 16 if layout.dtype == np.uint8 else luma(pixels)[None]


def _score_piece(options: Options, degradation: Degradation, job: Any) -> np.ndarray:
    """For each contender: the sum and count of squared errors, then of SSIM values."""
    layout, scored, peak, piece = job
    scale = degradation.scale
    truth = with_gaps_as_nan(piece.read(), layout)
    recorded = _as_stored(_each_band(degradation, truth), layout.dtype)
    whole = Window.covering(recorded.shape)
    needed = Window(*(edge // scale for edge in piece.core)).grown(SSIM_RADIUS, whole)
    shown = needed.scaled(scale)

    filled = _each_band(lambda band: fill_invalid(band, np.isnan(band), 3), recorded)
    results = [_each_band(plain(scale), filled)[shown.slices] for plain in (bicubic, lanczos)]
    recipe = replace(options.recipe(_as_float(layout)), tile=max(needed.shape))
    results.append(upscale_block(recipe, recorded, needed, options.most_iterations, False)[0])
    truth = _scored_planes(np.where(np.isnan(results[-1]), np.nan, truth[shown.slices]), layout)

    def counted(values: np.ndarray, border: int) -> tuple[float, int]:
        area = (
            piece.block.grown(0, scored.grown(-border, scored)).within(piece.window).within(shown)
        )
        values = values[:, *area.slices] if min(area.shape) > 0 else values[:0]
        return np.nansum(values, dtype=np.float64), int(np.sum(~np.isnan(values)))

    sums = []
    for result in results:
        planes = _scored_planes(_as_stored(result, layout.dtype), layout)
        errors = np.subtract(truth, planes, dtype=np.float64) ** 2
        similarity = np.array([ssim_map(*pair, peak) for pair in zip(truth, planes, strict=True)])
        sums.append([*counted(errors, 0), *counted(similarity, SSIM_RADIUS)])
    return np.array(sums)
