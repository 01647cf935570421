"""The metadata of a Zarr output. Zarr makes it in memory, so that it can be stored last."""

import base64
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dasksr.core.gaps import as_marker
from dasksr.core.image import Layout
from dasksr.core.metadata import ngff
from dasksr.core.metadata.netcdf import fresh
from dasksr.formats import pyramid
from dasksr.formats.output import Output
from dasksr.formats.zarr.chunks import Chunks
from dasksr.formats.zarr.reader import GEO_ATTRIBUTES, RECORD

CHUNK = 512
#: Where version 2 names its axes, for xarray and GDAL.
_DIMENSIONS = "_ARRAY_DIMENSIONS"


class Level(NamedTuple):
    #: In the store.
    path: str
    chunks: Chunks
    #: With the axes as they are stored.
    layout: Layout
    #: Whether chunks that hold only the fill value can be left out.
    has_fill: bool


class Headers:
    def __init__(self, output: Output) -> None:
        self._output, layout, metadata = output, output.layout, output.metadata
        version, is_ome = str(output.options.ome_version), output.format.name == "OME-Zarr"
        attributes = _attributes(output, layout)
        is_placed = metadata.is_georeferenced or any(name in attributes for name in GEO_ATTRIBUTES)
        # GDAL takes any fill value for nodata, and only version 2 may have none. That version also
        # opens in every release of GDAL, but it has no shards.
        self._is_for_gdal = is_placed and not is_ome and not output.options.shard
        self._format = 2 if version == "0.4" or self._is_for_gdal else 3
        #: The files to store, by name.
        self.files: dict[str, bytes] = {}
        #: The side of a block, and the number of levels in which it is whole chunks and shards.
        self.block = output.block_side if output.levels > 1 else min(CHUNK, output.block_side)
        if output.options.shard:
            self.block = 2 * output.block_side
        self.depth = min((self.block // pyramid.SMALLEST).bit_length(), 3)
        #: Which of the frame axes each stored one is.
        self.order = tuple(range(len(layout.frames)))
        if not is_ome:
            if self._is_for_gdal:
                attributes[_DIMENSIONS] = names = _dimension_names(layout, metadata.axes)
                self._add_coordinates(names, attributes.get("spatial:transform"))
            self.levels = [self._array("", 0, layout, metadata.axes, attributes)]
            return
        stored, self.order, letters = ngff.arrange(layout, metadata)
        own = ngff.describe(layout, metadata, output.levels, version)
        self._create("", zarr.create_group, attributes=_attributes(output, stored) | own)
        if names := list(metadata.label_images):
            listing = ngff.wrapped({"labels": names}, version)
            self._create("labels", zarr.create_group, attributes=listing)
        axes = tuple(letters.lower())
        self.levels = [self._array(str(n), n, stored, axes, {}) for n in range(output.levels)]

    def _create(self, path: str, create: Any, **options: Any) -> Any:
        made: dict[str, Any] = {}
        node = create(store=made, zarr_format=self._format, **options)
        for name, data in made.items():
            self.files[f"{path}/{name}".lstrip("/")] = data.to_bytes()
        return node.metadata

    def _add_coordinates(self, names: list[str], transform: list[float] | None) -> None:
        """GDAL finds the axes, and the transform, by arrays of the pixels' centres."""
        layout = self._output.layout
        if not transform or transform[1] or transform[3]:  # Such arrays cannot state a rotation.
            transform = [1, 0, 0, 0, 1, 0]
        grid = zip(layout.spatial_axes, "YX", (transform[4:6], transform[0:3:2]), strict=True)
        for axis, letter, (step, edge) in grid:
            centres = edge + step * (np.arange(layout.shape[axis]) + 0.5)
            said = {_DIMENSIONS: [names[axis]], "axis": letter}
            said["standard_name"] = f"projection_{letter.lower()}_coordinate"
            options = {"compressors": None, "fill_value": np.nan, "attributes": said}
            self._create(names[axis], zarr.create_array, data=centres, **options)

    def _array(
        self, path: str, level: int, largest: Layout, axes: Any, attributes: dict[str, Any]
    ) -> Level:
        layout = largest.sized(pyramid.reduced(largest.bounds, level).shape)
        side = min(CHUNK, self.block >> min(level, self.depth - 1))
        shard = self.block >> level if level < self.depth else self.block
        chunks = [n if axis == layout.channel_axis else 1 for axis, n in enumerate(layout.shape)]
        shards = list(chunks)
        for axis in layout.spatial_axes:
            length = layout.shape[axis]
            chunks[axis] = min(side, length)
            shards[axis] = min(shard, -(-length // chunks[axis]) * chunks[axis])
        if (marker := as_marker(self._output.layout.nodata, layout.dtype)) is not None:
            encoded = base64.b64encode(marker.astype("<f8").tobytes()).decode()
            attributes["_FillValue"] = encoded if layout.dtype.kind == "f" else int(marker)
        if self._format == 3:
            is_sharded = self._output.options.shard
            by_format = {"dimension_names": axes, "shards": tuple(shards) if is_sharded else None}
        else:
            by_format = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
        blank = None if self._is_for_gdal else 0
        header = self._create(
            path,
            zarr.create_array,
            shape=layout.shape,
            dtype=layout.dtype.str,  # Zarr does not know int64 under its other name, longlong.
            chunks=tuple(chunks),
            compressors=self._compressors(layout.dtype.itemsize),
            attributes=attributes,
            fill_value=blank if marker is None else marker.item(),
            **by_format,
        )
        return Level(path, Chunks(header), layout, header.fill_value is not None)

    def _compressors(self, itemsize: int) -> list[Any] | None:
        name: Any = self._output.options.compression
        # Blosc's default blocks are smaller, which is slower and compresses less.
        blosc: Any = {"cname": name, "clevel": 1, "blocksize": 2**18}
        by_bits = itemsize == 1  # Shuffling bytes would do nothing.
        if self._format == 2:
            blosc |= {"id": "blosc", "shuffle": 2 if by_bits else 1}
            return None if name == "none" else [blosc]
        if name == "none":
            return [Crc32cCodec()]
        shuffle: Any = "bitshuffle" if by_bits else "shuffle"
        return [BloscCodec(**blosc, shuffle=shuffle), Crc32cCodec()]


def _dimension_names(layout: Layout, axes: tuple[str, ...] | None) -> list[str]:
    """The source's own, if they can serve as the names of folders."""
    if axes and len({name.lower() for name in axes if name.isidentifier()}) == len(layout.shape):
        return list(axes)
    names = dict(zip(layout.spatial_axes, "YX", strict=True)) | {layout.channel_axis: "band"}
    return [names.get(axis, f"dim_{axis}") for axis in range(len(layout.shape))]


def _attributes(output: Output, stored: Layout) -> dict[str, Any]:
    layout, metadata = output.layout, output.metadata
    meaning = {"channel_axis": stored.channel_axis, "color": layout.color, "alpha": layout.alpha}
    if layout.labels:
        meaning["labels"] = True
    record: dict[str, Any] = {"software": metadata.software, "layout": meaning}
    attributes = metadata.zarr_attributes | {RECORD: record}
    if metadata.netcdf:
        own = fresh(metadata.netcdf.attributes, "_FillValue|coordinates|grid_mapping|dasksr.*")
        attributes = {name: np.asarray(value).tolist() for name, value in own.items()} | attributes
    if metadata.bits:
        record["bits"] = metadata.bits
    if metadata.geo_tags:
        record["geotiff"] = metadata.geo_tags
    if metadata.is_georeferenced:
        from dasksr.formats.gdal.geo_tags import crs_and_transform

        wkt, transform = crs_and_transform(metadata.geo_tags)
        values = zip(GEO_ATTRIBUTES, (wkt, transform, wkt and {"wkt": wkt}), strict=True)
        attributes |= {name: value for name, value in values if value}
    return attributes
