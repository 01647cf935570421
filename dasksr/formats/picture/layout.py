"""What the channels of a picture are."""

from typing import Any

import numpy as np

from dasksr.core.image import Layout


def picture_layout(
    size: tuple[int, int], bands: int, dtype: Any, is_premultiplied: bool = False
) -> Layout:
    """Grey or RGB, and then alpha if there are two or four bands."""
    return Layout(
        size + (bands,) * (bands > 1),
        np.dtype(dtype),
        2 if bands > 1 else None,
        "rgb" if bands > 2 else "bands",
        None if bands % 2 else "premultiplied" if is_premultiplied else "straight",
        joined="always",
    )
