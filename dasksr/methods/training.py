"""What a method is given to learn from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from dasksr.core.image import ArrayImage, Image, Layout
from dasksr.core.pieces import Block, cut_pieces, split_frames
from dasksr.core.window import Window
from dasksr.imaging.color import luma
from dasksr.imaging.sensor import Noise
from dasksr.imaging.validity import with_gaps_as_nan

#: `Training.planes` gives about this many pixels at most, however large the images are.
MAX_PIXELS = 128_000_000
_BLOCK_SIDE = 1536

#: One named group of a model's arrays.
Arrays = dict[str, np.ndarray]
#: A model's arrays by group, and the facts of its training, as JSON values.
Trained = tuple[dict[str, Arrays], dict[str, Any]]


class Runner(Protocol):
    """Where training sends its work: to threads, or to a Dask cluster."""

    @property
    def cores(self) -> int: ...

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Apply a picklable function to each item, and yield the results in order."""

    def track(self, steps: Iterable[Any], total: int, title: str) -> Iterator[Any]:
        """Show progress through ``steps``."""

    def running(
        self, function: Callable[[Any], Any], items: Iterable[Any], total: int, title: str
    ) -> AbstractContextManager[Iterator[Any]]:
        """:meth:`map`, with its progress shown."""


class Start(NamedTuple):
    """A model of the same method, to train further."""

    #: As the user gave it.
    name: str
    identity: str
    scale: int
    settings: dict[str, Any]
    arrays: dict[str, Arrays]


class Pair(ArrayImage):
    """A sharp image, with what a real sensor recorded of it. Both are (rows, columns, channels)."""

    def __init__(self, name: str, high: np.ndarray, low: np.ndarray, layout: Layout) -> None:
        super().__init__(high, layout.sized(high.shape[:2]))
        self.name = name
        #: As float32. It is NaN where either image has a gap.
        self.low = low
        self.scale = len(high) // len(low)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"low": None}

    def cropped(self, area: Window) -> Pair:
        low = self.low[area.reduced(self.scale).slices]
        return Pair(self.name, self.array[area.slices], low, self.layout)


@dataclass(frozen=True)
class Training:
    """The sharp images, and the means of training on them."""

    images: list[Image]
    scale: int
    seed: int
    runner: Runner
    #: Only a method that `resumes` gets these two.
    start: Start | None = None
    checkpoint: Path | None = None
    #: What the sensor adds. If None, that is not known, and a model should bear ordinary noise.
    noise: Noise | None = None

    @property
    def pairs(self) -> list[Pair]:
        """All of the images or none. Only a method that `learns_from_pairs` gets any."""
        return [image for image in self.images if isinstance(image, Pair)]

    def planes(
        self, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[np.ndarray, np.dtype]]:
        """Sharp float32 planes, each with the dtype that its image was stored in.

        They are blocks of the luma of colour images, or of each band of others. The scale divides
        their sides, and gaps are NaN. Large images are sampled at random.
        """
        rng = rng or np.random.default_rng(self.seed)
        blocks = self.pick_blocks(_BLOCK_SIDE, _share_of_memory, rng)
        pairs = zip(self.images, blocks, strict=True)
        for image, own in self.runner.track(pairs, len(blocks), "Reading images"):
            for piece in cut_pieces(image, own, 0, image.layout.bounds) if own else ():
                for plane in training_planes(piece.read(), image.layout):
                    if not np.isnan(plane).all():
                        yield plane, image.layout.dtype

    def pick_blocks(
        self, side: int, cost: Callable[[Layout, Window], float], rng: np.random.Generator
    ) -> list[list[Block]]:
        """Blocks of each image, taken at random until their costs add up to one."""
        images, scale = self.images, self.scale
        side -= side % scale
        blocks = [split_frames(image, whole_blocks(image.layout, scale), side) for image in images]
        pairs = zip(images, blocks, strict=True)
        costs = np.array([cost(image.layout, window) for image, own in pairs for _, window in own])
        turns = rng.permutation(len(costs))
        spent = np.cumsum(costs[np.argsort(turns)])
        kept = iter(spent[turns] - costs < 1)
        return [[block for block in own if next(kept)] for own in blocks]


def _share_of_memory(layout: Layout, block: Window) -> float:
    planes = 1 if layout.color == "rgb" else layout.color_channels
    return planes * block.shape[0] * block.shape[1] / MAX_PIXELS


def named(images: list[Image]) -> str:
    return images[0].name + (f" and {len(images) - 1} more" if len(images) > 1 else "")


def whole_blocks(layout: Layout, scale: int) -> Window:
    """The part of an image that degrades to whole pixels."""
    height, width = layout.bounds.shape
    return Window(0, 0, height - height % scale, width - width % scale)


def training_planes(pixels: np.ndarray, layout: Layout) -> list[np.ndarray]:
    """The luma of colour, and otherwise every band. Gaps are NaN."""
    values = with_gaps_as_nan(pixels, layout)
    if layout.joins_colors():
        return [luma(values)]
    return [np.ascontiguousarray(band) for band in np.moveaxis(values, -1, 0)]
