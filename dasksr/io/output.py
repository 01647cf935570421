"""Deciding what an output will be, and refusing what its format cannot hold. No file is touched."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dasksr.destination import Draft
from dasksr.errors import DasksrError, check_choice
from dasksr.io import exif, ome, pyramid
from dasksr.io.image import Layout
from dasksr.io.metadata import Metadata, resolution_of
from dasksr.io.options import OutputOptions
from dasksr.io.writer import Writer
from dasksr.location import Location

#: Each comes before those that it ends in.
SUFFIXES = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WebP",
    ".cog.tif": "COG",
    ".cog.tiff": "COG",
    ".ome.tif": "OME-TIFF",
    ".ome.tiff": "OME-TIFF",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".ome.zarr": "OME-Zarr",
    ".zarr": "Zarr",
}
_PICTURES, _TIFFS, _STORES = (
    ("PNG", "JPEG", "WebP"),
    ("TIFF", "COG", "OME-TIFF"),
    ("Zarr", "OME-Zarr"),
)
#: The first is the default.
_COMPRESSIONS = dict.fromkeys(_TIFFS, ("deflate", "zstd", "lzw", "jpeg", "none"))
_COMPRESSIONS |= dict.fromkeys(_STORES, ("zstd", "lz4", "none"))  # type: ignore[arg-type]
_MAX_SIDE = {"JPEG": 65_500, "WebP": 16_383, "PNG": 10_000_000}
_MAX_RESOLUTION = {"JPEG": 65_535, "PNG": 25_000_000}
JPEG_SEGMENT = 65_500


@dataclass(frozen=True)
class Output:
    location: Location
    format_name: str
    layout: Layout
    #: Without what the format cannot hold.
    metadata: Metadata
    #: With the format's defaults filled in.
    options: OutputOptions
    #: What the source has and the output lacks, in words.
    dropped: tuple[str, ...]

    @classmethod
    def plan(
        cls, location: Location, layout: Layout, metadata: Metadata, options: OutputOptions
    ) -> "Output":
        name = _choose_format(location, layout, metadata, options)
        options = _with_defaults(location, name, options)
        if problem := next(_obstacles(name, layout, metadata, options), None):
            raise DasksrError(f"{location}: {problem}")
        if options.strip_metadata:
            metadata = replace(metadata.stripped(), ome_xml=ome.stripped(metadata.ome_xml))
        # ImageJ's resolution has its unit in the description, which only a plain TIFF keeps.
        stated = metadata.resolution
        if name not in _STORES and not (stated and (stated.per_inch or name == "TIFF")):
            metadata = replace(metadata, resolution=resolution_of(metadata.grid) or stated)
        held, dropped = _held_by(name, layout, metadata)
        return cls(location, name, layout, held, options, dropped)

    @property
    def is_store(self) -> bool:
        return self.format_name in _STORES

    @property
    def levels(self) -> int:
        return pyramid.count_levels(self.layout) if self.options.pyramid else 1

    @property
    def has_mask_band(self) -> bool:
        """Where it has not, a source's mask becomes alpha."""
        is_single = math.prod(self.layout.frames) == 1
        return self.layout.alpha == "mask" and self.format_name in ("TIFF", "COG") and is_single

    @property
    def shape(self) -> tuple[int, ...]:
        """Without a mask band."""
        shape, axis = list(self.layout.shape), self.layout.channel_axis
        if self.has_mask_band and axis is not None:
            shape[axis : axis + 1] = [shape[axis] - 1] if shape[axis] > 2 else []
        return tuple(shape)

    @property
    def scratch_bytes(self) -> int:
        """The raw pixels that are kept beside the draft. A COG also keeps a copy of its tiles."""
        if self.format_name in _PICTURES:
            return self.layout.nbytes
        return self.layout.nbytes // 12 if self.levels > 1 else 0

    def open(self, draft: Draft) -> Writer:
        """On a new draft, or on one that an earlier writer left."""
        if self.format_name in _PICTURES:
            from dasksr.io.picture.writer import PictureWriter

            return PictureWriter(self, draft)
        if self.is_store:
            from dasksr.io.zarr.writer import ZarrWriter

            return ZarrWriter(self, draft)
        from dasksr.io.tiff.writer import TiffWriter

        return TiffWriter(self, draft)


def format_of(location: Location) -> str:
    for suffix, name in SUFFIXES.items():
        if location.name.lower().endswith(suffix):
            return name
    endings = ".png, .jpg, .webp, .tif, .cog.tif, .ome.tif, .zarr or .ome.zarr"
    raise DasksrError(f"{location}: the name must end in {endings}")


def _choose_format(
    location: Location, layout: Layout, metadata: Metadata, options: OutputOptions
) -> str:
    name = format_of(location)
    if options.cog and name not in ("TIFF", "COG"):
        raise DasksrError(f"{location}: a COG's name must end in .tif or .cog.tif")
    if name == "Zarr" and (metadata.ngff or options.ome_version or options.pyramid):
        return "OME-Zarr"
    return "COG" if options.cog else name


def _with_defaults(location: Location, name: str, options: OutputOptions) -> OutputOptions:
    is_lossy = name in ("JPEG", "WebP") or options.compression == "jpeg"
    misplaced = {
        "compression": options.compression and name in _PICTURES,
        "quality": options.quality and not is_lossy,
        "pyramid": options.pyramid and name in _PICTURES,
        "ome_version": options.ome_version and name != "OME-Zarr",
        "shard": options.shard and (name not in _STORES or options.ome_version == "0.4"),
    }
    for option, is_misplaced in misplaced.items():
        if is_misplaced:
            kind = (
                f"{name} {options.ome_version}" if option == "shard" and name in _STORES else name
            )
            hint = " without --compression jpeg" if option == "quality" and name in _TIFFS else ""
            raise DasksrError(f"{location}: {option} does not apply to {kind}{hint}")
    if name in _PICTURES:
        return options
    compression = options.compression or _COMPRESSIONS[name][0]
    check_choice(f"{location}: compression", compression, _COMPRESSIONS[name])
    by_default = name in ("COG", "OME-TIFF", "OME-Zarr")
    has_pyramid = by_default if options.pyramid is None else options.pyramid
    return replace(options, compression=compression, pyramid=has_pyramid)


def _obstacles(
    name: str, layout: Layout, metadata: Metadata, options: OutputOptions
) -> Iterator[str]:
    """Why the format cannot hold the image, and what can."""

    def cannot(what: str, instead: str = "write .tif or .zarr instead") -> str:
        return f"{name} cannot hold {what}; {instead}"

    colors, is_stack = layout.color_channels, math.prod(layout.frames) > 1
    kind = f"{colors} channels of {layout.color}"
    if metadata.pages and name != "TIFF":
        yield cannot("pages that differ in size or kind", "write .tif instead")
    if metadata.is_georeferenced and name not in (*_TIFFS, "Zarr") and not options.strip_metadata:
        yield cannot("georeferencing", "write .tif instead, or drop it with --strip-metadata")
    if 262 in metadata.tiff_color_tags and name not in ("TIFF", "COG"):
        yield cannot("min-is-white measurements or ICC Lab", "write .tif instead")
    if name in _PICTURES:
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
    if layout.labels and (name == "JPEG" or options.compression == "jpeg" or options.quality):
        yield "lossy compression would make new classes; write .png or .tif instead"


def _is_foreign(axis: str) -> bool:
    """Whether OME has no such axis. A single letter, as TIFF files have, says little."""
    return len(axis) > 1 and not ome.letter_of(axis)


def _held_by(name: str, layout: Layout, metadata: Metadata) -> tuple[Metadata, tuple[str, ...]]:
    """The metadata that the format can hold, and the rest in words."""
    files, size = (*_PICTURES, *_TIFFS), layout.bounds.shape
    resolution = metadata.resolution
    values = resolution and ((name in _MAX_RESOLUTION and resolution.per_inch) or resolution[:2])
    fits = not values or max(values) <= _MAX_RESOLUTION.get(name, 2**31)
    if not fits:
        metadata = replace(metadata, resolution=None)

    def in_jpeg(length: int) -> tuple[str, ...]:
        return tuple(n for n in files if n != "JPEG" or length <= JPEG_SEGMENT)

    exif_size = len(exif.block(metadata, size, True)) if metadata.exif and name == "JPEG" else 0
    resources = in_jpeg(len(exif.pack_resources(metadata.photoshop)))
    is_comment = {*metadata.text} == {"Comment"} and len(
        metadata.text["Comment"]
    ) < JPEG_SEGMENT // 4
    is_ome = name.startswith("OME")
    turns_to_rgb = name == "WebP" and (metadata.icc_profile or b"")[16:20] == b"GRAY"
    tiffs = _TIFFS[:2] if 338 in metadata.tiff_color_tags else _TIFFS  # OME regroups channels.
    holders = {
        "geo_tags": ("georeferencing and band metadata", (*_TIFFS, "Zarr")),
        "icc_profile": ("the ICC profile", () if turns_to_rgb else files),
        "palette": ("the palette", ("PNG", *_TIFFS) if layout.dtype.itemsize == 1 else _TIFFS),
        "png_color_chunks": ("PNG's gamma and primaries", ("PNG",)),
        "tiff_color_tags": ("TIFF's primaries, inks or kinds of channels", tiffs),
        "timing": ("the animation's timing", ("WebP",)),
        "exif": ("EXIF fields and descriptive tags", in_jpeg(exif_size)),
        "page_tags": ("the tags of pages after the first", ("TIFF",)),
        "xmp": ("XMP", in_jpeg(len(metadata.xmp))),
        "photoshop": ("IPTC and Photoshop's fields", {*resources} - {"WebP"}),
        "text": ("comments and text chunks", ("PNG", "JPEG")[: 1 + is_comment]),
        "ome_xml": ("the rest of the OME-XML", ("OME-TIFF", "TIFF")),
        "imagej": ("ImageJ's display settings", ("TIFF",)),
        "zarr_attributes": ("Zarr attributes", _STORES),
        "label_images": ("the label images", ("OME-Zarr",)),
    }
    lost = {
        field: what
        for field, (what, formats) in holders.items()
        if getattr(metadata, field) and name not in formats
    }
    is_described = is_ome or (name == "TIFF" and (metadata.ome_xml or metadata.imagej))
    is_named = layout.color != "rgb" and any(map(any, metadata.channels))
    is_measured = any(axis.unit for axis in metadata.grid.values())
    is_planar = layout.channel_axis in (None, len(layout.shape) - 3, len(layout.shape) - 1)
    frame_names = layout.frame_names(metadata.axes)
    others = {
        "the resolution": not fits or (resolution and name == "Zarr"),
        "the orientation": metadata.orientation != 1 and name in _STORES,
        "the nodata value": layout.nodata is not None and name in _PICTURES,
        "channel names and colours": is_named and not is_described,
        "the physical size": is_measured and not is_described and not resolution,
        "the spacing of planes": {"T", "Z"} & {*metadata.grid} and not is_described,
        "the names of axes other than T, C and Z": is_ome and any(map(_is_foreign, frame_names)),
        "the order of the axes": name == "TIFF" and not is_planar,
    }
    words = [*lost.values(), *(what for what, is_lost in others.items() if is_lost)]
    blank = Metadata()
    kept = replace(metadata, **{field: getattr(blank, field) for field in lost})
    return kept, (*words, *dict.fromkeys(metadata.unread))  # Two readers may note the same.
