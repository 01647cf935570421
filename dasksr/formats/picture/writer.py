"""Writing PNG and JPEG in bands, which workers encode, and WebP from a spool."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import IO, Any

import imagecodecs
import numpy as np
import pyvips

from dasksr.core.destination import Draft
from dasksr.core.image import Index, Layout
from dasksr.core.machine import check_memory
from dasksr.core.metadata import exif
from dasksr.core.window import Window
from dasksr.formats.band_writer import Band, BandWriter
from dasksr.formats.output import Output
from dasksr.formats.picture import jpeg_segments, png_chunks, vips
from dasksr.formats.picture.depth import stretch
from dasksr.formats.picture.webp_chunks import chunk
from dasksr.formats.spool import Raw
from dasksr.formats.spooled_writer import SpooledWriter
from dasksr.formats.writer import Encoder

_HAS_XMP, _HAS_EXIF, _HAS_ALPHA, _HAS_PROFILE = 4, 8, 16, 32


def _straightened(pixels: np.ndarray, opaque: int) -> np.ndarray:
    alpha = pixels[..., -1:]
    colors = pixels[..., :-1] * (opaque / np.where(alpha > 0, alpha, np.inf))
    if pixels.dtype.kind != "f":
        colors = np.rint(np.minimum(colors, opaque))
    return np.dstack([colors.astype(pixels.dtype), alpha])


def _showing(output: Output, then: Callable[[Window, np.ndarray], Any]) -> Encoder:
    layout, metadata = output.layout, output.metadata
    bits = None if layout.labels or metadata.palette else metadata.bits
    return partial(_as_shown, layout, bits, bool(layout.alpha and output.options.quality), then)


def _as_shown(
    layout: Layout, bits: int | None, blanks: bool, then: Any, _: Index, window: Window, pixels: Any
) -> Any:
    if bits:
        pixels = stretch(pixels, bits, pixels.dtype)
    if layout.alpha == "premultiplied":
        pixels = _straightened(pixels, layout.opaque)
    if blanks:  # A lossy codec would let the colour under alpha 0 bleed.
        pixels = pixels * (pixels[..., -1:] > 0)
    return then(window, pixels)


def _raw(_window: Window, pixels: np.ndarray) -> Raw:
    return Raw.of(pixels)


class PictureWriter(SpooledWriter):
    #: The memory that its codec needs for each pixel, if it holds them all.
    memory = 0

    def __init__(self, output: Output, draft: Draft) -> None:
        layout = output.layout
        needed = self.memory * layout.pixels * layout.dtype.itemsize
        check_memory(output.location, f"this {output.format.name}", needed)
        super().__init__(output, draft)
        self.encode = _showing(output, _raw)

    def whole(self) -> np.ndarray:
        """Of an image of one frame."""
        return self.read((0,) * len(self.output.layout.frames), self.output.layout.bounds)


def _png_band(window: Window, pixels: np.ndarray) -> Band:
    return Band.of(*png_chunks.deflated(pixels, is_first=window.top == 0))


class PngWriter(BandWriter):
    def __init__(self, output: Output, draft: Draft) -> None:
        super().__init__(draft, png_chunks.new_header(layout := output.layout, output.metadata))
        self.encode = _showing(output, _png_band)
        self._line = 1 + layout.bounds.right * layout.channels * layout.dtype.itemsize

    def ending(self, notes: list[tuple[Window, int]]) -> bytes:
        return png_chunks.ending((band.shape[0] * self._line, adler) for band, adler in notes)


def _jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """With the standard's tables, so that all bands have the same."""
    options: Any = {"subsampling": "420" if quality < 90 and pixels.shape[2] == 3 else "444"}
    if pixels.shape[2] == 4:  # Inks are stored inverted, as Adobe does.
        pixels, options = ~pixels, options | {"colorspace": "CMYK", "outcolorspace": "CMYK"}
    pixels = pixels.ravel().reshape(pixels.shape)  # The codec checks even an axis of length 1.
    return bytes(imagecodecs.jpeg8_encode(pixels, quality, optimize=False, **options))


def _jpeg_band(quality: int, window: Window, pixels: np.ndarray) -> Band:
    rows = jpeg_segments.INTERVAL_ROWS
    files = (_jpeg(pixels[top : top + rows], quality) for top in range(0, len(pixels), rows))
    return Band.of([*map(jpeg_segments.coded_rows, files, count(window.top // rows))])


class JpegWriter(BandWriter):
    chunk = jpeg_segments.INTERVAL_ROWS

    def __init__(self, output: Output, draft: Draft) -> None:
        layout, quality = output.layout, int(output.options.quality or 0)
        sample = _jpeg(np.zeros((8, 8, layout.channels), np.uint8), quality)
        super().__init__(draft, jpeg_segments.new_header(sample, layout, output.metadata))
        self.encode = _showing(output, partial(_jpeg_band, quality))

    def ending(self, notes: list[tuple[Window, int]]) -> bytes:
        return jpeg_segments.END


class WebpWriter(PictureWriter):
    memory = 36

    def write(self, file: IO[bytes]) -> None:
        layout = self.output.layout  # Its frames lie one below the other.
        width, channels = layout.bounds.right, layout.channels
        image = vips.load_raw(self.spool_path, layout.nbytes // (width * channels), width, channels)
        image = image.copy(interpretation="srgb" if layout.color == "rgb" else "b-w")
        file.write(_with_metadata(_encode_webp(image, self.output), self.output))


def _encode_webp(image: Any, output: Output) -> bytes:
    image, types, quality = image.copy(), pyvips.GValue, output.options.quality
    if timing := output.metadata.timing:
        image.set_type(types.gint_type, "page-height", output.layout.bounds.bottom)
        image.set_type(types.gint_type, "loop", timing[0])
        image.set_type(types.array_int_type, "delay", list(timing[1:]))
    options = {"Q": quality, "effort": 2} if quality else {"lossless": True, "Q": 25, "effort": 1}
    return image.webpsave_buffer(keep="none", **options)


def _with_metadata(webp: bytes, output: Output) -> bytes:
    """libvips would rewrite the EXIF block, with a header that the format does not allow."""
    metadata, size = output.metadata, output.layout.bounds.shape
    flags, pixels = _HAS_ALPHA * bool(output.layout.alpha), webp[12:]
    if pixels.startswith(b"VP8X"):
        flags, pixels = pixels[8], pixels[18:]
    flags |= _HAS_EXIF | _HAS_PROFILE * bool(metadata.icc_profile) | _HAS_XMP * bool(metadata.xmp)
    canvas = b"".join((length - 1).to_bytes(3, "little") for length in size[::-1])
    parts = [
        chunk(b"VP8X", flags.to_bytes(4, "little") + canvas),
        chunk(b"ICCP", metadata.icc_profile),
        pixels,
        chunk(b"EXIF", exif.block(metadata, size)),
        chunk(b"XMP ", metadata.xmp),
    ]
    return chunk(b"RIFF", b"".join([b"WEBP", *parts]))
