"""What each format cannot hold: what it is refused for, and what it drops with a warning."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from dasksr.core.axes import letter_of
from dasksr.core.gaps import as_marker
from dasksr.core.image import Layout
from dasksr.core.metadata import exif, ome
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.options import Options

PICTURES = ("PNG", "JPEG", "WebP")
TIFFS = ("TIFF", "COG", "OME-TIFF")
STORES = ("Zarr", "OME-Zarr")
JPEG_SEGMENT = 65_500
_MAX_SIDE = {"JPEG": 65_500, "WebP": 16_383, "PNG": 10_000_000}
#: The most raw bytes for plain ImageJ. Compressed strips must lie within 2 GB, and may grow.
_IMAGEJ_BYTES = {"none": 4e9, "deflate": 2e9, "lzw": 1.4e9}
#: Room for a page's tags and palette.
_PAGE_BYTES = 2000
_MAX_PER_INCH = {"JPEG": 65_535, "PNG": 25_000_000}


def obstacles(name: str, layout: Layout, metadata: Metadata, options: Options) -> Iterator[str]:
    """Why the format cannot hold the image, and what can."""

    def cannot(what: str, instead: str = "write .tif or .zarr instead") -> str:
        return f"{name} cannot hold {what}; {instead}"

    colors, is_stack = layout.color_channels, math.prod(layout.frames) > 1
    kind = f"{colors} channels of {layout.color}"
    if metadata.pages and name != "TIFF":
        yield cannot("pages that differ in size or kind", "write .tif instead")
    if metadata.is_georeferenced and name not in (*TIFFS, "Zarr") and not options.strip_metadata:
        yield cannot("georeferencing", "write .tif instead, or drop it with --strip-metadata")
    if 262 in metadata.tiff_color_tags and name not in ("TIFF", "COG"):
        yield cannot("min-is-white measurements or ICC Lab", "write .tif instead")
    if name in PICTURES:
        kinds = [("bands", 1), ("rgb", 3)] + [("cmyk", 4)] * (name == "JPEG")
        if is_stack and not (name == "WebP" and metadata.timing):
            yield cannot(f"a stack of shape {layout.shape}")
        if layout.dtype.name not in ("uint8", "uint16")[: 1 + (name == "PNG")]:
            yield cannot(
                f"{layout.dtype.name} pixels", "write .tif or .zarr, or give --dtype uint8"
            )
        if (layout.color, colors) not in kinds:
            yield cannot(kind)
        if layout.alpha and (name == "JPEG" or layout.alpha == "premultiplied"):
            yield cannot("a mask" if layout.alpha == "mask" else f"{layout.alpha} alpha")
        if max(layout.bounds.shape) > _MAX_SIDE[name]:
            yield cannot(f"more than {_MAX_SIDE[name]:,} pixels a side")
        if metadata.palette and layout.labels and (name != "PNG" or layout.dtype.itemsize > 1):
            yield cannot("this palette", "write .tif instead, or give --no-labels")
    if name == "COG" and is_stack:
        yield cannot(
            f"a stack of shape {layout.shape}", "write .tif, or name a Zarr's --channel-axis"
        )
    if name.startswith("OME"):
        letters = ome.frame_letters(layout, metadata)
        if any(not letter and n > 1 for letter, n in zip(letters, layout.frames, strict=True)):
            yield cannot(f"shape {layout.shape}, which has axes beyond T, C, Z, Y and X")
        if name == "OME-Zarr" and "C" in letters and layout.channels > 1:
            yield cannot("channels that each have several samples", "write .ome.tif instead")
        if layout.color in ("cmyk", "lab"):
            yield cannot(kind)
        if name == "OME-TIFF" and layout.dtype.name not in ome.PIXEL_TYPES:
            yield cannot(f"{layout.dtype.name} pixels")
    if options.compression == "jpeg":
        is_plain = (layout.color, colors) in [("bands", 1), ("rgb", 3)] and not metadata.palette
        has_alpha = layout.alpha and (layout.alpha != "mask" or is_stack or name == "OME-TIFF")
        if layout.dtype.name != "uint8" or not is_plain or has_alpha or layout.nodata is not None:
            yield "JPEG compression needs 8-bit grey or RGB, with no alpha or nodata value"
    is_lossy = name == "JPEG" or options.compression == "jpeg" or options.quality
    if is_lossy and (layout.labels or layout.class_bands):
        yield "lossy compression would make new classes; write .png or .tif, or give --no-labels"


def suits_imagej(name: str, layout: Layout, metadata: Metadata, options: Options) -> bool:
    """Whether a source in ImageJ's format can stay one that plain ImageJ opens."""
    is_plain = name == "TIFF" and not options.pyramid and layout.alpha != "mask"
    size = layout.nbytes + _PAGE_BYTES * math.prod(layout.frames)
    fits = size < _IMAGEJ_BYTES.get(options.compression or "none", 0)
    return bool(metadata.imagej) and is_plain and fits and math.prod(layout.bounds.shape) < 2**31


def _holds_depth(name: str, layout: Layout, metadata: Metadata, options: Options) -> bool:
    """A plain TIFF declares a depth by packing its samples, which must change no value or dtype."""
    if (
        name in PICTURES
    ):  # They stretch a picture to their own depth, which would ruin a measurement.
        return not metadata.bits or not (
            metadata.ome_xml or metadata.geo_tags or layout.nodata is not None
        )
    if not metadata.bits or name not in ("TIFF", "COG") or (name == "TIFF" and metadata.ome_xml):
        return True
    marker = as_marker(layout.nodata, layout.dtype)
    fits = marker is None or int(marker) < 2**metadata.bits
    keeps_dtype = (metadata.bits + 7) // 8 == layout.dtype.itemsize <= 2
    can_pack = options.compression != "jpeg" and not suits_imagej(name, layout, metadata, options)
    return fits and keeps_dtype and can_pack


def held_by(
    name: str, layout: Layout, metadata: Metadata, options: Options
) -> tuple[Metadata, tuple[str, ...]]:
    """The metadata that the format can hold, and the rest in words."""
    fits = not metadata.resolution or _holds_resolution(name, metadata.resolution)
    words = _other_losses(name, layout, metadata, fits)
    if not fits:
        metadata = replace(metadata, resolution=None)
    if not _holds_depth(name, layout, metadata, options):
        words.append(f"the declared depth of {metadata.bits} bits")
        metadata = replace(metadata, bits=None)
    lost = {
        field: what
        for field, (what, formats) in _holders(name, layout, metadata).items()
        if getattr(metadata, field) and name not in formats
    }
    blank = Metadata()
    kept = replace(metadata, **{field: getattr(blank, field) for field in lost})
    unread = dict.fromkeys(metadata.unread)  # Two readers may note the same.
    return kept, (*lost.values(), *words, *unread)


def _holds_resolution(name: str, resolution: Resolution) -> bool:
    values = (name in _MAX_PER_INCH and resolution.per_inch) or resolution[:2]
    return max(values) <= _MAX_PER_INCH.get(name, 2**31)


def _holders(
    name: str, layout: Layout, metadata: Metadata
) -> dict[str, tuple[str, Collection[str]]]:
    """For each field that is kept whole or not at all: what it is, and the formats that keep it."""
    files, size = (*PICTURES, *TIFFS), layout.bounds.shape

    def in_jpeg(length: int) -> tuple[str, ...]:
        return tuple(n for n in files if n != "JPEG" or length <= JPEG_SEGMENT)

    exif_size = len(exif.block(metadata, size, True)) if metadata.exif and name == "JPEG" else 0
    text = metadata.text
    is_comment = {*text} == {"Comment"} and len(text["Comment"]) < JPEG_SEGMENT // 4
    turns_to_rgb = name == "WebP" and (metadata.icc_profile or b"")[16:20] == b"GRAY"
    # OME regroups channels, so the tag that gives their kinds would be wrong there.
    tiffs = ("TIFF", "COG") if 338 in metadata.tiff_color_tags else TIFFS
    return {
        "geo_tags": ("georeferencing and band metadata", (*TIFFS, "Zarr")),
        "icc_profile": ("the ICC profile", () if turns_to_rgb else files),
        "palette": ("the palette", ("PNG", *TIFFS) if layout.dtype.itemsize == 1 else TIFFS),
        "png_color_chunks": ("PNG's gamma and primaries", ("PNG",)),
        "tiff_color_tags": ("TIFF's primaries, inks or kinds of channels", tiffs),
        "timing": ("the animation's timing", ("WebP",)),
        "exif": ("EXIF fields and descriptive tags", in_jpeg(exif_size)),
        "page_tags": ("the tags of pages after the first", ("TIFF",)),
        "xmp": ("XMP", in_jpeg(len(metadata.xmp))),
        "photoshop": (
            "IPTC and Photoshop's fields",
            {*in_jpeg(len(exif.pack_resources(metadata.photoshop)))} - {"WebP"},
        ),
        "text": ("comments and text chunks", ("PNG", "JPEG") if is_comment else ("PNG",)),
        "ome_xml": ("the rest of the OME-XML", ("OME-TIFF", "TIFF")),
        "imagej": ("ImageJ's display settings", ("TIFF",)),
        "zarr_attributes": ("Zarr attributes", STORES),
        "label_images": ("the label images", ("OME-Zarr",)),
    }


def _other_losses(name: str, layout: Layout, metadata: Metadata, fits: bool) -> list[str]:
    """What writers leave out by themselves. ``fits`` is said of the resolution."""
    resolution, is_ome = metadata.resolution, name.startswith("OME")
    is_described = is_ome or (name == "TIFF" and (metadata.ome_xml or metadata.imagej))
    is_named = layout.color != "rgb" and any(map(any, metadata.channels))
    is_measured = any(axis.unit for axis in metadata.grid.values())
    is_planar = layout.channel_axis in (None, len(layout.shape) - 3, len(layout.shape) - 1)
    frame_names = layout.frame_names(metadata.axes)
    others = {
        "the resolution": resolution and (name == "Zarr" or not fits),
        "the orientation": metadata.orientation != 1 and name in STORES,
        "the nodata value": layout.nodata is not None and name in PICTURES,
        "channel names and colours": is_named and not is_described,
        "the physical size": is_measured and not is_described and not resolution,
        "the spacing of planes": {"T", "Z"} & {*metadata.grid} and not is_described,
        "the names of axes other than T, C and Z": is_ome and any(map(_is_foreign, frame_names)),
        "the order of the axes": name == "TIFF" and not is_planar,
    }
    return [what for what, is_lost in others.items() if is_lost]


def _is_foreign(axis: str) -> bool:
    """Whether OME has no such axis. A single letter, as TIFF files have, says little."""
    return len(axis) > 1 and not letter_of(axis, "TCZ")
