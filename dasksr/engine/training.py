"""Training a model: sampling pairs from images of any size, then fitting them."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dasksr import methods
from dasksr.engine.pieces import Block, Piece, cut_pieces, split_frames
from dasksr.engine.sources import open_sources, read_degradation, whole_blocks, with_gaps_as_nan
from dasksr.engine.workers import Workers, choose_workers
from dasksr.errors import DasksrError, check_range
from dasksr.imaging.color import luma
from dasksr.io.image import Image, Layout
from dasksr.methods.base import PatchMethod
from dasksr.methods.stability import iteration_limit
from dasksr.methods.training import Examples, learn
from dasksr.models import DEFAULT_SCALE
from dasksr.models.model import ITERATION_LIMIT, Model

#: Pairs come from at most this many blocks, picked at random, however large the images are.
MAX_BLOCKS = 1024
_BLOCK_SIDE = 384

log = logging.getLogger(__name__)


def train(
    images: Any,
    method: str = "neighbor",
    scale: int = DEFAULT_SCALE,
    psf: Any = "bicubic",
    seed: int = 0,
    *,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **settings: Any,
) -> Model:
    """Learn to undo a PSF from sharp example images.

    Parameters
    ----------
    images
        Files, folders or arrays. RGB images give their luma, and others every band.
    method
        ``"neighbor"`` or ``"sparse"``.
    scale
        From 2 to 8.
    psf
        A description such as ``"gaussian:1+bicubic"``, a kernel's file, or a 2-D array.
    seed
        The same seed gives the same model, for any number of workers.
    workers, client, progress
        As in :func:`upscale`.
    **settings
        The method's settings, such as ``pairs`` or ``atoms``.
    """
    check_range("seed", seed, 0, 2**63 - 1)
    degradation = read_degradation(psf, scale)
    configured = methods.set_up(method, degradation, settings)
    sources = open_sources(images)
    # BLAS sums in an order that depends on its number of threads.
    with choose_workers(workers, client, progress) as chosen, threadpool_limits(1):
        windows, sharp = sample_pairs(configured, sources, seed, chosen)
        dictionaries = learn(configured, windows, sharp, seed, chosen)
    record = {"seed": int(seed), "images": len(sources), "pairs": len(windows)}
    limit = iteration_limit(configured, dictionaries) if configured.learns_correction else None
    settings = asdict(configured.settings)
    if limit is not None:
        log.warning(
            "warning: boundary correction diverges for this PSF, so the model allows at most "
            "%d iterations; a larger patch size may help",
            limit,
        )
        record[ITERATION_LIMIT] = limit
        settings["boundary_iterations"] = min(limit, settings["boundary_iterations"])
    return Model(method, degradation, settings, dictionaries, record)


@dataclass(frozen=True)
class _Draw:
    """A request for ``counts[p]`` pairs from each plane of a piece."""

    piece: Piece
    layout: Layout
    counts: np.ndarray
    seed: tuple[int, int]

    def planes(self) -> list[np.ndarray]:
        pixels = with_gaps_as_nan(self.piece.read(), self.layout)
        if self.layout.color == "rgb":
            return [luma(pixels)]
        return [np.ascontiguousarray(band) for band in np.moveaxis(pixels, -1, 0)]

    def examples(self, method: PatchMethod, plane: np.ndarray) -> Examples:
        return Examples(method, plane, self.piece.core.slices, self.layout.dtype)


def _weigh(method: PatchMethod, draw: _Draw) -> np.ndarray:
    """For each plane: its total weight, its usable pairs, and all its pairs."""
    weights = (draw.examples(method, plane).weights for plane in draw.planes())
    return np.array([(w.sum(), np.count_nonzero(w), w.size) for w in weights])


def _draw(method: PatchMethod, draw: _Draw) -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(draw.seed)
    wanted = zip(draw.planes(), draw.counts, strict=True)
    return [draw.examples(method, plane).draw(count, rng) for plane, count in wanted if count]


def sample_pairs(
    method: PatchMethod, images: list[Image], seed: int, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh blocks of the images in one pass, and draw each block's share of pairs in a second."""
    rng, scale = np.random.default_rng(seed), method.degradation.scale
    blocks = _pick_blocks(images, scale, rng)
    context = method.degradation.radius + method.interpolation_halo + method.window // scale + 1

    def draws(counts: list[np.ndarray]) -> Iterator[_Draw]:
        numbers = iter(range(len(counts)))
        for image, own in zip(images, blocks, strict=True):
            wanted = [(b, n) for b, n in zip(own, numbers, strict=False) if counts[n].any()]
            if wanted:
                bounds = whole_blocks(image.layout, scale)
                pieces = cut_pieces(image, (b for b, _ in wanted), context * scale, bounds)
                for piece, (_, n) in zip(pieces, wanted, strict=True):
                    yield _Draw(piece, image.layout, counts[n], (seed, n))

    total = sum(map(len, blocks))
    everything = draws([np.ones(1)] * total)
    with workers.running(partial(_weigh, method), everything, total, "Reading images") as results:
        tallies = list(results)
    weights, usable, present = np.concatenate([np.empty((0, 3)), *tallies]).T
    _check_enough(images, method.fewest_pairs, int(usable.sum()), int(present.sum()))
    shares = _share_out(method.settings.pairs, weights, usable.astype(np.int64), rng)
    counts = np.split(shares, np.cumsum([len(tally) for tally in tallies])[:-1])
    total = sum(bool(count.any()) for count in counts)
    with workers.running(partial(_draw, method), draws(counts), total, "Sampling pairs") as results:
        windows, sharp = zip(*(pair for pairs in results for pair in pairs), strict=True)
    return np.concatenate(windows), np.concatenate(sharp)


def _pick_blocks(images: list[Image], scale: int, rng: np.random.Generator) -> list[list[Block]]:
    side = _BLOCK_SIDE // scale * scale
    blocks = [split_frames(image, whole_blocks(image.layout, scale), side) for image in images]
    kept = iter(rng.permutation(sum(map(len, blocks))) < MAX_BLOCKS)
    return [[block for block in own if next(kept)] for own in blocks]


def _check_enough(images: list[Image], needed: int, usable: int, present: int) -> None:
    name = images[0].name + (f" and {len(images) - 1} more" if len(images) > 1 else "")
    if present and not usable:
        raise DasksrError(f"{name}: the training images are flat or hold no valid pixels")
    if usable < needed:
        raise DasksrError(
            f"{name}: too few usable patches: found {usable:,}, and these settings need "
            f"{needed:,}; add images, or ask for fewer atoms or clusters"
        )


def _share_out(
    total: int, weights: np.ndarray, room: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Deal out ``total`` at random by weight, giving none more than its room."""
    shares = np.zeros_like(room)
    while left := min(total, room.sum()) - shares.sum():
        open_weights = np.where(shares < room, weights, 0)
        shares = np.minimum(room, shares + rng.multinomial(left, open_weights / open_weights.sum()))
    return shares
