"""The formats of photographs and scans."""

from dataclasses import replace
from typing import IO

from dasksr.core.metadata import exif, geo
from dasksr.formats.output import Output
from dasksr.formats.picture import boxes, jpeg_segments, png_chunks
from dasksr.formats.record import ALPHAS, Format, Limits, Seal, extra

#: What all of them keep.
_KEPT = ("icc_profile", "resolution", "orientation", "exif", "xmp")


def fit_picture(output: Output) -> Output:
    """For formats whose palette has 8 bits at most, and which stretch values to their own depth."""
    layout, metadata = output.layout, output.metadata
    holds_palette = "palette" in output.format.limits.keeps and layout.dtype.itemsize == 1
    if metadata.palette and layout.labels and not holds_palette:
        raise output.cannot_hold("this palette", "write .tif instead, or give --no-labels")
    is_measured = metadata.ome_xml or metadata.geo_tags or layout.nodata is not None
    return output.keeping(palette=holds_palette, bits=not is_measured)


def _fit_jpeg(output: Output) -> Output:
    """Each kind of metadata must fit in one JPEG segment, or it is dropped."""
    metadata, most = output.metadata, exif.JPEG_SEGMENT
    block = exif.block(metadata, output.layout.bounds.shape, True) if metadata.exif else b""
    return fit_picture(output).keeping(
        exif=len(block) <= most,
        xmp=len(metadata.xmp) <= most,
        photoshop=len(exif.pack_resources(metadata.photoshop)) <= most,
        text={*metadata.text} == {"Comment"} and len(metadata.text["Comment"]) < most // 4,
    )


def _fit_webp(output: Output) -> Output:
    """Grey becomes RGB, which a grey profile would not suit."""
    is_grey = (output.metadata.icc_profile or b"")[16:20] == b"GRAY"
    return fit_picture(output).keeping(icc_profile=not is_grey)


def _fit_avif(output: Output) -> Output:
    """It has 12 bits at most, and of PNG's colour chunks only the code points."""
    output, layout, metadata = fit_picture(output), output.layout, output.metadata
    if layout.dtype.itemsize > 1:
        if layout.labels or layout.class_bands or "bits" not in output.format.limits.keeps:
            raise output.cannot_hold("classes or measurements of 16 bits", "write .png or .tif")
        if (metadata.bits or 16) > 12:
            output = output.dropping("the bits beyond AVIF's 12")
    chunks = metadata.png_color_chunks
    return output.keeping(png_color_chunks=chunks[4:8] == b"cICP" and len(chunks) == 16)


def packed_bits(output: Output) -> int | None:
    """The depth that a JPEG 2000 can declare. Alpha and nodata values may need the whole dtype."""
    layout, bits = output.layout, output.metadata.bits or 0
    is_plain = not layout.alpha and layout.nodata is None and layout.dtype.kind == "u"
    return bits if is_plain and bits > 8 else None


def _fit_jpeg_2000(output: Output) -> Output:
    """GeoJP2 places the pixels, and says nothing of the bands."""
    metadata = output.metadata
    output = fit_picture(output).keeping(geo_tags=metadata.is_georeferenced)
    if metadata.is_georeferenced and geo.GDAL_METADATA in metadata.geo_tags:
        output = output.dropping("GDAL's items, such as the bands' names, scales and units")
    return output.keeping(bits=True) if packed_bits(output) else output


def _webp_ending(record: bytes) -> bytes:
    return b"dsCK" + len(record).to_bytes(4, "little") + record


def _state_webp_length(file: IO[bytes], length: int) -> None:
    file.seek(4)
    file.write((length - 8).to_bytes(4, "little"))


_LIMITS = Limits(dtypes=("uint8",), alphas=ALPHAS)

PNG = Format(
    "PNG",
    (".png",),
    rb"\x89PNG",
    reader="dasksr.formats.picture.reader:read_png",
    reads_side_cars=True,
    writer="dasksr.formats.picture.writer:PngWriter",
    limits=replace(
        _LIMITS,
        dtypes=("uint8", "uint16"),
        max_side=10_000_000,
        max_per_inch=25_000_000,
        keeps=(*_KEPT, "palette", "png_color_chunks", "photoshop", "text"),
        spools=False,
    ),
    fit=fit_picture,
    seal=Seal(png_chunks.ending_with, replaces=12),
)
JPEG = Format(
    "JPEG",
    (".jpg", ".jpeg"),
    rb"\xff\xd8\xff",
    reader="dasksr.formats.picture.reader:read_jpeg",
    reads_side_cars=True,
    writer="dasksr.formats.picture.writer:JpegWriter",
    limits=Limits(
        dtypes=("uint8",),
        colors=("grey", "rgb", "cmyk"),
        max_side=65_500,
        max_per_inch=65_535,
        keeps=_KEPT,
        options={"quality": 95},
        spools=False,
    ),
    fit=_fit_jpeg,
    seal=Seal(jpeg_segments.ending_with, replaces=2),
    other_suffixes=(".jpe", ".jfif", ".mpo"),
    becomes=".jpg",
)
WEBP = Format(
    "WebP",
    (".webp",),
    rb"RIFF....WEBP",
    reader="dasksr.formats.picture.reader:read_webp",
    reads_side_cars=True,
    writer="dasksr.formats.picture.writer:WebpWriter",
    limits=replace(_LIMITS, max_side=16_383, keeps=(*_KEPT, "timing"), options={"quality": None}),
    fit=_fit_webp,
    seal=Seal(_webp_ending, state_length=_state_webp_length),
)
HEIC = Format(
    "HEIC",
    (".heic", ".heif", ".hif"),
    rb"\0...ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    reader="dasksr.formats.picture.heif:HeifImage",
    needs="pillow_heif",
    install=extra("heic"),
)
AVIF = Format(
    "AVIF",
    (".avif",),
    rb"\0...ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])",
    reader="dasksr.formats.picture.avif:AvifImage",
    writer="dasksr.formats.picture.avif:AvifWriter",
    limits=replace(
        _LIMITS, dtypes=("uint8", "uint16"), max_side=16_384, keeps=_KEPT, options={"quality": None}
    ),
    fit=_fit_avif,
    seal=boxes.SEAL,
)
JPEG_XL = Format(
    "JPEG XL",
    (".jxl",),
    rb"\xff\x0a|\0\0\0\x0cJXL ",
    reader="dasksr.formats.picture.jpeg_xl:JpegXlImage",
    writer="dasksr.formats.picture.jpeg_xl:JpegXlWriter",
    limits=replace(
        _LIMITS, dtypes=("uint8", "uint16", "float32"), keeps=_KEPT, options={"quality": None}
    ),
    fit=fit_picture,
    seal=boxes.SEAL,
)
JPEG_2000 = Format(
    "JPEG 2000",
    (".jp2",),
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    reader="dasksr.formats.picture.jpeg_2000:read",
    reads_side_cars=True,
    writer="dasksr.formats.picture.jpeg_2000:Jpeg2000Writer",
    limits=Limits(
        dtypes=("uint8", "uint16", "int16"),
        colors=("bands", "rgb"),
        alphas=ALPHAS,
        max_side=255 * 1024,  # It has at most 65,535 tiles.
        keeps=("icc_profile", "resolution", "exif", "xmp", "geo_tags"),
        options={"quality": None},
        copies=True,
    ),
    fit=_fit_jpeg_2000,
    seal=boxes.SEAL,
    other_suffixes=(".j2k", ".jpf", ".jpx"),
    stays=False,
)
BMP = Format(
    "BMP",
    (".bmp",),
    rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    reader="dasksr.formats.picture.bmp:read",
    reads_side_cars=True,
)
GIF = Format(
    "GIF",
    (".gif",),
    rb"GIF8[79]a",
    reader="dasksr.formats.picture.reader:read_gif",
    reads_side_cars=True,
)
