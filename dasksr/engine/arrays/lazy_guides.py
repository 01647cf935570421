"""Bringing each task of a Dask graph the part of a guide array that it needs."""

from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np

from dasksr.core.guide import Guide
from dasksr.core.image import ArrayImage
from dasksr.core.window import Window
from dasksr.stages.guide_bands import paired_axes
from dasksr.stages.upscaled import Upscaled


def guide_blocks(image: Upscaled, edges: list[list[int]]) -> list[da.Array]:
    """For each guide that is an array, boxes that line up with the output's blocks.

    A box holds the guide's number, a part of its array, and where that starts along each axis.
    """
    return [
        _blocks(image, guide, guide.image.array, edges)
        for guide in image.guides
        if isinstance(guide.image, ArrayImage)
    ]


def _blocks(image: Upscaled, guide: Guide, array: Any, edges: list[list[int]]) -> da.Array:
    own, layout = guide.layout, image.layout
    # By the guide's axes: the output's axis that it runs along, and the span of each block.
    along, spans = {}, {}
    for theirs, ours in paired_axes(image.original, guide).items():
        along[own.frame_axes[theirs]] = layout.frame_axes[ours]
        spans[own.frame_axes[theirs]] = [*pairwise(edges[layout.frame_axes[ours]])]
    for side, (axis, ours) in enumerate(zip(own.spatial_axes, layout.spatial_axes, strict=True)):
        along[axis] = ours
        spans[axis] = [_needed(image, side, *ends) for ends in pairwise(edges[ours])]
    # With name=False, Dask does not read the whole array to hash it.
    array = array if hasattr(array, "dask") else da.from_array(array, -1, name=False, asarray=False)
    array = array.rechunk({axis: -1 for axis in range(array.ndim) if axis not in spans})
    for axis, ends in spans.items():
        parts = (array[(slice(None),) * axis + (slice(*each),)] for each in ends)
        array = da.concatenate([part.rechunk({axis: -1}) for part in parts], axis)
    starts = [[first for first, _ in spans.get(axis, [(0, 0)])] for axis in range(array.ndim)]
    boxes = array.map_blocks(
        _boxed,
        guide.number,
        starts,
        chunks=tuple((1,) * count for count in array.numblocks),
        meta=np.empty((0,) * array.ndim, object),
    )
    boxes = boxes[tuple(slice(None) if axis in along else 0 for axis in range(array.ndim))]
    boxes = boxes.transpose(np.argsort([along[axis] for axis in sorted(along)]).tolist())
    return boxes[tuple(slice(None) if a in along.values() else None for a in range(len(edges)))]


def _needed(image: Upscaled, side: int, first: int, last: int) -> tuple[int, int]:
    """The guides' rows or columns that these of the output need. There is always one."""
    height, width = image.layout.bounds.shape
    window = Window(0, first, height, last) if side else Window(first, 0, last, width)
    leaves = image.leaves((0,) * len(image.layout.frames), window) if first < last else ()
    found = (part[side::2] for leaf, _, part in leaves if leaf.number)
    start, stop = next(found, (0, 1))
    return start, stop


def _boxed(part: np.ndarray, number: int, starts: list[list[int]], block_id: Any = None) -> Any:
    box = np.empty((1,) * part.ndim, object)
    box[(0,) * part.ndim] = number, part, [s[i] for s, i in zip(starts, block_id, strict=True)]
    return box
