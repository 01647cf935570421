"""Reading TIFF by window: scans, GeoTIFF, OME-TIFF, ImageJ stacks and slides."""

import uuid
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from dasksr.core.errors import InputError, blaming
from dasksr.core.gaps import exact_number
from dasksr.core.image import Image, Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.machine import SMALL
from dasksr.core.metadata.geo import NODATA_TAG, unread_side_cars
from dasksr.core.metadata.ifd import SHORT, numbers
from dasksr.core.metadata.record import SAMPLES, Metadata
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.reader import FileImage
from dasksr.formats.recent import Recent
from dasksr.formats.side_cars import SideCars
from dasksr.formats.tiff import old_jpeg
from dasksr.formats.tiff import pages as tiff_pages
from dasksr.formats.tiff.levels import find_levels
from dasksr.formats.tiff.stack import Stack, find_stack
from dasksr.formats.tiff.tiles import flip_lab_signs
from dasksr.imaging.color import ycbcr_to_rgb

_COLORS = {
    PHOTOMETRIC.MINISBLACK: "bands",
    PHOTOMETRIC.MINISWHITE: "bands",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "rgb",
    PHOTOMETRIC.YCBCR: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.CIELAB: "lab",
    PHOTOMETRIC.ICCLAB: "bands",
}
_ALPHAS = {EXTRASAMPLE.UNASSALPHA: "straight", EXTRASAMPLE.ASSOCALPHA: "premultiplied"}
_BLACK, _WHITE = b"\0\0\0\xff", b"\xff" * 4
_BILEVEL = {PHOTOMETRIC.MINISBLACK: _BLACK + _WHITE, PHOTOMETRIC.MINISWHITE: _WHITE + _BLACK}
#: How far a small page of a document is mirrored, to fill the largest page's size.
_MIRRORED = 128


def read(location: Location, options: Options) -> Image:
    beside = SideCars(location, "TIFF", "GTiff")
    assert not isinstance(options.series, str)
    image = TiffImage(location, options.series, options.labels, beside.metadata.is_georeferenced)
    has_palette_beside = beside.is_indexed and image.is_grey
    return beside.applied(image, options, image.needs_gdal or has_palette_beside)


class TiffImage(FileImage):
    fault = "damaged or truncated"

    def __init__(
        self, location: Location, series: int | None, labels: bool | None, is_placed: bool
    ) -> None:
        """``is_placed`` says that a side-car file georeferences it."""
        with blaming(location, f"{self.fault} TIFF"):
            stack, page = find_stack(location, series)
            metadata = stack.metadata
            if metadata.is_georeferenced:
                metadata = replace(metadata, unread=metadata.unread + unread_side_cars(location))
            text = page.tags.valueof(NODATA_TAG)
            self._nodata = nodata = _parse_nodata(text) if text else None
            is_mapped = is_placed or metadata.is_georeferenced
            is_bilevel = page.bitspersample == page.samplesperpixel == 1
            #: Whether the values must stay as they are stored, even if that changes their look.
            self._is_data = bool(text or (is_mapped and not is_bilevel))
            if is_bilevel and page.photometric in _BILEVEL and stack.axes != "I":
                if (is_mapped or text) and labels is not False:  # GDAL shows these so.
                    metadata, labels = replace(metadata, palette=_BILEVEL[page.photometric]), True
            elif page.photometric == PHOTOMETRIC.PALETTE and stack.axes != "I":
                # A document's pages may each have their own. A microscope's palette only
                # colours its intensities.
                is_intensity = bool(metadata.imagej or metadata.ome_xml)
                labels = is_mapped if labels is None else labels
                if labels or is_intensity:
                    metadata = replace(metadata, palette=_palette(page).tobytes())
                else:
                    # The value is a palette index, which no RGB pixel has. So the gaps become a
                    # mask.
                    nodata = None
            layout, metadata = self._describe(location, stack, page, metadata)
            layout = replace(layout, nodata=nodata, labels=bool(labels))
            if (stack.mask or (text and nodata is None)) and not layout.alpha:
                layout, metadata = layout.with_mask(), replace(metadata, axes=None)
        super().__init__(location, "TIFF", layout, metadata)
        self.files, self._stack = stack.files, replace(stack, metadata=Metadata())
        is_lossy = page.compression in tiff_pages.JPEGS
        self.may_hold_classes = not is_lossy and (self._is_data or page.bitspersample in (8, 16))
        is_indexed = page.photometric == PHOTOMETRIC.PALETTE and stack.axes != "I"
        self.has_mask_palette = is_indexed and not (metadata.palette or page.colormap[:, 0].any())
        self._token = uuid.uuid4()
        self.needs_gdal = tiff_pages.needs_gdal(page) and len(stack.pages) == 1 and not series
        self.is_grey = page.photometric == PHOTOMETRIC.MINISBLACK and not is_bilevel
        # Every window would decode its strips across the whole width, so strips are spooled.
        self.random_access = page.is_tiled and not tiff_pages.needs_libtiff(page)
        is_streamed = tiff_pages.is_raw(page) or tiff_pages.needs_libtiff(page)
        held = 0 if is_streamed else 3 * tiff_pages.segment_bytes(page)
        if tiff_pages.needs_libtiff(page):
            # libtiff holds one compressed strip in memory, and decompresses it bit by bit.
            held = max(page.databytecounts)
        self.held = "a strip or tile", held
        self.band_rows = 1 if is_streamed or page.is_tiled else page.rowsperstrip
        self.in_order = tiff_pages.needs_libtiff(page)
        if old_jpeg.is_old_jpeg(page):
            self.random_access, self.held = False, ("a page of old-style JPEG", 4 * page.nbytes)
        # Each thread holds a strip or a band of them, so those must be small.
        is_apart = not (self.random_access or self.in_order or old_jpeg.is_old_jpeg(page))
        self.shares_reader = is_apart and held <= SMALL and not metadata.pages
        self._recent = Recent.of(layout, page.tilelength)

    def _describe(
        self, name: Location, stack: Stack, page: Any, metadata: Metadata
    ) -> tuple[Layout, Metadata]:
        photometric, bits = page.photometric, page.bitspersample
        color = "bands" if metadata.palette else _COLORS.get(photometric)
        expands = color == "rgb" and photometric == PHOTOMETRIC.PALETTE
        samples = page.samplesperpixel + 2 * expands
        if color is None or page.imagedepth > 1 or page.dtype is None or isinstance(bits, tuple):
            what = f"{getattr(photometric, 'name', photometric)} colour" if not color else None
            raise InputError(
                f"{name}: {what or 'a volume, or this depth,'} is not supported in TIFF; "
                "export it as grey or RGB pages of 8, 16 or 32 bits"
            )
        if samples < SAMPLES[color]:
            color = "bands"
        kept = {}  # The tags of what stays as it is stored.
        is_inverted = photometric == PHOTOMETRIC.MINISWHITE and not metadata.palette
        is_measured = self._is_data or page.dtype.kind in "if"
        if (is_inverted and is_measured) or photometric == PHOTOMETRIC.ICCLAB:
            kept[262] = numbers(SHORT, photometric)
        if any(page.extrasamples[:-1]) and not metadata.ome_xml:  # Alpha before other channels.
            kept[338] = numbers(SHORT, page.extrasamples)
        metadata = replace(metadata, tiff_color_tags=metadata.tiff_color_tags | kept)
        is_stretched = bits < 8 and not ((self._is_data or metadata.palette) and stack.axes != "I")
        if (
            bits not in (8, 16, 32, 64)
            and page.dtype.kind in "ub"
            and not (is_stretched or expands)
        ):
            metadata = replace(metadata, bits=bits)
        lengths = dict(zip("YX", stack.size, strict=True)) | ({"S": samples} if samples > 1 else {})
        has_planes = page.axes == "SYX" and not expands and not metadata.pages  # Some may be grey.
        axes = "SYX" if has_planes else "".join(lengths)
        dtype = np.dtype(np.uint8) if bits < 8 or expands else page.dtype
        if color == "lab" and dtype.kind == "i":  # libvips calls them signed, but L is not.
            dtype = np.dtype(f"u{dtype.itemsize}")
        layout = Layout(
            (*stack.frames, *(lengths[axis] for axis in axes)),
            dtype,
            len(stack.frames) + axes.index("S") if samples > 1 else None,
            color,
            _ALPHAS.get(page.extrasamples[-1]) if page.extrasamples and samples > 1 else None,
        )
        if has_planes and (page.is_shaped or metadata.ome_xml or metadata.imagej):
            layout = replace(layout, joined="network")  # tifffile calls any three planes RGB.
        return layout, replace(metadata, axes=(*stack.axes, *axes))

    def levels(self) -> list[Image]:
        found: list[Image] = []
        for stack, is_tiled in [] if self.metadata.pages else find_levels(self._stack):
            found.append(level := copy(self))
            level._stack, level.layout = stack, self.layout.sized(stack.size)
            level.random_access, level.in_order = is_tiled, False
        return found

    def decoder(self, closing: ExitStack) -> Reader:
        if self.shares_reader:
            return self._read_apart
        return _Decoder(self, closing.enter_context(ExitStack())).read

    def _read_apart(self, index: Index, window: Window) -> np.ndarray:
        with ExitStack() as closing:
            return _Decoder(self, closing).read(index, window)


class _Decoder:
    def __init__(self, image: TiffImage, closing: ExitStack) -> None:
        self._image, self._closing = image, closing
        self._opened: tuple[Location, IO[bytes]] | None = None
        self._stream: tuple[int, Any] | None = None
        # For old-style JPEG, the last file and the last page are kept.
        self._whole_file = lru_cache(1)(lambda location: bytearray(location.read_bytes()))
        self._whole_page = lru_cache(1)(
            lambda location, page: old_jpeg.decode(page, self._whole_file(location))
        )

    def _open(self, location: Location) -> IO[bytes]:
        if self._opened is None or self._opened[0] != location:
            self._closing.close()
            self._opened = location, self._closing.enter_context(location.open("rb"))
        return self._opened[1]

    def read(self, index: Index, window: Window) -> np.ndarray:
        image, stack = self._image, self._image._stack
        number = int(np.ravel_multi_index(index, image.layout.frames)) if index else 0
        which, offset, shift, position = stack.pages[number].tolist()
        location = stack.files[which]
        page, file = tiff_pages.read_header(location, offset, image._token), self._open(location)
        bounds = Window(0, 0, page.imagelength, page.imagewidth)
        stored, mirror = window, None
        if window.clipped(bounds) != window:
            rows, columns = map(_mirrored, window.slices, bounds.shape, strict=True)
            stored = Window(rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)
            mirror = np.ix_(rows - stored.top, columns - stored.left)
        if old_jpeg.is_old_jpeg(page):
            samples = self._whole_page(location, page)[stored.slices].copy()
        elif not tiff_pages.needs_libtiff(page):
            samples = tiff_pages.read_samples(
                page, file, stored, image._nodata, image._recent, shift
            )
            if page.photometric == PHOTOMETRIC.YCBCR and not tiff_pages.decodes_to_rgb(page):
                tags = (tiff_pages.rationals(page, code) for code in (529, 532))
                samples = ycbcr_to_rgb(samples, page.bitspersample, *tags)
        else:
            from dasksr.formats.picture import vips

            if self._stream is None or self._stream[0] != number or stored.top == 0:
                self._stream = number, vips.Stream("TIFF", location, page=position, unlimited=True)
            samples = self._stream[1].read(stored, page.dtype)[..., : page.samplesperpixel]
        pixels = self._as_shown(page, samples)
        if mirror:
            pixels = pixels[mirror]
        if stack.mask:
            mask_page = tiff_pages.read_header(location, stack.mask, image._token)
            mask = (
                tiff_pages.read_samples(mask_page, file, window, None, image._recent)[..., :1] != 0
            )
            if image.layout.alpha != "mask":  # It has alpha too, which takes the mask in.
                return np.dstack([pixels[..., :-1], pixels[..., -1:] * mask])
        if image.layout.alpha == "mask":
            mask = mask if stack.mask else samples[..., :1] != image._nodata
            return np.dstack([pixels, mask * pixels.dtype.type(image.layout.opaque)])
        return pixels.repeat(3, axis=-1) if pixels.shape[-1] < image.layout.channels else pixels

    def _as_shown(self, page: Any, samples: np.ndarray) -> np.ndarray:
        image, largest = self._image, 2**page.bitspersample - 1
        if page.photometric == PHOTOMETRIC.PALETTE and not image.metadata.palette:
            colors = _palette(page)[samples[..., 0].astype(np.intp), :3]
            return np.dstack([colors, samples[..., 1:].astype(np.uint8)])
        samples = samples.astype(image.layout.dtype, copy=False)
        if page.photometric == PHOTOMETRIC.CIELAB and image.layout.color == "lab":
            return flip_lab_signs(samples)
        if image._is_data or image.metadata.palette:
            return samples
        if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
            samples[..., 0] = largest - samples[..., 0]
        if page.bitspersample < 8:
            return np.rint(np.arange(largest + 1) * (255 / largest)).astype(np.uint8)[samples]
        return samples


def _parse_nodata(text: str) -> float:
    """Old programs for Windows wrote 1.#QNAN, -1.#IND and -1.#INF, and some a decimal comma."""
    number, _, special = text.replace(",", ".").partition("#")
    factor = np.inf if special.startswith("INF") else np.nan if special else 1
    return exact_number(number) * factor


def _mirrored(part: slice, length: int) -> np.ndarray:
    positions = np.arange(part.start, part.stop)
    beyond = np.maximum(2 * length - 1 - positions, max(length - _MIRRORED, 0))
    return np.where(positions < length, positions, beyond)


def _palette(page: Any) -> np.ndarray:
    """As rows of red, green, blue and alpha."""
    colors = page.colormap.T
    # Some writers store 8-bit colours where the standard asks for 16.
    colors = colors >> 8 if colors.max() > 255 else colors
    return np.pad(colors.astype(np.uint8), [(0, 0), (0, 1)], constant_values=255)
