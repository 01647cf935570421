"""Reading BMP with Pillow, a band at a time unless it is run-length coded."""

import struct
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import PIL.Image
from PIL.BmpImagePlugin import BmpImageFile

from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.picture.layout import picture_layout
from dasksr.formats.picture.png_chunks import to_per_inch
from dasksr.formats.reader import FileImage
from dasksr.formats.side_cars import SideCars

#: Where the header of version 5 starts, and how long it is.
_HEADER, _VERSION_5 = 14, 124


def read(location: Location, options: Options) -> Image:
    beside = SideCars(location, "BMP", "BMP")
    is_map = beside.metadata.is_georeferenced
    image = BmpImage(location, is_map if options.labels is None else options.labels)
    return beside.applied(image, options, needs_gdal=False)


class BmpImage(FileImage):
    fault = "damaged or truncated"

    def __init__(self, location: Location, keep_palette: bool) -> None:
        with blaming(location, f"{self.fault} BMP"), location.open("rb") as file:
            try:
                picture: Any = BmpImageFile(file)
            except OSError as error:
                if not str(error).startswith("Unsupported BMP"):
                    raise
                problem = f"is a rare kind of BMP, which is not read ({error}); save it as PNG"
                raise InputError(f"{location}: {problem}") from None
            codec, _, start, details = picture.tile[0]
            if codec == "raw" and start + details[1] * picture.height - 3 > file.seek(0, 2):
                raise ValueError("its pixels run past the end of the file")
            profile = _read_profile(file)
        palette = _palette(picture)
        across, down = (to_per_inch(round(n / 0.0254)) for n in picture.info.get("dpi", (0, 0)))
        metadata = Metadata(
            icc_profile=profile,
            resolution=Resolution(across, down) if across > 0 and down > 0 else None,
            palette=palette if keep_palette else b"",
        )
        self._mode = "P" if metadata.palette else {"1": "L", "P": "RGB"}.get(picture.mode)
        size, bands = picture.size[::-1], len(self._mode or picture.mode)
        layout = picture_layout(size, bands, np.uint8)
        if metadata.palette:
            layout = Layout(size, layout.dtype, labels=True)
        super().__init__(location, "BMP", layout, metadata)
        self.has_mask_palette = palette[:3] == bytes(3) and not keep_palette
        self.may_hold_classes = picture.mode != "1"
        if codec != "raw":
            self.held = "this BMP", 4 * layout.pixels

    def decoder(self, closing: ExitStack) -> Reader:
        file = closing.enter_context(self.location.open("rb"))
        picture: Any = BmpImageFile(file)
        codec, _, start, details = picture.tile[0]

        def read(_index: Index, window: Window) -> np.ndarray:
            if codec == "raw":
                _, stride, direction = details
                rows = window.shape[0]
                above = window.top if direction > 0 else picture.height - window.bottom
                file.seek(start + stride * above)
                data = file.read(stride * rows)
                band = PIL.Image.frombytes(
                    picture.mode, (picture.width, rows), data, codec, details
                )
                if picture.mode == "P":
                    band.putpalette(picture.palette.palette, picture.palette.rawmode)
            else:
                band = picture.crop((0, window.top, picture.width, window.bottom))
            return np.atleast_3d(np.asarray(band.convert(self._mode or picture.mode)))

        return read


def _palette(picture: Any) -> bytes:
    if picture.mode != "P":
        return b""
    stored = np.frombuffer(picture.palette.palette, np.uint8)
    colors = stored.reshape(-1, len(picture.palette.rawmode))[:, 2::-1]
    return np.pad(colors, [(0, 0), (0, 1)], constant_values=255).tobytes()


def _read_profile(file: IO[bytes]) -> bytes | None:
    file.seek(_HEADER)
    header = file.read(_VERSION_5)
    if int.from_bytes(header[:4], "little") < _VERSION_5 or header[56:60] != b"DEBM":
        return None
    start, length = struct.unpack_from("<II", header, 112)
    Budget().spend(length)
    file.seek(_HEADER + start)
    return file.read(length)
