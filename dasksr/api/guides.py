"""Opening what is given as ``guide``: files, arrays and xarray objects."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr import formats
from dasksr.core.errors import InputError
from dasksr.core.grid import Place
from dasksr.core.guide import Guide
from dasksr.core.image import ArrayImage, Image
from dasksr.core.layout import Layout
from dasksr.core.location import as_location
from dasksr.core.metadata import cf
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.core.pieces import KeptOpen
from dasksr.stages import places
from dasksr.stages.guide_bands import MOST_BANDS
from dasksr.stages.meaning import as_declared

Placed = tuple[Image, Place | None]


def open_guides(given: Any, is_job: bool) -> tuple[Guide, ...]:
    """A job takes only files, since it must be able to tell later whether they have changed."""
    found: list[Placed] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if not hasattr(each, "shape") and not hasattr(each, "coords"):
            found.append(_file(each, is_job))
        elif is_job:
            raise InputError("guide: for a file, it must be a file too; save the array first")
        elif hasattr(each, "data_vars"):
            found += [_labelled(array) for array in each.data_vars.values() if array.ndim >= 2]
        else:
            found.append(_labelled(each) if hasattr(each, "coords") else _plain(each))
    if not found:
        raise InputError("guide: holds no image")
    return tuple(Guide(image, n, place) for n, (image, place) in enumerate(found, 1))


def _file(path: Any, is_job: bool) -> Placed:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"guide must be a path, an array or a list of them, not {path!r:.40}")
    image = formats.open_image(as_location(path))
    image.check_room()
    image.layout = as_declared(image)
    return image if is_job else KeptOpen.of(image), _place(image)


def _place(image: Image) -> Place | None:
    return places.place_of(image, "a guide") if places.transform_of(image) else None


def _plain(array: Any) -> Placed:
    is_last = array.ndim > 2 and array.shape[-1] <= MOST_BANDS
    layout = Layout.of_array(array, "guide", -1 if is_last else None)
    is_masked = np.ma.isMaskedArray(getattr(array, "_meta", array))
    return ArrayImage(array, replace(layout, is_masked=is_masked)), None


def _labelled(array: Any) -> Placed:
    from dasksr.engine.arrays.xarrays import described, place_of_xarray, spatial_dimensions

    spatial = spatial_dimensions([array], Options())
    array = array.transpose(..., *spatial)
    layout = cf.declared(Layout(array.shape, array.dtype), array.attrs, array.encoding)
    image = ArrayImage(array.data, layout, Metadata(axes=tuple(map(str, array.dims))))
    is_placed = places.transform_of(described(array, "guide", spatial))
    return image, place_of_xarray(array) if is_placed else None
