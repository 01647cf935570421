"""Masked arrays and xarray objects: taking the pixels out, and putting the result in the like."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.imaging.validity import to_dtype
from dasksr.io.image import ArrayImage
from dasksr.io.options import SourceOptions

#: Gives the enlarged array and the report.
Enlarge = Callable[[ArrayImage], tuple[Any, Any]]


def upscale_container(
    image: Any, meaning: SourceOptions, model: Any, enlarge: Enlarge
) -> tuple[Any, Any]:
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(image, xarray.DataArray | xarray.Dataset):
        from dasksr.engine.xarrays import upscale_xarray

        return upscale_xarray(image, meaning, model, enlarge)
    is_masked = np.ma.isMaskedArray(getattr(image, "_meta", image))
    source = ArrayImage(
        _each_block(_gaps_to_nan, image) if is_masked else image,
        meaning.channel_axis,
        meaning.alpha,
    )
    source.layout = replace(source.layout, labels=bool(meaning.labels))
    result, report = enlarge(source)
    if is_masked:
        fill_value = getattr(image, "_meta", image).fill_value
        result = _each_block(lambda block: _nan_to_gaps(block, image.dtype, fill_value), result)
    return result, report


def _each_block(function: Callable[[Any], Any], array: Any) -> Any:
    if hasattr(array, "dask"):
        return array.map_blocks(function, meta=function(array._meta))
    return function(array)


def _gaps_to_nan(block: np.ma.MaskedArray) -> np.ndarray:
    return np.ma.filled(block.astype(np.promote_types(block.dtype, np.float32)), np.nan)


def _nan_to_gaps(block: np.ndarray, dtype: np.dtype, fill_value: Any) -> np.ma.MaskedArray:
    gaps = np.isnan(block)
    values = to_dtype(np.where(gaps, 0, block), dtype)
    return np.ma.MaskedArray(values, gaps, fill_value=fill_value)
