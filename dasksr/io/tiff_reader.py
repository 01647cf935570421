"""Reading TIFF by window."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from dasksr.errors import DasksrError, blaming
from dasksr.imaging.validity import as_marker
from dasksr.imaging.window import Window
from dasksr.io.image import Image, Index, Layout, Reader
from dasksr.io.metadata import GEO_TAGS, NODATA_TAG, Metadata, Resolution, side_cars
from dasksr.io.spool import Spool, check_memory, spooling

_DAMAGED = "damaged or truncated TIFF"
_DESCRIPTION, _XMP = 270, 700
# Document name, make, model, page name, date, artist and copyright.
_TEXT_TAGS = (269, 271, 272, 285, 306, 315, 33432)
_UNREAD_TAGS = {34665: "EXIF fields", 34853: "GPS fields", 33723: "IPTC fields"}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_COLORS = {
    PHOTOMETRIC.MINISBLACK: "bands",
    PHOTOMETRIC.MINISWHITE: "bands",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
_ALPHAS = {EXTRASAMPLE.UNASSALPHA: "straight", EXTRASAMPLE.ASSOCALPHA: "premultiplied"}


class TiffImage(Image):
    """The first image of a TIFF file, at full resolution."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with blaming(path, _DAMAGED), tifffile.TiffFile(path) as tiff:
            if not tiff.pages:
                raise ValueError("it has no readable page")
            series = tiff.series[0]
            _check_whole(tiff, series)
            layout, axes = _layout(path, series)
            super().__init__(str(path), "TIFF", layout, _metadata(tiff, axes))
            # Every window would decode its strips across the whole width, so strips are spooled.
            self.random_access = series.keyframe.is_tiled

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with ExitStack() as stack:
            with blaming(self.name, "cannot be read"):
                tiff = stack.enter_context(tifffile.TiffFile(self.path))
            layout, spool, spooled = self.layout, None, None
            if not self.random_access:
                shape = (*layout.bounds.shape, layout.channels)
                spool = stack.enter_context(spooling(self.name, shape, layout.dtype))

            def read(index: Index, window: Window) -> np.ndarray:
                nonlocal spooled
                with blaming(self.name, _DAMAGED):
                    number = np.ravel_multi_index(index, layout.frames) if index else 0
                    page = tiff.series[0][int(number)]
                    if spool is None:
                        return self._read_page(page, window)
                    if spooled != index:
                        self._fill(spool, page)
                        spooled = index
                    return spool.read(window)

            yield read

    def _fill(self, spool: Spool, page: Any) -> None:
        height, width = self.layout.bounds.shape
        step = max(1, 2**22 // (width * self.layout.channels))
        if not page.keyframe.is_final:
            strip = page.keyframe.rowsperstrip
            check_memory(self.name, "a strip", page.keyframe.chunks, 3 * self.layout.dtype.itemsize)
            step = -(-step // strip) * strip
        for top in range(0, height, step):
            band = Window(top, 0, min(top + step, height), width)
            spool.write(band, self._read_page(page, band))

    def _read_page(self, page: Any, window: Window) -> np.ndarray:
        samples = _stored_samples(page, window, self.layout.nodata)
        header, largest = page.keyframe, 2**page.keyframe.bitspersample - 1
        if header.photometric == PHOTOMETRIC.PALETTE:
            colors = header.colormap.T
            # Some writers store 8-bit colours where the standard asks for 16.
            colors = colors >> 8 if colors.max() > 255 else colors
            return colors.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        samples = samples.astype(self.layout.dtype, copy=False)
        if header.photometric == PHOTOMETRIC.MINISWHITE:
            samples[..., 0] = largest - samples[..., 0]
        is_data = self.layout.nodata is not None or self.metadata.is_georeferenced
        if header.bitspersample < 8 and not is_data:
            samples = np.rint(samples * (255 / largest)).astype(np.uint8)
        return samples


def _stored_samples(page: Any, window: Window, nodata: float | None) -> np.ndarray:
    """Decode the strips or tiles that a window touches."""
    header, file = page.keyframe, page.parent.filehandle
    planes, _, height, width, interleaved = header.shaped
    if header.is_final and not header.is_tiled:
        # Uncompressed data often comes as one strip, which need not be read whole.
        dtype = header.dtype.newbyteorder(page.parent.byteorder)
        stored = np.memmap(file.path, dtype, "r", page.dataoffsets[0], header.shaped)
        return np.concatenate(stored[:, 0, *window.slices], axis=-1)
    rows, columns = (
        (header.tilelength, header.tilewidth) if header.is_tiled else (header.rowsperstrip, width)
    )
    down, across = -(-height // rows), -(-width // columns)
    numbers = [
        (plane * down + y) * across + x
        for plane in range(planes)
        for y in range(window.top // rows, -(-window.bottom // rows))
        for x in range(window.left // columns, -(-window.right // columns))
    ]
    # GDAL leaves out the tiles that hold only nodata.
    samples = np.zeros((*window.shape, planes, interleaved), header.dtype)
    if header.dtype != bool and (marker := as_marker(nodata, header.dtype)) is not None:
        samples[...] = marker
    offsets, sizes = (
        [table[n] for n in numbers] for table in (page.dataoffsets, page.databytecounts)
    )
    for data, number in file.read_segments(offsets, sizes, indices=numbers):
        segment, (plane, _, top, left, _), _ = header.decode(
            data, number, jpegtables=page.jpegtables, jpegheader=header.jpegheader
        )
        if segment is not None:
            whole = Window(top, left, top + rows, left + columns)
            part = whole.clipped(window)
            samples[*part.within(window).slices, plane] = segment[0][part.within(whole).slices]
    return samples.reshape(*window.shape, -1)


def _check_whole(tiff: Any, series: Any) -> None:
    for page in series:
        if page is None:
            raise ValueError("some of its pages are missing")
        ends = np.add(page.dataoffsets, page.databytecounts)
        if ends.max() > page.parent.filehandle.size:
            raise ValueError("its pixel data runs past the end of the file")
    # tifffile stops without an error at a link to a page that has been cut off,
    link_size = tiff.tiff.offsetsize
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(link_size) != bytes(link_size):
        raise ValueError("some of its pages are missing")
    # and it reads a short ImageJ stack as a single image.
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    if series.size < promised * series.keyframe.imagelength * series.keyframe.imagewidth:
        raise ValueError(f"it has fewer than the {promised} images that its description promises")


def _layout(path: Path, series: Any) -> tuple[Layout, tuple[str, ...]]:
    page = series.keyframe
    photometric, bits = page.photometric, page.bitspersample
    if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEGS and page.planarconfig == 1:
        photometric = PHOTOMETRIC.RGB  # The JPEG decoder converts.
    unsupported = {
        f"{getattr(photometric, 'name', photometric)} colour": photometric not in _COLORS,
        "min-is-white with signed or float pixels": photometric == PHOTOMETRIC.MINISWHITE
        and page.dtype.kind in "if",
        "a georeferenced palette image, whose values are classes": page.is_geotiff
        and photometric == PHOTOMETRIC.PALETTE,
        "a volume in one page": page.imagedepth > 1,
        "a stack without a header for each page": len(series) * page.size != series.size,
    }
    for what, found in unsupported.items():
        if found:
            raise DasksrError(f"{path}: {what} is not supported")
    shape, axes = list(page.shape), list(page.axes)
    if photometric == PHOTOMETRIC.PALETTE:
        shape, axes = [*shape, 3], [*axes, "S"]
    frames = len(series.shape)
    while np.prod(series.shape[:frames]) > len(series) or (
        frames and series.shape[frames - 1] == 1
    ):
        frames -= 1
    shape, axes = [*series.shape[:frames], *shape], [*series.axes[:frames], *axes]
    widened = bits < 8 or photometric == PHOTOMETRIC.PALETTE
    nodata = page.tags.valueof(NODATA_TAG)
    layout = Layout(
        tuple(shape),
        np.dtype(np.uint8) if widened else page.dtype,
        axes.index("S", frames) if "S" in axes[frames:] else None,
        _COLORS[photometric],
        _ALPHAS.get(page.extrasamples[-1]) if page.extrasamples else None,
        float(nodata.replace(",", ".")) if nodata else None,
    )
    return layout, tuple(axes)


def _metadata(tiff: Any, axes: tuple[str, ...]) -> Metadata:
    page = tiff.series[0].keyframe
    tags = {code: page.tags.valueof(code) for code in (*GEO_TAGS, *_TEXT_TAGS, _XMP)}
    unread = [what for code, what in _UNREAD_TAGS.items() if code in page.tags]
    unread += side_cars(Path(tiff.filehandle.path))
    if tiff.is_ome or tiff.is_imagej or tiff.is_svs:
        # These describe the old size and page order, so a copy would mislead readers.
        unread.append("OME, ImageJ or slide metadata")
    elif not tiff.is_shaped:
        tags[_DESCRIPTION] = page.description or None
    else:
        tags[_DESCRIPTION] = page.description if page.description1 else None
        if {*tiff.shaped_metadata[0]} - {"shape", "axes"}:
            unread.append("tifffile's JSON metadata")
    if len(tiff.series) > 1:
        unread.append("the other images and masks in the file")
    across, down = page.resolution
    resolution = Resolution(across, down, int(page.resolutionunit))
    has_resolution = "XResolution" in page.tags and resolution != (1, 1, 1)
    return Metadata(
        icc_profile=page.iccprofile,
        resolution=resolution if has_resolution else None,
        orientation=int(page.tags.valueof("Orientation", 1)),
        axes=axes,
        tiff_tags={code: value for code, value in tags.items() if value is not None},
        unread=tuple(unread),
    )
