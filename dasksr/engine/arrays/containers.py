"""Plain and masked arrays: taking the pixels out, and putting the result in the like."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import ArrayImage
from dasksr.core.layout import Layout
from dasksr.core.options import Options
from dasksr.stages.bands import find_bands
from dasksr.stages.meaning import as_told

#: Takes an `ArrayImage` and perhaps options of its own. Gives the enlarged array and the report.
Enlarge = Callable[..., tuple[Any, Any]]


def upscale_plain(image: Any, told: Options, enlarge: Enlarge) -> tuple[Any, Any]:
    if isinstance(image, str | os.PathLike):
        raise InputError(f"{image}: this takes an array; for a file, use upscale_file")
    is_lazy = hasattr(image, "dask")
    image = image if is_lazy else np.asanyarray(image)
    if told.bands:
        whole = Layout.of_array(image, "array", told.channel_axis)
        axis, picked = find_bands("array", whole, None, told.bands)
        image = image if axis is None else np.take(image, picked, axis)
        is_colour = picked[:3] == [0, 1, 2] and whole.color == "rgb"
        color = told.color or (None if is_colour else "bands")
        told = replace(told, channel_axis=whole.channel_axis, color=color)
    layout = as_told("array", Layout.of_array(image, "array", told.channel_axis, told.alpha), told)
    if not np.ma.isMaskedArray(sample := getattr(image, "_meta", image)):
        return enlarge(ArrayImage(image, layout))
    values, report = enlarge(ArrayImage(image, replace(layout, is_masked=True)))
    masked = sys.modules["dask.array"].ma if is_lazy else np.ma
    gaps = masked.getmaskarray(image).astype(np.uint8)
    gaps, _ = enlarge(
        ArrayImage(gaps, Layout(gaps.shape, gaps.dtype, layout.channel_axis, labels=True))
    )
    return masked.masked_array(values, gaps != 0, fill_value=sample.fill_value), report
