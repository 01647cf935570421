"""An image as a Dask array. Building it computes nothing."""

import math
import uuid
from functools import reduce
from itertools import product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap

from dasksr.core.grid import Span
from dasksr.core.layout import Index
from dasksr.core.pieces import read_once
from dasksr.core.residual import Tally, added
from dasksr.core.window import Window
from dasksr.engine.arrays.lazy_guides import guide_blocks
from dasksr.stages.upscaled import Upscaled

Chunks = tuple[tuple[int, ...], ...]
#: The sides of the blocks that tasks work on, in the source's pixels, whatever its own chunks.
_LEAST_SIDE, _MOST_SIDE = 256, 1024
#: Blocks shrink until there are enough tasks, and until none holds more than the most values.
_ENOUGH_TASKS, _MOST_VALUES = 16, 4 * 1024**2


def to_dask(
    image: Upscaled, source: da.Array | None = None, measure: bool = False
) -> tuple[da.Array, Any]:
    """The array, and with ``measure`` a delayed `Report`.

    If the original is the Dask array ``source``, each of its chunks becomes one of the result.
    Otherwise tasks read the original for themselves.
    """
    before, after = image.original.layout, image.layout
    given = tuple((length,) for length in before.shape) if source is None else source.chunks
    cuts, token = _task_chunks(given, image), uuid.uuid4().hex
    one_each = tuple((1,) * len(sizes) for sizes in cuts)
    if source is None:
        blocks, margins = da.empty([*map(len, cuts)], chunks=1), None
    else:
        if not image.guides:  # Their pixels are no part of such a name.
            token = dask.base.tokenize(
                image.model.hash, image.model.device, repr(before), repr(image.options), cuts
            )
        blocks = source.rechunk(cuts)
        halos = dict.fromkeys(_spans(image), image.depth_halo + 1)
        halos |= dict.fromkeys(before.spatial_axes, image.halo + 1)
        margins = {axis: halo for axis, halo in halos.items() if len(cuts[axis]) > 1}
        blocks = (
            overlap(blocks, margins, boundary="none", allow_rechunk=False) if margins else blocks
        )

    # As tasks of their own, these reach each worker once and not with every chunk.
    edges = [_edges(chunks) for chunks in (cuts, _enlarged(cuts, image))]
    if image.depth_axis is not None:
        image = image.tiled(image.tile, edges[1][after.frame_axes[image.depth_axis]])
    shared = dask.delayed(image, name=f"upscaled-{token}", traverse=False)
    grid = dask.delayed((*edges, margins), name=f"grid-{token}", traverse=False)
    boxes = {"chunks": one_each, "dtype": object, "meta": np.empty((0,) * len(cuts), object)}
    if source is not None and image.optics:
        sample = [
            dask.delayed(_patches, pure=True)(shared, index, source[before.key(index, window)])
            for index, window in image.optics.sample()
        ]
        shared = dask.delayed(Upscaled.measured, pure=True)(shared, sample)
    if image.needs_survey:
        survey = blocks.map_blocks(_upscale_chunk, shared, grid, True, **boxes)
        shared = dask.delayed(Upscaled.settled)(shared, _total(survey, boxes))
    guides = guide_blocks(image, edges[1])
    results = blocks.map_blocks(_upscale_chunk, shared, grid, measure, *guides, **boxes)
    empty = np.empty((0,) * len(cuts), after.dtype)
    pixels = results.map_blocks(_pixels, chunks=_enlarged(cuts, image), meta=empty)
    wanted = _enlarged(cuts if source is None else given, image)
    pixels = pixels.rechunk(tuple(tuple(filter(None, sizes)) for sizes in wanted))
    return pixels, dask.delayed(Upscaled.report)(
        shared, _total(results, boxes)
    ) if measure else None


def _patches(image: Upscaled, index: Index, stored: np.ndarray) -> Any:
    assert image.optics
    pixels = image.original.layout.channels_last(stored)
    return image.optics.patches(index, pixels.reshape(pixels.shape[-3:]))


def _edges(chunks: Chunks) -> list[list[int]]:
    return [np.cumsum([0, *sizes]).tolist() for sizes in chunks]


def _spans(image: Upscaled) -> dict[int, Span]:
    """By the axes of its shape."""
    layout, (rows, columns, depth) = image.layout, image.grid
    spans = dict(zip(layout.spatial_axes, (rows, columns), strict=True))
    return spans | ({layout.frame_axes[image.depth_axis or 0]: depth} if depth else {})


def _enlarged(chunks: Chunks, image: Upscaled) -> Chunks:
    """The output's chunks that lie over these of the original. Some may be empty."""
    layout, sizes = image.layout, list(chunks)
    for axis, span in _spans(image).items():
        edges = [0, *span.edge(np.cumsum(chunks[axis][:-1], dtype=int)).tolist(), span.length]
        sizes[axis] = tuple(np.diff(edges).tolist())
    if layout.channel_axis is not None:
        sizes[layout.channel_axis] = (layout.channels,)
    return tuple(sizes)


def _task_chunks(given: Chunks, image: Upscaled) -> Chunks:
    """Small chunks would be mostly halo, and huge ones would leave cores idle."""
    layout = image.original.layout
    most = min(_MOST_SIDE**2, _MOST_VALUES // layout.channels, layout.pixels // _ENOUGH_TASKS)
    least = max(image.halo + 1, _LEAST_SIDE)
    most = 0 if image.grid.depth else most  # A brick is narrow, since it is deep.
    chunks = [(layout.channels,)] * len(given)
    for axis in layout.spatial_axes:
        chunks[axis] = _regrouped(given[axis], least, max(2 * least, math.isqrt(most)))
    frame_pixels = math.prod(max(chunks[axis]) for axis in layout.spatial_axes)
    for axis in layout.frame_axes:
        least = 2 * image.depth_halo + 2 if axis in _spans(image) else 1
        chunks[axis] = _regrouped(given[axis], least, max(2 * least - 1, most // frame_pixels))
    return tuple(chunks)


def _regrouped(sizes: tuple[int, ...], least: int, most: int) -> Any:
    merged = ensure_minimum_chunksize(least, sizes) if sum(sizes) > least else (sum(sizes),)
    cuts = ((size, math.ceil(size / most)) for size in merged)
    return tuple((size + part) // parts for size, parts in cuts for part in range(parts))


def _box(value: Any, ndim: int) -> np.ndarray:
    """Any value as a chunk of one element, so that Dask's array operations can carry it."""
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = value
    return box


def _upscale_chunk(
    chunk: np.ndarray,
    image: Upscaled,
    grid: Any,
    measure: bool,
    *guides: np.ndarray,
    block_id: Any = None,
) -> np.ndarray:
    """Its pixels and its residuals, in a box."""
    (before, after, margins), layout = grid, image.layout
    first = [
        max(before[axis][i] - (margins or {}).get(axis, 0), 0) for axis, i in enumerate(block_id)
    ]
    spans = [range(after[axis][i], after[axis][i + 1]) for axis, i in enumerate(block_id)]
    rows, columns = (spans[axis] for axis in layout.spatial_axes)
    window = Window(rows.start, columns.start, rows.stop, columns.stop)

    held = {number: (part, corner) for number, part, corner in (box.item() for box in guides)}
    held |= {} if margins is None else {0: (chunk, first)}

    def fetch(leaf: Any, index: Index, part: Window) -> np.ndarray:
        if leaf.number not in held:
            return read_once(leaf, index, part)
        (pixels, corner), own = held[leaf.number], leaf.layout
        index = tuple(i - corner[axis] for i, axis in zip(index, own.frame_axes, strict=True))
        return own.read(pixels, index, part.moved(*(-corner[axis] for axis in own.spatial_axes)))

    tally = Tally(window)
    indices, z = list(product(*(spans[axis] for axis in layout.frame_axes))), image.depth_axis
    # A brick's planes are pulled one after the other.
    order = indices if z is None else sorted(indices, key=lambda i: (i[:z], i[z + 1 :]))
    made = {
        i: image.pull(i, window, fetch, tally if measure else None) for i in order if all(spans)
    }
    frames = [made[index] for index in sorted(made)]
    shape = (*(len(spans[axis]) for axis in layout.frame_axes), *window.shape, layout.channels)
    pixels = np.asarray(frames[0] if len(frames) == 1 else frames, layout.dtype).reshape(shape)
    return _box((layout.stored_order(pixels), tally.residuals), len(block_id))


def _pixels(box: np.ndarray) -> np.ndarray:
    return box.item()[0]


def _residuals(box: np.ndarray) -> np.ndarray:
    return _box(box.item()[1], box.ndim)


def _add_boxes(boxes: np.ndarray, axis: Any, keepdims: bool) -> np.ndarray:
    return _box(reduce(added, boxes.flat), boxes.ndim)


def _total(results: da.Array, boxes: dict[str, Any]) -> Any:
    """The sum of the residuals by a tree reduction, as one delayed value."""
    each = results.map_blocks(_residuals, **boxes)
    total = da.reduction(
        each, _add_boxes, _add_boxes, keepdims=True, dtype=object, meta=boxes["meta"]
    )
    return total.to_delayed(optimize_graph=False).item().item()
