"""Deciding what an output will be: its format, options and metadata. No file is touched."""

import math
from dataclasses import dataclass, replace

from dasksr.core.destination import Draft
from dasksr.core.errors import InputError, check_choice
from dasksr.core.image import Layout
from dasksr.core.location import Location
from dasksr.core.metadata import ngff, ome
from dasksr.core.metadata.record import Metadata, resolution_of
from dasksr.core.options import Options
from dasksr.formats import pyramid
from dasksr.formats.limits import PICTURES, STORES, TIFFS, held_by, obstacles, suits_imagej
from dasksr.formats.writer import Writer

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
#: The first is the default.
_COMPRESSIONS = dict.fromkeys(TIFFS, ("deflate", "zstd", "lzw", "jpeg", "none"))
_COMPRESSIONS |= dict.fromkeys(STORES, ("zstd", "lz4", "none"))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Output:
    location: Location
    format_name: str
    layout: Layout
    #: Without what the format cannot hold.
    metadata: Metadata
    #: With the format's defaults filled in.
    options: Options
    #: What the source has and the output lacks, in words.
    dropped: tuple[str, ...]

    @classmethod
    def plan(
        cls, location: Location, layout: Layout, metadata: Metadata, options: Options
    ) -> "Output":
        name = _choose_format(location, layout, metadata, options)
        if suits_imagej(name, layout, metadata, options):  # It does not compress its own files.
            options = replace(options, compression=options.compression or "none")
        options = _with_defaults(location, name, options)
        if problem := next(obstacles(name, layout, metadata, options), None):
            raise InputError(f"{location}: {problem}")
        if options.strip_metadata:
            metadata = _stripped(metadata)
        # ImageJ's resolution has its unit in the description, which only a plain TIFF keeps.
        stated = metadata.resolution
        if name not in STORES and not (stated and (stated.per_inch or name == "TIFF")):
            metadata = replace(metadata, resolution=resolution_of(metadata.grid) or stated)
        held, dropped = held_by(name, layout, metadata, options)
        return cls(location, name, layout, held, options, dropped)

    @property
    def is_store(self) -> bool:
        return self.format_name in STORES

    @property
    def is_for_imagej(self) -> bool:
        return suits_imagej(self.format_name, self.layout, self.metadata, self.options)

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
        if self.format_name in PICTURES or self.is_for_imagej:
            return self.layout.nbytes
        return self.layout.nbytes // 12 if self.levels > 1 else 0

    def open(self, draft: Draft) -> Writer:
        """On a new draft, or on one that an earlier writer left."""
        if self.format_name in PICTURES:
            from dasksr.formats.picture.writer import PictureWriter

            return PictureWriter(self, draft)
        if self.is_store:
            from dasksr.formats.zarr.writer import ZarrWriter

            return ZarrWriter(self, draft)
        if self.is_for_imagej:
            from dasksr.formats.tiff.imagej import ImageJWriter

            return ImageJWriter(self, draft)
        from dasksr.formats.tiff.writer import TiffWriter

        return TiffWriter(self, draft)


def _stripped(metadata: Metadata) -> Metadata:
    """A label image is stripped when it is written, as an output of its own."""
    xml, own = ome.stripped(metadata.ome_xml), ngff.stripped(metadata.ngff)
    return replace(metadata.stripped(), ome_xml=xml, ngff=own)


def format_of(location: Location) -> str:
    for suffix, name in SUFFIXES.items():
        if location.name.lower().endswith(suffix):
            return name
    endings = ".png, .jpg, .webp, .tif, .cog.tif, .ome.tif, .zarr or .ome.zarr"
    raise InputError(f"{location}: the name must end in {endings}")


def _choose_format(location: Location, layout: Layout, metadata: Metadata, options: Options) -> str:
    name = format_of(location)
    if options.cog and name not in ("TIFF", "COG"):
        raise InputError(f"{location}: a COG's name must end in .tif or .cog.tif")
    if name == "Zarr" and (metadata.ngff or options.ome_version or options.pyramid):
        return "OME-Zarr"
    return "COG" if options.cog else name


def _with_defaults(location: Location, name: str, options: Options) -> Options:
    is_lossy = name in ("JPEG", "WebP") or options.compression == "jpeg"
    misplaced = {
        "compression": options.compression and name in PICTURES,
        "quality": options.quality and not is_lossy,
        "pyramid": options.pyramid and name in PICTURES,
        "ome_version": options.ome_version and name != "OME-Zarr",
        "shard": options.shard and (name not in STORES or options.ome_version == "0.4"),
    }
    for option, is_misplaced in misplaced.items():
        if is_misplaced:
            kind = f"{name} {options.ome_version}" if option == "shard" and name in STORES else name
            hint = " without --compression jpeg" if option == "quality" and name in TIFFS else ""
            raise InputError(f"{location}: {option} does not apply to {kind}{hint}")
    if name in PICTURES:
        return options
    compression = options.compression or _COMPRESSIONS[name][0]
    check_choice(f"{location}: compression", compression, _COMPRESSIONS[name])
    by_default = name in ("COG", "OME-TIFF", "OME-Zarr")
    has_pyramid = by_default if options.pyramid is None else options.pyramid
    return replace(options, compression=compression, pyramid=has_pyramid)
