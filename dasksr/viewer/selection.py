"""What the user has chosen to see: a plane, up to three bands, and their stretch."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from imagecodecs import PNG

from dasksr.core.errors import InputError
from dasksr.core.image import band_axis
from dasksr.core.layout import Index, Layout
from dasksr.reports.look import Look
from dasksr.stages.stage import Unread
from dasksr.stages.upscaled import Upscaled
from dasksr.viewer.geometry import Geometry
from dasksr.viewer.overview import Patch
from dasksr.viewer.tiles import picked

#: Black, and then hues that are far from those of the numbers before.
_CLASS_COLORS = b"\0\0\0\xff" + bytes(
    round(255 * part)
    for n in range(255)
    for part in (*colorsys.hsv_to_rgb(n * 0.618 % 1, 0.75 - n % 3 * 0.15, 1 - n % 2 * 0.2), 1)
)


def as_channels(image: Upscaled) -> Layout:
    """With its bands as channels, even where each is a frame, as a microscope's are."""
    layout = image.layout
    if (axis := band_axis(layout, image.metadata.axes)) is None:
        return layout
    count = layout.frames[axis] + bool(layout.alpha)
    return replace(layout, shape=(*layout.bounds.shape, count), channel_axis=2)


class Selection:
    def __init__(self, image: Upscaled, plane: Index, bands: Sequence[int] = ()) -> None:
        """``plane`` has a place on each axis of frames. ``bands`` are counted from 1."""
        frames, layout = image.layout.frames, as_channels(image)
        if len(plane) != len(frames) or not all(
            0 <= n < length for n, length in zip(plane, frames, strict=True)
        ):
            raise InputError("there is no such plane")
        if layout.color == "rgb" and [*bands] not in ([], [1, 2, 3]):
            layout = replace(layout, color="bands")
        shown = Unread(layout, image.name)
        shown.metadata = image.metadata
        self.look = look = Look(shown, bands if bands and layout.color == "bands" else None)
        self.geometry = Geometry(image, plane)
        #: The frames to read, and the channels of each.
        self.frames, self.channels = [plane], look.channels
        if (axis := band_axis(image.layout, image.metadata.axes)) is not None:
            self.frames = [(*plane[:axis], band, *plane[axis + 1 :]) for band in look.bands]
            self.channels = [*range(image.layout.channels)]
        first, channel = self.frames[0], self.channels[0]
        is_classes = channel in image.layout.class_channels(first)
        #: Whether it can give each class a colour, as the file does not.
        self.takes_classes = is_classes and len(look.bands) == 1 and not look.palette
        self._by_class = False

    def set_stretch(self, ends: Sequence[float]) -> None:
        """The low and the high end of each band in turn."""
        count = len(self.look.bands)
        if len(ends) != 2 * count or not np.isfinite(ends).all() or 0 in np.diff(ends)[::2]:
            raise InputError("the stretch must be two different numbers for each band")
        self.look.stretch = np.reshape(ends, (count, 2)).T if self.look.takes_stretch else None

    def color_classes(self) -> None:
        if not self.takes_classes:
            raise InputError("these values are not classes")
        self._by_class = True

    def joined(self, patches: Sequence[Patch], channels: Sequence[int]) -> Patch:
        """The bands that are shown, from a patch of each frame that has these ``channels``."""
        places = [channels.index(channel) for channel in self.channels]
        parts = [picked(patch.pixels, places) for patch in patches]
        if len(parts) > 1:
            parts = [np.dstack([*(part[..., :1] for part in parts), parts[0][..., 1:]])]
        masks = [patch.known for patch in patches if patch.known is not None]
        known = reduce(np.logical_and, masks) if masks else None
        progress = sum(patch.progress for patch in patches) / len(patches)
        return Patch(parts[0], known, progress, max(patch.fault for patch in patches))

    def png(self, patch: Patch) -> bytes:
        """Stored as it is: on loopback, compressing a tile takes longer than enlarging it."""
        shown = self.look.shown(patch.pixels, patch.known)
        if self._by_class:
            codes = np.nan_to_num(patch.pixels[..., 0]).astype(np.int64)
            palette = np.frombuffer(_CLASS_COLORS, np.uint8).reshape(-1, 4)[:, :3]
            shown = np.dstack([palette[np.where(codes, (codes - 1) % 255 + 1, 0)], shown[..., 3:]])
        return self.look.png(shown, level=0, filter=PNG.FILTER.NONE)
