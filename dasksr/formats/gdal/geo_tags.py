"""Between GeoTIFF's tags, which dasksr carries, and what GDAL makes of them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import rasterio
from rasterio.enums import ColorInterp

from dasksr.core.errors import InputError, blaming
from dasksr.core.metadata import geo, ifd

#: Domains of metadata that are about the file's storage, or that are read in another way.
_UNCOPIED = r"IMAGE_STRUCTURE|.*SUBDATASETS|RPC|IMD|EXIF|COLOR_PROFILE|JPEG2000|xml:.*|json:.*"
_UNCOPIED += r"|NITF_METADATA|TRE|CGM|GEOPACKAGE"
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)


def geo_tags_of(dataset: Any, with_bands: bool = True, flavor: str = "STANDARD") -> dict[int, Any]:
    """GDAL writes a GeoTIFF of one pixel, which gives the tags."""
    points, points_crs = dataset.gcps
    place = {"crs": dataset.crs, "rpcs": dataset.rpcs}
    if not dataset.transform.is_identity:
        place["transform"] = dataset.transform
        # GDAL reads a world file, but not the file that Esri's programs put the system in.
        if not dataset.crs and (esri := geo.find_beside(Path(dataset.name), ".prj")):
            with blaming(esri, "is not a coordinate system in WKT"):
                place["crs"] = rasterio.CRS.from_user_input(esri.read_text("utf-8-sig", "replace"))
    elif points:
        place |= {"gcps": points, "crs": points_crs or rasterio.CRS()}
    with rasterio.MemoryFile() as memory:
        shape = {"width": 1, "height": 1, "count": dataset.count, "dtype": "uint8"}
        with memory.open(
            driver="GTiff", photometric="minisblack", geotiff_keys_flavor=flavor, **shape, **place
        ) as small:
            _copy_items(dataset, small, 0)
            if with_bands:
                for band in dataset.indexes:
                    _copy_items(dataset, small, band)
                small.descriptions, small.units = dataset.descriptions, dataset.units
                small.scales, small.offsets = dataset.scales, dataset.offsets
                if dataset.colorinterp[:3] != RGB and {*dataset.colorinterp} & {*RGB}:
                    small.colorinterp = dataset.colorinterp
        tags = geo.from_fields(ifd.read(BytesIO(memory.read()), geo.TAGS))
    if place["crs"] and not crs_and_transform(tags)[0]:
        if flavor == "STANDARD":  # Esri's way holds projections that have no key.
            return geo_tags_of(dataset, with_bands, "ESRI_PE")
        raise InputError(f"{dataset.name}: GeoTIFF cannot hold its coordinate system")
    return tags


def _copy_items(source: Any, target: Any, band: int) -> None:
    """Band 0 is the dataset itself."""
    domains = {name for name in source.tag_namespaces(band) if not re.fullmatch(_UNCOPIED, name)}
    for domain in (None, *sorted(domains)):
        items = {k: v for k, v in source.tags(band, domain).items() if not k.startswith("EXIF_")}
        target.update_tags(band, domain, **items)


def as_geotiff(tags: dict[int, Any], bands: int = 1) -> bytes:
    """Of one pixel."""
    one_pixel: dict[int, Any] = {256: 1, 257: 1, 258: 8, 262: 1, 273: 1, 277: bands, 279: bands}
    one_pixel |= {338: [0] * (bands - 1)} if bands > 1 else {}
    fields = {code: ifd.numbers(ifd.SHORT, value) for code, value in one_pixel.items()}
    return bytes(ifd.header(8, big=False) + ifd.pack([fields | geo.to_fields(tags)], 8))


@contextmanager
def opening_tags(tags: dict[int, Any], bands: int = 1) -> Iterator[Any]:
    with rasterio.MemoryFile(as_geotiff(tags, bands)) as memory, memory.open() as dataset:
        yield dataset


def crs_and_transform(tags: dict[int, Any]) -> tuple[str | None, list[float] | None]:
    """As WKT, and as the six numbers of an affine transform from the corner of a pixel."""
    with opening_tags(tags) as dataset:
        crs, transform = dataset.crs or dataset.gcps[1], dataset.transform
        wkt = crs.to_wkt(version="WKT2_2019") if crs else None
        return wkt, None if transform.is_identity else list(transform)[:6]
