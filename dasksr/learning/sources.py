"""The sharp images that training and evaluation start from."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import formats
from dasksr.core.errors import InputError
from dasksr.core.image import ArrayImage, Image, Layout
from dasksr.core.location import local_path
from dasksr.core.pieces import Block, split_frames
from dasksr.core.window import Window
from dasksr.formats.folders import kinds_in_words, sort_out
from dasksr.formats.psf_files import read_kernel
from dasksr.imaging.color import luma
from dasksr.imaging.degradation import Degradation
from dasksr.stages.meaning import as_declared

log = logging.getLogger(__name__)


def open_sources(sources: Any) -> list[Image]:
    """One file, folder or array, or a list of them."""
    if isinstance(sources, str | os.PathLike) or hasattr(sources, "shape"):
        sources = [sources]
    images: list[Image] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            images += _open_path(local_path(source))
        else:
            images.append(ArrayImage(source))
    if not images:
        raise InputError("no images were given")
    return images


def _open_path(path: Path) -> list[Image]:
    paths, others = sort_out(path)
    kinds = kinds_in_words(others)
    if not paths:
        only = f" that dasksr reads, only {kinds}" if others else ""
        raise InputError(f"{path}: the folder holds no images{only}")
    images = [*map(formats.open_image, paths)]
    for image in images:
        image.layout = as_declared(image)
    if others:
        log.info("Skipped in %s: %s", path, kinds)
    return images


def named(images: list[Image]) -> str:
    return images[0].name + (f" and {len(images) - 1} more" if len(images) > 1 else "")


def read_degradation(psf: Any, scale: int) -> Degradation:
    """``psf`` is a description, the path of a kernel, or a 2-D array."""
    if isinstance(psf, str | os.PathLike):
        local_path(psf := os.fspath(psf))  # It refuses a URL.
    return Degradation.from_psf(psf, scale, read_kernel)


def whole_blocks(layout: Layout, scale: int) -> Window:
    """The part of an image that degrades to whole pixels."""
    height, width = layout.bounds.shape
    return Window(0, 0, height - height % scale, width - width % scale)


def pick_blocks(
    images: list[Image],
    scale: int,
    side: int,
    cost: Callable[[Layout, Window], float],
    rng: np.random.Generator,
) -> list[list[Block]]:
    """Blocks of each image, taken at random until their costs add up to one."""
    side -= side % scale
    blocks = [split_frames(image, whole_blocks(image.layout, scale), side) for image in images]
    pairs = zip(images, blocks, strict=True)
    costs = np.array([cost(image.layout, window) for image, own in pairs for _, window in own])
    turns = rng.permutation(len(costs))
    spent = np.cumsum(costs[np.argsort(turns)])
    kept = iter(spent[turns] - costs < 1)
    return [[block for block in own if next(kept)] for own in blocks]


def training_planes(pixels: np.ndarray, layout: Layout) -> list[np.ndarray]:
    """The luma of colour, and otherwise every band. Gaps are NaN."""
    values = with_gaps_as_nan(pixels, layout)
    if layout.joins_colors():
        return [luma(values)]
    return [np.ascontiguousarray(band) for band in np.moveaxis(values, -1, 0)]


def with_gaps_as_nan(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """The channels other than alpha, as float32."""
    colors = pixels[..., : layout.color_channels]
    invalid = layout.gaps(pixels)[..., : layout.color_channels]
    if colors.dtype.kind == "f":  # Squares of such values would overflow.
        invalid |= np.abs(colors) > np.float64(1e30)
    if layout.alpha:
        invalid = invalid | (pixels[..., -1:] == 0)
    return np.where(invalid, np.nan, colors).astype(np.float32)
