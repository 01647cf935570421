"""Reading HEIC and other HEIF files, with libheif."""

import struct
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pillow_heif

from dasksr.core.errors import blaming
from dasksr.core.grid import Grid
from dasksr.core.image import Index, Reader
from dasksr.core.location import Location
from dasksr.core.metadata import exif, stale, xmp
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.picture import png_chunks
from dasksr.formats.picture.depth import stretch
from dasksr.formats.picture.layout import picture_layout
from dasksr.formats.reader import FileImage


class HeifImage(FileImage):
    """The primary image. libheif crops, turns and mirrors it as the file says."""

    may_hold_classes = is_spooled = False
    fault = "damaged or unsupported"

    def __init__(self, location: Location, _options: Options) -> None:
        with blaming(location, f"{self.fault} HEIF"), location.open("rb") as file:
            heif = _open(file)
            _check_ending(file, heif)
            metadata = _read_metadata(heif)
            kind, self._bits = heif.mode.partition(";")[0], heif.info["bit_depth"]
        # L or I for grey, or RGB, and then A, or "a" if it is premultiplied.
        dtype = np.uint16 if self._bits > 8 else np.uint8
        layout = picture_layout(heif.size[::-1], len(kind), dtype, kind[-1] == "a")
        super().__init__(location, "HEIF", layout, metadata)
        # Decoding a camera's file takes two to three times the size of its pixels.
        self.held = "this HEIF", 4 * layout.nbytes

    def decoder(self, closing: ExitStack) -> Reader:
        with self.location.open("rb") as file:
            shape = (*self.layout.bounds.shape, self.layout.channels)
            whole = np.asarray(_open(file)).reshape(shape)

        def read(_index: Index, window: Window) -> np.ndarray:
            pixels = whole[window.slices]
            return stretch(pixels, self._bits, np.uint16) if self._bits > 8 else pixels

        return read


def _open(file: IO[bytes]) -> Any:
    return pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _check_ending(file: IO[bytes], heif: Any) -> None:
    """libheif fills in the tiles that a cut-off copy lacks, and decodes zeros as pixels."""
    size, at, end = file.seek(0, 2), 0, 0
    while at + 8 <= size:
        file.seek(at)
        length, kind = struct.unpack(">I4s", file.read(8))
        if length == 1:  # The true length follows.
            length = int.from_bytes(file.read(8))
        at += length or size - at
        if kind == b"mdat":
            end = at
    if end > size:
        raise ValueError("the file is cut off")
    # HEVC never has three zeros in a row, but a padded block of metadata may come last.
    blocks = [image.info.get(key) or b"" for image in heif for key in ("exif", "xmp")]
    blocks += [block["data"] for image in heif for block in image.info["metadata"]]
    run = 32 + max(len(block) - len(block.rstrip(b"\0")) for block in blocks)
    file.seek(max((end or size) - run, 0))
    if not any(file.read()):
        raise ValueError("it ends in zeros, as a cut-off copy does")


def _read_metadata(heif: Any) -> Metadata:
    info = heif.info
    # EXIF and XMP only repeat the turn that libheif makes.
    is_turned = pillow_heif.set_orientation(info) not in (None, 1)
    fields = exif.parse(info["exif"] or b"")
    fields["orientation"] = 1
    width, height = info.get("pixel_aspect_ratio", (1, 1))
    if width != height:
        fields["resolution"] = Resolution(height, width, 1)
    profile, codes, chunk = info.get("icc_profile"), info.get("nclx_profile"), b""
    if codes and not profile:
        chunk = png_chunks.code_points(codes["color_primaries"], codes["transfer_characteristics"])
    iptc = b"".join(block["data"] for block in info["metadata"] if block["type"] == "iptc")
    packet = info.get("xmp", b"").rstrip(b"\0")
    lost = xmp.unread_video(packet)
    if is_turned:  # Faces and the subject are placed in the picture as it is stored.
        xmp.check_size(packet)
        same = Grid.covering(heif.size[::-1], 1)
        fields["exif"] = stale.enlarged_tags(fields["exif"], same, keeps_places=False)
        packet, places = xmp.enlarged(packet, same, keeps_places=False)
        lost += places
    is_gain_map = ["gainmap" in kind for kind in info["aux"]]
    unread = {
        "the depth map": info["depth_images"],
        "the HDR gain map": any(is_gain_map),
        "auxiliary images, such as portrait mattes": not all(is_gain_map),
        "the other pictures in the file": len(heif) > 1 or "sequence" in heif.mimetype,
    }
    return Metadata(
        icc_profile=profile or None,
        png_color_chunks=chunk,
        xmp=packet,
        photoshop={exif.IPTC: iptc} if iptc else {},
        unread=tuple(what for what, is_there in unread.items() if is_there) + lost,
        **fields,
    )
