"""Reading Zarr arrays and OME-Zarr images. Each worker reads its own chunks."""

import base64
import shutil
import tempfile
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dasksr.core.axes import letter_of
from dasksr.core.destination import is_zarr
from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.metadata import cf, ngff
from dasksr.core.metadata.record import SAMPLES, Metadata
from dasksr.core.options import Options
from dasksr.formats.reader import FileImage
from dasksr.formats.recent import Recent
from dasksr.formats.slab import Slab, slab_bytes
from dasksr.formats.zarr.access import array_at, store_at
from dasksr.formats.zarr.chunks import Chunks, LocalArray

#: Attributes that viewers read a pixel's size from. Programs differ in the order of their axes.
_PIXEL_SIZES = ("resolution", "voxel_size", "pixelResolution")
_DEEP = 8
#: The attribute in which an output records what its channels mean, and what made it.
RECORD = "dasksr"
#: The coordinate system and transform as GeoZarr names them, and the system as GDAL does.
GEO_ATTRIBUTES = ("proj:wkt2", "spatial:transform", "_CRS")


def _node(location: Location) -> Any:
    return zarr.open(store_at(location), mode="r")


class ZarrImage(FileImage):
    is_spooled = False

    def __init__(self, location: Location, options: Options) -> None:
        name, format_name = str(location), "Zarr"
        with blaming(name, "damaged Zarr store"):
            node, place = _node(location), location.absolute()
            if isinstance(node, zarr.Group):
                format_name = "OME-Zarr"
                place, metadata = _ome_image(location, node, options)
                node = _node(place)
            elif options.series:
                raise InputError(f"{name}: is one array, and has no series {options.series}")
            else:
                metadata = _array_metadata(location, node)
            attributes = dict(metadata.zarr_attributes)
            if not isinstance(record := attributes.pop(RECORD, None), dict):
                record = {}  # A saved result of xarray has only a line of text in that attribute.
            for made in ("_FillValue", *(GEO_ATTRIBUTES if "geotiff" in record else ())):
                attributes.pop(made, None)  # A writer makes these again.
            tags = {
                int(code): v if isinstance(v, str) else tuple(v)
                for code, v in record.get("geotiff", {}).items()
            }
            metadata = replace(metadata, zarr_attributes=attributes, geo_tags=tags)
            if node.dtype.kind == "u" and record.get("bits") in range(1, 8 * node.dtype.itemsize):
                metadata = replace(metadata, bits=record["bits"])
            if options.channel_axis is not None or options.alpha:
                layout = Layout.of_array(node, name, options.channel_axis, options.alpha)
            else:
                layout = _recorded_layout(node, record) or _declared_layout(node, name, metadata)
            is_labels = layout.labels or "image-label" in metadata.ngff
            plain = replace(layout, nodata=_declared_nodata(node), labels=is_labels)
            layout = cf.declared(plain, attributes)
        super().__init__(location, format_name, layout, metadata)
        self._use(place, node)

    def _use(self, place: Location, node: Any) -> None:
        self.layout = layout = replace(self.layout, shape=node.shape)
        self._place, self._header = place, node.metadata
        self._chunk = replace(layout, shape=node.chunks)
        # Read plane by plane, a chunk that is many planes deep would be decoded as many times.
        depth = self._chunk.frames[-1] if layout.frames else 1
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self.random_access = depth < _DEEP or slab_bytes(layout, self._chunk) > free / 2
        self.held = "a chunk", 2 * self._chunk.nbytes
        self._local: LocalArray | None = None
        if isinstance(place, Path):
            recent = (
                Recent.of(layout, self._chunk.bounds.bottom) if self.random_access else Recent(0)
            )
            with suppress(NotImplementedError):
                self._local = LocalArray(Chunks(node.metadata), place, recent)

    def levels(self) -> list[Image]:
        pyramid = self.metadata.ngff.get("multiscales", [{"datasets": []}])[0]
        paths = [dataset["path"] for dataset in pyramid["datasets"]]
        group, found = self._place, list[Image]()
        for _ in paths and paths[0].split("/"):
            group = group.parent
        for path in paths[1:]:
            found.append(level := copy(self))
            level._use(group / path, _node(group / path))
        return found

    def decoder(self, closing: ExitStack) -> Reader:
        # A store that a worker cannot see would read as empty chunks.
        header = ".zarray" if self._header.zarr_format == 2 else "zarr.json"
        if not (self._place / header).is_file():
            raise FileNotFoundError("it is not there")
        array = self._local or array_at(self._place, self._header)
        if self.random_access:
            return partial(self.layout.read, array)
        file = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return Slab(array, self.layout, self._chunk, file).read

    @property
    def problem(self) -> str:
        return f"{self.fault} Zarr store"


def _ome_image(location: Location, group: Any, options: Options) -> tuple[Location, Metadata]:
    """Where the largest level is, and what is said of it."""
    own, others = ngff.split_attributes(dict(group.attrs))
    unread: tuple[str, ...] = ()
    if "bioformats2raw.layout" in own and "plate" not in own:
        if (number := str(options.series or 0)) not in group:
            raise InputError(f"{location}: has no series {number}")
        if options.series is None and "1" in group:
            unread += ("the store's other images, which --series reads",)
        unread += ("the store's OME-XML",) * (location / "OME/METADATA.ome.xml").is_file()
        location, group = location / number, group[number]
        own, others = ngff.split_attributes(dict(group.attrs))
    elif options.series:
        raise InputError(f"{location}: has no series {options.series}")
    if "multiscales" not in own:
        raise InputError(f"{location}: is a Zarr group; {_what_to_name(location, group)}")
    path, metadata = ngff.read_image(location, own)
    unread += ("the store's other multiscale images",) * (len(own["multiscales"]) > 1)
    if isinstance(location, Path):
        levels = (level["path"].partition("/")[0] for level in own["multiscales"][0]["datasets"])
        members = {entry.name for entry in location.iterdir() if is_zarr(entry)}
        unread += tuple(f"the store's {name}" for name in sorted(members - {"labels", *levels}))
    label_images, size = {}, group[path].shape[-2:]
    names = ngff.split_attributes(dict(group["labels"].attrs))[0] if "labels" in group else {}
    for name in names.get("labels", []):
        image = ZarrImage(location / "labels" / name, Options())
        if image.layout.bounds.shape == size and ".." not in name:
            image.layout = replace(image.layout, labels=True)
            label_images[name] = image
        else:
            unread += (f"the label image {name}, which has another size",)
    metadata = replace(metadata, zarr_attributes=others, label_images=label_images, unread=unread)
    return (location / path).absolute(), metadata


def _what_to_name(location: Location, group: Any) -> str:
    sizes = {}
    for name, node in sorted(group.members(None)):
        if "multiscales" in ngff.split_attributes(dict(node.attrs))[0]:
            return f"name one of its images, such as {location / name}"
        if isinstance(node, zarr.Array) and node.ndim > 1:  # The others are coordinates.
            sizes[name] = node.size
    example = f", such as {location / max(sizes, key=sizes.__getitem__)}" if sizes else ""
    return f"name one of its arrays{example}"


def _array_metadata(location: Location, array: Any) -> Metadata:
    attributes = dict(array.attrs)
    axes = attributes.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    # These name arrays that lie beside this one in xarray's group.
    references = [attributes.pop(name, None) for name in ("grid_mapping", "coordinates")]
    names = tuple(axes) if axes and all(axes) else None
    if isinstance(location, Path):
        references += [is_zarr(location.absolute().parent / name) for name in names or ()]
    advice = "the coordinates of its group, which dasksr.upscale keeps for an xarray Dataset"
    unread: tuple[str, ...] = (advice,) if any(references) else ()
    for name in _PIXEL_SIZES:
        if not isinstance(attributes.get(name, ""), str):
            del attributes[name]
            unread += (f"the attribute {name}, which gives the old pixels' size",)
    return Metadata(axes=names, zarr_attributes=attributes, unread=unread)


def _recorded_layout(array: Any, record: dict[str, Any]) -> Layout | None:
    """Attributes outlive the picking of bands from an output, so the record may no longer fit."""
    if "layout" not in record:
        return None
    layout = Layout(array.shape, array.dtype, **record["layout"])
    axis = layout.channel_axis
    has_axes = array.ndim >= (2 if axis is None else max(3, axis + 1))
    return layout if has_axes and layout.color_channels >= SAMPLES[layout.color] else None


def _declared_layout(array: Any, name: str, metadata: Metadata) -> Layout:
    axes = [axis.lower() for axis in metadata.axes or ()]
    if "c" in axes and ngff.is_rgb(metadata):
        return Layout.of_array(array, name, axes.index("c"))
    if axes[-1:] and letter_of(axes[-1], "CS"):
        return Layout.of_array(array, name, channel_axis=-1)
    if len(axes) >= 2 and all(letter_of(axis, "YX") for axis in axes[-2:]):
        return Layout(array.shape, array.dtype)
    if any(letter_of(axis, "YX") for axis in axes[:-2]):
        raise InputError(
            f"{name}: has axes {', '.join(axes)}; say which is channel_axis (--channel-axis)"
        )
    return Layout.of_array(array, name)


def _declared_nodata(array: Any) -> float | None:
    """xarray's mark for missing data. A plain array's fill value is data like any other."""
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        return None if array.fill_value is None else array.fill_value.item()
    mark = array.attrs.get("_FillValue")
    if not isinstance(mark, str):
        return mark
    is_packed = mark.endswith("=")  # How xarray stores a float in version 3. Others write "NaN".
    return float(np.frombuffer(base64.b64decode(mark), "<f8")[0] if is_packed else mark)
