"""What GDAL reads."""

from dasksr.formats.record import Format

JPEG_2000 = Format(
    "JPEG 2000",
    (".jp2", ".j2k"),
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    reader="dasksr.formats.gdal.reader:read_jpeg_2000",
    reads_side_cars=True,
)
VRT = Format(
    "VRT",
    (".vrt",),
    rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<VRTDataset",
    reader="dasksr.formats.gdal.reader:read_vrt",
    reads_side_cars=True,
)
