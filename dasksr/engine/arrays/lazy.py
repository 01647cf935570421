"""Upscaling a Dask array without computing it."""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap

from dasksr.engine.plan import Options, Report
from dasksr.engine.tile import Origin, Recipe, Residual, survey_block, upscale_block
from dasksr.imaging.window import Window
from dasksr.io.image import Layout

Chunks = tuple[tuple[int, ...], ...]
#: The sides of the blocks that tasks work on, whatever the array's own chunks.
_LEAST_SIDE, _MOST_SIDE = 256, 1024


def upscale_lazily(
    array: da.Array, layout: Layout, options: Options, measure: bool
) -> tuple[da.Array, Any]:
    """The enlarged array and a delayed `Report`. Each chunk becomes one chunk of the result."""
    recipe, scale = options.recipe(layout), options.model.scale
    halo = recipe.halo(options.counts)
    frames = layout.channels_last(array)
    spatial = (frames.ndim - 3, frames.ndim - 2)
    given = frames.chunks[:-1]
    frames = frames.rechunk((*_task_chunks(given, halo), -1))
    depths = {axis: halo if frames.numblocks[axis] > 1 else 0 for axis in spatial}
    padded = overlap(frames, depths, boundary="none", allow_rechunk=False)

    # As a task of its own, the model reaches each worker once and not with every chunk.
    name = "recipe-" + dask.base.tokenize(options.model.hash, layout, recipe.tile)
    shared = dask.delayed(recipe, name=name, traverse=False)
    grid = {"halo": halo, "sizes": tuple(frames.chunks[axis] for axis in spatial)}
    one_each = tuple((1,) * count for count in frames.numblocks)
    boxes = {"chunks": one_each, "dtype": object, "meta": np.empty((0,) * frames.ndim, object)}

    iterations: Any = options.most_iterations
    if options.ibp_tolerance is not None:
        surveys = padded.map_blocks(_survey_chunk, shared, iterations, **grid, **boxes)
        iterations = dask.delayed(options.pick_iterations)(_total(surveys))
    results = padded.map_blocks(_upscale_chunk, shared, iterations, measure, **grid, **boxes)

    def enlarged(chunks: Chunks) -> Chunks:
        sides = (tuple(size * scale for size in sizes if size) for sizes in chunks[-2:])
        return *chunks[:-2], *sides, (layout.channels,)

    pixels = results.map_blocks(
        _pixels, chunks=enlarged(frames.chunks[:-1]), dtype=layout.dtype, meta=frames._meta
    ).rechunk(enlarged(given))
    residuals = results.map_blocks(_residual, **boxes)
    report = dask.delayed(Report.of)(shared, iterations, _total(residuals))
    return layout.stored_order(pixels), report


def _task_chunks(chunks: Chunks, halo: int) -> Chunks:
    """Small chunks would be mostly halo, and huge ones would leave cores idle."""
    least = max(halo, _LEAST_SIDE)
    rows, columns = (_regrouped(sizes, least, max(2 * least, _MOST_SIDE)) for sizes in chunks[-2:])
    most_frames = max(1, _MOST_SIDE**2 // (max(rows) * max(columns)))
    return *(_regrouped(sizes, 1, most_frames) for sizes in chunks[:-2]), rows, columns


def _regrouped(sizes: tuple[int, ...], least: int, most: int) -> tuple[int, ...]:
    merged = ensure_minimum_chunksize(least, sizes) if sum(sizes) > least else (sum(sizes),)
    cuts = ((size, math.ceil(size / most)) for size in merged)
    return tuple((size + part) // parts for size, parts in cuts for part in range(parts))


def _core(halo: int, sizes: Chunks, block_id: tuple[int, ...]) -> tuple[Window, Origin]:
    """Where a chunk lies in its padded block, and where that lies in the image.

    Chunks at the top and left have no halo there.
    """
    row, column = block_id[-3:-1]
    top, left = halo * (row > 0), halo * (column > 0)
    origin = sum(sizes[0][:row]) - top, sum(sizes[1][:column]) - left
    return Window(top, left, top + sizes[0][row], left + sizes[1][column]), origin


def _box(value: Any, ndim: int) -> np.ndarray:
    """Any value as a chunk of one element, so that Dask's array operations can carry it."""
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = value
    return box


def _survey_chunk(
    chunk: np.ndarray, recipe: Recipe, most: int, halo: int, sizes: Any, block_id: Any = None
) -> np.ndarray:
    core, origin = _core(halo, sizes, block_id)
    surveys = (
        survey_block(recipe, chunk[i], core, most, origin) for i in np.ndindex(chunk.shape[:-3])
    )
    return _box(sum(surveys, next(surveys)), chunk.ndim)


def _upscale_chunk(
    chunk: np.ndarray,
    recipe: Recipe,
    iterations: int,
    measure: bool,
    halo: int,
    sizes: Any,
    block_id: Any = None,
) -> np.ndarray:
    (core, origin), frames = _core(halo, sizes, block_id), chunk.shape[:-3]
    results = [
        upscale_block(recipe, chunk[i], core, iterations, measure, origin)
        for i in np.ndindex(frames)
    ]
    pixels, residuals = zip(*results, strict=True)
    stacked = np.array(pixels) if len(pixels) > 1 else pixels[0]
    stacked = stacked.astype(chunk.dtype, copy=False).reshape(frames + pixels[0].shape)
    return _box((stacked, sum(residuals, Residual())), chunk.ndim)


def _pixels(box: np.ndarray) -> np.ndarray:
    return box.item()[0]


def _residual(box: np.ndarray) -> np.ndarray:
    return _box(box.item()[1], box.ndim)


def _add_boxes(boxes: np.ndarray, axis: Any, keepdims: bool) -> np.ndarray:
    first, *others = boxes.flat
    return _box(sum(others, first), boxes.ndim)


def _total(boxes: da.Array) -> Any:
    """A tree reduction over the chunks, as one delayed value."""
    total = da.reduction(
        boxes, _add_boxes, _add_boxes, keepdims=True, dtype=object, meta=boxes._meta
    )
    return total.to_delayed(optimize_graph=False).item().item()
