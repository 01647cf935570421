"""Sampling training pairs from images of any size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.layout import Layout
from dasksr.core.pieces import Piece, cut_pieces
from dasksr.imaging.sensor import Noise
from dasksr.methods.patches.base import PatchCoding
from dasksr.methods.patches.examples import Examples
from dasksr.methods.training import Training, named, training_planes, whole_blocks

#: Pairs come from at most this many blocks, picked at random, however large the images are.
MAX_BLOCKS = 1024
_BLOCK_SIDE = 384


@dataclass(frozen=True)
class _Draw:
    """A request for ``counts[p]`` pairs from each plane of a piece."""

    piece: Piece
    layout: Layout
    counts: np.ndarray
    seed: tuple[int, int]
    noise: Noise

    def planes(self) -> list[np.ndarray]:
        return training_planes(self.piece.read(), self.layout)

    def examples(self, method: PatchCoding, plane: np.ndarray) -> Examples:
        add_noise = partial(self.noise.added_to, rng=np.random.default_rng([*self.seed, 1]))
        return Examples(method, plane, self.piece.core.slices, self.layout.dtype, add_noise)


def _weigh(method: PatchCoding, draw: _Draw) -> np.ndarray:
    """For each plane: its total weight, its usable pairs, and all its pairs."""
    weights = (draw.examples(method, plane).weights for plane in draw.planes())
    return np.array([(w.sum(), np.count_nonzero(w), w.size) for w in weights])


def _draw(method: PatchCoding, draw: _Draw) -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(draw.seed)
    wanted = zip(draw.planes(), draw.counts, strict=True)
    return [draw.examples(method, plane).draw(count, rng) for plane, count in wanted if count]


def sample_pairs(method: PatchCoding, training: Training) -> tuple[np.ndarray, np.ndarray]:
    """Weigh blocks of the images in one pass, and draw each block's share of pairs in a second."""
    images, seed, runner = training.images, training.seed, training.runner
    rng, scale = np.random.default_rng(seed), training.scale
    blocks = training.pick_blocks(_BLOCK_SIDE, lambda *_: 1 / MAX_BLOCKS, rng)
    context = method.degradation.radius + method.interpolation_halo + method.window // scale + 1

    noise = training.noise or Noise()

    def draws(counts: list[np.ndarray]) -> Iterator[_Draw]:
        numbers = iter(range(len(counts)))
        for image, own in zip(images, blocks, strict=True):
            wanted = [(b, n) for b, n in zip(own, numbers, strict=False) if counts[n].any()]
            if wanted:
                bounds = whole_blocks(image.layout, scale)
                pieces = cut_pieces(image, (b for b, _ in wanted), context * scale, bounds)
                for piece, (_, n) in zip(pieces, wanted, strict=True):
                    yield _Draw(piece, image.layout, counts[n], (seed, n), noise)

    total = sum(map(len, blocks))
    everything = draws([np.ones(1)] * total)
    with runner.running(partial(_weigh, method), everything, total, "Reading images") as results:
        tallies = list(results)
    weights, usable, present = np.concatenate([np.empty((0, 3)), *tallies]).T
    _check_enough(images, method.fewest_pairs, int(usable.sum()), int(present.sum()))
    shares = _share_out(method.settings.pairs, weights, usable.astype(np.int64), rng)
    counts = np.split(shares, np.cumsum([len(tally) for tally in tallies])[:-1])
    total = sum(bool(count.any()) for count in counts)
    with runner.running(partial(_draw, method), draws(counts), total, "Sampling pairs") as results:
        windows, sharp = zip(*(pair for pairs in results for pair in pairs), strict=True)
    return np.concatenate(windows), np.concatenate(sharp)


def _check_enough(images: list[Image], needed: int, usable: int, present: int) -> None:
    name = named(images)
    if present and not usable:
        raise InputError(f"{name}: the training images are flat or hold no valid pixels")
    if usable < needed:
        raise InputError(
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
