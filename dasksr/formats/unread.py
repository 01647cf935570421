"""What users bring and dasksr does not read, each with a way forward."""

from dasksr.core.location import Location
from dasksr.formats.record import Format

_RAW_AS_TIFF = ".dng .nef .nrw .arw .sr2 .srf .cr2 .pef .srw .3fr .iiq .erf .mef .mos .dcr .kdc"
_DEVELOP = "develop it to a 16-bit TIFF, with darktable or the camera's own program"


def is_named_raw(location: Location) -> bool:
    """Most are TIFF files whose first page is a preview, and only the name is a sure sign."""
    return location.suffix.lower() in _RAW_AS_TIFF.split()


def _unread(name: str, suffixes: str, signature: bytes, advice: str) -> Format:
    return Format(name, tuple(suffixes.split()), signature, advice=advice)


UNREAD = (
    Format("camera raw", tuple(_RAW_AS_TIFF.split()), recognizes=is_named_raw, advice=_DEVELOP),
    _unread(
        "camera raw",
        ".cr3 .crw .raf .orf .rw2 .rwl .x3f .mrw",
        rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|FUJIFILM|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM",
        _DEVELOP,
    ),
    _unread("Photoshop's PSD", ".psd .psb", rb"8BPS", "save a flattened copy as TIFF"),
    _unread("GIMP's XCF", ".xcf", rb"gimp xcf", "export it as TIFF"),
    _unread("PDF", ".pdf", rb"%PDF-", "take its scans out with Poppler's pdfimages -all"),
    _unread("DjVu", ".djvu .djv", rb"AT&TFORM", "convert it with ddjvu -format=tiff"),
    _unread(
        "a vector drawing",
        ".svg .eps .ps",
        rb"%!PS|\xc5\xd0\xd3\xc6|(\xef\xbb\xbf)?\s*(<[?!].*)?<svg\b",
        "export it at the size that you need, with Inkscape",
    ),
    _unread("DICOM", ".dcm .dicom", rb".{128}DICM", "convert it to OME-TIFF with bfconvert"),
    _unread("OpenEXR", ".exr", rb"v/1\x01", "convert it to a float TIFF with oiiotool"),
    _unread("Radiance HDR", "", rb"#\?(RADIANCE|RGBE)", "convert it to a float TIFF with oiiotool"),
    _unread("JPEG XR", ".jxr .wdp", rb"II\xbc", "convert it to TIFF with JxrDecApp"),
    _unread(
        "Netpbm", ".pbm .pgm .ppm .pnm .pam .pfm", rb"P[1-7fF]\s", "convert it to TIFF with GIMP"
    ),
    _unread(
        "a video",
        ".mp4 .mov .m4v .3gp .avi .mkv .webm .mpg .mpeg .mts .wmv",
        rb"....(ftyp(iso|mp4|qt  |M4V|3g|avc1|XAVC|MSNV|dash)|moov|mdat|wide)|RIFF....AVI "
        rb"|\x1aE\xdf\xa3|\0\0\x01\xba|0&\xb2u",
        "save its frames with ffmpeg -i FILE frames/%06d.png, and give that folder",
    ),
    _unread(
        "a ZIP file",
        ".zip",
        rb"PK\x03\x04",
        "unpack it, or name an image in it as zip://scan.tif::scans.zip",
    ),
    _unread(
        "a packed file",
        ".tar .gz .tgz .bz2 .xz .zst .7z .rar",
        rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar",
        "unpack it first",
    ),
)
