"""ENVI: raw pixels, and a header in a file of its own. Either file stands for the image."""

from pathlib import Path

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import Location
from dasksr.core.options import Options
from dasksr.formats import open_declared
from dasksr.formats.record import Format


def _headers(data: Location) -> list[Location]:
    """Those that are there, in the order in which GDAL tries them."""
    stems = dict.fromkeys([data.name, data.name.removesuffix(data.suffix)])
    named = (data.parent / f"{stem}{ending}" for stem in stems for ending in (".hdr", ".HDR"))
    return [header for header in named if header.is_file()]


def _is_envi(location: Location) -> bool:
    if isinstance(location, Path) or location.suffix.lower() in (".hdr", *ENVI.parts):
        for header in _headers(location)[:1]:
            with header.open("rb") as file:
                return file.read(4) == b"ENVI"
    return False


def read(location: Location, options: Options) -> Image:
    from dasksr.formats.gdal import reader

    if location.suffix.lower() == ".hdr":
        named = (location.parent / name for name in ENVI.parts_of(location.name))
        if len(found := [data for data in named if data.is_file()]) != 1:
            problem = (
                "several files of pixels; name one" if found else "no file of pixels beside it"
            )
            raise InputError(f"{location}: is an ENVI header with {problem}")
        return open_declared(found[0], options)  # Such a header may lie beside another format.
    image = reader.read("ENVI", "ENVI", location, options)
    image.files += (_headers(location)[0].absolute(),)
    with reader.opening(location, "ENVI", "ENVI") as dataset, location.open("rb") as file:
        header = dataset.tags(ns="ENVI")
        size = dataset.count * dataset.height * dataset.width
        size *= np.dtype(dataset.dtypes[0]).itemsize
        is_short = file.seek(0, 2) < int(header.get("header_offset", 0)) + size
    if is_short and header.get("file_compression", "0") == "0":  # GDAL would read zeros.
        raise ValueError("it is shorter than its header says")
    return image


ENVI = Format(
    "ENVI",
    (".hdr",),
    recognizes=_is_envi,
    reader=read,
    reads_side_cars=True,
    parts=("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi"),
)
