"""An image: a layout, metadata, and pixels by window. A file is one, and so is each stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.errors import InputError
from dasksr.core.layout import Index, Layout
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.residual import Tally
from dasksr.core.window import Window

#: The most pixels, over all frames. The list of a job's tiles takes about a gigabyte at this size.
MAX_PIXELS = 10**12
#: A window of one frame.
Block = tuple[Index, Window]
#: Reads a window of one frame as (rows, columns, channels).
Reader = Callable[[Index, Window], np.ndarray]
#: Like a `Reader`, for one of the files or arrays that an image is made from.
Fetch = Callable[["Image", Index, Window], np.ndarray]


def band_axis(layout: Layout, axes: tuple[str, ...] | None) -> int | None:
    """Where bands are frames of their own: which axis of an `Index` runs over them."""
    letters = [*map(letter_of, layout.frame_names(axes))]
    return letters.index("C") if "C" in letters and layout.color_channels == 1 else None


def channel_count(image: Image) -> int:
    """As users count them, whether they are stored together or as frames of their own."""
    layout, along = image.layout, band_axis(image.layout, image.metadata.axes)
    return layout.channels if along is None else layout.frames[along]


def dimensions_in_words(image: Image, keeps_orientation: bool = True) -> str:
    """As displayed, and width first."""
    layout, along = image.layout, band_axis(image.layout, image.metadata.axes)
    width, height = (image.metadata if keeps_orientation else Metadata()).displayed(
        layout.bounds.shape
    )
    channels = channel_count(image) - (layout.alpha == "mask" and along is None)
    words = [f"{width} x {height} pixels", *[f"{channels} channels"] * (channels > 1)]
    if frames := [str(n) for axis, n in enumerate(layout.frames) if n > 1 and axis != along]:
        words.append(f"{' x '.join(frames)} frames")
    return ", ".join(words)


def place_in_words(index: Index, window: Window) -> str:
    frame = f" of frame {', '.join(map(str, index))}" if index else ""
    return f"in the tile at x={window.left}, y={window.top}{frame}"


def check_dtype(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise InputError(f"{name}: pixels must be integers or floats, not {dtype}")


class Image(ABC):
    """An image whose header has been read. Its pixels are read by window."""

    #: Whether a worker can be sent this object and read any window for itself at little cost.
    #: Otherwise one process reads, and sends pixels.
    random_access = False
    #: If not: whether the threads of one process can all use one reader at once.
    shares_reader = False
    #: Whether reading a window decodes every row above it.
    in_order = False
    #: False where the way that it is stored shows that it is a picture, as JPEG does.
    may_hold_classes = True
    #: False where integers of 32 or 64 bits are as likely to be measurements as numbered objects.
    wide_means_classes = True
    #: Whether its colours come from a palette that starts with black, as that of a mask does.
    has_mask_palette = False
    #: In a mosaic: the one tile that is to be enlarged, and that the metadata describes.
    focus: Window | None = None
    #: 0 for the source, and from 1 for its guides. A task uses it to tell their pixels apart.
    number = 0
    #: Every file or store that its pixels and their meaning come from.
    files: tuple[Location, ...] = ()

    def __init__(self, name: str, format_name: str, layout: Layout, metadata: Metadata) -> None:
        check_dtype(name, layout.dtype)
        if 0 in layout.shape:
            raise InputError(f"{name}: the image is empty, with shape {layout.shape}")
        if layout.pixels > MAX_PIXELS:
            raise InputError(f"{name}: shape {layout.shape} is over the limit of 10^12 pixels")
        self.name = name
        self.format_name = format_name
        self.layout = layout
        self.metadata = metadata

    def check_room(self) -> None:
        """Refuse an image that this machine has not the memory or temporary space to decode."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Reader]:
        """Get ready to read. Frames are cheapest to read in order."""

    def levels(self) -> list[Image]:
        """The reduced copies that its file holds, which spare a viewer from reading it all."""
        return []

    def leaves(self, index: Index, window: Window) -> Iterator[tuple[Image, Index, Window]]:
        """What :meth:`pull` will fetch, in that order."""
        yield self, index, window

    def pull(
        self, index: Index, window: Window, fetch: Fetch, tally: Tally | None = None
    ) -> np.ndarray:
        """A window's pixels, wherever those of its files and arrays come from."""
        return fetch(self, index, window)


class ArrayImage(Image):
    """A NumPy or Dask array, or anything that NumPy can convert."""

    def __init__(
        self, array: Any, layout: Layout | None = None, metadata: Metadata | None = None
    ) -> None:
        is_masked = np.ma.isMaskedArray(getattr(array, "_meta", array))
        if hasattr(array, "coords") or (is_masked and not layout):
            raise InputError(
                "an xarray or a masked array would lose its coordinates or mask; "
                "pass a plain array, with NaN for missing values"
            )
        array = array if hasattr(array, "dask") or is_masked else np.asarray(array)
        layout = layout or Layout.of_array(array, "array")
        super().__init__("array", "array", layout, metadata or Metadata())
        self.array = array

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"array": None}  # A worker is sent only the windows that it needs.

    @contextmanager
    def open(self) -> Iterator[Reader]:
        yield lambda index, window: self.layout.read(self.array, index, window)
