"""Upscaling a Dask array without computing it."""

import math
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap

from dasksr.core.image import Layout
from dasksr.core.window import Window
from dasksr.engine.plan import Report, Running
from dasksr.stages.tile import Origin, Recipe, Residual, survey_block, upscale_block

Chunks = tuple[tuple[int, ...], ...]
#: The sides of the blocks that tasks work on, whatever the array's own chunks.
_LEAST_SIDE, _MOST_SIDE = 256, 1024
#: Blocks shrink until there are so many, and until each holds no more than so many values.
_ENOUGH_TASKS, _MOST_VALUES = 16, 4 * 1024**2


@dataclass(frozen=True)
class _Grid:
    """How an array was cut up, and each chunk padded."""

    recipe: Recipe
    chunks: Chunks
    halo: int

    def core(self, block_id: tuple[int, ...]) -> tuple[Window, Origin]:
        """Where a chunk lies in its padded block, and where that lies in the image.

        Chunks at the top and left have no halo there.
        """
        (rows, row), (columns, column) = (
            (self.chunks[axis], block_id[axis]) for axis in self.recipe.layout.spatial_axes
        )
        top, left = self.halo * (row > 0), self.halo * (column > 0)
        origin = sum(rows[:row]) - top, sum(columns[:column]) - left
        return Window(top, left, top + rows[row], left + columns[column]), origin


def upscale_lazily(
    array: da.Array, layout: Layout, options: Running, measure: bool
) -> tuple[da.Array, Any]:
    """The enlarged array and a delayed `Report`. Each chunk becomes one chunk of the result."""
    recipe, scale = options.recipe(layout), options.model.scale
    halo = recipe.halo(options.counts)
    grid = _Grid(recipe, _task_chunks(array.chunks, layout, halo), halo)
    blocks = array.rechunk(grid.chunks)
    if depths := {axis: halo for axis in layout.spatial_axes if blocks.numblocks[axis] > 1}:
        blocks = overlap(blocks, depths, boundary="none", allow_rechunk=False)

    # As a task of its own, the model reaches each worker once and not with every chunk.
    token = dask.base.tokenize(options.model.hash, repr(layout), recipe.tile, grid.chunks, halo)
    shared = dask.delayed(grid, name=f"recipe-{token}", traverse=False)
    one_each = tuple((1,) * count for count in blocks.numblocks)
    boxes = {"chunks": one_each, "dtype": object, "meta": np.empty((0,) * array.ndim, object)}

    iterations: Any = options.most_iterations
    if options.ibp_tolerance is not None:
        surveys = blocks.map_blocks(_survey_chunk, shared, iterations, **boxes)
        iterations = dask.delayed(options.pick_iterations)(_total(surveys))
    results = blocks.map_blocks(_upscale_chunk, shared, iterations, measure, **boxes)

    def enlarged(chunks: Chunks) -> Chunks:
        sizes = list(chunks)
        for axis in layout.spatial_axes:
            sizes[axis] = tuple(size * scale for size in chunks[axis] if size)
        if layout.channel_axis is not None:
            sizes[layout.channel_axis] = (layout.channels,)
        return tuple(sizes)

    pixels = results.map_blocks(
        _pixels, chunks=enlarged(grid.chunks), meta=np.ma.getdata(array._meta)
    )
    pixels = pixels.rechunk(enlarged(array.chunks))
    if not measure:
        return pixels, None
    residual = _total(results.map_blocks(_residual, **boxes))
    return pixels, dask.delayed(Report.of)(shared.recipe, iterations, residual)


def _task_chunks(given: Chunks, layout: Layout, halo: int) -> Chunks:
    """Small chunks would be mostly halo, and huge ones would leave cores idle."""
    pixels = math.prod(layout.shape) // layout.channels
    most = min(_MOST_SIDE**2, _MOST_VALUES // layout.channels, pixels // _ENOUGH_TASKS)
    least = max(halo, _LEAST_SIDE)
    chunks = [(layout.channels,)] * len(given)
    for axis in layout.spatial_axes:
        chunks[axis] = _regrouped(given[axis], least, max(2 * least, math.isqrt(most)))
    frame_pixels = math.prod(max(chunks[axis]) for axis in layout.spatial_axes)
    for axis in layout.frame_axes:
        chunks[axis] = _regrouped(given[axis], 1, max(1, most // frame_pixels))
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


def _survey_chunk(chunk: np.ndarray, grid: _Grid, most: int, block_id: Any = None) -> np.ndarray:
    (core, origin), frames = grid.core(block_id), grid.recipe.layout.channels_last(chunk)
    surveys = (
        survey_block(grid.recipe, frames[index], core, most, origin)
        for index in np.ndindex(frames.shape[:-3])
    )
    return _box(sum(surveys, next(surveys)), chunk.ndim)


def _upscale_chunk(
    chunk: np.ndarray, grid: _Grid, iterations: int, measure: bool, block_id: Any = None
) -> np.ndarray:
    (core, origin), layout = grid.core(block_id), grid.recipe.layout
    frames = layout.channels_last(chunk)
    results = [
        upscale_block(grid.recipe, frames[index], core, iterations, measure, origin)
        for index in np.ndindex(frames.shape[:-3])
    ]
    pixels, residuals = zip(*results, strict=True)
    stacked = np.stack(pixels) if len(pixels) > 1 else pixels[0]
    stacked = stacked.astype(chunk.dtype, copy=False).reshape(frames.shape[:-3] + pixels[0].shape)
    return _box((layout.stored_order(stacked), sum(residuals, Residual())), chunk.ndim)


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
