"""The reduced levels of a TIFF: SubIFDs, the overviews of a COG, and the pyramid of a slide."""

from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from dasksr.formats.tiff import pages as tiff_pages
from dasksr.formats.tiff.stack import Stack


def find_levels(stack: Stack) -> list[tuple[Stack, bool]]:
    """Those that have every frame and the mask, each with whether it is tiled."""
    if len(stack.files) > 1:
        return []
    with stack.files[0].open("rb") as file, tifffile.TiffFile(file) as tiff:
        offsets, every = stack.pages[:, 1].tolist(), [*tiff.series]
        own = next((s for s in every if s.keyframe.offset == offsets[0]), None)
        if own is None or [page.offset for page in own if page] != offsets:
            return []
        masks = {
            _size(level.keyframe): level.keyframe.offset
            for series in every
            for level in series.levels
            if level.keyframe.is_mask
        }
        found = []
        for level in own.levels[1:]:
            page, size = level.keyframe, _size(level.keyframe)
            table = np.array([(0, each.offset, 0, 0) for each in level if each])
            is_whole = len(table) == len(offsets) and (size in masks or not stack.mask)
            if is_whole and not (tiff_pages.needs_libtiff(page) or tiff_pages.needs_gdal(page)):
                mask = masks[size] if stack.mask else 0
                found.append((replace(stack, pages=table, size=size, mask=mask), page.is_tiled))
        return found


def _size(page: Any) -> tuple[int, int]:
    return page.imagelength, page.imagewidth
