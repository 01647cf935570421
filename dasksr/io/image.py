"""What the engine knows of an image, whatever its format."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dasksr.errors import DasksrError
from dasksr.imaging.window import Window
from dasksr.io.metadata import Metadata
from dasksr.location import Location

#: Over all frames. The list of a job's tiles takes about a gigabyte at this size.
MAX_PIXELS = 10**12
#: A position along the axes that are neither rows, columns nor channels, such as time or depth.
Index = tuple[int, ...]
#: Reads a window of one frame as (rows, columns, channels).
Reader = Callable[[Index, Window], np.ndarray]


@dataclass(frozen=True)
class Layout:
    """The shape of an image and the meaning of its values.

    Rows and columns are the last two axes apart from ``channel_axis``.
    """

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

    @classmethod
    def of_array(
        cls, array: Any, name: str, channel_axis: int | None = None, alpha: bool = False
    ) -> "Layout":
        """Work out the axes of an array that does not declare them."""
        shape = tuple(array.shape)
        if len(shape) < 2:
            raise DasksrError(f"{name}: an image needs two or more axes, not shape {shape}")
        if any(math.isnan(length) for length in shape):
            raise DasksrError(f"{name}: the shape is unknown; call compute_chunk_sizes() first")
        if channel_axis is None and len(shape) > 2 and shape[-1] <= 16:
            if shape[-1] not in (3, 4):
                raise DasksrError(
                    f"{name}: the last axis of shape {shape} could be channels or columns; "
                    "say which axis holds the channels with channel_axis (--channel-axis)"
                )
            channel_axis = -1
        channels = 1
        if channel_axis is not None:
            if len(shape) < 3 or channel_axis not in range(-len(shape), len(shape)):
                raise DasksrError(f"{name}: shape {shape} has no channel axis {channel_axis}")
            channel_axis = int(channel_axis) % len(shape)
            channels = shape[channel_axis]
        if alpha and channels < 2:
            raise DasksrError(f"{name}: alpha needs a channel axis with two or more channels")
        color = "rgb" if channels - alpha == 3 else "bands"
        return cls(shape, np.dtype(array.dtype), channel_axis, color, "straight" if alpha else None)

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def color_channels(self) -> int:
        """The channels other than alpha."""
        return self.channels - bool(self.alpha)

    @property
    def may_have_gaps(self) -> bool:
        return self.dtype.kind == "f" or bool(self.alpha) or self.nodata is not None

    @property
    def opaque(self) -> int:
        return 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis != self.channel_axis]

    @property
    def spatial_axes(self) -> list[int]:
        return self._other_axes[-2:]

    @property
    def frame_axes(self) -> list[int]:
        return self._other_axes[:-2]

    @property
    def frames(self) -> tuple[int, ...]:
        """The lengths of the axes that an `Index` runs over."""
        return tuple(self.shape[axis] for axis in self.frame_axes)

    @property
    def bounds(self) -> Window:
        return Window.covering(tuple(self.shape[axis] for axis in self.spatial_axes))

    def frame_names(self, axes: tuple[str, ...] | None) -> list[str]:
        """Of the names of all axes, those that an `Index` runs over."""
        return [axes[axis] if axes else "" for axis in self.frame_axes]

    def scaled(self, scale: int) -> "Layout":
        return self.sized(self.bounds.scaled(scale).shape)

    def sized(self, size: tuple[int, int]) -> "Layout":
        """With other numbers of rows and columns."""
        lengths = dict(enumerate(self.shape)) | dict(zip(self.spatial_axes, size, strict=True))
        return replace(self, shape=tuple(lengths.values()))

    def with_mask(self) -> "Layout":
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
        pixels = self.channels_last(np.asarray(array[self.key(index, window)]))
        return pixels.reshape(pixels.shape[-3:])

    def write(self, array: Any, index: Index, window: Window, pixels: np.ndarray) -> None:
        array[self.key(index, window)] = self.stored_order(pixels[(None,) * len(index)])


def check_dtype(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise DasksrError(f"{name}: pixels must be integers or floats, not {dtype}")


class Image(ABC):
    """An image whose header has been read. Its pixels are read by window."""

    #: Whether a worker can be sent this object and read any window for itself at little cost.
    #: Otherwise one process reads, and sends pixels.
    random_access = False
    #: Whether reading a window decodes every row above it.
    in_order = False
    #: Every file or store that its pixels and their meaning come from.
    files: tuple[Location, ...] = ()

    def __init__(self, name: str, format_name: str, layout: Layout, metadata: Metadata) -> None:
        check_dtype(name, layout.dtype)
        if 0 in layout.shape:
            raise DasksrError(f"{name}: the image is empty, with shape {layout.shape}")
        if math.prod(layout.shape) // layout.channels > MAX_PIXELS:
            raise DasksrError(f"{name}: shape {layout.shape} is over the limit of 10^12 pixels")
        self.name = name
        self.format_name = format_name
        self.layout = layout
        self.metadata = metadata
        #: The part to enlarge. Halos reach outside it, so its pixels are those of a full run.
        self.area = layout.bounds

    def enlarged_layout(self, scale: int) -> Layout:
        return self.layout.sized(self.area.scaled(scale).shape)

    def check_room(self) -> None:
        """Refuse an image that this machine has not the memory or temporary space to decode."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Reader]:
        """Get ready to read. Frames are cheapest to read in order."""


class ArrayImage(Image):
    """A NumPy or Dask array, or anything that NumPy can convert."""

    def __init__(
        self,
        array: Any,
        channel_axis: int | None = None,
        alpha: bool = False,
        layout: Layout | None = None,
    ) -> None:
        if isinstance(array, str | os.PathLike):
            raise DasksrError(f"{array}: this takes an array; for a file, use upscale_file")
        if hasattr(array, "coords") or np.ma.isMaskedArray(getattr(array, "_meta", array)):
            raise DasksrError(
                "an xarray or a masked array would lose its coordinates or mask; "
                "pass a plain array, with NaN for missing values"
            )
        array = array if hasattr(array, "dask") else np.asarray(array)
        layout = layout or Layout.of_array(array, "array", channel_axis, alpha)
        super().__init__("array", "array", layout, Metadata())
        self.array = array

    @contextmanager
    def open(self) -> Iterator[Reader]:
        yield lambda index, window: self.layout.read(self.array, index, window)
