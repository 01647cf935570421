"""Writing Zarr arrays and OME-Zarr images. Each worker writes its own chunks.

The metadata is stored last, so that an unfinished store opens as nothing, even where there is no
rename to hide it behind.
"""

import base64
import os
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dasksr.destination import UNFINISHED, Draft
from dasksr.errors import blaming
from dasksr.imaging.resampling import repeat_pixels
from dasksr.imaging.validity import as_marker
from dasksr.imaging.window import Window
from dasksr.io import ngff, pyramid
from dasksr.io.image import Index, Layout
from dasksr.io.output import Output
from dasksr.io.pyramid import LevelEncoder, TiledWriter
from dasksr.io.zarr_reader import GEO_ATTRIBUTES, RECORD, array_at
from dasksr.location import Location

CHUNK = 512


@dataclass(frozen=True)
class ChunkEncoder(LevelEncoder):
    root: Location
    #: For each level: its path in the store, its Zarr metadata, and its layout as stored.
    arrays: tuple[tuple[str, Any, Layout], ...]
    #: Which of the frame axes each stored one is.
    order: tuple[int, ...]

    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> None:
        path, header, layout = self.arrays[level]
        with blaming(self.root, "a worker cannot write the Zarr store here"):
            if level == 0 and not (self.root / UNFINISHED).is_file():  # Or chunks would go astray.
                raise FileNotFoundError("it does not see the store")
            array = array_at(self.root / path if path else self.root, header, read_only=False)
            layout.write(array, tuple(index[axis] for axis in self.order), window, pixels)

    def files(self, level: int, index: Index, window: Window) -> list[Path]:
        """The local files that hold a block. A chunk of only the fill value has none."""
        path, header, layout = self.arrays[level]
        if not isinstance(self.root, Path):
            return []
        shape = header.shards or header.chunks
        side = max(shape[axis] for axis in layout.spatial_axes)
        files = []
        for area in window.split(side):
            key = layout.key(tuple(index[axis] for axis in self.order), area)
            position = tuple((part.start or 0) // n for part, n in zip(key, shape, strict=True))
            files.append(self.root / path / header.encode_chunk_key(position))
        return [file for file in files if file.exists()]


class ZarrWriter(TiledWriter):
    encode: ChunkEncoder
    shared = True

    def __init__(self, output: Output, draft: Draft) -> None:
        self._output, layout, metadata = output, output.layout, output.metadata
        self._version = output.options.ome_version or "0.5"
        self._documents: dict[str, Any] = {}
        self._unsynced: deque[Path] = deque()
        chunk = pyramid.block_side(layout) if output.levels > 1 else CHUNK
        if output.options.shard:
            chunk = 2 * pyramid.block_side(layout)
        depth = min((chunk // pyramid.SMALLEST).bit_length(), 3)
        stored, order, names = layout, tuple(range(len(layout.frames))), metadata.axes
        attributes = metadata.zarr_attributes | _geo_attributes(output)
        if is_ome := output.format_name == "OME-Zarr":
            stored, order, letters = ngff.arrange(layout, metadata)
            names = tuple(letters.lower())
        meaning = {
            "channel_axis": stored.channel_axis,
            "color": layout.color,
            "alpha": layout.alpha,
        }
        record = {
            "software": metadata.software,
            "layout": meaning | {"labels": True} if layout.labels else meaning,
        }
        attributes[RECORD] = record | ({"geotiff": metadata.geo_tags} if metadata.geo_tags else {})
        if is_ome:
            self._add_group(
                "", attributes | ngff.describe(layout, metadata, output.levels, self._version)
            )
        arrays = []
        for level in range(output.levels):
            path, sized = (
                str(level) if is_ome else "",
                stored.sized(pyramid.reduced(layout.bounds, level).shape),
            )
            # A block of a level that workers make must be whole chunks, and whole shards.
            unit = chunk >> level if level < depth else chunk
            side = min(CHUNK, chunk >> min(level, depth - 1))
            header = self._add_array(path, sized, side, unit, names, {} if is_ome else attributes)
            arrays.append((path, header, sized))
        encoder = ChunkEncoder(
            layout, output.levels, depth, draft.path.absolute(), tuple(arrays), order
        )
        _write(draft.path / UNFINISHED, b"")
        super().__init__(draft, output.location, encoder, chunk)

    @property
    def _format(self) -> Any:
        return 3 if self._version == "0.5" else 2

    def _add_group(self, path: str, attributes: dict[str, Any]) -> None:
        self._add_documents(path, zarr.create_group, attributes=attributes)

    def _add_documents(self, path: str, create: Any, **options: Any) -> Any:
        """Let Zarr make a node in memory, and keep its files for later."""
        files: dict[str, Any] = {}
        node = create(store=files, zarr_format=self._format, **options)
        self._documents |= {
            f"{path}/{name}".lstrip("/"): data.to_bytes() for name, data in files.items()
        }
        return node.metadata

    def _add_array(
        self,
        path: str,
        layout: Layout,
        side: int,
        shard: int,
        names: Any,
        attributes: dict[str, Any],
    ) -> Any:
        options = self._output.options
        chunks = [n if axis == layout.channel_axis else 1 for axis, n in enumerate(layout.shape)]
        shards = list(chunks)
        for axis in layout.spatial_axes:
            length = layout.shape[axis]
            chunks[axis] = min(side, length)
            shards[axis] = min(shard, -(-length // chunks[axis]) * chunks[axis])
        if (marker := as_marker(self._output.layout.nodata, layout.dtype)) is not None:
            encoded = base64.b64encode(marker.astype("<f8").tobytes()).decode()
            attributes = attributes | {
                "_FillValue": encoded if layout.dtype.kind == "f" else int(marker)
            }
        shuffle: Any = "bitshuffle" if layout.dtype.itemsize == 1 else "shuffle"
        blosc: list[Any] = [] if options.compression == "none" else [options.compression]
        settings: dict[str, Any] = {
            "compressors": [
                *(BloscCodec(cname=n, clevel=1, shuffle=shuffle) for n in blosc),
                Crc32cCodec(),
            ],
            "dimension_names": names,
            "shards": tuple(shards) if options.shard else None,
        }
        if self._format == 2:
            settings = {
                "compressors": [
                    {
                        "id": "blosc",
                        "cname": n,
                        "clevel": 1,
                        "shuffle": 1 + (shuffle == "bitshuffle"),
                    }
                    for n in blosc
                ]
                or None,
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
            }
        return self._add_documents(
            path,
            zarr.create_array,
            shape=layout.shape,
            dtype=layout.dtype.str,  # Zarr does not know int64 under its other name, longlong.
            chunks=tuple(chunks),
            attributes=attributes,
            fill_value=0 if marker is None else marker.item(),
            **settings,
        )

    def _files(self, first: int, index: Index, window: Window) -> list[Path]:
        parts = self._windows(first, window)
        return [file for level, part in parts for file in self.encode.files(level, index, part)]

    def _keep(self, first: int, index: Index, window: Window, stored: list[Any]) -> int:
        files = self._files(first, index, window)
        self._unsynced.extend(files)
        return len(files)

    def _recall(self, index: Index, window: Window, receipt: int) -> bool:
        return len(self._files(0, index, window)) >= receipt

    def sync(self) -> None:
        super().sync()
        files = [self._unsynced.popleft() for _ in range(len(self._unsynced))]
        folders = {
            folder
            for file in files
            for folder in file.parents
            if folder.is_relative_to(str(self.encode.root))
        }
        for path in [*files, *(folders if os.name == "posix" else ())]:
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _write_headers(self) -> None:
        if names := list(self._output.metadata.label_images):
            self._add_group("labels", ngff.wrapped({"labels": names}, self._version))
        for number, name in enumerate(names):
            self._write_labels(name, self.draft.scratch / f"labels-{number}")
        # What marks the root as Zarr comes last.
        marks = (".zgroup", ".zarray", "zarr.json")
        for name in sorted(self._documents, key=lambda name: name in marks):
            _write(self.draft.path / name, self._documents[name])
        (self.draft.path / UNFINISHED).unlink(missing_ok=True)

    def _write_labels(self, name: str, scratch: Path) -> None:
        """Repeating pixels is little work, so this process does it."""
        parent, image = self._output, self._output.metadata.label_images[name]
        scale, area = parent.metadata.scale, parent.metadata.area or image.area
        layout = image.layout.sized(area.scaled(scale).shape)
        metadata = image.metadata.enlarged(scale, area, parent.metadata.software)
        output = Output.plan(parent.location, layout, metadata, parent.options)
        scratch.mkdir(exist_ok=True)
        draft = Draft(self.draft.path / "labels" / name, scratch)
        with closing(ZarrWriter(output, draft)) as writer, image.open() as read:
            for index in np.ndindex(layout.frames):
                for block in area.split(writer.chunk):
                    pixels, window = (
                        repeat_pixels(read(index, block), scale),
                        block.within(area).scaled(scale),
                    )
                    writer.place(index, window, writer.encode(index, window, pixels))
            writer.finish()
            writer.sync()


def _write(location: Location, data: bytes) -> None:
    if isinstance(location, Path):
        location.parent.mkdir(parents=True, exist_ok=True)
    location.write_bytes(data)


def _geo_attributes(output: Output) -> dict[str, Any]:
    if not output.metadata.is_georeferenced:
        return {}
    from dasksr.io.gdal import crs_and_transform

    wkt, transform = crs_and_transform(output.metadata.geo_tags)
    values = zip(GEO_ATTRIBUTES, (wkt, transform, wkt and {"wkt": wkt}), strict=True)
    return {name: value for name, value in values if value}
