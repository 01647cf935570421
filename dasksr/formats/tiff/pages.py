"""Decoding a window of one TIFF page."""

from functools import lru_cache, partial
from itertools import product
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from dasksr.core.gaps import as_marker
from dasksr.core.location import Location
from dasksr.core.machine import SMALL
from dasksr.core.metadata.geo import GDAL_METADATA
from dasksr.core.window import Window
from dasksr.formats.recent import Recent

JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_APERIO_JPEG_2000 = (33003, 33005)
_STREAMED = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS)


@lru_cache(maxsize=16)
def read_header(location: Location, offset: int, _token: object) -> Any:
    """Headers are cached, since a large page's tables take longer to read than a window.

    No file stays open.
    """
    plain: Any = {"is_ome": False, "is_lsm": False, "is_scanimage": False}
    with location.open("rb") as file, tifffile.TiffFile(file, **plain) as tiff:
        page = tiff.pages.first
        if page.offset != offset:
            tiff.filehandle.seek(offset)
            page = tifffile.TiffPage(tiff, index=1)
        # These may read the file on first use.
        _ = page.decode, page.is_final, [page.tags.valueof(code) for code in (320, 529, 532)]
        return page


def decodes_to_rgb(page: Any) -> bool:
    """Whether YCbCr is converted by its codec."""
    return page.planarconfig == 1 and page.compression in (*JPEGS, *_APERIO_JPEG_2000)


def needs_libtiff(page: Any) -> bool:
    """tifffile does not decode subsampled YCbCr, and decodes only whole strips."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return not decodes_to_rgb(page) and page.subsampling != (1, 1)
    return (
        not page.is_tiled
        and segment_bytes(page) > SMALL
        and page.compression in _STREAMED
        and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED)
        and page.planarconfig == 1
        and page.dtype.name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32")
        and page.bitspersample == 8 * page.dtype.itemsize
        and EXTRASAMPLE.ASSOCALPHA not in page.extrasamples
    )


def needs_gdal(page: Any) -> bool:
    """tifffile gives zeros for LERC's missing pixels, and takes any three JPEG bands for YCbCr."""
    if '"NODATA_VALUES"' in str(page.tags.valueof(GDAL_METADATA)):
        return True  # It names a colour, which GDAL makes a mask of.
    if page.compression == COMPRESSION.JPEG and page.samplesperpixel == 3:
        if page.planarconfig == 1:
            # Only libtiff stores three plain bands without converting them to YCbCr. Its files are
            # recognised by their shared JPEG tables.
            return page.photometric == PHOTOMETRIC.MINISBLACK and bool(page.jpegtables)
        return page.photometric == PHOTOMETRIC.RGB
    return page.compression == COMPRESSION.LERC


def rationals(page: Any, code: int) -> np.ndarray | None:
    found = page.tags.valueof(code)
    return None if found is None else np.divide(found[::2], found[1::2])


def is_raw(page: Any) -> bool:
    """Whether any row can be read on its own."""
    return page.is_final and not page.is_tiled


def segment_bytes(page: Any) -> int:
    return int(np.prod(page.chunks, dtype=object)) * page.dtype.itemsize


def check_tables(page: Any, file_size: int) -> None:
    header = page.keyframe
    if len(page.dataoffsets) < np.prod(header.chunked, dtype=object):
        raise ValueError("it lists fewer strips or tiles than its size needs")
    sizes = np.array(page.databytecounts, np.uint64)
    if (np.array(page.dataoffsets, np.uint64) + sizes).max() > file_size:
        raise ValueError("its pixel data runs past the end of the file")
    is_plain = header.compression == COMPRESSION.NONE and not header.is_subsampled
    if is_plain and sizes.all() and sizes.sum() < header.size * header.bitspersample // 8:
        raise ValueError("it holds less pixel data than its size needs")


def read_samples(
    page: Any,
    file: IO[bytes],
    window: Window,
    nodata: float | None,
    recent: Recent,
    shift: int = 0,
) -> np.ndarray:
    """(rows, columns, samples), as they are stored. ``shift`` moves on by that many bytes."""
    if is_raw(page):
        return _read_rows(page, file, window, shift)
    planes, _, height, width, interleaved = page.shaped
    rows, columns = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    )
    down, across = -(-height // rows), -(-width // columns)
    ys = range(window.top // rows, -(-window.bottom // rows))
    if _has_plain_strips(page) and all(page.databytecounts[ys.start : ys.stop]):
        return _read_strips(page, file, ys)[window.moved(-ys.start * rows, 0).slices]
    samples = np.empty((*window.shape, planes, interleaved), page.dtype)
    xs = range(window.left // columns, -(-window.right // columns))
    for plane, y, x in product(range(planes), ys, xs):
        whole = Window(y * rows, x * columns, y * rows + rows, x * columns + columns)
        part, number = whole.clipped(window), (plane * down + y) * across + x
        place = samples[*part.within(window).slices, plane]
        if not page.databytecounts[number]:  # GDAL leaves out the tiles that hold only nodata.
            marker = None if page.dtype == bool else as_marker(nodata, page.dtype)
            place[...] = 0 if marker is None else marker
            continue
        decode = partial(_decode, page, file, number)
        segment = recent.get((page, number), decode) if page.is_tiled else decode()
        place[...] = segment[part.within(whole).slices]
    return samples.reshape(*window.shape, -1)


def _stored(page: Any, file: IO[bytes], number: int) -> bytes:
    file.seek(page.dataoffsets[number])
    if len(data := file.read(size := page.databytecounts[number])) < size:
        raise ValueError("its pixel data runs past the end of the file")
    return data


def _decode(page: Any, file: IO[bytes], number: int) -> np.ndarray:
    data = _stored(page, file, number)
    if page.compression == COMPRESSION.JPEG and not page.jpegheader and b"\xff\xd9" not in data:
        raise ValueError("a JPEG tile is cut short")  # The decoder would fill it with grey.
    return page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0][0]


def _has_plain_strips(page: Any) -> bool:
    return (
        not page.is_tiled
        and page.compression in (*_STREAMED, COMPRESSION.ZSTD)
        and page.shaped[0] == page.fillorder == 1
        and page.bitspersample == 8 * page.dtype.itemsize
        and page.predictor in (1, 2, 3)
        and page.dtype.kind in "uif"
        and not page.is_subsampled
    )


def _read_strips(page: Any, file: IO[bytes], numbers: range) -> np.ndarray:
    """GDAL's strips are often one row each, and tifffile's steps for each would hold the GIL."""
    rows, (_, _, height, width, interleaved) = page.rowsperstrip, page.shaped
    row_bytes = width * interleaved * page.dtype.itemsize
    strips = np.empty((len(numbers), rows * row_bytes), np.uint8)
    decompress: Any = tifffile.TIFF.DECOMPRESSORS[page.compression]
    for number, strip in zip(numbers, strips, strict=True):
        size = len(decompress(_stored(page, file, number), out=strip.data))
        if size < min(rows, height - number * rows) * row_bytes:
            raise ValueError(f"its strip {number} is cut short")
    # The predictor for floats has a byte order of its own.
    stored = page.dtype if page.predictor == 3 else page.dtype.newbyteorder(page.parent.byteorder)
    samples = strips.view(stored).reshape(-1, width, interleaved).astype(page.dtype, copy=False)
    return tifffile.TIFF.UNPREDICTORS[page.predictor](samples, axis=-2, out=samples)


def _read_rows(page: Any, file: IO[bytes], window: Window, shift: int) -> np.ndarray:
    planes, _, height, width, interleaved = page.shaped
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    row_bytes, rows = width * interleaved * dtype.itemsize, window.shape[0]
    parts = []
    for plane in range(planes):
        file.seek(page.dataoffsets[0] + shift + (plane * height + window.top) * row_bytes)
        band = np.frombuffer(file.read(rows * row_bytes), dtype).reshape(rows, width, interleaved)
        parts.append(band[:, window.left : window.right])
    return np.concatenate(parts, axis=-1, dtype=page.dtype)
