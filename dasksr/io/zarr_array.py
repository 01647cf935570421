"""Zarr arrays. Each worker reads and writes its own chunks."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dasksr.errors import DasksrError, blaming
from dasksr.imaging.validity import as_marker
from dasksr.imaging.window import Window
from dasksr.io.image import Image, Index, Layout, Reader, Writer
from dasksr.io.metadata import Metadata

CHUNK = 512
_CHANNEL_NAMES = {"c", "s", "channel", "channels", "band", "bands", "rgb"}
_ROW_NAMES, _COLUMN_NAMES = {"y", "lat", "latitude", "row"}, {"x", "lon", "longitude", "column"}
#: The attribute in which an output records what its channels mean, and what made it.
_KEY = "dasksr"


class ZarrImage(Image):
    random_access = True

    def __init__(self, path: Path, channel_axis: int | None, alpha: bool) -> None:
        self.path = path.absolute()
        with blaming(path, "damaged Zarr store"):
            array: Any = zarr.open(path, mode="r")
            if isinstance(array, zarr.Group):
                inner = [name for name, node in array.members(None) if isinstance(node, zarr.Array)]
                example = f", such as {path / min(inner)}" if inner else ""
                raise DasksrError(f"{path}: is a Zarr group; name one of its arrays{example}")
            attributes = dict(array.attrs)
            axes = getattr(array.metadata, "dimension_names", None)
            axes = attributes.pop("_ARRAY_DIMENSIONS", axes)
            axes = tuple(axes) if axes and all(axes) else None
            recorded = attributes.pop(_KEY, {}).get("layout")
            if channel_axis is not None or alpha:
                layout = Layout.of_array(array, str(path), channel_axis, alpha)
            elif recorded:
                layout = Layout(array.shape, array.dtype, **recorded)
            else:
                layout = _declared_layout(array, str(path), [name.lower() for name in axes or ()])
            attributes.pop("_FillValue", None)
            layout = replace(layout, nodata=_declared_nodata(array))
        super().__init__(str(path), "Zarr", layout, Metadata(axes=axes, zarr_attributes=attributes))

    @contextmanager
    def open(self) -> Iterator[Reader]:
        def read(index: Index, window: Window) -> np.ndarray:
            with blaming(self.name, "damaged or unreadable Zarr store"):
                return self.layout.read(zarr.open_array(self.path, mode="r"), index, window)

        yield read


def _declared_layout(array: Any, name: str, axes: list[str]) -> Layout:
    if axes[-1:] and axes[-1] in _CHANNEL_NAMES:
        return Layout.of_array(array, name, channel_axis=-1)
    if len(axes) >= 2 and {*axes[-2:]} <= _ROW_NAMES | _COLUMN_NAMES:
        return Layout(array.shape, array.dtype)
    if {*axes[:-2]} & (_ROW_NAMES | _COLUMN_NAMES):
        raise DasksrError(
            f"{name}: has axes {', '.join(axes)}; say which is channel_axis (--channel-axis)"
        )
    return Layout.of_array(array, name)


def _declared_nodata(array: Any) -> float | None:
    """xarray's mark for missing data. A plain array's fill value is data like any other."""
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        return None if array.fill_value is None else float(array.fill_value)
    mark = array.attrs.get("_FillValue")
    if isinstance(mark, str):  # How xarray stores a float in version 3.
        return float(np.frombuffer(base64.b64decode(mark), "<f8")[0])
    return mark


def _store(path: Path, layout: Layout, index: Index, window: Window, pixels: np.ndarray) -> None:
    # Opening fails on a worker that cannot see the store, so no chunk can go astray.
    with blaming(path.parent.parent, "a worker cannot write the Zarr store here"):
        layout.write(zarr.open_array(path, mode="r+"), index, window, pixels)


@contextmanager
def writing(path: Path, _name: Path, layout: Layout, metadata: Metadata) -> Iterator[Writer]:
    chunks = [
        min(CHUNK, n) if axis in layout.spatial_axes else n if axis == layout.channel_axis else 1
        for axis, n in enumerate(layout.shape)
    ]
    meaning = {"channel_axis": layout.channel_axis, "color": layout.color, "alpha": layout.alpha}
    attributes: dict[str, Any] = metadata.zarr_attributes | {
        _KEY: {"software": metadata.software, "layout": meaning}
    }
    if (marker := as_marker(layout.nodata, layout.dtype)) is not None:
        encoded = base64.b64encode(marker.astype("<f8").tobytes()).decode()
        attributes["_FillValue"] = encoded if layout.dtype.kind == "f" else int(marker)
    zarr.create_array(
        path,
        shape=layout.shape,
        dtype=layout.dtype.str,  # Zarr does not know int64 under its other name, longlong.
        chunks=tuple(chunks),
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
        dimension_names=metadata.axes,
        attributes=attributes,
        fill_value=0 if marker is None else marker.item(),
        zarr_format=3,
    )
    yield Writer(lambda *_: None, partial(_store, path, layout), CHUNK)
