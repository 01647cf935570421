"""TIFF, and the formats that are built on it."""

import math
from dataclasses import replace

from dasksr.core.errors import InputError
from dasksr.core.gaps import as_marker
from dasksr.core.image import Layout
from dasksr.core.location import Location
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.formats.ome_axes import fit_axes
from dasksr.formats.output import Output
from dasksr.formats.record import ALPHAS, COLORS, Format, Limits
from dasksr.formats.unread import is_named_raw

#: The most raw bytes for plain ImageJ. Compressed strips must lie within 2 GB, and may grow.
_IMAGEJ_BYTES = {"none": 4e9, "deflate": 2e9, "lzw": 1.4e9}
#: Room for a page's tags and palette.
_PAGE_BYTES = 2000
_KEPT = {"icc_profile", "resolution", "orientation", "exif", "xmp", "photoshop", "palette"}
_KEPT |= {"geo_tags", "tiff_color_tags", "nodata"}
_OPTIONS = {"compression": "deflate", "quality": None, "pyramid": True}


def _is_no_raw(location: Location) -> bool:
    return not is_named_raw(location)


def _variant(layout: Layout, metadata: Metadata, options: Options) -> Format | None:
    """A source in ImageJ's format stays one that plain ImageJ opens, if it can."""
    if options.cog:
        return COG
    size = layout.nbytes + _PAGE_BYTES * math.prod(layout.frames)
    fits = size < _IMAGEJ_BYTES.get(options.compression or "none", 0)
    is_plain = not options.pyramid and layout.alpha != "mask"
    is_small = fits and math.prod(layout.bounds.shape) < 2**31
    return _IMAGEJ if metadata.imagej and is_plain and is_small else None


def _fit_compression(output: Output) -> Output:
    layout, options = output.layout, output.options
    if options.compression != "jpeg":
        if options.quality:
            problem = f"quality does not apply to {output.format.name} without --compression jpeg"
            raise InputError(f"{output.location}: {problem}")
        return output
    is_plain = (layout.color, layout.color_channels) in [("bands", 1), ("rgb", 3)]
    is_marked = layout.alpha and not output.has_mask_band
    if layout.dtype.name != "uint8" or not is_plain or output.metadata.palette or is_marked:
        problem = "JPEG compression needs 8-bit grey or RGB, with no alpha"
        raise InputError(f"{output.location}: {problem}")
    if layout.nodata is not None:  # JPEG would blur it, so the gaps become a mask band.
        if output.is_stack or "mask_band" not in output.format.limits.keeps:
            raise output.cannot_hold(
                "a nodata value in these JPEG tiles", "give --compression zstd"
            )
        output = output.dropping("the nodata value, whose gaps are now a mask band")
    return replace(output, options=replace(options, quality=options.quality or 90))


def _can_pack(output: Output) -> bool:
    """A plain TIFF declares a depth by packing its samples, which must change no value or dtype."""
    layout, bits = output.layout, output.metadata.bits or 0
    marker = as_marker(layout.nodata, layout.dtype)
    keeps_dtype = (bits + 7) // 8 == layout.dtype.itemsize <= 2
    is_packed = output.options.compression != "jpeg" and output.format is not _IMAGEJ
    return keeps_dtype and is_packed and (marker is None or int(marker) < 2**bits)


def _fit_plain(output: Output) -> Output:
    layout, metadata = output.layout, output.metadata
    if layout.channel_axis not in (None, len(layout.shape) - 3, len(layout.shape) - 1):
        output = output.dropping("the order of the axes")
    is_described = metadata.ome_xml or metadata.imagej
    return _fit_compression(output).keeping(
        bits=metadata.ome_xml or _can_pack(output), channels=is_described, grid=is_described
    )


def _fit_cog(output: Output) -> Output:
    if output.is_stack:
        instead = "write .tif, or name a Zarr's --channel-axis"
        raise output.cannot_hold(f"a stack of shape {output.layout.shape}", instead)
    return _fit_compression(output).keeping(bits=_can_pack(output))


def _fit_ome(output: Output) -> Output:
    # OME regroups channels, so the tag that gives their kinds would be wrong there.
    has_kinds = 338 in output.metadata.tiff_color_tags
    return _fit_compression(fit_axes(output)).keeping(tiff_color_tags=not has_kinds)


_READER, _WRITER = "dasksr.formats.tiff.reader:read", "dasksr.formats.tiff.writer:TiffWriter"
_LIMITS = Limits(
    colors=COLORS,
    alphas=ALPHAS,
    stacks=True,
    keeps=(*_KEPT, "photometric", "mask_band"),
    options=_OPTIONS | {"cog": False},
    compressions=("deflate", "zstd", "lzw", "jpeg", "none"),
    spools=False,
)

TIFF = Format(
    "TIFF",
    (".tif", ".tiff"),
    rb"II[*+]\0(?!....CR\x02)|MM\0[*+]",  # Canon's raw files start as TIFF does.
    recognizes=_is_no_raw,
    reader=_READER,
    reader_options=("series",),
    reads_side_cars=True,
    writer=_WRITER,
    limits=replace(
        _LIMITS,
        keeps=(*_LIMITS.keeps, "pages", "page_tags", "ome_xml", "imagej"),
        options={**_LIMITS.options, "pyramid": False},
    ),
    fit=_fit_plain,
    variant=_variant,
    other_suffixes=(".btf", ".tf8"),
)
#: ImageJ does not compress its own files.
_IMAGEJ = replace(
    TIFF,
    writer="dasksr.formats.tiff.imagej:ImageJWriter",
    limits=replace(
        TIFF.limits, options={**TIFF.limits.options, "compression": "none"}, spools=True
    ),
)
# These have no signature of their own. They are read as TIFF.
COG = Format(
    "COG",
    (".cog.tif", ".cog.tiff"),
    reader=_READER,
    writer=_WRITER,
    limits=replace(_LIMITS, copies=True),
    fit=_fit_cog,
)
OME_TIFF = Format(
    "OME-TIFF",
    (".ome.tif", ".ome.tiff"),
    reader=_READER,
    writer=_WRITER,
    limits=replace(
        _LIMITS,
        dtypes=tuple(ome.PIXEL_TYPES),
        colors=("bands", "rgb"),
        keeps=(*_KEPT, "ome_xml", "bits", "channels", "grid"),
        options=_OPTIONS,
    ),
    fit=_fit_ome,
    comes_in_sets=True,
)
SVS = Format("SVS", (".svs",), reader=_READER, becomes=".ome.tif")
