"""Opening and creating image files, and all that another package needs to add a format."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dasksr.core.destination import Draft, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Layout
from dasksr.core.location import Location
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.core.side_cars import side_cars as files_beside  # A submodule has that name.
from dasksr.core.window import Window
from dasksr.formats.output import Output
from dasksr.formats.reader import ArrayFile, FileImage
from dasksr.formats.record import Format, Limits, Seal
from dasksr.formats.registry import format_in
from dasksr.formats.spooled_writer import SpooledWriter
from dasksr.formats.writer import Writer

__all__ = [
    "ArrayFile",
    "FileImage",
    "Format",
    "Image",
    "Layout",
    "Limits",
    "Metadata",
    "Output",
    "Seal",
    "SpooledWriter",
    "Window",
    "Writer",
]


def open_image(location: Location, channel_axis: int | None = None, alpha: bool = False) -> Image:
    """Read an image's header. The content decides the format, whatever the name says."""
    return open_declared(location, Options(channel_axis=channel_axis, alpha=alpha))


def open_declared(location: Location, options: Options) -> Image:
    with blaming(location, "cannot be read"):
        found = format_in(location)
    if not found.reader:
        raise InputError(f"{location}: is {found.name}, which is not read; {found.advice}")
    is_told = options.channel_axis is not None or options.alpha
    if is_told and "channel_axis" not in found.reader_options:
        raise InputError(f"{location}: a {found.name} file declares its own channels and alpha")
    if options.series and "series" not in found.reader_options:
        raise InputError(f"{location}: holds one image, and has no series {options.series}")
    if isinstance(options.series, str) and "series_name" not in found.reader_options:
        raise InputError(f"{location}: the series of {found.name} have numbers, and no names")
    with blaming(location, f"damaged or unreadable {found.name}"):
        image = found.load(found.reader, location)(location, options)
    image.files = image.files or (location.absolute(),)
    is_unheeded = isinstance(location, Path) and not (found.reads_side_cars or found.is_store)
    if is_unheeded and (beside := files_beside(Path(str(location)))):
        unread = (*image.metadata.unread, "what its side-car files say")
        image.metadata, image.files = (
            replace(image.metadata, unread=unread),
            (*image.files, *beside),
        )
    return image


def write_image(path: Path, image: Image, overwrite: bool) -> None:
    """Write a small image from this thread, in the format that its name asks for."""
    output = Output.plan(path, image.layout, image.metadata, Options())
    with (
        staged(path, overwrite) as new,
        blaming(path, "was not written"),
        closing(output.open(Draft(new, new.parent))) as writer,
    ):
        writer.write_all(image)
