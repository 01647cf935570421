"""What GDAL reads."""

from dasksr.formats.record import Format

VRT = Format(
    "VRT",
    (".vrt",),
    rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<VRTDataset",
    reader="dasksr.formats.gdal.reader:read_vrt",
    reads_side_cars=True,
)
HFA = Format(
    "HFA",
    (".img",),
    rb"EHFA_HEADER_TAG",
    reader="dasksr.formats.gdal.reader:read_hfa",
    reads_side_cars=True,
)
NITF = Format(
    "NITF",
    (".ntf", ".nitf", ".nsf"),
    rb"(NITF|NSIF)0\d\.\d\d",
    reader="dasksr.formats.gdal.containers:read_nitf",
    reader_options=("series",),
    reads_side_cars=True,
)
GEOPACKAGE = Format(
    "GeoPackage",
    (".gpkg",),
    rb"SQLite format 3\0.{52}GP(KG|1\d)",
    reader="dasksr.formats.gdal.containers:read_geopackage",
    reader_options=("series", "series_name"),
    reads_side_cars=True,
)
