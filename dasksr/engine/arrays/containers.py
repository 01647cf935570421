"""Masked arrays and xarray objects: taking the pixels out, and putting the result in the like."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dasksr.imaging.validity import to_dtype
from dasksr.io.image import ArrayImage, check_dtype
from dasksr.io.options import SourceOptions

#: Gives the enlarged array and the report.
Enlarge = Callable[[ArrayImage], tuple[Any, Any]]


def upscale_container(
    image: Any, meaning: SourceOptions, model: Any, enlarge: Enlarge
) -> tuple[Any, Any]:
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(image, xarray.DataArray | xarray.Dataset):
        from dasksr.engine.arrays.xarrays import upscale_xarray

        return upscale_xarray(image, meaning, model, enlarge)

    def plain(array: Any) -> tuple[Any, Any]:
        source = ArrayImage(array, meaning.channel_axis, meaning.alpha)
        source.layout = replace(source.layout, labels=bool(meaning.labels))
        return enlarge(source)

    if not np.ma.isMaskedArray(sample := getattr(image, "_meta", image)):
        return plain(image)
    check_dtype("array", sample.dtype)
    if meaning.labels:  # Floats cannot hold every class, so the mask goes on its own.
        values, report = plain(_each_block(np.ma.getdata, image))
        gaps, _ = plain(_each_block(np.ma.getmaskarray, image).astype(np.uint8))
        kind = sys.modules["dask.array"].ma if hasattr(image, "dask") else np.ma
        return kind.masked_array(values, gaps != 0, fill_value=sample.fill_value), report
    floats, report = plain(_each_block(_gaps_to_nan, image))
    return _each_block(partial(_nan_to_gaps, sample.dtype, sample.fill_value), floats), report


def _each_block(function: Callable[[Any], Any], array: Any) -> Any:
    if hasattr(array, "dask"):
        return array.map_blocks(function, meta=function(array._meta))
    return function(array)


def _gaps_to_nan(block: np.ma.MaskedArray) -> np.ndarray:
    return np.ma.filled(block.astype(np.promote_types(block.dtype, np.float32)), np.nan)


def _nan_to_gaps(dtype: np.dtype, fill_value: Any, block: np.ndarray) -> np.ma.MaskedArray:
    gaps = np.isnan(block)
    values = to_dtype(np.where(gaps, 0, block), dtype)
    return np.ma.MaskedArray(values, gaps, fill_value=fill_value)
