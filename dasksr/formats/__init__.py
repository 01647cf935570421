"""Opening and creating image files. Each format's libraries are imported when it is met."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from dasksr.core.destination import UNFINISHED, Draft, is_zarr, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Layout
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.core.side_cars import side_cars
from dasksr.formats.output import SUFFIXES, Output
from dasksr.formats.writer import Writer
from dasksr.models.store import holds_model

__all__ = ["Output"]

WRITTEN_SUFFIXES = tuple(SUFFIXES)
READ_SUFFIXES = (*WRITTEN_SUFFIXES, ".jpe", ".jfif", ".btf", ".tf8", ".svs", ".jp2", ".j2k", ".vrt")
_HEIF_SUFFIXES, _HAS_HEIF = (".heic", ".heif", ".hif"), find_spec("pillow_heif") is not None
# Without the extra, a folder's HEIC files are skipped, and do not fail the run.
READ_SUFFIXES += _HEIF_SUFFIXES if _HAS_HEIF else ()
_GET_HEIF = 'HEIC needs the heic extra, from a clone of dasksr: pip install ".[heic]"'
#: Suffixes that would be read with an extra that is not installed, and how to get it.
NEEDS_EXTRA = {} if _HAS_HEIF else dict.fromkeys(_HEIF_SUFFIXES, _GET_HEIF)
_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "HEIF": rb"\0...ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "VRT": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<VRTDataset",
}


def open_image(location: Location, channel_axis: int | None = None, alpha: bool = False) -> Image:
    """Read an image's header. The content decides the format, whatever the name says."""
    return open_declared(location, Options(channel_axis, alpha))


def open_declared(location: Location, options: Options) -> Image:
    with blaming(location, "cannot be read"):
        format_name = _sniff(location)
    image: Image
    if format_name == "Zarr":
        from dasksr.formats.zarr.reader import ZarrImage

        image = ZarrImage(location, options)
    elif options.channel_axis is not None or options.alpha:
        raise InputError(f"{location}: a {format_name} file declares its own channels and alpha")
    elif options.series and format_name != "TIFF":
        raise InputError(f"{location}: holds one image, and has no series {options.series}")
    else:
        image = _open_file(location, format_name, options)
    image.files = image.files or (location.absolute(),)
    return image


def _sniff(location: Location) -> str:
    if not location.is_file():
        if is_zarr(location):
            return "Zarr"
        if (location / UNFINISHED).is_file():
            raise InputError(f"{location}: is an unfinished output")
        if location.exists():
            raise InputError(f"{location}: is neither an image file nor a Zarr store")
        raise FileNotFoundError(2, os.strerror(2))
    with location.open("rb") as file:
        start = file.read(1024)
    for name, mark in _SIGNATURES.items():
        if re.match(mark, start, re.DOTALL):
            return name
    cause = "is not a PNG, JPEG, WebP, HEIC, TIFF, JPEG 2000, VRT or Zarr image"
    raise InputError(f"{location}: {cause if start else 'the file is empty'}")


def _open_file(location: Location, format_name: str, options: Options) -> Image:
    beside = side_cars(location) if isinstance(location, Path) else []
    image: Image
    if format_name in ("VRT", "JPEG 2000"):
        from dasksr.formats.gdal.reader import GdalImage

        image = GdalImage(location, format_name, options.labels)
    elif format_name == "HEIF":
        if not _HAS_HEIF:
            raise InputError(f"{location}: {_GET_HEIF}")
        from dasksr.formats.picture.heif import HeifImage

        image = HeifImage(location)
        if beside:  # GDAL reads them only with an image that it can open.
            unread = (*image.metadata.unread, "what its side-car files say")
            image.metadata = replace(image.metadata, unread=unread)
    else:
        image = _open_tiff_or_picture(location, format_name, options, beside)
    image.files = (*(image.files or [location.absolute()]), *beside)
    return image


def _open_tiff_or_picture(
    location: Location, format_name: str, options: Options, beside: list[Path]
) -> Image:
    said, nodata, is_indexed = Metadata(), None, False
    if beside:
        from dasksr.formats.gdal.reader import read_side_cars

        said, nodata, is_indexed = read_side_cars(location, format_name)
    image: Image
    needs_gdal = any(path.suffix.lower() == ".msk" for path in beside)
    if format_name == "TIFF":
        from dasksr.formats.tiff.reader import TiffImage

        image = tiff = TiffImage(location, options.series, options.labels, said.is_georeferenced)
        needs_gdal |= tiff.needs_gdal or (is_indexed and tiff.is_grey)  # A side-car's palette.
    else:
        from dasksr.formats.picture.reader import PictureImage

        keep_palette = said.is_georeferenced if options.labels is None else options.labels
        image = PictureImage(location, format_name, keep_palette)
        # A map's transparent value is its nodata, where libvips would add an alpha band.
        needs_gdal |= said.is_georeferenced and nodata is not None and bool(image.layout.alpha)
    if needs_gdal:
        from dasksr.formats.gdal.reader import GdalImage

        if math.prod(image.layout.frames) > 1 or options.series:
            raise InputError(f"{location}: a side-car's mask or palette cannot serve many pages")
        return GdalImage(location, format_name, options.labels, image.metadata)
    if beside:
        unread = image.metadata.unread + said.unread
        image.metadata = replace(image.metadata, geo_tags=said.geo_tags, unread=unread)
        if nodata is not None and (image.metadata.palette or not is_indexed):
            image.layout = replace(image.layout, nodata=nodata)
    return image


@contextmanager
def create_image(
    location: Path, layout: Layout, metadata: Metadata, overwrite: bool
) -> Iterator[Writer]:
    """Write an image in the format that its name asks for. It appears when the block succeeds."""
    output = Output.plan(location, layout, metadata, Options())
    with (
        staged(location, overwrite) as new,
        blaming(location, "was not written"),
        closing(output.open(Draft(new, new.parent))) as writer,
    ):
        yield writer
        writer.finish()
