"""A measured PSF, from a ``.npy`` file, a table of numbers or a grey image."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array

from dasksr.core.errors import InputError, blaming
from dasksr.core.location import local_path
from dasksr.core.optics import Psf
from dasksr.formats import open_image
from dasksr.formats.psf_table import parse_table
from dasksr.imaging.psf import MAX_SIDE, as_psf, check_side

#: Far more than the widest kernel takes.
_MOST_BYTES = 4 * 1024**2


def read_psf(psf: Any) -> Psf:
    """``psf`` is a description, the path of a kernel, or a 2-D array."""
    if isinstance(psf, str | os.PathLike):
        local_path(psf := os.fspath(psf))  # It refuses a URL.
    return as_psf(psf, read_kernel)


def read_kernel(path: Path) -> np.ndarray:
    if (suffix := path.suffix.lower()) in (".npy", ".txt", ".csv", ".tsv"):
        with blaming(path, "cannot be read as a PSF"), path.open("rb") as file:
            if path.stat().st_size > _MOST_BYTES:
                raise ValueError(
                    f"it is too large for one plane within the limit of {MAX_SIDE} pixels"
                )
            # Not mapped, since Windows cannot delete or replace a mapped file.
            return read_array(file) if suffix == ".npy" else parse_table(file.read())
    image = open_image(path)
    layout = image.layout
    check_side(max(layout.bounds.shape), str(path))
    with image.open() as read:
        colors = read((0,) * len(layout.frames), layout.bounds)[..., : layout.color_channels]
    is_grey = np.array_equal(colors.min(-1), colors.max(-1), equal_nan=True)
    if math.prod(layout.frames) > 1 or not is_grey:
        raise InputError(f"{path}: a PSF must be one grey plane, not shape {layout.shape}")
    return colors[..., 0]
