"""Writing tiled TIFF, COG and OME-TIFF. Workers compress, and one process appends their bytes.

The directories are written last. Threads then copy a COG's tiles once more, into their order.
"""

import math
import os
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal.isal_zlib import crc32

from dasksr.core.destination import Draft
from dasksr.core.errors import InputError
from dasksr.core.image import Index
from dasksr.core.metadata import ifd
from dasksr.core.window import Window
from dasksr.core.words import size_in_words
from dasksr.formats.output import Output
from dasksr.formats.pyramid import TiledWriter, reduced
from dasksr.formats.spool import reopen
from dasksr.formats.tiff import tags as tiff_tags
from dasksr.formats.tiff.tiles import MASK_FIELDS, TILE, TileEncoder, Tiles

_HEADER_SIZE = 16
_BIG = 4 * 10**9
_RUN_BYTES = 4 * 1024**2
_REDUCED, _PAGE, _MASK, _SUB_DIRECTORIES = 1, 2, 4, 330
#: How GDAL recognises a COG, and learns that it can fetch a tile with its size in one request.
_COG_NOTES = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)


class TiffWriter(TiledWriter):
    encode: TileEncoder

    def __init__(self, output: Output, draft: Draft) -> None:
        layout, metadata, options = output.layout, output.metadata, output.options
        self._output, self._is_cog = output, output.format.name == "COG"
        self._page_per_channel = tiff_tags.has_page_per_channel(output)
        is_interleaved = layout.channel_axis in (None, len(layout.shape) - 1)
        must_interleave = self._is_cog or options.compression == "jpeg" or tiff_tags.is_ome(output)
        bits = None if tiff_tags.is_ome(output) else metadata.bits  # OME-XML states the depth.
        # Bio-Formats lacks the predictor for floats.
        is_plain = bits or (tiff_tags.is_ome(output) and layout.dtype.kind == "f")
        chunk = output.block_side if output.levels > 1 else TILE
        encoder = TileEncoder(
            layout,
            output.levels,
            depth=(chunk // TILE).bit_length(),
            compression=str(options.compression),
            quality=options.quality or 0,
            planar=self._page_per_channel or not (is_interleaved or must_interleave),
            has_mask=output.has_mask_band or tiff_tags.masks_gaps(output),
            bits=bits,
            predicts=options.compression not in ("jpeg", "none") and not is_plain,
            grey_frames=frozenset((n,) for n, page in enumerate(metadata.pages) if page.is_grey),
        )
        grids = (_tiles(encoder.layout_of(level).bounds).shape for level in range(encoder.levels))
        shapes = [(*layout.frames, encoder.planes, *grid) for grid in grids]
        try:  # One table for each level. Zeros take no memory until they are written to.
            self._offsets = [np.zeros(shape, np.uint64) for shape in shapes]
            self._sizes = [np.zeros(shape, np.uint32) for shape in shapes]
        except MemoryError as error:
            size = size_in_words(12 * sum(map(math.prod, shapes)))
            raise InputError(
                f"{output.location}: the table of its tiles needs {size} of memory, which is not "
                "free; write .zarr instead"
            ) from error
        super().__init__(draft, encoder, chunk, 2 * TILE)
        self._path = Path(str(draft.path))
        self._file = reopen(draft.scratch / "tiles" if self._is_cog else self._path)
        self._lead_in = ifd.lead_in(metadata.exif, 2**20).ljust(_HEADER_SIZE, b"\0")
        self._end = len(self._lead_in)

    def _keep(self, first: int, index: Index, window: Window, stored: list[Tiles]) -> list[Any]:
        """A receipt is the offset of the first tile, and each level's checksum and tile sizes."""
        receipt = [self._end, *([tiles.checksum, tiles.sizes] for tiles in stored)]
        self._file.seek(self._end)
        self._file.writelines(tiles.data for tiles in stored)
        self._file.flush()
        self._enter(first, index, window, receipt)
        return receipt

    def _recall(self, index: Index, window: Window, receipt: list[Any]) -> bool:
        self._file.seek(receipt[0])
        if any(crc32(self._file.read(sum(sizes))) != checksum for checksum, sizes in receipt[1:]):
            return False
        self._enter(0, index, window, receipt)
        return True

    def _enter(self, first: int, index: Index, window: Window, receipt: list[Any]) -> None:
        at, *levels = receipt
        for (level, part), (_, sizes) in zip(self._windows(first, window), levels, strict=True):
            key: Any = (*index, slice(None), *_tiles(part).slices)
            *offsets, at = accumulate(sizes, initial=at)
            self._sizes[level][key].flat[:], self._offsets[level][key].flat[:] = sizes, offsets
        self._end = max(self._end, at)

    def sync(self) -> None:
        super().sync()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        super().close()
        self._file.close()

    def _write_headers(self) -> None:
        if not all(sizes.all() for sizes in self._sizes):
            raise ValueError("some of its tiles were never written")
        big = max(self._output.layout.nbytes, self._end * 1.05) > _BIG
        if self._is_cog:
            with self._path.open("wb") as file:
                return self._write_cog(file, big)
        start = self._end + self._end % 2
        self._file.truncate(self._end)  # An earlier run may have got further.
        self._file.seek(start)
        directories, header = list(self._directories(self._offsets, big)), ifd.header(start, big)
        self._file.write(ifd.pack(directories, start, big, len(self._lead_in)))
        self._file.seek(0)
        self._file.write(header + self._lead_in[len(header) :])
        self._file.flush()

    def _write_cog(self, file: IO[bytes], big: bool) -> None:
        notes = _COG_NOTES + "MASK_INTERLEAVED_WITH_IMAGERY=YES\n" * self.encode.has_mask
        preamble = f"GDAL_STRUCTURAL_METADATA_SIZE={len(notes):06} bytes\n{notes}".encode()
        preamble += bytes(len(preamble) % 2)
        start = len(ifd.header(0, big)) + len(preamble)
        # The directories' length does not depend on the offsets in them.
        at = start + len(ifd.pack(list(self._directories(self._offsets, big)), start, big))
        moved, runs = [np.zeros_like(offsets) for offsets in self._offsets], []
        for level in reversed(range(self.encode.levels)):
            tables: Any = (moved[level], self._offsets[level], self._sizes[level])
            new, old, sizes = (np.moveaxis(table, -3, -1) for table in tables)  # Masks in turn.
            old, sizes = old.ravel(), sizes.ravel()
            starts = np.cumsum(sizes + 8, dtype=np.int64) - (sizes + 8) + at
            new.flat[:], at = starts + 4, int(starts[-1] + sizes[-1] + 8)
            count = max(1, _RUN_BYTES // int(sizes.max()))
            for part in (slice(n, n + count) for n in range(0, len(sizes), count)):
                runs.append((int(starts[part][0]), old[part], sizes[part]))
        deque(self.map(self._copy_tiles, runs), 0)
        file.write(ifd.header(start, big) + preamble)
        file.write(ifd.pack(list(self._directories(moved, big)), start, big))

    def _copy_tiles(self, run: tuple[int, np.ndarray, np.ndarray]) -> None:
        """To follow each other from an offset on, each with GDAL's leader and trailer."""
        start, offsets, sizes = run
        data, at = np.empty(int(sizes.sum()) + 8 * len(sizes), np.uint8).data, 0
        with (self.draft.scratch / "tiles").open("rb") as file:
            for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
                file.seek(offset)
                if file.readinto(data[at + 4 : at + 4 + size]) != size:
                    raise EOFError("a temporary file is incomplete")
                data[at : at + 4] = size.to_bytes(4, "little")
                data[at + 4 + size : at + 8 + size] = data[at + size : at + 4 + size]
                at += size + 8
        write_at(self._path, start, data)

    def _directories(self, offsets: list[np.ndarray], big: bool) -> Iterator[ifd.Directory]:
        encoder, output = self.encode, self._output
        samples = encoder.planes - encoder.has_mask
        groups = [slice(samples)]
        if self._page_per_channel:
            groups = [slice(channel, channel + 1) for channel in range(samples)]
        # For the first page, level by level.
        first_only = [tiff_tags.describe_stack(output, level) for level in range(encoder.levels)]
        # GDAL and OpenSlide look for levels in the chain of pages, and Bio-Formats below each page.
        is_chained = math.prod(output.layout.frames) == 1 and not first_only[0]
        first_only[0] = tiff_tags.descriptive_fields(output) | first_only[0]

        def tables(level: int, index: Index, planes: slice, kind: int) -> ifd.Directory:
            pages = output.metadata.pages
            size = pages[index[0]].size if pages else output.layout.bounds.shape
            bounds = reduced(Window.covering(size), level)
            key: Any = (*index, planes, *_tiles(bounds).slices)
            return {
                254: ifd.numbers(ifd.LONG, kind | _REDUCED * (level > 0)),
                256: ifd.numbers(ifd.LONG, bounds.right),
                257: ifd.numbers(ifd.LONG, bounds.bottom),
                324: ifd.numbers(ifd.LONG8 if big else ifd.LONG, offsets[level][key]),
                325: ifd.numbers(ifd.LONG, self._sizes[level][key]),
            }

        for index in np.ndindex(output.layout.frames):
            for planes in groups:
                fields = encoder.fields(self._page_per_channel or index in encoder.grey_frames)
                main, *levels = (
                    fields
                    | tiff_tags.display_fields(output, index, level)
                    | tables(level, index, planes, _PAGE if output.metadata.pages else 0)
                    | (first_only.pop(0) if first_only else {})
                    for level in range(encoder.levels)
                )
                masks = [
                    MASK_FIELDS | tables(level, index, slice(-1, None), _MASK)
                    for level in range(encoder.levels * encoder.has_mask)
                ]
                if is_chained:
                    yield from (main, *masks[:1], *levels, *masks[1:])
                else:
                    yield main | ({_SUB_DIRECTORIES: levels} if levels else {})


def write_at(path: Path, offset: int, data: memoryview) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def _tiles(window: Window) -> Window:
    """The rows and columns of the tiles that a block is made of."""
    return reduced(window, TILE.bit_length() - 1)
