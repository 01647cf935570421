"""Reading and writing AVIF, with libavif."""

import os
import struct
from contextlib import ExitStack
from io import BytesIO
from typing import IO, Any

import imagecodecs
import numpy as np

from dasksr.core.errors import blaming
from dasksr.core.image import Index, Reader
from dasksr.core.location import Location
from dasksr.core.metadata import exif, xmp
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.picture import avif_items, boxes, png_chunks
from dasksr.formats.picture.avif_items import Item
from dasksr.formats.picture.depth import stretch
from dasksr.formats.picture.layout import picture_layout
from dasksr.formats.picture.writer import PictureWriter
from dasksr.formats.reader import FileImage

#: For each of EXIF's orientations: the quarter turns to the left, and then the axis of a mirror.
_TURNS = {1: (0, None), 2: (0, 1), 3: (2, None), 4: (0, 0)}
_TURNS |= {5: (1, 0), 6: (3, None), 7: (3, 0), 8: (1, None)}
_XMP = b"application/rdf+xml"
_ALPHAS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")


class AvifImage(FileImage):
    """The primary picture, cropped as the file says."""

    may_hold_classes = is_spooled = False

    def __init__(self, location: Location, _options: Options) -> None:
        with blaming(location, f"{self.fault} AVIF"), location.open("rb") as file:
            is_animated = any(kind == b"moov" for kind, _ in boxes.walk(file))
            primary, items = avif_items.read(file, with_pictures=False)
            picture = items[primary]
            # A grid leaves it to its tiles to say how they are coded.
            first = items[picture.references.get(b"dimg", [primary])[0]]
            properties = dict(first.properties + picture.properties)
            coding = properties[b"av1C"][2]
            self._bits = 12 if coding & 32 else 10 if coding & 64 else 8
            width, height = struct.unpack(">4xII", properties[b"ispe"])
            self._crop = _crop(properties.get(b"clap"), Window(0, 0, height, width))
            has_alpha = any(_is_alpha(item, primary) for item in items.values())
            metadata = _read_metadata(primary, items, is_animated)
        bands, dtype = (1 if coding & 16 else 3) + has_alpha, "u2" if self._bits > 8 else "u1"
        super().__init__(location, "AVIF", picture_layout(self._crop.shape, bands, dtype), metadata)
        self.held = "this AVIF", 4 * height * width * bands * self.layout.dtype.itemsize

    def decoder(self, closing: ExitStack) -> Reader:
        data = bytearray(self.location.read_bytes())
        _check_ending(BytesIO(data))
        # With the brand "avif", an animation decodes as its still picture. Asking the decoder for
        # one frame of it would crash.
        data[8:12] = b"avif"
        whole = np.atleast_3d(imagecodecs.avif_decode(data))
        whole = whole[self._crop.slices].reshape(*self._crop.shape, self.layout.channels)

        def read(_index: Index, window: Window) -> np.ndarray:
            pixels = whole[window.slices]
            return stretch(pixels, self._bits, np.uint16) if self._bits > 8 else pixels

        return read


def _check_ending(file: IO[bytes]) -> None:
    """Zeros decode as pixels, but AV1 ends each picture with a bit that is set."""
    for item in avif_items.read(file, with_pictures=True)[1].values():
        if item.description.startswith(b"av01") and not any(item.data[-16:]):
            raise ValueError("it ends in zeros, as a cut-off copy does")


def _is_alpha(item: Item, primary: int) -> bool:
    kind = dict(item.properties).get(b"auxC", b"")[4:]
    return primary in item.references.get(b"auxl", ()) and kind.startswith(_ALPHAS)


def _crop(aperture: bytes | None, bounds: Window) -> Window:
    """The file gives four fractions: a size, and how far its centre is from the picture's."""
    if not aperture:
        return bounds
    numbers = struct.unpack(">8i", aperture)
    width, height, across, down = np.divide(numbers[::2], numbers[1::2])
    top, left = down + (bounds.bottom - height) / 2, across + (bounds.right - width) / 2
    return Window(*map(round, (top, left, top + height, left + width))).clipped(bounds)


def _orientation(properties: dict[bytes, bytes]) -> int:
    turns = properties.get(b"irot", b"\0")[0] % 4
    mirror = properties[b"imir"][0] % 2 if b"imir" in properties else None
    same = (turns, mirror), ((turns + 2) % 4, None if mirror is None else 1 - mirror)
    return next(n for n, way in _TURNS.items() if way in same[: 1 if mirror is None else 2])


def _read_metadata(primary: int, items: dict[int, Item], is_animated: bool) -> Metadata:
    picture = items[primary]
    about = [item for item in items.values() if primary in item.references.get(b"cdsc", ())]
    block = next((item.data for item in about if item.description.startswith(b"Exif")), b"")
    packet = next((item.data for item in about if _XMP in item.description), b"").rstrip(b"\0")
    fields, properties = exif.parse(boxes.exif_in(block)), dict(picture.properties)
    fields["orientation"] = _orientation(properties)  # Viewers ignore EXIF's.
    width, height = struct.unpack(">II", properties.get(b"pasp", bytes(8)))
    if width != height:
        fields["resolution"] = Resolution(height, width, 1)
    colors = {data[:4]: data[4:] for kind, data in picture.properties if kind == b"colr"}
    profile, codes = colors.get(b"prof") or colors.get(b"rICC"), colors.get(b"nclx")
    if codes and not profile:
        fields["png_color_chunks"] = png_chunks.code_points(codes[1], codes[3])
    parts = {primary}.union(
        *(item.references.get(b"dimg", ()) for item in items.values()),
        (number for number, item in items.items() if b"thmb" in item.references),
        (number for number, item in items.items() if _is_alpha(item, primary)),
    )
    kinds = {item.description[:4] for number, item in items.items() if number not in parts}
    unread = {
        "the frames after the first": is_animated,
        "the HDR gain map": b"tmap" in kinds,
        "the other pictures in the file": kinds & {b"av01", b"grid"},
    }
    lost = tuple(what for what, is_there in unread.items() if is_there) + xmp.unread_video(packet)
    return Metadata(icc_profile=profile, xmp=packet, unread=lost, **fields)


class AvifWriter(PictureWriter):
    memory = 40

    def write(self, file: IO[bytes]) -> None:
        """The codec's file is taken apart, and put together again with the metadata."""
        plain, metadata = self._encode(), self.output.metadata
        primary, items = avif_items.read(BytesIO(plain), with_pictures=True)
        if metadata.icc_profile:
            items[primary].properties.append((b"colr", b"prof" + metadata.icc_profile))
        turns, mirror = _TURNS[metadata.orientation]
        for item in items.values():  # Alpha is turned too.
            item.properties += [(b"irot", bytes([turns]))] * bool(turns)
            item.properties += [] if mirror is None else [(b"imir", bytes([mirror]))]
        block = bytes(4) + exif.block(metadata, self.output.layout.bounds.shape)
        for description, data in (b"Exif\0", block), (b"mime\0" + _XMP + b"\0", metadata.xmp):
            if data:
                items[max(items) + 1] = Item(description, [], {b"cdsc": [primary]}, data)
        avif_items.write(file, plain[: int.from_bytes(plain[:4])], primary, items)

    def _encode(self) -> bytes:
        pixels, metadata = self.whole(), self.output.metadata
        options: dict[str, Any] = {}
        if pixels.dtype == np.uint16:
            options["bitspersample"] = 12
            for row in pixels:
                row[...] = np.rint(row * (4095 / 65535))
        if chunk := metadata.png_color_chunks:
            options["primaries"], options["transfer"] = chunk[8:10]
        quality = self.output.options.quality or 100  # That is lossless.
        return bytes(
            imagecodecs.avif_encode(pixels, quality, speed=8, numthreads=os.cpu_count(), **options)
        )
