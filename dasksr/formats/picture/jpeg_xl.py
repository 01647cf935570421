"""Reading and writing JPEG XL."""

from contextlib import ExitStack
from io import BytesIO
from typing import IO

import imagecodecs
import numpy as np

from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Reader
from dasksr.core.location import Location
from dasksr.core.metadata import exif
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.formats.picture import boxes, libjxl
from dasksr.formats.picture.layout import picture_layout
from dasksr.formats.picture.writer import PictureWriter
from dasksr.formats.reader import FileImage

_PIXELS = (b"jxlc", b"jxlp")
_UNREAD = {b"jhgm": "the HDR gain map", b"jumb": "JUMBF boxes, such as content credentials"}


class JpegXlImage(FileImage):
    is_spooled = False

    def __init__(self, location: Location, _options: Options) -> None:
        with blaming(location, f"{self.fault} JPEG XL"):
            info, profile = libjxl.decode(data := location.read_bytes())
            found = _read_boxes(BytesIO(data)) if info.have_container else {}
            fields = exif.parse(boxes.exif_in(found.get(b"Exif", b"")))
            fields["orientation"] = info.orientation  # Viewers ignore EXIF's.
            unread = [what for kind, what in _UNREAD.items() if kind in found]
            unread += ["the frames after the first"] * info.have_animation
            if info.num_extra_channels > bool(info.alpha_bits):
                unread.append("the channels that are neither colour nor alpha")
            packet = found.get(b"xml ", b"")
            metadata = Metadata(icc_profile=profile, xmp=packet, unread=tuple(unread), **fields)
        if profile and profile[16:20] == b"CMYK":
            raise InputError(f"{location}: is CMYK JPEG XL, which is not read; export it as TIFF")
        bits, bands = info.bits_per_sample, info.num_color_channels + bool(info.alpha_bits)
        dtype = "f4" if info.exponent_bits_per_sample or bits > 16 else "u2" if bits > 8 else "u1"
        layout = picture_layout((info.ysize, info.xsize), bands, dtype, info.alpha_premultiplied)
        super().__init__(location, "JPEG XL", layout, metadata)
        # The original profile marks a lossless file, unless a "jbrd" box says that it was a JPEG.
        is_lossless = info.uses_original_profile and b"jbrd" not in found
        self.may_hold_classes = bool(is_lossless and bits in (8, 16))
        floats = 1 + bool(profile and not info.uses_original_profile)  # Ours, to convert colours.
        self.held = "this JPEG XL", len(data) + layout.nbytes + 4 * floats * layout.pixels * bands

    def decoder(self, closing: ExitStack) -> Reader:
        whole = np.empty((*self.layout.bounds.shape, self.layout.channels), self.layout.dtype)
        libjxl.decode(self.location.read_bytes(), whole)
        return lambda _index, window: whole[window.slices]


def _read_boxes(file: IO[bytes]) -> dict[bytes, bytes]:
    """The first of each kind. Only EXIF and XMP have their content."""
    found, budget = dict[bytes, bytes](), Budget()
    for kind, length in boxes.walk(file):
        content, is_packed = b"", kind == b"brob"
        if is_packed:
            kind, length = file.read(4), max(length - 4, 0)
        if kind in (b"Exif", b"xml "):
            content = file.read(length)
            if is_packed:
                content = bytes(imagecodecs.brotli_decode(content, out=budget.left + 1))
            budget.spend(len(content))
        found.setdefault(kind, content)
    return found


class JpegXlWriter(PictureWriter):
    memory = 24

    def write(self, file: IO[bytes]) -> None:
        metadata, quality = self.output.metadata, self.output.options.quality
        plain = libjxl.encode(self.whole(), quality, metadata.icc_profile, metadata.orientation)
        found = boxes.inside(plain)
        added = [(b"Exif", bytes(4) + exif.block(metadata, self.output.layout.bounds.shape))]
        first = next(n for n, (kind, _) in enumerate(found) if kind in _PIXELS)
        found[first:first] = added + [(b"xml ", metadata.xmp)] * bool(metadata.xmp)
        for kind, content in found:
            file.writelines([boxes.head(kind, len(content)), content])
