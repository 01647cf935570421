"""Which formats there are, and which of them a file or a name stands for."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pkgutil import resolve_name

from dasksr.core.destination import UNFINISHED
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location
from dasksr.formats.record import START, Format, Seal
from dasksr.formats.unread import UNREAD

#: In the order in which they are tried. Each is a module of this package, and a record in it.
_BUILT_IN = (
    "picture:PNG",
    "picture:JPEG",
    "picture:WEBP",
    "picture:AVIF",
    "picture:HEIC",
    "picture:JPEG_XL",
    "science:OLD_ND2",
    "picture:JPEG_2000",
    "picture:BMP",
    "picture:GIF",
    "tiff:TIFF",
    "tiff:COG",
    "tiff:OME_TIFF",
    "tiff:SVS",
    "gdal:VRT",
    "science:MRC",
    "science:GZIPPED_MRC",
    "science:FITS",
    "science:GZIPPED_FITS",
    "science:ND2",
    "science:CZI",
    "science:LIF",
    "gdal:HFA",
    "gdal:NITF",
    "gdal:GEOPACKAGE",
    "netcdf:NETCDF",
    "netcdf:HDF5",
    "netcdf:CDF5",
    "netcdf:HDF4",
    "gdal.envi:ENVI",
    "zarr:ZARR",
    "zarr:OME_ZARR",
)


@cache
def built_in() -> tuple[Format, ...]:
    return tuple(resolve_name(f"dasksr.formats.{name}") for name in _BUILT_IN) + UNREAD


@cache
def _plug_ins() -> tuple[Format, ...]:
    from importlib.metadata import entry_points

    found = []
    for entry in sorted(entry_points(group="dasksr.formats"), key=lambda entry: entry.name):
        with blaming(f"the plug-in {entry.name} ({entry.value})", "cannot be loaded", InputError):
            if not isinstance(record := entry.load(), Format):
                raise TypeError("it is not a Format")
        found.append(record)
    return tuple(found)


def known() -> Iterator[Format]:
    """Other packages are slow to search, so they come late. They may read what dasksr refuses."""
    yield from (each for each in built_in() if each.reader or each.writer)
    yield from _plug_ins()
    yield from (each for each in built_in() if not (each.reader or each.writer))


def _either(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last


def endings_in_words(formats: Iterable[Format]) -> str:
    return _either(each.suffixes[0] for each in formats if each.writer)


def format_in(location: Location) -> Format:
    """The format of a source. The content decides, whatever the name says."""
    start, is_file = b"", location.is_file()
    if is_file:
        with location.open("rb") as file:
            start = file.read(START)
    for each in known():
        if each.is_store != is_file and each.matches(location, start):
            return each
    if is_file:
        names = _either(e.name for e in known() if e.reader and (e.signature or e.recognizes))
        cause = f"is not a {names} image" if start else "the file is empty"
    elif (location / UNFINISHED).is_file():
        cause = "is an unfinished output"
    elif location.exists():
        stores = _either(each.name for each in known() if each.is_store and each.recognizes)
        cause = f"is neither an image file nor a {stores} store"
    else:
        raise FileNotFoundError(2, os.strerror(2))
    raise InputError(f"{location}: {cause}")


def seal_of(file: Location, start: bytes) -> Seal:
    """Of an output that starts with these bytes."""
    matching = (e for e in known() if e.writer and not e.is_store and e.matches(file, start))
    return next((each.seal for each in matching), Seal())


def written_as(name: str) -> Format | None:
    """The format that a destination's name asks for. The longest suffix counts."""
    for formats in (built_in, _plug_ins):
        by_suffix = {s: each for each in formats() if each.writer for s in each.suffixes}
        if fitting := [suffix for suffix in by_suffix if name.lower().endswith(suffix)]:
            return by_suffix[max(fitting, key=len)]
    return None


def format_of(destination: Location) -> Format:
    if found := written_as(destination.name):
        return found
    raise InputError(f"{destination}: the name must end in {endings_in_words(known())}")


@cache
def written_suffixes() -> tuple[str, ...]:
    return tuple(suffix for each in known() if each.writer for suffix in each.suffixes)


@cache
def _readers() -> dict[str, Format]:
    return {s: e for e in known() if e.reader for s in (*e.suffixes, *e.other_suffixes)}


@cache
def read_suffixes() -> tuple[str, ...]:
    """Without those whose module is missing, so that a folder's run skips them and goes on."""
    return tuple(suffix for suffix, each in _readers().items() if not each.missing)


def advice_for(suffix: str) -> str | None:
    """For files that were skipped: how they could be read."""
    if reader := _readers().get(suffix):
        return reader.missing
    return next(
        (f"{e.name} is not read: {e.advice}" for e in known() if suffix in e.suffixes), None
    )


def nearest_written(suffix: str) -> str:
    """What an archive's output ends in, for one of `read_suffixes`, or "" for a bare store."""
    read = _readers().get(suffix) or next(each for each in known() if each.is_store)
    return suffix if read.stays and suffix in written_suffixes() else read.becomes


@cache
def set_suffixes() -> tuple[str, ...]:
    """Of files that each open the whole set that they are part of."""
    return tuple(suffix for suffix, each in _readers().items() if each.comes_in_sets)
