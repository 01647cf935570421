"""The files of GDAL's that may hold several images."""

import sqlite3
from contextlib import closing
from dataclasses import replace

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import Location, Url
from dasksr.core.options import Options
from dasksr.formats.gdal import reader
from dasksr.formats.series import choose


def _parts(location: Location, format_name: str, driver: str) -> list[str]:
    """GDAL's names for them, if there are several."""
    with reader.opening(location, format_name, driver) as dataset:
        items = dataset.tags(ns="SUBDATASETS")
        return [value for key, value in items.items() if key.endswith("_NAME")]


def read_nitf(location: Location, options: Options) -> Image:
    numbers = [*map(str, range(len(_parts(location, "NITF", "NITF")) or 1))]
    number, others = choose(location, numbers, options.series)
    if number != "0" and isinstance(location, Url):
        raise InputError(f"{location}: only a NITF's first image is read at a URL; download it")
    part = {} if number == "0" else {"prefix": f"NITF_IM:{number}:"}
    return _noting(reader.read("NITF", "NITF", location, options, part), others)


def read_geopackage(location: Location, options: Options) -> Image:
    if not (tables := _tables(location)):
        raise InputError(f"{location}: is a GeoPackage with no raster; try gdal_rasterize")
    table, others = choose(location, tables, options.series)
    return _noting(reader.read("GeoPackage", "GPKG", location, options, {"table": table}), others)


def _tables(location: Location) -> list[str]:
    """GDAL lists them only if there are several, and calls a file with none unreadable."""
    if isinstance(location, Url):
        raise InputError(f"{location}: a GeoPackage is not read at a URL; download it")
    query = """SELECT table_name FROM gpkg_contents
        WHERE data_type IN ('tiles', '2d-gridded-coverage') ORDER BY rowid"""
    with closing(sqlite3.connect(f"{location.absolute().as_uri()}?mode=ro", uri=True)) as database:
        return [name for (name,) in database.execute(query)]


def _noting(image: Image, others: tuple[str, ...]) -> Image:
    image.metadata = replace(image.metadata, unread=others + image.metadata.unread)
    return image
