"""Writing Zarr arrays and OME-Zarr images. Each worker writes its own chunks.

The metadata is stored last, so that an unfinished store opens as nothing, even where there is no
rename to hide it behind.
"""

import os
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import deflate_crc32

from dasksr.core.destination import UNFINISHED, ZARR_HEADERS, Draft, destination_at
from dasksr.core.errors import blaming
from dasksr.core.image import Index
from dasksr.core.location import Location
from dasksr.core.window import Window
from dasksr.formats import pyramid
from dasksr.formats.kernels import stored_by_channel, stored_by_pixel
from dasksr.formats.output import Output
from dasksr.formats.pyramid import LevelEncoder, TiledWriter
from dasksr.formats.zarr.headers import Headers, Level

#: The checksums of so many files are kept, in about 30 MB. Any others are read back at the end.
_MOST_CHECKSUMS = 250_000
#: At once. Each waits for the disk, which can serve them together.
_FLUSHES = 8

#: The CRC-32 of each file by name, or None for one that is left out.
Checksums = dict[str, int | None]


@dataclass(frozen=True)
class ChunkEncoder(LevelEncoder):
    root: Location
    #: The destination, which errors name in place of the draft.
    name: str
    arrays: tuple[Level, ...]
    #: Which of the frame axes each stored one is.
    order: tuple[int, ...]

    def arranged(self, pixels: np.ndarray) -> np.ndarray:
        layout = self.arrays[0].layout
        is_last = layout.channel_axis == len(layout.shape) - 1
        return stored_by_pixel(pixels) if is_last else stored_by_channel(pixels)

    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> Checksums:
        _, chunks, layout, has_fill = self.arrays[level]
        with blaming(self.name, "a worker cannot write the Zarr store here"):
            if level == 0 and not (self.root / UNFINISHED).is_file():  # Or chunks would go astray.
                raise FileNotFoundError("it does not see the store")
            if has_fill and all(_holds_only(part, chunks.fill) for part in (pixels[:1], pixels)):
                return {name: None for name, _ in self.files(level, index, window)}
            stored, files = layout.stored_order(pixels[(None,) * len(index)]), {}
            for name, area in self.files(level, index, window):
                part = stored[layout.key((0,) * len(index), area.within(window))]
                files[name] = chunks.encode(part)
            destination_at(self.root).put_files(files)
        return {name: deflate_crc32(data) for name, data in files.items()}

    def files(self, level: int, index: Index, window: Window) -> Iterator[tuple[str, Window]]:
        """The name and the area of each that holds a block, unless that is all the fill value."""
        path, chunks, layout, _ = self.arrays[level]
        stored_index = tuple(index[axis] for axis in self.order)
        for area in window.split(max(chunks.shape[axis] for axis in layout.spatial_axes)):
            key = zip(layout.key(stored_index, area), chunks.shape, strict=True)
            name = chunks.name(tuple((part.start or 0) // length for part, length in key))
            yield f"{path}/{name}" if path else name, area


def _checksum_of(file: Location) -> int | None:
    with suppress(FileNotFoundError):
        return deflate_crc32(file.read_bytes())
    return None


def _flush(paths: list[str]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
        self._unsynced: deque[str] = deque()
        self.checksums: dict[str, int] = {}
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
        destination_at(draft.path).put_files({UNFINISHED: b""})
        side = headers.block if output.options.shard else pyramid.SMALLEST
        super().__init__(draft, encoder, headers.block, side)

    def _keep(
        self, first: int, index: Index, window: Window, stored: list[Checksums]
    ) -> list[int | None]:
        """The receipt has the checksum of each of the block's files, or None for one left out."""
        listed = [pair for level in stored for pair in level.items()]
        self._remember(files := {name: value for name, value in listed if value is not None})
        self._wrote(files)
        return [checksum for _, checksum in listed]

    def _remember(self, files: dict[str, int]) -> None:
        if len(self.checksums) < _MOST_CHECKSUMS:
            self.checksums |= files

    def _wrote(self, names: Collection[str]) -> None:
        if isinstance(self.draft.path, Path):
            self._unsynced.extend(names)

    def _recall(self, index: Index, window: Window, receipt: list[int | None]) -> bool:
        files, parts = {}, self._windows(0, window)
        names = (name for level, part in parts for name, _ in self.encode.files(level, index, part))
        for name, checksum in zip(names, receipt, strict=True):
            if checksum is None:
                # This chunk should have no file. Redoing the block would leave a stray one in
                # place.
                (self.draft.path / name).unlink(missing_ok=True)
            else:
                files[name] = checksum
        if any(_checksum_of(self.draft.path / name) != files[name] for name in files):
            return False
        self._remember(files)
        return True

    def sync(self) -> None:
        super().sync()
        files = [self._unsynced.popleft() for _ in range(len(self._unsynced))]
        folders = {name[:at] for name in files for at in range(len(name)) if name[at] == "/"}
        names = [*files, *folders, ""] if files and os.name == "posix" else files
        paths = [f"{self.encode.root}/{name}" for name in names]
        with ThreadPoolExecutor(_FLUSHES, "dasksr-flush") as pool:
            deque(
                pool.map(_flush, (paths[n::_FLUSHES] for n in range(min(len(paths), _FLUSHES)))), 0
            )

    def _write_headers(self) -> None:
        for number, name in enumerate(self._output.metadata.label_images):
            self._write_labels(name, self.draft.scratch / f"labels-{number}")
        # What marks the root as Zarr comes last.
        for name in sorted(self._headers, key=lambda name: name in ZARR_HEADERS):
            destination_at(self.draft.path).put_files({name: self._headers[name]})
        self._wrote(self._headers)
        (self.draft.path / UNFINISHED).unlink(missing_ok=True)

    def _write_labels(self, name: str, scratch: Path) -> None:
        """Repeating pixels is little work, so this process does it."""
        parent, image = self._output, self._output.metadata.label_images[name]
        output = Output.plan(parent.location, image.layout, image.metadata, parent.options)
        scratch.mkdir(exist_ok=True)
        draft = Draft(self.draft.path / "labels" / name, scratch)
        with closing(ZarrWriter(output, draft)) as writer:
            writer.write_all(image)
            writer.sync()
