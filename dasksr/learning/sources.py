"""The sharp images that training and evaluation start from."""

import logging
import os
from pathlib import Path
from typing import Any

from dasksr import formats
from dasksr.core.errors import InputError
from dasksr.core.image import ArrayImage, Image
from dasksr.core.location import local_path
from dasksr.formats.folders import kinds_in_words, sort_out
from dasksr.formats.psf_files import read_psf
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


def read_degradation(psf: Any, scale: int) -> Degradation:
    """``psf`` is a description, the path of a kernel, or a 2-D array."""
    return Degradation.from_parts(read_psf(psf).parts, scale)
