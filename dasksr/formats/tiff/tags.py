"""An output's metadata as TIFF tags."""

import json
import re
from dataclasses import replace

import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.image import Index
from dasksr.core.metadata import exif, geo, ifd, ome
from dasksr.core.metadata.record import COLOR_TAGS
from dasksr.formats.output import Output
from dasksr.formats.pyramid import reduced
from dasksr.formats.tiff.metadata import COLOR_MAP, IPTC, PHOTOSHOP, XMP, own_tags
from dasksr.formats.tiff.tiles import PHOTOMETRIC

_IMAGEJ_BLOCKS = ("Info", "Labels", "Ranges", "LUTs", "Properties")


def is_ome(output: Output) -> bool:
    """A plain TIFF keeps a source's OME-XML, and differs only in having no pyramid by default."""
    return output.format.name == "OME-TIFF" or bool(output.metadata.ome_xml)


def masks_gaps(output: Output) -> bool:
    """Whether a mask band takes the place of the nodata value."""
    return output.layout.nodata is not None and output.options.compression == "jpeg"


def has_page_per_channel(output: Output) -> bool:
    """Bio-Formats takes the samples of one page for colour."""
    layout = output.layout
    if not is_ome(output) or layout.color != "bands" or layout.alpha or layout.channels == 1:
        return False
    return "C" not in ome.frame_letters(layout, output.metadata)


def display_fields(output: Output, index: Index, level: int) -> ifd.Directory:
    """What every page and level needs, to be shown as the source is."""
    metadata, layout = output.metadata, output.layout
    page = metadata.pages[index[0]] if metadata.pages else metadata
    resolution = page.resolution and page.resolution.scaled(0.5**level, 0.5**level)
    fields = exif.display_fields(resolution, page.orientation)
    if metadata.page_tags:
        fields |= metadata.page_tags[index[0]]
        fields |= {k: v for k, v in metadata.tiff_color_tags.items() if k not in COLOR_TAGS}
    else:
        fields |= own_tags(replace(metadata, exif={}))
    if metadata.palette:
        bits = (not is_ome(output) and metadata.bits) or 8 * layout.dtype.itemsize
        colors = np.zeros((2**bits, 3), np.uint16)
        given = np.frombuffer(metadata.palette, np.uint8).reshape(-1, 4)[: len(colors), :3]
        colors[: len(given)] = given
        fields[COLOR_MAP] = ifd.numbers(ifd.SHORT, colors.T * 257)
        fields[PHOTOMETRIC] = ifd.numbers(ifd.SHORT, 3)
    if layout.nodata is not None and not masks_gaps(output):
        digits = "d" if isinstance(layout.nodata, int) else ".17g"  # No float holds 2**64 - 1.
        fields[geo.NODATA_TAG] = ifd.text(f"{layout.nodata:{digits}}")
    return fields


def descriptive_fields(output: Output) -> ifd.Directory:
    """What the first page says of the whole file."""
    metadata = output.metadata
    fields = exif.descriptive_fields(metadata, None)
    fields |= geo.to_fields(metadata.geo_tags)
    if metadata.xmp:
        fields[XMP] = ifd.Field(ifd.BYTE, metadata.xmp)
    resources = dict(metadata.photoshop)
    if iptc := resources.pop(exif.IPTC, b""):
        fields[IPTC] = ifd.Field(ifd.LONG, iptc + bytes(-len(iptc) % 4))
    if resources:
        fields[PHOTOSHOP] = ifd.Field(ifd.BYTE, exif.pack_resources(resources))
    return fields


def describe_stack(output: Output, level: int = 0) -> ifd.Directory:
    """The description that says what the pages are, if they are more than a document's."""
    layout, metadata = output.layout, output.metadata
    notes = metadata.exif[exif.DESCRIPTION].text if exif.DESCRIPTION in metadata.exif else None
    if level and (is_ome(output) or metadata.imagej):
        return {}
    if is_ome(output):
        xml = ome.write_xml(layout, metadata, has_page_per_channel(output), notes)
        return {exif.DESCRIPTION: ifd.text(xml)}
    if output.format.name == "COG":
        return {}
    if metadata.imagej:
        return _imagej_fields(output)
    names = layout.frame_names(metadata.axes)
    if names in ([], ["I"]) or output.has_mask_band or masks_gaps(output):
        return {}
    # This is tifffile's convention. It names axes by one letter, and Q means unknown.
    axes = [letter_of(n, "TCZ") or (n.upper() if len(n) == 1 else "Q") for n in names]
    axes, shape = [*axes, "Y", "X"], [*layout.frames, *reduced(layout.bounds, level).shape]
    if layout.channels > 1:
        is_last = layout.channel_axis == len(shape) or output.options.compression == "jpeg"
        at = len(shape) if is_last else -2
        axes.insert(at, "S")
        shape.insert(at, layout.channels)
    record = {"shape": shape, "axes": "".join(axes)} | ({"description": notes} if notes else {})
    return {exif.DESCRIPTION: ifd.text(json.dumps(record))}


def _imagej_fields(output: Output) -> ifd.Directory:
    from tifffile import imagej_metadata_tag

    metadata = output.metadata
    settings = {k: v for k, v in metadata.imagej.items() if k not in _IMAGEJ_BLOCKS}
    for letter in "XY":  # ImageJ counts the origin in pixels.
        axis = metadata.grid[letter]
        settings.pop(name := f"{letter.lower()}origin", None)
        if origin := round(-(axis.edge or 0) / axis.step, 6):
            settings[name] = origin
    lines = (f"{k}={str(v).lower() if isinstance(v, bool) else v}\n" for k, v in settings.items())
    # ImageJ reads these lines as Java's properties, which spell all but ASCII by number.
    text = re.sub(r"[\x80-\uffff]", lambda found: f"\\u{ord(found[0]):04X}", "".join(lines))
    fields = {exif.DESCRIPTION: ifd.text(text)}
    blocks = {k: v for k, v in metadata.imagej.items() if k in _IMAGEJ_BLOCKS}
    for code, kind, _, value, _ in imagej_metadata_tag(blocks, "<"):
        is_packed = isinstance(value, bytes)
        fields[code] = ifd.Field(int(kind), value) if is_packed else ifd.numbers(int(kind), value)
    return fields
