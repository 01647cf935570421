"""Writing Zarr arrays and OME-Zarr images. Each worker writes its own chunks.

The metadata is stored last, so that an unfinished store opens as nothing, even where there is no
rename to hide it behind.
"""

import os
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.destination import UNFINISHED, ZARR_HEADERS, Draft
from dasksr.errors import blaming
from dasksr.imaging.resampling import repeat_pixels
from dasksr.imaging.window import Window
from dasksr.io.image import Index
from dasksr.io.output import Output
from dasksr.io.pyramid import LevelEncoder, TiledWriter
from dasksr.io.zarr.access import array_at
from dasksr.io.zarr.headers import Headers, Level
from dasksr.location import Location


@dataclass(frozen=True)
class ChunkEncoder(LevelEncoder):
    root: Location
    #: The destination, which errors name in place of the draft.
    name: str
    arrays: tuple[Level, ...]
    #: Which of the frame axes each stored one is.
    order: tuple[int, ...]

    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> None:
        path, header, layout = self.arrays[level]
        with blaming(self.name, "a worker cannot write the Zarr store here"):
            if level == 0 and not (self.root / UNFINISHED).is_file():  # Or chunks would go astray.
                raise FileNotFoundError("it does not see the store")
            if _holds_only(pixels, header.fill_value):
                return
            array = array_at(self.root / path if path else self.root, header, read_only=False)
            layout.write(array, tuple(index[axis] for axis in self.order), window, pixels)

    def files(self, level: int, index: Index, window: Window) -> list[Path]:
        """The local files that hold a block. A block of only the fill value has none."""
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


def _holds_only(values: np.ndarray, fill: Any) -> bool:
    """Bit for bit, so that NaN equals itself and the two zeros differ."""
    bits = f"u{values.itemsize}"
    return bool((values.view(bits) == np.array(fill, values.dtype).view(bits)).all())


class ZarrWriter(TiledWriter):
    encode: ChunkEncoder
    shared = True

    def __init__(self, output: Output, draft: Draft) -> None:
        headers = Headers(output)
        self._output, self._headers = output, headers.files
        self._unsynced: deque[Path] = deque()
        root, arrays = draft.path.absolute(), tuple(headers.levels)
        encoder = ChunkEncoder(
            output.layout,
            len(arrays),
            headers.depth,
            root,
            str(output.location),
            arrays,
            headers.order,
        )
        _write(draft.path / UNFINISHED, b"")
        super().__init__(draft, output.location, encoder, headers.block)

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
        root = str(self.encode.root)
        files = [self._unsynced.popleft() for _ in range(len(self._unsynced))]
        folders = {up for file in files for up in file.parents if up.is_relative_to(root)}
        for path in [*files, *(folders if os.name == "posix" else ())]:
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _write_headers(self) -> None:
        for number, name in enumerate(self._output.metadata.label_images):
            self._write_labels(name, self.draft.scratch / f"labels-{number}")
        # What marks the root as Zarr comes last.
        for name in sorted(self._headers, key=lambda name: name in ZARR_HEADERS):
            _write(path := self.draft.path / name, self._headers[name])
            if isinstance(path, Path):
                self._unsynced.append(path.absolute())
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
                    pixels = repeat_pixels(read(index, block), scale)
                    window = block.within(area).scaled(scale)
                    writer.place(index, window, writer.encode(index, window, pixels))
            writer.finish()
            writer.sync()


def _write(location: Location, data: bytes) -> None:
    if isinstance(location, Path):
        location.parent.mkdir(parents=True, exist_ok=True)
    location.write_bytes(data)
