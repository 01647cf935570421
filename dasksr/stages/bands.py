"""An image made of some of another's bands."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.errors import InputError
from dasksr.core.image import Image, band_axis
from dasksr.core.layout import Index, Layout
from dasksr.core.metadata import geo, ome, wcs
from dasksr.core.metadata.record import Metadata
from dasksr.core.window import Window
from dasksr.stages.stage import Need, Stage


def find_bands(
    name: str, layout: Layout, axes: tuple[str, ...] | None, numbers: Sequence[int]
) -> tuple[int | None, list[int]]:
    """The axis of the shape that holds the bands, and their places on it, from 0."""
    along, names = band_axis(layout, axes), layout.frame_names(axes)
    is_unnamed = len(names) == 1 and not letter_of(names[0], "TCZ") and names != ["I"]
    if along is None and is_unnamed and layout.channels == 1:
        along = 0
    axis = layout.channel_axis if along is None else layout.frame_axes[along]
    count = layout.channels - (layout.alpha == "mask") if along is None else layout.frames[along]
    if max(numbers) > count:
        raise InputError(f"{name}: has no band {max(numbers)}; the last is {count}")
    return axis, [number - 1 for number in numbers]


def with_bands(layout: Layout, axis: int, picked: Sequence[int]) -> Layout:
    """Colour stays so if all of it comes first, and alpha if it comes last."""
    shape = (*layout.shape[:axis], len(picked), *layout.shape[axis + 1 :])
    if axis != layout.channel_axis:
        return replace(layout, shape=shape)
    colors = 4 if layout.color == "cmyk" else 3
    color = layout.color if picked[:colors] == [*range(colors)] else "bands"
    alpha = layout.alpha if len(picked) > 1 and picked[-1] == layout.channels - 1 else None
    return replace(layout, shape=shape, color=color, alpha=alpha)


class PickedImage(Stage):
    def __init__(self, source: Image, axis: int, picked: list[int]) -> None:
        old = source.layout
        self._along = old.frame_axes.index(axis) if axis != old.channel_axis else None
        has_mask = old.alpha == "mask" and self._along is None
        self._picked = picked + [old.channels - 1] * has_mask
        layout, metadata = with_bands(old, axis, self._picked), _picked(source.metadata, picked)
        if metadata.netcdf:
            metadata = replace(metadata, netcdf=metadata.netcdf.picked(axis, picked))
        if layout.color != old.color:
            metadata = replace(metadata, icc_profile=None, tiff_color_tags={}, png_color_chunks=b"")
        if self._along is None and layout.channels == 1:  # A plain grey image has no such axis.
            axes = metadata.axes and metadata.axes[:axis] + metadata.axes[axis + 1 :]
            shape = layout.shape[:axis] + layout.shape[axis + 1 :]
            if metadata.netcdf:
                metadata = replace(metadata, netcdf=metadata.netcdf.without(axis))
            layout, metadata = (
                replace(layout, shape=shape, channel_axis=None),
                replace(metadata, axes=axes),
            )
        if metadata.fits:
            header, lost = wcs.with_planes(metadata.fits, len(old.shape) - axis, picked)
            metadata = replace(metadata, fits=header, unread=metadata.unread + lost)
        if metadata.imagej and self._along is not None:
            metadata = replace(metadata, imagej=_imagej(metadata.imagej, old, self._along, picked))
        super().__init__(source, layout, metadata)

    def needs(self, index: Index, window: Window) -> list[Need]:
        if (at := self._along) is not None:
            index = (*index[:at], self._picked[index[at]], *index[at + 1 :])
        return [(self.source, index, window)]

    def make(
        self, _index: Index, _window: Window, inputs: list[np.ndarray], _tally: Any
    ) -> np.ndarray:
        return inputs[0].take(self._picked, axis=-1) if self._along is None else inputs[0]


def _taken(items: Any, picked: Sequence[int]) -> list[Any]:
    return [items[n] for n in picked] if max(picked) < len(items) else []


def _picked(metadata: Metadata, picked: Sequence[int]) -> Metadata:
    ngff, attributes = deepcopy(metadata.ngff), dict(metadata.zarr_attributes)
    if "channels" in ngff.get("omero", {}):
        ngff["omero"]["channels"] = _taken(ngff["omero"]["channels"], picked)
    if isinstance(attributes.get("long_name"), list):  # How rioxarray names bands.
        attributes["long_name"] = _taken(attributes["long_name"], picked)
    return replace(
        metadata,
        geo_tags=geo.band_items(metadata.geo_tags, picked),
        channels=tuple(_taken(metadata.channels, picked)),
        ome_xml=metadata.ome_xml and ome.with_channels(metadata.ome_xml, picked),
        tiff_color_tags={k: v for k, v in metadata.tiff_color_tags.items() if k != 338},
        ngff=ngff,
        zarr_attributes=attributes,
    )


def _imagej(old: dict[str, Any], layout: Layout, along: int, picked: list[int]) -> dict[str, Any]:
    planes = np.arange(np.prod(layout.frames)).reshape(layout.frames).take(picked, along).ravel()
    new = old | {"channels": len(picked), "images": len(planes)}
    lists = {
        "LUTs": _taken(np.reshape(old.get("LUTs", []), (-1, 3, 256)), picked),
        "Labels": _taken(np.ravel(old.get("Labels", [])).tolist(), planes.tolist()),
        "Ranges": np.ravel(_taken(np.reshape(old.get("Ranges", []), (-1, 2)), picked)).tolist(),
    }
    return {name: value for name, value in (new | lists).items() if name not in lists or value}
