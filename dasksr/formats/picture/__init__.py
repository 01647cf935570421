"""PNG, JPEG, WebP and HEIC."""

from dataclasses import replace
from typing import IO

from dasksr.core.metadata import exif
from dasksr.formats.output import Output
from dasksr.formats.picture import jpeg_segments, png_chunks
from dasksr.formats.record import Format, Limits, Seal, extra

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
    """Each kind of metadata has one segment."""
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


def _webp_ending(record: bytes) -> bytes:
    return b"dsCK" + len(record).to_bytes(4, "little") + record


def _state_webp_length(file: IO[bytes], length: int) -> None:
    file.seek(4)
    file.write((length - 8).to_bytes(4, "little"))


_LIMITS = Limits(dtypes=("uint8",), alphas=("straight", "mask"))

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
        copies=True,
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
        copies=True,
    ),
    fit=_fit_jpeg,
    seal=Seal(jpeg_segments.ending_with, replaces=2),
    other_suffixes=(".jpe", ".jfif"),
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
