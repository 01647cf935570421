"""The metadata that an output lacks, and how that is put to the user."""

from collections.abc import Collection
from dataclasses import replace

from dasksr.core.image import Layout
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.formats.record import Limits

#: The fields that are kept whole or not at all.
_FIELDS = {
    "geo_tags": "georeferencing and band metadata",
    "icc_profile": "the ICC profile",
    "palette": "the palette",
    "png_color_chunks": "PNG's gamma and primaries",
    "tiff_color_tags": "TIFF's primaries, inks or kinds of channels",
    "timing": "the animation's timing",
    "exif": "EXIF fields and descriptive tags",
    "page_tags": "the tags of pages after the first",
    "xmp": "XMP",
    "photoshop": "IPTC and Photoshop's fields",
    "text": "comments and text chunks",
    "ome_xml": "the rest of the OME-XML",
    "imagej": "ImageJ's display settings",
    "fits": "the FITS header, with any sky coordinates",
    "mrc": "the rest of the MRC header",
    "zarr_attributes": "Zarr attributes",
    "label_images": "the label images",
    "bits": "the declared depth of {0.bits} bits",
}


def held_by(limits: Limits, layout: Layout, metadata: Metadata) -> tuple[Metadata, list[str]]:
    """The metadata that a format can hold, and the rest in words."""
    lost = [name for name in _FIELDS if getattr(metadata, name) and name not in limits.keeps]
    words = [_FIELDS[name].format(metadata) for name in lost]
    if metadata.netcdf and metadata.netcdf.beyond_tags and "netcdf" not in limits.keeps:
        words.append(metadata.netcdf.beyond_tags)
    if metadata.resolution and not _holds_resolution(limits, metadata.resolution):
        lost.append("resolution")
        words.append("the resolution")
    kept = replace(metadata, **{name: getattr(Metadata(), name) for name in lost})
    return kept, words + _left_out(limits.keeps, layout, metadata)


def _holds_resolution(limits: Limits, resolution: Resolution) -> bool:
    if "resolution" not in limits.keeps:
        return "grid" in limits.keeps  # That says the same.
    values = (limits.max_per_inch and resolution.per_inch) or resolution[:2]
    return max(values) <= (limits.max_per_inch or 2**31)


def _left_out(keeps: Collection[str], layout: Layout, metadata: Metadata) -> list[str]:
    """What writers leave out by themselves."""
    is_measured = any(axis.unit for axis in metadata.grid.values()) and not metadata.resolution
    is_spaced = any(axis.unit for letter, axis in metadata.grid.items() if letter in "TZ")
    is_named = layout.color != "rgb" and any(map(any, metadata.channels))
    parts = [
        ("orientation", metadata.orientation != 1, "the orientation"),
        ("nodata", layout.nodata is not None, "the nodata value"),
        ("channels", is_named, "channel names and colours"),
        ("grid", is_measured, "the physical size"),
        ("grid", is_spaced, "the spacing of planes"),
    ]
    return [what for name, is_there, what in parts if is_there and name not in keeps]
