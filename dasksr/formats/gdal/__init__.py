"""What GDAL reads."""

from dasksr.formats.record import Format

VRT = Format(
    "VRT",
    (".vrt",),
    rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<VRTDataset",
    reader="dasksr.formats.gdal.reader:read_vrt",
    reads_side_cars=True,
)
