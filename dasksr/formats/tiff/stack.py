"""Which pages of a TIFF file make an image, and in what order."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from dasksr.core.errors import InputError
from dasksr.core.location import Location
from dasksr.core.metadata import ome
from dasksr.core.metadata.geo import GDAL_METADATA, NODATA_TAG
from dasksr.core.metadata.record import Metadata, Page
from dasksr.formats.tiff import metadata as tiff_metadata
from dasksr.formats.tiff import pages as tiff_pages
from dasksr.formats.tiff.checks import check_directories

_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLORED = (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR)
#: Make tifffile read the directories of these programs' files, and not calculate where their pages
#: lie.
_BY_DIRECTORIES: Any = {"is_mmstack": False, "is_scanimage": False}
_MISSING = "some of its pages are missing"


@dataclass(frozen=True)
class Stack:
    files: tuple[Location, ...]
    #: For each frame: the number of its file, the offset of its directory, how far its pixels
    #: lie beyond those that the directory lists, and the number of its page.
    pages: np.ndarray
    frames: tuple[int, ...]
    axes: str
    size: tuple[int, int]
    metadata: Metadata
    #: The offset of the directory of GDAL's mask band.
    mask: int = 0


def find_stack(location: Location, wanted: int | None) -> tuple[Stack, Any]:
    """One of the file's images at full resolution, and a page that is typical of it."""
    with ExitStack() as closing:
        file = closing.enter_context(location.open("rb"))
        check_directories(file)
        file.seek(0)  # tifffile starts where the file stands.
        # By name where it has one, so that tifffile finds the other files of an OME-TIFF.
        source: Any = location if isinstance(location, Path) else file
        tiff = closing.enter_context(tifffile.TiffFile(source, **_BY_DIRECTORIES))
        if not tiff.pages:
            raise ValueError("it has no readable page")
        if tiff.filehandle.size > 2**32 and (tiff.is_lsm or tiff.is_ndpi):
            raise InputError(
                f"{location}: is LSM or NDPI of over 4 GB, which is not read; "
                "convert it to OME-TIFF with bfconvert"
            )
        if xml := _companion_xml(location, tiff):
            tiff = closing.enter_context(tifffile.TiffFile(source, omexml=xml, **_BY_DIRECTORIES))
        _check_chain(tiff)
        if _is_document(tiff):
            stack, page = _document(location, tiff, file, wanted)
        else:
            stack, page = _series(location, tiff, file, wanted, xml or tiff.ome_metadata)
        if tiff.is_svs:
            metadata = tiff_metadata.with_aperio(stack.metadata, tiff.pages.first.description)
            stack = replace(stack, metadata=metadata)
        # tifffile reads these on first use, so use them before the file is closed.
        _ = page.colormap, page.tags.valueof(GDAL_METADATA), page.tags.valueof(NODATA_TAG)
        return stack, page


def _is_document(tiff: Any) -> bool:
    """Whether its pages follow one another, with no description that gives them axes."""
    if tiff.is_ome or tiff.is_imagej:
        return False
    if tiff.is_shaped and len(tiff.series) > 1:  # tifffile was given one page at a time.
        return all(series.size == series.keyframe.size for series in tiff.series)
    if len(tiff.pages) == 1 and not tiff.is_shaped:
        return True
    return tiff.series[0].kind in ("generic", "uniform", "geotiff")


def _companion_xml(location: Location, tiff: Any) -> str | None:
    """Each file of a set may leave its OME-XML to one of the others."""
    if not tiff.is_ome or "BinaryOnly" not in tiff.ome_metadata or not isinstance(location, Path):
        return None
    root = ElementTree.fromstring(tiff.ome_metadata)
    name = root.findall("{*}BinaryOnly")[0].attrib["MetadataFile"]
    if not (path := location.with_name(Path(name).name)).is_file():
        raise InputError(f"{location}: its metadata is in {path.name}, which is missing")
    return path.read_text("utf-8") if path.suffix == ".ome" else str(tifffile.tiffcomment(path))


def _check_chain(tiff: Any) -> None:
    """tifffile stops without an error at a link to a page that has been cut off."""
    link_size = tiff.tiff.offsetsize
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(link_size) != bytes(link_size):
        raise ValueError(_MISSING)


def _choose(location: Location, count: int, wanted: int | None) -> tuple[int, tuple[str, ...]]:
    """The number of the image to read, and what is to be said of the others."""
    if (wanted or 0) >= count:
        raise InputError(f"{location}: has no series {wanted}; the last is {count - 1}")
    others = f"the file's other images ({count - 1}), which --series reads"
    return wanted or 0, (others,) if count > 1 and wanted is None else ()


def _kind(page: Any) -> tuple[Any, ...]:
    """Pages of one kind can be read as frames of one image."""
    is_plain = page.bitspersample in (1, 2, 4, 8) and not page.extrasamples
    if is_plain and page.sampleformat == 1 and page.photometric in (*_GREYS, *_COLORED):
        return ()
    return page.photometric, page.bitspersample, page.dtype, page.extrasamples


def _document(
    location: Location, tiff: Any, file: IO[bytes], wanted: int | None
) -> tuple[Stack, Any]:
    """Pages in the order of the file, whatever their sizes."""
    tiff.pages.useframes = False
    every = [page.aspage() for page in tiff.pages]
    kinds: dict[Any, list[Any]] = {}
    for page in [p for p in every if not p.is_reduced and not p.is_mask] or every[:1]:
        kinds.setdefault(_kind(page), []).append(page)
    number, others = _choose(location, len(kinds), wanted)
    pages = list(kinds.values())[number]
    if pages[0].is_reduced and any(page.size > pages[0].size for page in pages[0].pages or ()):
        raise InputError(
            f"{location}: its page is a preview, with the image in a SubIFD as in a camera's raw "
            "file; export it as a plain TIFF"
        )
    if _is_pyramid(pages):
        pages, others = pages[:1], (*others, "the smaller pages, which look like a pyramid")
    details = []
    for page in pages:
        tiff_pages.check_tables(page, tiff.filehandle.size)
        details.append(tiff_metadata.from_tags(file, page))
    described = tuple(
        Page((p.imagelength, p.imagewidth), p.photometric in _GREYS, d.resolution, d.orientation)
        for p, d in zip(pages, details, strict=True)
    )
    typical = min(pages, key=lambda page: page.photometric in _GREYS)
    metadata, tags = details[0], [tiff_metadata.own_tags(page) for page in details]
    if any(page.is_georeferenced for page in details[1:]):
        others += ("the georeferencing of pages after the first",)
    if any(page != tags[0] for page in tags):
        metadata = replace(metadata, page_tags=tuple(tags))
    if len({*described}) > 1:
        is_mixed = typical.photometric not in _GREYS
        listed = tuple(page._replace(is_grey=page.is_grey and is_mixed) for page in described)
        metadata = replace(metadata, pages=listed)
    size = max(page.imagelength for page in pages), max(page.imagewidth for page in pages)
    masks = [p for p in every if p.is_mask and (p.imagelength, p.imagewidth) == size]
    if masks and len(pages) > 1:
        raise InputError(
            f"{location}: mask bands in a file of several pages are not supported; "
            "save each page as a TIFF of its own"
        )
    table = np.array([(0, page.offset, 0, page.index) for page in pages])
    frames = (len(pages),) if len(pages) > 1 else ()
    mask = masks[0].offset if masks else 0
    metadata = replace(metadata, unread=metadata.unread + others)
    stack = Stack((location.absolute(),), table, frames, "I" * len(frames), size, metadata, mask)
    return stack, typical


def _is_pyramid(pages: list[Any]) -> bool:
    """Some programs do not mark their levels as reduced."""
    widths = [page.imagewidth for page in pages]
    shrinks = all(b <= math.ceil(a / 2) for a, b in pairwise(widths))
    return len(pages) > 1 and shrinks and pages[0].is_tiled and not pages[0].is_multipage


def _series(
    location: Location, tiff: Any, file: IO[bytes], wanted: int | None, xml: str | None
) -> tuple[Stack, Any]:
    """A stack whose description gives its axes."""
    images = [series for series in tiff.series if not series.keyframe.is_subifd]
    number, others = _choose(location, len(images), wanted)
    series = images[number]
    page, pages = series.keyframe, list(series)
    if any(each is None for each in pages):
        raise ValueError(_MISSING)
    files = {tiff.filehandle.path: location.absolute()}
    for each in pages:
        tiff_pages.check_tables(each, each.parent.filehandle.size)
        files.setdefault(each.parent.filehandle.path, Path(each.parent.filehandle.path))
    numbers = {path: n for n, path in enumerate(files)}
    table = np.array([(numbers[p.parent.filehandle.path], p.offset, 0, p.index) for p in pages])
    count = series.size // page.size
    if count < (tiff.imagej_metadata or {}).get("images", 1):  # tifffile reads it as one image.
        raise ValueError("it has fewer images than its description promises")
    if count > len(pages):  # Over 4 GB, ImageJ writes one directory and then all the pixels.
        is_cut_short = page.dataoffsets[0] + series.nbytes > tiff.filehandle.size
        if is_cut_short or not tiff_pages.is_raw(page):
            raise ValueError(_MISSING)
        table = table[:1] + np.outer(np.arange(count), (0, 0, page.nbytes, 0))

    lead = len(series.shape)
    while math.prod(series.shape[:lead]) > count or (lead and series.shape[lead - 1] == 1):
        lead -= 1
    if series.kind == "shaped" and series.shape[-page.ndim :] == page.shape:
        lead = series.ndim - page.ndim  # With its axes of length 1.
    frames, axes = series.shape[:lead], series.axes[:lead]
    own = page if page.parent is tiff else tiff.pages.first
    metadata = tiff_metadata.from_tags(file, own)
    if xml and series.kind == "ome":
        described, sizes = ome.read_xml(xml, number)
        sizes["C"] //= page.samplesperpixel
        axes = "".join(letter for letter, length in sizes.items() if length > 1)
        frames, others = tuple(sizes[letter] for letter in axes), others + described.unread
        names = ("grid", "channels", "name", "ome_xml", "bits")
        fields = {name: getattr(described, name) for name in names}
        metadata = replace(tiff_metadata.with_description(metadata, None), **fields)
    elif tiff.is_ome:
        raise ValueError("its OME-XML does not match its pages, or one of its files is missing")
    elif tiff.is_imagej:
        metadata = tiff_metadata.with_imagej(metadata, tiff.imagej_metadata)
    elif series.kind not in ("shaped", "svs"):
        others += (f"the {series.kind} metadata",)
        metadata = tiff_metadata.with_description(metadata, None)
    if math.prod(frames) != count:
        raise ValueError("its description does not match its pages")
    metadata = replace(metadata, unread=metadata.unread + others)
    size = page.imagelength, page.imagewidth
    return Stack(tuple(files.values()), table, frames, axes, size, metadata), page
