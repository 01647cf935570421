"""Opening a source as the image that is to be enlarged."""

from dataclasses import replace

import numpy as np

from dasksr import formats
from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import Location
from dasksr.core.options import Options
from dasksr.formats.output import Output
from dasksr.formats.registry import format_of
from dasksr.stages import meaning
from dasksr.stages.bands import PickedImage, find_bands
from dasksr.stages.convert import ConvertedImage, OpaqueImage


def open_source(location: Location, options: Options, judges: bool = True) -> Image:
    """As :func:`open_image`, for an image that is about to be enlarged.

    ``judges`` has a sample of its pixels decide whether they are classes.
    """
    image = formats.open_declared(location, options)
    image.check_room()
    meaning.check_depth(image)
    image.layout = meaning.as_declared(image)
    if options.bands:
        axis, picked = find_bands(image.name, image.layout, image.metadata.axes, options.bands)
        if axis is None and len(picked) > 1:
            raise InputError(f"{location}: has one band, which cannot be given twice")
        image = image if axis is None else PickedImage(image, axis, picked)
    image.layout = meaning.as_told(image.name, image.layout, options)
    if options.labels is None and judges:
        image = _with_classes(location, image, options)
    if options.dtype and options.dtype != image.layout.dtype.name:
        return ConvertedImage(image, np.dtype(options.dtype))
    return image


def _with_classes(location: Location, image: Image, options: Options) -> Image:
    if image.has_mask_palette and not (options.bands or options.color):
        indexed = formats.open_declared(location, replace(options, labels=True))
        indexed.layout = meaning.as_told(image.name, replace(indexed.layout, labels=False), options)
        indexed.layout = meaning.with_classes(indexed)
        return indexed if indexed.layout.labels else image
    image.layout = meaning.with_classes(image)
    return image


def fitted(image: Image, target: Location) -> Image:
    """Three picked bands can be shown as colours, and a screenshot's opaque alpha can go."""
    layout, written = image.layout, format_of(target)
    is_three = (layout.color_channels, layout.color) == (3, "bands")
    unconverted = image.source if isinstance(image, ConvertedImage) else image
    if is_three and isinstance(unconverted, PickedImage) and written.limits.is_picture:
        image.layout = replace(layout, color="rgb", joined="never")
    if (layout.alpha, layout.dtype) != ("straight", "uint8") or "straight" in written.limits.alphas:
        return image
    return OpaqueImage(image, written.name)


def plan_output(location: Location, image: Image, options: Options) -> Output:
    """What writing ``image`` will make. This refuses a format that cannot hold it."""
    layout, limits = image.layout, format_of(location).limits
    if layout.ignores_alpha and limits.is_picture and limits.alphas:  # It has no other place.
        layout = replace(layout, alpha="straight")
    return Output.plan(location, layout, image.metadata, options)
