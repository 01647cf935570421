"""Writing PNG, JPEG and WebP. Blocks are gathered in a spool, and then encoded in order."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import IO, Any

import imagecodecs
import numpy as np
import pyvips

from dasksr.core.destination import Draft
from dasksr.core.image import Index, Layout
from dasksr.core.machine import SMALL, check_memory
from dasksr.core.metadata import exif
from dasksr.core.window import Window
from dasksr.formats.output import Output
from dasksr.formats.picture import jpeg_segments, png_chunks, vips
from dasksr.formats.picture.depth import stretch
from dasksr.formats.picture.webp_chunks import chunk
from dasksr.formats.spool import Raw
from dasksr.formats.spooled_writer import SpooledWriter

_HAS_XMP, _HAS_EXIF, _HAS_ALPHA, _HAS_PROFILE = 4, 8, 16, 32


def _straightened(pixels: np.ndarray, opaque: int) -> np.ndarray:
    alpha = pixels[..., -1:]
    colors = pixels[..., :-1] * (opaque / np.where(alpha > 0, alpha, np.inf))
    if pixels.dtype.kind != "f":
        colors = np.rint(np.minimum(colors, opaque))
    return np.dstack([colors.astype(pixels.dtype), alpha])


def _as_shown(
    layout: Layout, bits: int | None, blanks: bool, _index: Index, _window: Window, pixels: Any
) -> Raw:
    if bits:
        pixels = stretch(pixels, bits, pixels.dtype)
    if layout.alpha == "premultiplied":
        pixels = _straightened(pixels, layout.opaque)
    if blanks:  # A lossy codec would let the colour under alpha 0 bleed.
        pixels = pixels * (pixels[..., -1:] > 0)
    return Raw.of(pixels)


class PictureWriter(SpooledWriter):
    #: The bytes that were measured for each pixel, if its codec holds them all.
    memory = 0

    def __init__(self, output: Output, draft: Draft) -> None:
        layout, metadata = output.layout, output.metadata
        needed = self.memory * layout.pixels * layout.dtype.itemsize
        check_memory(output.location, f"this {output.format.name}", needed)
        super().__init__(output, draft)
        bits = None if layout.labels or metadata.palette else metadata.bits
        self.encode = partial(
            _as_shown, layout, bits, bool(layout.alpha and output.options.quality)
        )

    def whole(self) -> np.ndarray:
        """Of an image of one frame."""
        return self.read((0,) * len(self.output.layout.frames), self.output.layout.bounds)

    def as_vips(self) -> Any:
        """Of 8-bit pixels. Frames lie one below the other."""
        layout = self.output.layout
        width, channels = layout.bounds.right, layout.channels
        image = vips.load_raw(self.spool_path, layout.nbytes // (width * channels), width, channels)
        return image.copy(interpretation={"bands": "b-w", "rgb": "srgb"}.get(layout.color, "cmyk"))


class PngWriter(PictureWriter):
    def write(self, file: IO[bytes]) -> None:
        png_chunks.write(file, self.output.layout, self.output.metadata, self.strips())


class JpegWriter(PictureWriter):
    def write(self, file: IO[bytes]) -> None:
        """The codec's own header is swapped for one with all the metadata."""
        with self._plain(self.output.options.quality) as plain:
            file.write(jpeg_segments.new_header(plain, self.output.layout, self.output.metadata))
            shutil.copyfileobj(plain, file)

    @contextmanager
    def _plain(self, quality: Any) -> Iterator[IO[bytes]]:
        """libvips needs little memory. imagecodecs gives the same pixels in a third of the time."""
        layout = self.output.layout
        if layout.nbytes <= SMALL and layout.color != "cmyk":
            pixels = self.whole()
            subsampling = "444" if quality >= 90 else "420"
            yield BytesIO(imagecodecs.jpeg8_encode(pixels, quality, subsampling=subsampling))
            return
        with (self.scratch / "encoded").open("w+b", buffering=0) as plain:
            target = pyvips.Target.new_to_descriptor(plain.fileno())
            self.as_vips().jpegsave_target(target, Q=quality, keep="none")
            yield plain


class WebpWriter(PictureWriter):
    memory = 36

    def write(self, file: IO[bytes]) -> None:
        file.write(_with_metadata(_encode_webp(self.as_vips(), self.output), self.output))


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
