"""What an image's values mean: as its file declares, as a sample shows, and as the user says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.errors import DasksrError, InputError
from dasksr.core.gaps import as_marker
from dasksr.core.image import Image, band_axis, place_in_words
from dasksr.core.layout import Index, Layout
from dasksr.core.metadata import cf, geo, ome
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.stages.classes import are_classes

#: The side of a sample's windows, and the most of them.
_SIDE, _WINDOWS = 256, 256
_COLOR_NAMES = {"r", "g", "b", "a", "red", "green", "blue", "alpha", "rgb"}


def names_stains(names: Sequence[object]) -> bool:
    """Whether the first three channels are named, and not as colours."""
    given = {str(name).lower() for name in names[:3] if name}
    return len(names) >= 3 and not given <= _COLOR_NAMES


def as_declared(image: Image) -> Layout:
    """With what the metadata says of the values, in any format."""
    layout, metadata = image.layout, image.metadata
    if metadata.bits:
        layout = replace(layout, valid_range=(0, 2**metadata.bits - 1))
    if metadata.geo_tags:
        stated = cf.declared(layout, geo.shared_items(metadata.geo_tags))
        layout = replace(layout, valid_range=stated.valid_range, labels=stated.labels)
    described = geo.band_names(metadata.geo_tags)
    names = [name for name, _ in metadata.channels] or [*map(described.get, range(3))]
    if names_stains(names) and "C" not in map(letter_of, layout.frame_names(metadata.axes)):
        layout = replace(layout, joined="network")
    is_wide = layout.dtype.kind in "iu" and layout.dtype.itemsize >= 4
    return replace(layout, labels=layout.labels or (is_wide and image.wide_means_classes))


def as_told(name: str, layout: Layout, options: Options) -> Layout:
    """With what the user says of the values."""
    if options.labels is not None:
        layout = replace(layout, labels=options.labels)
    if options.no_alpha and layout.has_alpha:
        layout = replace(layout, alpha=None, ignores_alpha=True)
    if options.nodata is not None:
        marker = as_marker(options.nodata, layout.dtype)
        if marker is None or (layout.dtype.kind != "f" and marker != options.nodata):
            raise InputError(
                f"{name}: {layout.dtype} cannot hold the nodata value {options.nodata}"
            )
        layout = replace(layout, nodata=options.nodata, other_nodata=())
    if options.range:
        layout = replace(layout, clip_range=options.range)
        if layout.limits[0] > layout.limits[1]:
            raise InputError(
                f"{name}: none of its valid values can lie in the range that was given"
            )
    if options.color == "rgb" and (layout.color_channels < 3 or layout.color in ("cmyk", "lab")):
        kind = layout.color if layout.color_channels >= 3 else f"{layout.color_channels} of them"
        raise InputError(
            f"{name}: color rgb needs three channels, and it has {kind}; "
            "an array's axis of channels is named with channel_axis (--channel-axis)"
        )
    if options.color == "rgb":
        return replace(layout, color="rgb", joined="always")
    return replace(layout, joined="never") if options.color == "bands" else layout


def sample(layout: Layout, fixed: dict[int, int]) -> Iterator[tuple[Index, Window]]:
    """Windows that are evenly spread however few are taken, at ``fixed`` places of some axes."""
    frames = [1 if axis in fixed else length for axis, length in enumerate(layout.frames)]
    shape = (*frames, *(math.ceil(length / _SIDE) for length in layout.bounds.shape))
    count = math.prod(shape)
    step = next(n for n in range(round(0.618 * count), 2 * count) if math.gcd(n, count) == 1)
    for turn in range(min(count, _WINDOWS)):
        *index, row, column = map(int, np.unravel_index(turn * step % count, shape))
        window = Window(row, column, row + 1, column + 1).scaled(_SIDE).clipped(layout.bounds)
        yield tuple(fixed.get(axis, place) for axis, place in enumerate(index)), window


def check_depth(image: Image) -> None:
    """Forget a depth that only a description states, if the pixels are plainly deeper."""
    layout, metadata = image.layout, image.metadata
    if not metadata.bits or not metadata.ome_xml:
        return
    with image.open() as read:
        samples = (read(*block) for block in sorted(islice(sample(layout, {}), 16)))
        if any(pixels.max() >> metadata.bits for pixels in samples):
            note = f"the declared depth of {metadata.bits} bits, which its values exceed"
            xml, unread = ome.without_depth(metadata.ome_xml), (*metadata.unread, note)
            image.metadata = replace(metadata, bits=None, ome_xml=xml, unread=unread)


def with_classes(image: Image) -> Layout:
    """Each band is judged once, for all its frames and whatever the region."""
    layout, metadata = image.layout, image.metadata
    is_picture = layout.joins_colors() or layout.color in ("cmyk", "lab") or metadata.pages
    if layout.labels or is_picture or layout.dtype.kind == "f" or not image.may_hold_classes:
        return layout
    axis = band_axis(layout, metadata.axes)
    count = layout.color_channels if axis is None else layout.frames[axis]
    with image.open() as read:
        recent = lru_cache(maxsize=8)(read)  # Most bands are judged by the first few windows.

        def windows(band: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            channel = band if axis is None else 0
            blocks = sample(layout, {} if axis is None else {axis: band})
            for index, window in sorted(blocks) if image.in_order else blocks:
                try:
                    pixels = recent(index, window)[..., [channel, *[-1] * bool(layout.alpha)]]
                except DasksrError as error:
                    raise InputError(f"{error}, {place_in_words(index, window)}") from error
                yield np.ma.getdata(pixels)[..., 0], ~layout.gaps(pixels)[..., 0]

        is_map = metadata.is_georeferenced and layout.nodata is not None
        bands = [n for n in range(count) if are_classes(windows(n), layout.dtype, is_map)]
    if len(bands) == count:
        return replace(layout, labels=True)
    return replace(layout, class_bands=tuple(bands), band_axis=axis)
