"""The shape of an image, and the meaning of its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.gaps import as_marker, find_invalid
from dasksr.core.window import Window

#: A position along the axes that are neither rows, columns nor channels, such as time or depth.
Index = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Rows and columns are the last two axes apart from ``channel_axis``."""

    shape: tuple[int, ...]
    dtype: np.dtype
    channel_axis: int | None = None
    #: "rgb", "cmyk" or "lab" if the first channels are those, and otherwise "bands".
    color: str = "bands"
    #: "straight" or "premultiplied" if the last channel is alpha. "mask" if it stands for a
    #: file's mask band: zero where the pixel is missing and `opaque` elsewhere, never in between.
    alpha: str | None = None
    nodata: float | None = None
    #: Whether the values are classes, which are repeated and never mixed.
    labels: bool = False
    #: Where only some bands are classes: their numbers, along the axis ``band_axis`` of an `Index`
    #: or else among the channels.
    class_bands: tuple[int, ...] = ()
    band_axis: int | None = None
    #: When the channels of "rgb" are enlarged together: "always", "never", or only by an RGB
    #: "network". If None, 8-bit RGB always is and the rest only by such a network.
    joined: str | None = None
    #: The least and greatest valid value, where they are declared. Any other value is missing.
    valid_range: tuple[float, float] | None = None
    #: What every value that is not missing is clipped to, before and after it is enlarged.
    clip_range: tuple[float, float] | None = None
    #: Further values that are missing, as ``nodata`` is.
    other_nodata: tuple[float, ...] = ()
    #: Whether pixels come as masked arrays.
    is_masked: bool = False
    #: Whether the file calls its last channel alpha, though it is enlarged as any other band.
    ignores_alpha: bool = False

    @classmethod
    def of_array(
        cls, array: Any, name: str, channel_axis: int | None = None, alpha: bool = False
    ) -> Layout:
        """Work out the axes of an array that does not declare them."""
        shape = tuple(array.shape)
        if len(shape) < 2:
            raise InputError(f"{name}: an image needs two or more axes, not shape {shape}")
        if any(math.isnan(length) for length in shape):
            raise InputError(f"{name}: the shape is unknown; call compute_chunk_sizes() first")
        if channel_axis is None and len(shape) > 2 and shape[-1] <= 16:
            if shape[-1] not in (3, 4):
                raise InputError(
                    f"{name}: the last axis of shape {shape} could be channels or columns; "
                    "say which axis holds the channels with channel_axis (--channel-axis)"
                )
            channel_axis = -1
        channels = 1
        if channel_axis is not None:
            if len(shape) < 3 or channel_axis not in range(-len(shape), len(shape)):
                raise InputError(f"{name}: shape {shape} has no channel axis {channel_axis}")
            channel_axis = int(channel_axis) % len(shape)
            channels = shape[channel_axis]
        if alpha and channels < 2:
            raise InputError(f"{name}: alpha needs a channel axis with two or more channels")
        color = "rgb" if channels - alpha == 3 else "bands"
        return cls(shape, np.dtype(array.dtype), channel_axis, color, "straight" if alpha else None)

    @cached_property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def color_channels(self) -> int:
        """The channels other than alpha."""
        return self.channels - bool(self.alpha)

    @property
    def marks(self) -> tuple[float, ...]:
        return () if self.nodata is None else (self.nodata, *self.other_nodata)

    @property
    def may_have_gaps(self) -> bool:
        is_declared = self.nodata is not None or self.valid_range or self.alpha == "mask"
        return bool(is_declared) or self.dtype.kind == "f" or self.is_masked

    def gaps(self, pixels: np.ndarray) -> np.ndarray:
        """Which values of (rows, columns, channels) are missing."""
        values = np.ma.getdata(pixels)
        gaps = find_invalid(values, self.nodata)
        for mark in self.other_nodata:
            gaps |= find_invalid(values, mark)
        if self.valid_range:
            low, high = self._in_dtype(*self.valid_range)
            gaps |= (values < low) | (values > high)
        if self.alpha:
            # The nodata value applies to colours only. In alpha it is an ordinary value.
            gaps[..., -1] = find_invalid(values[..., -1], None)
        if self.alpha == "mask":
            gaps |= values[..., -1:] == 0
        return gaps | np.ma.getmaskarray(pixels) if self.is_masked else gaps

    def _in_dtype(self, low: float, high: float) -> tuple[float, float]:
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return float(self.dtype.type(low)), float(self.dtype.type(high))
        own = np.iinfo(self.dtype)
        return math.ceil(max(low, own.min)), math.floor(min(high, own.max))

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value that a valid pixel of the output can have."""
        ranges = (self.valid_range, self.clip_range, (-math.inf, math.inf))
        lows, highs = zip(*filter(None, ranges), strict=True)
        low, high = self._in_dtype(max(lows), min(highs))
        if self.dtype.kind == "f":
            return low, high
        return low + (low == self.nodata), high - (high == self.nodata)

    def joins_colors(self, has_rgb_network: bool = False) -> bool:
        is_plain = self.dtype == np.uint8 and self.color_channels == 3
        joined = self.joined or ("always" if is_plain else "network")
        return self.color == "rgb" and joined in ("always", "network" if has_rgb_network else "")

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is real alpha, and not a mask."""
        return self.alpha in ("straight", "premultiplied")

    def class_channels(self, index: Index) -> Sequence[int]:
        """Those of a frame's channels that hold classes."""
        if self.band_axis is None and not self.labels:
            return self.class_bands
        is_whole = self.labels or index[self.band_axis or 0] in self.class_bands
        return range(self.channels if is_whole else 0)

    @property
    def opaque(self) -> int:
        return 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max

    @property
    def pixels(self) -> int:
        """Over all frames."""
        return math.prod(self.shape) // self.channels

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def _other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis != self.channel_axis]

    @property
    def spatial_axes(self) -> list[int]:
        return self._other_axes[-2:]

    @property
    def frame_axes(self) -> list[int]:
        return self._other_axes[:-2]

    @cached_property
    def frames(self) -> tuple[int, ...]:
        """The lengths of the axes that an `Index` runs over."""
        return tuple(self.shape[axis] for axis in self.frame_axes)

    @cached_property
    def bounds(self) -> Window:
        return Window.covering(tuple(self.shape[axis] for axis in self.spatial_axes))

    def frame_names(self, axes: tuple[str, ...] | None) -> list[str]:
        """Of the names of all axes, those that an `Index` runs over."""
        return [axes[axis] if axes else "" for axis in self.frame_axes]

    def scaled(self, scale: int) -> Layout:
        return self.sized(self.bounds.scaled(scale).shape)

    def sized(self, size: tuple[int, int], frames: Sequence[int] = ()) -> Layout:
        """With other numbers of rows and columns, and perhaps of frames."""
        lengths = dict(enumerate(self.shape)) | dict(zip(self.spatial_axes, size, strict=True))
        lengths |= zip(self.frame_axes, frames, strict=False)
        return replace(self, shape=tuple(lengths.values()))

    def blank(self, size: tuple[int, int]) -> np.ndarray:
        """Missing pixels, as (rows, columns, channels)."""
        pixels, marker = (
            np.zeros((*size, self.channels), self.dtype),
            as_marker(self.nodata, self.dtype),
        )
        if marker is not None or self.dtype.kind == "f":
            pixels[..., : self.color_channels] = np.nan if marker is None else marker
        return pixels

    def with_mask(self) -> Layout:
        """With one more channel, for a mask band."""
        axis = len(self.shape) if self.channel_axis is None else self.channel_axis
        shape = (*self.shape[:axis], self.channels + 1, *self.shape[axis + 1 :])
        return replace(self, shape=shape, channel_axis=axis, alpha="mask")

    def key(self, index: Index, window: Window) -> tuple[Any, ...]:
        """What selects a window of one frame from the stored array, keeping every axis."""
        key = [*(slice(i, i + 1) for i in index), *window.slices]
        if self.channel_axis is not None:
            key.insert(self.channel_axis, slice(None))
        return tuple(key)

    def channels_last(self, array: Any) -> Any:
        """View a NumPy or Dask array in the stored order as (*frames, rows, columns, channels)."""
        if self.channel_axis is None:
            return array[..., None]
        return np.moveaxis(array, self.channel_axis, -1)

    def stored_order(self, array: Any) -> Any:
        """Undo :meth:`channels_last`."""
        if self.channel_axis is None:
            return array[..., 0]
        return np.moveaxis(array, -1, self.channel_axis)

    def read(self, array: Any, index: Index, window: Window) -> np.ndarray:
        pixels = self.channels_last(np.asanyarray(array[self.key(index, window)]))
        return pixels.reshape(pixels.shape[-3:])

    def write(self, array: Any, index: Index, window: Window, pixels: np.ndarray) -> None:
        array[self.key(index, window)] = self.stored_order(pixels[(None,) * len(index)])
