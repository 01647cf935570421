"""What only GDAL reads: its formats, a few kinds of TIFF, and side-car files."""

import math
import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from functools import partial
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp, MaskFlags

from dasksr.core.errors import InputError, blaming
from dasksr.core.image import Image, Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.metadata import geo
from dasksr.core.metadata.record import Metadata, Resolution
from dasksr.core.options import Options
from dasksr.core.side_cars import side_cars, spellings
from dasksr.core.window import Window
from dasksr.formats.gdal import jp2_boxes, vrt
from dasksr.formats.gdal.geo_tags import (
    RGB,
    geo_tags_of,
)
from dasksr.formats.gdal.opener import opener_for
from dasksr.formats.picture.jpeg_segments import check_ending
from dasksr.formats.reader import FileImage
from dasksr.imaging.color import ycbcr_to_rgb

_JPEG_2000 = "JP2OpenJPEG"
_SETTINGS = {
    "GDAL_CACHEMAX": 64 * 1024**2,
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # Without this, GDAL leaves out the vertical datum of a GeoTIFF 1.0.
    "GTIFF_REPORT_COMPD_CS": True,
}
_CMYK = (ColorInterp.cyan, ColorInterp.magenta, ColorInterp.yellow, ColorInterp.black)
_CLASS_NAMES = rb"<CategoryNames|<GDALRasterAttributeTable"


def _check_side_cars(image: Path, opens_overviews: bool) -> None:
    """A mask or overviews may have any format for GDAL, even one that draws on the network."""
    for name in spellings(str(image), [".msk", *[".ovr"] * opens_overviews]):
        with suppress(FileNotFoundError), Path(name).open("rb") as file:
            if file.read(4) not in (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+"):
                raise InputError(f"{name}: a mask or overview must be a TIFF")
    notes = Path(f"{image}.aux.xml")
    if (
        opens_overviews
        and notes.is_file()
        and "OVERVIEW_FILE" in unescape(notes.read_text("latin-1")).upper()
    ):
        raise InputError(
            f"{notes}: names a file of overviews, which is not followed; remove that item"
        )


@contextmanager
def opening(
    location: Location, format_name: str, driver: str, prefix: str = "", **options: str
) -> Iterator[Any]:
    """A driver picks one of a file's images by a ``prefix`` to its path, or by ``options``."""
    settings: dict[str, Any] = dict(_SETTINGS)
    opens_overviews = driver == "NITF" or "overview_level" in options
    if isinstance(location, Path):
        _check_side_cars(location, opens_overviews)
    elif opens_overviews:
        settings |= {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": False}
    with opener_for(location) as (path, opener):
        with blaming(location, f"damaged or unreadable {format_name}"), rasterio.Env(**settings):
            name = path if opener else f"{prefix}{path.absolute()}"
            dataset = rasterio.open(name, driver=driver, opener=opener, **options)
        # rasterio keeps an opener in context variables, and another thread may do the closing.
        context = copy_context()
        with dataset:  # This keeps GDAL's messages off the terminal.
            try:
                yield dataset
            finally:
                context.run(dataset.close)


def read(
    format_name: str, driver: str, location: Location, options: Options, part: Any = None
) -> Image:
    """With its first two arguments given, the reader of a format that GDAL opens by itself."""
    image = GdalImage(location, format_name, driver, options.labels, part=part)
    image.files += tuple(side_cars(location) if isinstance(location, Path) else ())
    return image


read_vrt = partial(read, "VRT", "VRT")


def read_hfa(location: Location, options: Options) -> Image:
    image = read("HFA", "HFA", location, options)
    if isinstance(location, Path) and (spilled := geo.find_beside(location, ".ige")):
        image.files += (spilled.absolute(),)
        # GDAL would read zeros past its end. It has a header, a map of blocks, and the blocks.
        rows, columns = (math.ceil(length / 64) for length in image.layout.bounds.shape)
        with opening(location, "HFA", "HFA") as dataset:
            bits = _stated_bits(dataset) or 8 * np.dtype(dataset.dtypes[0]).itemsize
            band = 20 + rows * (math.ceil(columns / 8) + columns * 64 * 64 * bits // 8)
            if spilled.stat().st_size < 49 + dataset.count * band:
                raise ValueError(f"{spilled.name} is cut short")
    return image


class GdalImage(FileImage):
    def __init__(
        self,
        location: Location,
        format_name: str,
        driver: str,
        labels: bool | None,
        known: Metadata | None = None,
        part: dict[str, str] | None = None,
    ) -> None:
        """``known`` is what the format's own reader found, such as EXIF, which GDAL would lose.

        ``part`` has further arguments for `opening`.
        """
        self.location, self._driver, self._part = location.absolute(), driver, part or {}
        #: What turns the stored values into those that are enlarged.
        self._steps: list[Callable[[np.ndarray], np.ndarray]] = []
        members = vrt.members(location, set()) if driver == "VRT" else []
        with (
            opening(location, format_name, driver, **self._part) as dataset,
            blaming(location, "cannot be read"),
        ):
            if len({*dataset.dtypes}) != 1 or len({*map(str, dataset.nodatavals)}) != 1:
                raise InputError(f"{location}: its bands differ in dtype or nodata value")
            if not all(dataset.mask_flag_enums):
                raise InputError(f"{location}: a mask for each band is not supported")
            metadata, meanings = _metadata(location, dataset), dataset.colorinterp
            if known:
                tags, unread = metadata.geo_tags, known.unread + metadata.unread
                metadata = replace(known, axes=None, palette=b"", geo_tags=tags, unread=unread)
            layout = Layout(
                (*dataset.shape, dataset.count)[: 2 + (dataset.count > 1)],
                np.dtype(dataset.dtypes[0]),
                2 if dataset.count > 1 else None,
                "rgb" if meanings[:3] == RGB else "cmyk" if meanings[:4] == _CMYK else "bands",
                "straight" if ColorInterp.alpha in meanings[1:][-1:] else None,
                _nodata(dataset),
                bool(labels) or _declares_classes(dataset),
            )
            bits = _stated_bits(dataset)
            is_shallow = bits < 8 * layout.dtype.itemsize and layout.dtype.kind == "u"
            metadata = replace(metadata, bits=bits if bits and is_shallow else None)
            if meanings[0] == ColorInterp.palette:
                layout, metadata = self._with_palette(dataset, layout, metadata, labels)
            elif driver == _JPEG_2000:
                layout, metadata = self._with_jp2_colors(dataset, layout, metadata)
            if MaskFlags.per_dataset in dataset.mask_flag_enums[0] and not layout.alpha:
                layout = layout.with_mask()
            self._has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self.band_rows, columns = dataset.block_shapes[0]
            # A VRT does not say how its sources are stored, and a PNG has no tiles.
            is_tiled = driver in ("GTiff", "HFA", "GPKG") and self.band_rows == columns <= 1024
            is_small = driver == _JPEG_2000 and self.band_rows * columns <= 256**2
            self.random_access = is_tiled or is_small
        super().__init__(location, format_name, layout, metadata)
        self.files = (self.location, *members)
        if not self.random_access:
            band = layout.nbytes // layout.bounds.bottom * self.band_rows
            self.held = "a row of its blocks", 3 * band

    def _with_palette(
        self, dataset: Any, layout: Layout, metadata: Metadata, labels: bool | None
    ) -> tuple[Layout, Metadata]:
        palette = np.array(list(dataset.colormap(1).values()), np.uint8)
        if labels or (labels is None and metadata.is_georeferenced):
            return replace(layout, labels=True), replace(metadata, palette=palette.tobytes())
        palette[np.arange(len(palette)) == layout.nodata, 3] = 0
        alpha = None if palette[:, 3].min() == 255 else "straight"
        self._steps.append(partial(_look_up, palette[:, : 3 + bool(alpha)]))
        layout = Layout((*dataset.shape, 3 + bool(alpha)), palette.dtype, 2, "rgb", alpha)
        return layout, replace(metadata, bits=None, geo_tags=geo_tags_of(dataset, with_bands=False))

    def _with_jp2_colors(
        self, dataset: Any, layout: Layout, metadata: Metadata
    ) -> tuple[Layout, Metadata]:
        with self.location.open("rb") as file:
            space, profile = jp2_boxes.read_colors(file)
            check_ending(file)
        bits = _stated_bits(dataset) or 8 * layout.dtype.itemsize
        if space == "ycbcr":
            self._steps.append(partial(ycbcr_to_rgb, bits=bits))
        if space == "cmyk" and layout.channels >= 4:
            layout = replace(
                layout, color="cmyk", alpha=layout.alpha if layout.channels > 4 else None
            )
        elif space in ("rgb", "ycbcr") and layout.channels >= 3 and layout.color == "bands":
            is_named = {*dataset.colorinterp} & {*RGB}  # In another order.
            layout = layout if is_named else replace(layout, color="rgb")
        if not (metadata.is_georeferenced or layout.labels):
            if layout.channels == 3 and space is None:
                layout = replace(layout, color="rgb")
            if layout.channels == 4 and layout.color == "rgb":  # Alpha is often left unnamed.
                layout = replace(layout, alpha="straight")
            if bits < 8:
                self._steps.append(partial(_stretch, bits))
                metadata, self.may_hold_classes = replace(metadata, bits=None), False
        return layout, replace(metadata, icc_profile=profile)

    def levels(self) -> list[Image]:
        found: list[Image] = []
        while self._driver != "VRT":  # Its overviews would be those of any file that it names.
            level = copy(self)
            level._part = self._part | {"overview_level": str(len(found))}
            try:
                with opening(self.location, self.format_name, self._driver, **level._part) as read:
                    level.layout = self.layout.sized(read.shape)
            except InputError:  # There are no more.
                break
            found.append(level)
        return found

    def decoder(self, closing: ExitStack) -> Reader:
        with rasterio.Env():  # Or the dataset would start its own, which no other thread can end.
            dataset = closing.enter_context(
                opening(self.location, self.format_name, self._driver, **self._part)
            )

        def decode(_index: Index, window: Window) -> np.ndarray:
            ranges = (window.top, window.bottom), (window.left, window.right)
            with rasterio.Env(**_SETTINGS):
                try:
                    pixels = np.moveaxis(dataset.read(window=ranges), 0, -1)
                except rasterio.RasterioIOError as error:  # Its own message says nothing.
                    raise error.__cause__ or error from None
                for step in self._steps:
                    pixels = step(pixels)
                if self.layout.alpha == "mask":
                    mask = dataset.read_masks(1, window=ranges) != 0
                    pixels = np.dstack([pixels, mask * pixels.dtype.type(self.layout.opaque)])
                elif self._has_mask:  # It has alpha too, which takes the mask in.
                    pixels[..., -1] *= dataset.read_masks(1, window=ranges) != 0
            return np.ascontiguousarray(pixels)

        return decode


def _declares_classes(dataset: Any) -> bool:
    if dataset.driver == "ENVI":
        return "classification" in dataset.tags(ns="ENVI").get("file_type", "").lower()
    return dataset.driver == "HFA" and dataset.tags(1).get("LAYER_TYPE") == "thematic"


def _stated_bits(dataset: Any) -> int:
    """Of the deepest band, or 0 if any band does not say."""
    stated = [dataset.tags(band, "IMAGE_STRUCTURE").get("NBITS") for band in dataset.indexes]
    return max(map(int, stated)) if all(stated) else 0


def _nodata(dataset: Any) -> float | None:
    """rasterio gives a float, which rounds 64 bits. GDAL writes every digit in a VRT."""
    if dataset.dtypes[0] not in ("int64", "uint64"):
        return dataset.nodata
    with rasterio.MemoryFile(ext=".vrt") as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="VRT")
        found = re.search(rb"<NoDataValue>(-?\d+)<", memory.read())
    return int(found[1]) if found else None


def _look_up(palette: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return palette.take(pixels[..., 0], axis=0, mode="clip")


def _stretch(bits: int, pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels * (255 / (2**bits - 1))).clip(0, 255).astype(np.uint8)


def _metadata(location: Location, dataset: Any) -> Metadata:
    tags = dataset.tags()
    across, down = (float(tags.get(f"TIFFTAG_{axis}RESOLUTION", 0)) for axis in "XY")
    unit = int(tags.get("TIFFTAG_RESOLUTIONUNIT", "2")[0])
    profile = dataset.tags(ns="COLOR_PROFILE").get("SOURCE_ICC_PROFILE")
    geo_tags = geo_tags_of(dataset)
    unread = [*geo.unread_side_cars(location)] if geo.places_pixels(geo_tags) else []
    if dataset.gcps[0] and not dataset.transform.is_identity:
        unread.append("the control points, as GeoTIFF cannot hold a transform too")
    if dataset.driver == "NITF" and dataset.tags(ns="TRE").keys() - {"RPC00A", "RPC00B"}:
        unread.append("NITF's tagged extensions")
    if dataset.driver == "HFA" and dataset.tags(1).get("LAYER_TYPE") == "thematic":
        unread.append("any attribute table of the classes")
    documents = [Path(f"{dataset.name}.aux.xml"), *[Path(dataset.name)] * (dataset.driver == "VRT")]
    if any(path.is_file() and re.search(_CLASS_NAMES, path.read_bytes()) for path in documents):
        unread.append("the classes' names and attribute table")
    return Metadata(
        icc_profile=profile and b64decode(profile),
        resolution=Resolution(across, down, unit) if across > 0 and down > 0 else None,
        xmp=dataset.tags(ns="xml:XMP").get("xml:XMP", "").encode(),
        geo_tags=geo_tags,
        unread=tuple(unread),
    )


def read_side_cars(
    path: Location, format_name: str, driver: str
) -> tuple[Metadata, float | None, bool]:
    """With the files beside it: an image's metadata, its nodata, and whether it has a palette."""
    with (
        opening(path, format_name, driver) as dataset,
        blaming(path, "has an unreadable side-car"),
    ):
        is_indexed = dataset.colorinterp[0] == ColorInterp.palette
        return _metadata(path, dataset), _nodata(dataset), is_indexed
