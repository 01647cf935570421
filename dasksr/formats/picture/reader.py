"""Reading PNG, JPEG, WebP and GIF."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dasksr.core.errors import blaming
from dasksr.core.image import Image, Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.picture import gif_blocks, jpeg_segments, png_chunks, vips, webp_chunks
from dasksr.formats.reader import FileImage
from dasksr.formats.side_cars import SideCars

_METADATA_READERS = {
    "PNG": png_chunks.read_metadata,
    "JPEG": jpeg_segments.read_metadata,
    "GIF": gif_blocks.read_metadata,
    "WebP": webp_chunks.read_metadata,
}
_FIELDS = {"n-pages", "interlaced", "bits-per-sample", "icc-profile-data", "loop", "delay"}


def _read(format_name: str, location: Location, options: Options) -> Image:
    beside = SideCars(location, format_name, format_name.upper())
    is_map = beside.metadata.is_georeferenced
    image = PictureImage(
        location, format_name, is_map if options.labels is None else options.labels
    )
    # A map's transparent value is its nodata, where libvips would add an alpha band.
    needs_gdal = is_map and beside.nodata is not None and bool(image.layout.alpha)
    # It also hides a GIF's indices.
    needs_gdal |= format_name == "GIF" and (is_map or bool(options.labels))
    return beside.applied(image, options, needs_gdal and not image.layout.frames)


read_png, read_jpeg = partial(_read, "PNG"), partial(_read, "JPEG")
read_webp, read_gif = partial(_read, "WebP"), partial(_read, "GIF")


class PictureImage(FileImage):
    in_order, fault = True, "damaged or truncated"

    def __init__(self, location: Location, format_name: str, keep_palette: bool) -> None:
        with blaming(location, f"{self.fault} {format_name}"), location.open("rb") as file:
            # First, since libvips would unpack the metadata with no limit.
            metadata = _METADATA_READERS[format_name](file)
            image = vips.Stream(format_name, location).image
            fields = {name: image.get(name) for name in _FIELDS.intersection(image.get_fields())}
        is_still = fields.get("n-pages", 1) == 1
        self.has_mask_palette = metadata.palette[:3] == bytes(3) and is_still and not keep_palette
        keep_palette &= format_name == "PNG"
        depth = fields.get("bits-per-sample", 8)
        self.may_hold_classes = format_name == "PNG" and (depth >= 8 or bool(metadata.palette))
        metadata = replace(
            metadata,
            icc_profile=metadata.icc_profile or fields.get("icc-profile-data"),
            palette=metadata.palette if keep_palette else b"",
            timing=(fields["loop"], *fields["delay"]) if not is_still else (),
        )
        bands = 1 if metadata.palette else image.bands
        color = "cmyk" if image.interpretation == "cmyk" else "rgb" if bands > 2 else "bands"
        frames = (fields["n-pages"],) if metadata.timing else ()
        layout = Layout(
            (*frames, image.height, image.width) + (bands,) * (bands > 1),
            np.dtype(np.uint16 if image.format == "ushort" else np.uint8),
            len(frames) + 2 if bands > 1 else None,
            color,
            "straight" if bands in (2, 4) and color != "cmyk" else None,
            labels=bool(metadata.palette),
            joined="always" if color == "rgb" else None,
        )
        super().__init__(location, format_name, layout, metadata)
        if format_name in ("WebP", "GIF") or fields.get("interlaced"):
            self.held = f"this {format_name}", 3 * layout.nbytes // (frames or (1,))[0]

    def decoder(self, closing: ExitStack) -> Reader:
        return _Decoder(self).read


class _Decoder:
    def __init__(self, image: PictureImage) -> None:
        self._image = image
        self._rows: vips.Stream | None = None
        self._next_row, self._step = 0, 1

    def _start(self) -> vips.Stream:
        image, start = self._image, b""
        options: dict[str, Any] = {"n": -1} if image.layout.frames else {}
        with image.location.open("rb") as file:
            if image.format_name == "JPEG":
                # libjpeg only warns of missing data, and makes it grey.
                start, options["fail_on"] = jpeg_segments.tidy_header(file), "warning"
            elif image.format_name == "WebP":
                webp_chunks.check_ending(file)
            elif image.format_name == "GIF":
                options["fail_on"] = "warning"
            elif image.metadata.palette:
                start, bits = png_chunks.header_as_grey(file)
                self._step = 255 // (2**bits - 1)  # libvips stretches grey to 8 bits.
            skip = file.tell() if start else 0
        return vips.Stream(image.format_name, image.location, start, skip, **options)

    def read(self, index: Index, window: Window) -> np.ndarray:
        above = index[0] * self._image.layout.bounds.bottom if index else 0
        if self._rows is None or above + window.top < self._next_row:
            self._rows = self._start()
        pixels = self._rows.read(window, self._image.layout.dtype, above)
        self._next_row = above + window.bottom
        return pixels // self._step if self._step > 1 else pixels
