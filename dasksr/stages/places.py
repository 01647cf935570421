"""Reading where a raster lies, and comparing coordinate systems."""

from dasksr.core.errors import InputError
from dasksr.core.grid import Place
from dasksr.core.image import Image
from dasksr.core.metadata import geo

#: The attributes in which GeoZarr holds a transform and a system. An xarray's are put there too.
TRANSFORM, SYSTEM = "spatial:transform", "proj:wkt2"


def transform_of(image: Image) -> tuple[float, ...] | None:
    stated = image.metadata.zarr_attributes.get(TRANSFORM)
    return geo.transform_of(image.metadata.geo_tags) or (stated and tuple(stated[:6]))


def place_of(image: Image, purpose: str) -> Place:
    if not (transform := transform_of(image)):
        raise InputError(
            f"{image.name}: has no geotransform, which {purpose} needs; "
            "georeference it first, or give a scale or a size"
        )
    crs = image.metadata.zarr_attributes.get(SYSTEM)
    if image.metadata.is_georeferenced:
        from dasksr.formats.gdal.geo_tags import crs_and_transform

        crs = crs_and_transform(image.metadata.geo_tags)[0]
    return Place(image.layout.bounds.shape, transform, crs, image.files)


def check_same_system(name: object, own: str | None, other_name: str, other: str | None) -> None:
    """A raster that names no system is taken to share the other's."""
    if not own or not other or own == other:
        return
    from rasterio import CRS

    first, second = CRS.from_user_input(own), CRS.from_user_input(other)
    if first != second and (not first.to_epsg() or first.to_epsg() != second.to_epsg()):
        codes = [crs.to_string()[:40] for crs in (first, second)]
        raise InputError(
            f"{name}: is in another CRS ({codes[0]}) than {other_name} ({codes[1]}); "
            "reproject one first, as with gdalwarp"
        )


def metres_per_unit(image: Image) -> float:
    crs = place_of(image, "a resolution").crs
    from rasterio import CRS

    if not crs or not (system := CRS.from_user_input(crs)).is_projected:
        raise InputError(
            f"{image.name}: its coordinates are in degrees or an unknown unit; "
            "give the resolution in those, without a unit"
        )
    return system.linear_units_factor[1]
