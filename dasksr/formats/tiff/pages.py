"""Decoding a window of one TIFF page."""

from functools import lru_cache
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from dasksr.core.gaps import as_marker
from dasksr.core.location import Location
from dasksr.core.machine import SMALL
from dasksr.core.metadata.geo import GDAL_METADATA
from dasksr.core.window import Window

JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_APERIO_JPEG_2000 = (33003, 33005)
_STREAMED = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS)


@lru_cache(maxsize=16)
def read_header(location: Location, offset: int, _token: object) -> Any:
    """Kept, since a large page's tables take longer to read than a window. No file stays open."""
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
        if page.planarconfig == 1:  # Only libtiff leaves them as they are, and it shares tables.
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
    page: Any, file: IO[bytes], window: Window, nodata: float | None, shift: int = 0
) -> np.ndarray:
    """(rows, columns, samples), as they are stored. ``shift`` moves on by that many bytes."""
    if is_raw(page):
        return _read_rows(page, file, window, shift)
    planes, _, height, width, interleaved = page.shaped
    rows, columns = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    )
    down, across = -(-height // rows), -(-width // columns)
    numbers = (
        (plane * down + y) * across + x
        for plane in range(planes)
        for y in range(window.top // rows, -(-window.bottom // rows))
        for x in range(window.left // columns, -(-window.right // columns))
    )
    # GDAL leaves out the tiles that hold only nodata.
    samples = np.zeros((*window.shape, planes, interleaved), page.dtype)
    if page.dtype != bool and (marker := as_marker(nodata, page.dtype)) is not None:
        samples[...] = marker
    decode = _decode_again if page.is_tiled and segment_bytes(page) <= 1024**2 else _decode
    for number in numbers:
        if not (size := page.databytecounts[number]):
            continue
        file.seek(page.dataoffsets[number])
        if len(data := file.read(size)) < size:
            raise ValueError("its pixel data runs past the end of the file")
        if page.compression == COMPRESSION.JPEG and not page.jpegheader and b"\xff\xd9" not in data:
            raise ValueError("a JPEG tile is cut short")  # The decoder would fill it with grey.
        segment, (plane, _, top, left, _), _ = decode(page, number, data)
        whole = Window(top, left, top + rows, left + columns)
        part = whole.clipped(window)
        samples[*part.within(window).slices, plane] = segment[0][part.within(whole).slices]
    return samples.reshape(*window.shape, -1)


def _decode(page: Any, number: int, data: bytes) -> Any:
    return page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)


#: A window's halo reaches into the tiles of its neighbours, which are read next.
_decode_again = lru_cache(maxsize=24)(_decode)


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
