"""TIFF 6.0's JPEG. Its tables may lie anywhere, and only libtiff knows all its forms."""

from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION

_ORIENTATION = 274


def is_old_jpeg(page: Any) -> bool:
    return page.compression == COMPRESSION.OJPEG and not page.jpegheader


def decode(page: Any, file: bytearray) -> np.ndarray:
    """Grey or RGB, as (rows, columns, samples). The copy of the ``file`` is changed on the way."""
    order: Any = "little" if file.startswith(b"II") else "big"
    size = 8 if page.parent.is_bigtiff else 4
    file[size : 2 * size] = page.offset.to_bytes(size, order)
    if tag := page.tags.get(_ORIENTATION):  # libtiff would flip the pixels.
        at = tag.valueoffset
        file[at : at + 2] = (1).to_bytes(2, order)
    return np.atleast_3d(imagecodecs.tiff_decode(file))[..., : page.samplesperpixel]
