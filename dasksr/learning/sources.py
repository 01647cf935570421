"""The sharp images that training and evaluation start from, and how they are degraded."""

import logging
import os
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import formats
from dasksr.core.errors import InputError
from dasksr.core.image import ArrayImage, Image
from dasksr.core.location import local_path
from dasksr.core.pieces import cut_pieces, split_frames
from dasksr.formats.folders import kinds_in_words, sort_out
from dasksr.formats.psf_files import read_psf
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.sensor import Noise
from dasksr.imaging.validity import with_gaps_as_nan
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


def value_range(image: Image) -> tuple[float, float]:
    """Its lowest and highest valid values, for which all of it is read."""
    low, high = np.inf, -np.inf
    for piece in cut_pieces(image, split_frames(image, image.layout.bounds, 2048)):
        values = with_gaps_as_nan(piece.read(), image.layout)
        low = np.fmin.reduce(values, None, initial=low)
        high = np.fmax.reduce(values, None, initial=high)
    return float(low), float(high)


@dataclass(frozen=True)
class Sensor:
    """What a user has said of the noise."""

    #: A standard deviation, in the image's own values.
    noise: float | None = None
    #: The number in an image's brightest pixel.
    photons: float | None = None

    def __post_init__(self) -> None:
        for name, value, least in (("noise", self.noise, 0), ("photons", self.photons, 1)):
            if value is not None and not (isinstance(value, Real) and least <= value < 1e15):
                raise InputError(f"{name} must be a number of {least} or more, not {value!r}")

    def noise_in(self, images: list[Image]) -> Noise | None:
        """None if the user described no noise.

        Photons are counted at an image's brightest value. Of several images, the median is taken.
        """
        if self == Sensor():
            return None
        if not self.photons:
            return Noise(self.noise or 0)
        brightest = float(np.median([value_range(image)[1] for image in images]))
        return Noise(self.noise or 0, max(brightest, 0) / self.photons)
