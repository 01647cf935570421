"""JPEG 2000's boxes. GDAL codes the pixels, but it knows neither EXIF nor ICC profiles here."""

import math
import shutil
import struct
import sys
from dataclasses import replace
from pathlib import Path
from typing import IO

import rasterio.shutil

from dasksr.core.destination import Draft
from dasksr.core.errors import blaming
from dasksr.core.image import Image
from dasksr.core.location import Location
from dasksr.core.metadata import exif
from dasksr.core.metadata.budget import Budget
from dasksr.core.options import Options
from dasksr.formats.gdal import reader as gdal
from dasksr.formats.gdal.geo_tags import as_geotiff
from dasksr.formats.output import Output
from dasksr.formats.picture import boxes, packed_bits
from dasksr.formats.picture.boxes import box
from dasksr.formats.picture.writer import PictureWriter

#: What starts each kind of uuid box.
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_XMP, _EXIF = bytes.fromhex("be7acfcb97a942e89c71999491e3afac"), b"JpgTiffExif->JP2"
_GDAL_TYPES = {"uint8": "Byte", "uint16": "UInt16", "int16": "Int16"}
_SIGNATURE = box(b"jP  ", b"\r\n\x87\n")


def read(location: Location, options: Options) -> Image:
    image = gdal.read("JPEG 2000", "JP2OpenJPEG", location, options)
    with blaming(location, "damaged or unreadable JPEG 2000"), location.open("rb") as file:
        for kind, length in boxes.walk(file) if file.read(12) == _SIGNATURE else ():
            if kind == b"uuid" and length > 16 and file.read(16) == _EXIF:
                Budget().spend(length)
                fields = exif.parse(file.read(length - 16))
                fields["resolution"] = image.metadata.resolution or fields["resolution"]
                image.metadata = replace(image.metadata, **fields)
    return image


class Jpeg2000Writer(PictureWriter):
    def __init__(self, output: Output, draft: Draft) -> None:
        self._bits = packed_bits(output) or 8 * output.layout.dtype.itemsize
        if packed_bits(output):  # So its values are not stretched.
            output = replace(output, metadata=replace(output.metadata, bits=None))
        super().__init__(output, draft)

    def write(self, file: IO[bytes]) -> None:
        metadata, coded = self.output.metadata, self._encode()
        file.write(_SIGNATURE + box(b"ftyp", b"jp2 ", bytes(4), b"jp2 ") + self._header())
        if metadata.is_georeferenced:
            file.write(box(b"uuid", _GEOTIFF, as_geotiff(metadata.geo_tags)))
        file.write(box(b"uuid", _EXIF, exif.block(metadata, self.output.layout.bounds.shape)))
        if metadata.xmp:
            file.write(box(b"uuid", _XMP, metadata.xmp))
        file.write(boxes.head(b"jp2c", coded.stat().st_size))
        with coded.open("rb") as plain:
            shutil.copyfileobj(plain, file)

    def _encode(self) -> Path:
        """GDAL reads the spool a tile at a time, through a VRT."""
        layout, quality = self.output.layout, self.output.options.quality
        (height, width), size = layout.bounds.shape, layout.dtype.itemsize
        bands = "".join(
            f'<VRTRasterBand dataType="{_GDAL_TYPES[layout.dtype.name]}" '
            'subClass="VRTRawRasterBand">'
            f'<SourceFilename relativeToVRT="1">{self.spool_path.name}</SourceFilename>'
            f"<ImageOffset>{band * size}</ImageOffset>"
            f"<PixelOffset>{layout.channels * size}</PixelOffset>"
            f"<LineOffset>{width * layout.channels * size}</LineOffset>"
            f"<ByteOrder>{'LSB' if sys.byteorder == 'little' else 'MSB'}</ByteOrder>"
            "</VRTRasterBand>"
            for band in range(layout.channels)
        )
        source, coded = self.scratch / "pixels.vrt", self.scratch / "coded.j2k"
        source.write_text(
            f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{bands}</VRTDataset>'
        )
        coded.unlink(missing_ok=True)
        is_lossless = quality in (None, 100)
        with rasterio.Env(GDAL_CACHEMAX=64 * 1024**2, GDAL_PAM_ENABLED=False):
            rasterio.shutil.copy(
                source,
                coded,
                driver="JP2OpenJPEG",
                codec="J2K",
                reversible=is_lossless,
                # GDAL's is a percentage of the raw size.
                quality=100 if is_lossless else 30 * 2 ** (((quality or 100) - 100) / 15),
                ycc=layout.color == "rgb",
                nbits=self._bits,
            )
        return coded

    def _header(self) -> bytes:
        layout, metadata = self.output.layout, self.output.metadata
        depth = self._bits - 1 + 128 * (layout.dtype.kind == "i")
        size = struct.pack(">IIHBBH", *layout.bounds.shape, layout.channels, depth, 7, 0)
        colors = 3 if layout.color == "rgb" else 1
        named = b"\1\0\0" + (16 if colors == 3 else 17).to_bytes(4)  # sRGB or grey.
        profile = metadata.icc_profile
        parts = [box(b"ihdr", size), box(b"colr", b"\2\0\0" + profile if profile else named)]
        if layout.channels > colors:  # Each has a kind, and the colour that it goes with.
            kinds = [(0, n + 1) if n < colors else (65535, 65535) for n in range(layout.channels)]
            kinds[-1] = (1, 0) if layout.alpha else kinds[-1]
            entries = (struct.pack(">3H", n, *kind) for n, kind in enumerate(kinds))
            parts.append(box(b"cdef", layout.channels.to_bytes(2), *entries))
        if per_inch := metadata.resolution and metadata.resolution.per_inch:
            across, down = map(_per_metre, per_inch)
            stated = struct.pack(">4H2b", *down[:2], *across[:2], down[2], across[2])
            parts.append(box(b"res ", box(b"resc", stated), box(b"resd", stated)))
        return box(b"jp2h", *parts)


def _per_metre(per_inch: float) -> tuple[int, int, int]:
    """As a numerator, a denominator and a power of ten."""
    power = math.ceil(math.log10(per_inch / 65_535))
    return round(per_inch / 10**power), 254, power + 4
