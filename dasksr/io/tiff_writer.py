"""Writing tiled, deflated TIFF. Workers compress, and one process appends their bytes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from dasksr.imaging.window import Window
from dasksr.io.image import Index, Layout, Writer
from dasksr.io.metadata import NODATA_TAG, Metadata

TILE = 256
_PHOTOMETRIC = {"bands": ("minisblack", 1), "rgb": ("rgb", 3), "cmyk": ("separated", 4)}
_EXTRA_SAMPLE = {None: "unspecified", "straight": "unassalpha", "premultiplied": "assocalpha"}
_ORIENTATION, _GEO_KEYS = 274, 34735


def _encode(planar: bool, _index: Index, _window: Window, pixels: np.ndarray) -> list[list[bytes]]:
    """The compressed tiles of each stored plane, in reading order."""
    planes = np.moveaxis(pixels, -1, 0)[..., None] if planar else pixels[None]
    areas = list(Window.covering(pixels.shape).split(TILE))
    return [[_compress(plane[area.slices]) for area in areas] for plane in planes]


def _compress(pixels: np.ndarray) -> bytes:
    tile = np.zeros((TILE, TILE, pixels.shape[2]), pixels.dtype.newbyteorder("="))
    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    if predictor := _predictor(tile.dtype):
        tile = tifffile.TIFF.PREDICTORS[predictor](tile, axis=-2)
    # After the predictor, higher levels take twice as long and save a few percent.
    return bytes(imagecodecs.deflate_encode(tile.tobytes(), level=1))


def _predictor(dtype: np.dtype) -> int | None:
    return 3 if dtype.kind == "f" else 2 if dtype.itemsize <= 4 else None


def _extra_tags(metadata: Metadata, nodata: float | None) -> list[tuple[Any, ...]]:
    tags: list[tuple[Any, ...]] = [(_ORIENTATION, "H", 1, metadata.orientation, False)]
    if nodata is not None:
        tags.append((NODATA_TAG, "s", 0, f"{nodata:.17g}", True))
    for code, value in metadata.tiff_tags.items():
        if isinstance(value, str):
            tags.append((code, "s", 0, value.encode(), True))
        elif isinstance(value, bytes):
            tags.append((code, "B", len(value), value, True))
        else:
            values = np.ravel(value).tolist()
            tags.append((code, "H" if code == _GEO_KEYS else "d", len(values), values, True))
    return tags


def _write_headers(
    path: Path, layout: Layout, metadata: Metadata, planar: bool, tiles: int
) -> None:
    photometric, colors = _PHOTOMETRIC[layout.color]
    extras = [_EXTRA_SAMPLE[None]] * (layout.channels - colors)
    extras[-1:] = [_EXTRA_SAMPLE[layout.alpha]] if extras else []
    samples = (layout.channels,) if layout.channels > 1 else ()
    page = (*samples, *layout.bounds.shape) if planar else (*layout.bounds.shape, *samples)
    # tifffile names axes by one letter, and Q means unknown.
    names = [
        n.upper()
        for axis, n in enumerate(metadata.axes or "Q" * len(layout.shape))
        if axis != layout.channel_axis
    ]
    frame_axes = "".join(name if len(name) == 1 else "Q" for name in names[:-2])
    page_axes = "SYX" if planar else "YXS" if samples else "YX"
    resolution = metadata.resolution_in("TIFF")
    tile_bytes = TILE**2 * layout.dtype.itemsize * (1 if planar else layout.channels)
    tifffile.imwrite(
        path,
        repeat(b"", tiles),
        shape=(*layout.frames, *page),
        dtype=layout.dtype.newbyteorder("="),
        bigtiff=tiles * tile_bytes > 4e9,
        ome=False,
        tile=(TILE, TILE),
        compression="adobe_deflate",
        predictor=_predictor(layout.dtype),
        photometric=photometric,
        planarconfig=("separate" if planar else "contig") if samples else None,
        extrasamples=extras or None,
        iccprofile=metadata.icc_profile,
        resolution=resolution and resolution[:2],
        resolutionunit=resolution and resolution.unit,
        software=metadata.software,
        metadata={"axes": frame_axes + page_axes} if layout.frames else None,
        extratags=_extra_tags(metadata, layout.nodata),
    )


@contextmanager
def writing(path: Path, _name: Path, layout: Layout, metadata: Metadata) -> Iterator[Writer]:
    planar = layout.channels > 1 and layout.channel_axis != len(layout.shape) - 1
    grid = (layout.channels if planar else 1, *(math.ceil(n / TILE) for n in layout.bounds.shape))
    offsets, sizes = np.zeros((2, *layout.frames, *grid), np.int64)
    # tifffile writes tiles in order only. So it writes empty ones, and their tables are filled in.
    _write_headers(path, layout, metadata, planar, offsets.size)
    with path.open("ab") as file:

        def place(index: Index, window: Window, planes: list[list[bytes]]) -> None:
            for plane, tiles in enumerate(planes):
                for area, tile in zip(window.split(TILE), tiles, strict=True):
                    position = (*index, plane, area.top // TILE, area.left // TILE)
                    offsets[position], sizes[position] = file.tell(), file.write(tile)

        yield Writer(place, partial(_encode, planar), TILE)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, table in (("TileOffsets", offsets), ("TileByteCounts", sizes)):
            for page, values in zip(tiff.pages, table.reshape(-1, math.prod(grid)), strict=True):
                tag = page.aspage().tags[name]
                tag.overwrite(values.tolist(), dtype="Q" if tiff.is_bigtiff else "I")
