"""Finding a few detailed crops of an image of any size."""

import math
import time
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from dasksr.core.image import Block, Image
from dasksr.core.layout import Index, Layout
from dasksr.core.window import Window
from dasksr.imaging.validity import with_gaps_as_nan

_CROPS = 4
_WINDOWS = 64
_FRAMES = 8
#: The most that is decoded of a source that only gives rows of its full width.
_DECODED_BYTES = 256 * 1024**2
#: Slow storage and huge chunks end the search early.
_SEARCH_SECONDS = 10
_TIMED_WINDOWS = 6


class Crop(NamedTuple):
    frame: Index
    block: Window
    pixels: np.ndarray


@dataclass(frozen=True)
class Search:
    #: The most detailed first, with only the channels that were asked for.
    crops: list[Crop]
    #: Blocks for timing. They are picked without regard to detail, so their cost is typical.
    samples: list[Block]
    #: How many windows were looked at.
    windows: int
    #: If that left out the lower part of the image: the number of rows above it.
    top_rows: int | None
    is_blank: bool


def narrowed(layout: Layout, channels: list[int]) -> Layout:
    """With only these channels. The others have no effect on them."""
    classes = layout.class_bands
    if layout.band_axis is None:
        classes = tuple(new for new, old in enumerate(channels) if old in classes)
    joined = layout.joined or ("always" if layout.joins_colors() else "network")
    shape = (*layout.frames, *layout.bounds.shape, len(channels))
    return replace(
        layout, shape=shape, channel_axis=len(shape) - 1, class_bands=classes, joined=joined
    )


def find_crops(
    image: Image, channels: list[int], side: int, region: Window | None, covered: Window
) -> Search:
    """Look at a bounded number of windows, or at ``region`` in a bounded number of frames.

    ``covered`` is the part of the image that the output lies over.
    """
    blocks, top_rows = _spread_blocks(image, side, covered)
    # Hundreds of bands make even a small window slow.
    timed = [blocks[number] for number in _spread(len(blocks), _TIMED_WINDOWS)]
    samples = [
        (i, next(w.split(side if image.layout.channels <= 16 else side // 4))) for i, w in timed
    ]
    if region:
        frames = sorted({index for index, _ in blocks})
        count = max(1, _WINDOWS * side**2 // math.prod(region.shape))
        blocks = [(frames[number], region) for number in _spread(len(frames), count)]
    layout, deadline = narrowed(image.layout, channels), time.monotonic() + _SEARCH_SECONDS
    found: list[tuple[float, Crop]] = []
    with image.open() as read:
        for index, block in sorted(blocks):
            if found and time.monotonic() > deadline:
                samples = samples[:1]
                break
            crop = Crop(index, block, read(index, block)[..., channels])
            found.append((_detail(crop.pixels, layout), crop))
    found.sort(key=lambda pair: -pair[0])
    detailed = [crop for detail, crop in found[: 1 if region else _CROPS] if detail > 0]
    crops = detailed or [found[0][1]]
    return Search(crops, samples, len(found), None if region else top_rows, not detailed)


def _spread(length: int, count: int) -> list[int]:
    """The middles of up to ``count`` equal parts of ``range(length)``."""
    count = min(length, count)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


def _starts(length: int, side: int, count: int) -> list[int]:
    """Of up to ``count`` spans that are evenly spread and do not overlap."""
    middles = _spread(length, max(1, min(count, length // side)))
    return [max(middle - side // 2, 0) for middle in middles]


def _spread_blocks(image: Image, side: int, covered: Window) -> tuple[list[Block], int | None]:
    layout, (height, width) = image.layout, covered.shape
    frames, strips = math.prod(layout.frames), _WINDOWS
    if not image.random_access:
        row_bytes = layout.bounds.right * layout.channels * layout.dtype.itemsize
        strips = max(1, _DECODED_BYTES // (min(side, height) * row_bytes))
    numbers = _spread(frames, min(_FRAMES, strips))
    each, strips = _WINDOWS // len(numbers), strips // len(numbers)
    searched = min(height, strips * side) if image.in_order else height
    blocks = []
    for number in numbers:
        index = tuple(map(int, np.unravel_index(number, (1, *layout.frames))))[1:]
        pages = image.metadata.pages
        area = Window.covering(pages[number].size if pages else (height, width))
        area = area._replace(bottom=min(area.bottom, searched))
        rows = max(math.isqrt(each), each // max(area.right // side, 1))
        tops = _starts(area.bottom, side, min(rows, strips))
        for top, left in product(tops, _starts(area.right, side, each // len(tops))):
            window = Window(top, left, top + side, left + side).clipped(area)
            blocks.append((index, window.moved(*covered[:2])))
    return blocks, searched if searched < height else None


def _detail(pixels: np.ndarray, layout: Layout) -> float:
    """The sum of the steps between neighbours. The edge of a gap is no step."""
    values = with_gaps_as_nan(pixels, layout)
    return float(sum(np.nansum(np.abs(np.diff(values, axis=a)), dtype=np.float64) for a in (0, 1)))
