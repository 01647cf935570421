"""Decoding from top to bottom with libvips, in little memory."""

import weakref
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from dasksr.imaging.window import Window
from dasksr.location import Location


def load(
    format_name: str, location: Location, start: bytes = b"", skip: int = 0, **options: Any
) -> Any:
    """Read a header. ``start`` takes the place of the file's first ``skip`` bytes."""
    if isinstance(location, Path) and not start:
        with location.open("rb") as file:  # By name, libvips would read options from brackets.
            source = pyvips.Source.new_from_descriptor(file.fileno())
    else:
        source, head, rest = pyvips.SourceCustom(), BytesIO(start), location.open("rb")
        weakref.finalize(source, rest.close)
        rest.seek(skip)
        source.on_read(lambda size: head.read(size) or rest.read(size))
        if not start:
            source.on_seek(rest.seek)
    loader = getattr(pyvips.Image, f"{format_name.lower()}load_source")
    image = loader(source, access="sequential", **({"fail_on": "error"} | options))
    image._references.append(source)  # As pyvips does, so that the callbacks outlive this call.
    return image


class Rows:
    """The pixels of a loaded image. Each window must lie below the one before."""

    def __init__(self, image: Any, dtype: np.dtype) -> None:
        self._image, self._region, self._dtype = image, pyvips.Region.new(image), dtype

    def read(self, window: Window, skipped: int = 0) -> np.ndarray:
        height, width = window.shape
        data = self._region.fetch(window.left, skipped + window.top, width, height)
        return np.frombuffer(data, self._dtype).reshape(height, width, self._image.bands)
