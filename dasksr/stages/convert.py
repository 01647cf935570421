"""Changing values as they are read: to another dtype, or to no alpha."""

from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.gaps import as_marker, find_invalid
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.window import Window
from dasksr.imaging.validity import to_dtype
from dasksr.stages.stage import Stage


class OpaqueImage(Stage):
    """Without its alpha channel. Reading fails where that hides anything."""

    def __init__(self, source: Image, format_name: str) -> None:
        self._refusal = f"{format_name} cannot hold its alpha; write .png instead"
        old, unread = source.layout, (*source.metadata.unread, "the alpha channel, all opaque")
        shape = tuple(n - (axis == old.channel_axis) for axis, n in enumerate(old.shape))
        layout = replace(old, shape=shape, alpha=None)
        super().__init__(source, layout, replace(source.metadata, unread=unread))

    def make(
        self, _index: Index, _window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        (pixels,) = inputs
        if pixels[..., -1].min() < self.layout.opaque:
            raise InputError(f"{self.name}: {self._refusal}")
        return pixels[..., :-1]


class ConvertedImage(Stage):
    """A picture keeps its look between 8 and 16 bits. All else keeps its values, or fails."""

    def __init__(self, source: Image, dtype: np.dtype) -> None:
        old, metadata = source.layout, source.metadata
        is_declared = old.nodata is not None or (old.valid_range and not metadata.bits)
        is_data = old.labels or old.class_bands or is_declared or metadata.is_georeferenced
        self._gain = 1.0
        if {old.dtype.name, dtype.name} <= {"uint8", "uint16"} and not is_data:
            white = 2**metadata.bits - 1 if metadata.bits else old.opaque
            self._gain = np.iinfo(dtype).max / white
        elif old.color in ("lab", "cmyk"):
            raise InputError(f"{source.name}: {old.color} converts only to uint8 or uint16")
        if old.nodata is not None and as_marker(old.nodata, dtype) is None:
            raise InputError(f"{source.name}: {dtype} cannot hold its nodata value, {old.nodata:g}")
        imagej = {k: v for k, v in metadata.imagej.items() if k not in ("min", "max", "Ranges")}
        metadata = replace(metadata, bits=None, imagej=imagej, value_gain=self._gain)
        if metadata.palette and (self._gain != 1 or dtype.name not in ("uint8", "uint16")):
            metadata = replace(metadata, palette=b"", unread=(*metadata.unread, "the palette"))
        joined = old.joined or ("always" if old.joins_colors() else "network")
        valid_range = None if self._gain != 1 else old.valid_range
        clip_range = old.clip_range and (
            old.clip_range[0] * self._gain,
            old.clip_range[1] * self._gain,
        )
        ranges: Any = {"valid_range": valid_range, "clip_range": clip_range}
        super().__init__(source, replace(old, dtype=dtype, joined=joined, **ranges), metadata)

    def make(
        self, _index: Index, _window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        (pixels,) = inputs
        old, new = self.source.layout, self.layout
        values = pixels * np.float64(self._gain)
        if new.alpha:
            values[..., -1] = pixels[..., -1] * (new.opaque / old.opaque)
        gaps = find_invalid(pixels, old.nodata)
        gaps[..., new.color_channels :] = False
        marker = as_marker(old.nodata, new.dtype)
        if marker is None and new.dtype.kind != "f" and gaps.any():
            raise InputError(f"{self.name}: has NaN, which {new.dtype} cannot hold")
        values[gaps] = 0
        result = to_dtype(values, new.dtype)
        if new.dtype.kind != "f" and (off := np.abs(result - values) > 0.5).any():
            raise InputError(f"{self.name}: {new.dtype} cannot hold its value {pixels[off][0]:g}")
        if marker is not None:
            colors = slice(new.color_channels)
            result[..., colors] = to_dtype(values[..., colors], new.dtype, old.nodata)
        if gaps.any():
            result[gaps] = np.nan if marker is None else marker
        return result


class MaskedImage(Stage):
    """With a mask band that hides nothing, so that an output can mark what lies beyond it."""

    def __init__(self, source: Image) -> None:
        super().__init__(source, source.layout.with_mask(), replace(source.metadata, axes=None))

    def make(
        self, _index: Index, window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        return np.dstack([inputs[0], np.full(window.shape, self.layout.opaque, self.layout.dtype)])
