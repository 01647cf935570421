"""What only GDAL reads: VRT, JPEG 2000, and the side-car files of other formats."""

import re
import warnings
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from html import unescape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from dasksr.errors import DasksrError, blaming
from dasksr.imaging.window import Window
from dasksr.io import geo, ifd
from dasksr.io.image import Image, Index, Layout, Reader
from dasksr.io.metadata import Metadata, Resolution
from dasksr.io.spool import check_memory, check_space, spooling
from dasksr.location import Location, Url

_DRIVERS = {"VRT": "VRT", "JPEG 2000": "JP2OpenJPEG", "TIFF": "GTiff", "WebP": "WEBP"}
_SETTINGS = {"GDAL_CACHEMAX": 64 * 1024**2, "GDAL_ERROR_ON_LIBJPEG_WARNING": True}
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_CMYK = (ColorInterp.cyan, ColorInterp.magenta, ColorInterp.yellow, ColorInterp.black)
_REMOTE = r"://|/vsi(?!zip|tar|gzip|subfile|sparse)"

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)


@contextmanager
def _opening(location: Location, format_name: str) -> Iterator[Any]:
    opener, path = location.locate() if isinstance(location, Url) else (None, location)
    with blaming(location, f"damaged or unreadable {format_name}"), rasterio.Env(**_SETTINGS):
        dataset = rasterio.open(path, driver=_DRIVERS.get(format_name, format_name), opener=opener)
    with dataset:
        yield dataset


class GdalImage(Image):
    def __init__(self, location: Location, format_name: str, labels: bool | None) -> None:
        self._location = location.absolute()
        members = _members(location, set()) if format_name == "VRT" else []
        with _opening(location, format_name) as dataset, blaming(location, "cannot be read"):
            if len({*dataset.dtypes}) != 1 or len({*map(str, dataset.nodatavals)}) != 1:
                raise DasksrError(f"{location}: its bands differ in dtype or nodata value")
            metadata = _metadata(dataset)
            meanings, nodata, bands = dataset.colorinterp, dataset.nodata, dataset.count
            dtype, self._palette = np.dtype(dataset.dtypes[0]), None
            if meanings[0] == ColorInterp.palette:
                palette = np.array(list(dataset.colormap(1).values()), np.uint8)
                labels = metadata.is_georeferenced if labels is None else labels
                if labels:
                    metadata = replace(metadata, palette=palette.tobytes())
                else:
                    palette[np.arange(len(palette)) == nodata, 3] = 0
                    self._palette = palette[:, : 3 if palette[:, 3].min() == 255 else 4]
                    meanings = (*_RGB, ColorInterp.alpha)[: self._palette.shape[1]]
                    nodata, bands, dtype = None, len(meanings), palette.dtype
                    metadata = replace(metadata, geo_tags=_geo_tags(dataset, with_bands=False))
            # JPEG 2000 files often leave their alpha unnamed.
            is_picture = format_name == "JPEG 2000" and not metadata.is_georeferenced
            is_unnamed = is_picture and bands == 4 and meanings[:3] == _RGB
            layout = Layout(
                (*dataset.shape, bands)[: 2 + (bands > 1)],
                dtype,
                2 if bands > 1 else None,
                "rgb" if meanings[:3] == _RGB else "cmyk" if meanings[:4] == _CMYK else "bands",
                "straight"
                if bands > 1 and (meanings[-1] == ColorInterp.alpha or is_unnamed)
                else None,
                nodata,
                bool(labels),
            )
            flags = dataset.mask_flag_enums
            if any(not each for each in flags):
                raise DasksrError(f"{location}: a mask for each band is not supported")
            if flags[0] == [MaskFlags.per_dataset] and not layout.alpha:
                layout = layout.with_mask()
            bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 0))
            if is_picture and 8 < bits < 16 and dtype.kind == "u" and not labels:
                metadata = replace(metadata, bits=bits)
            self._rows, columns = dataset.block_shapes[0]
            # A VRT does not say how its sources are stored, and a PNG has no tiles.
            self.random_access = format_name == "JPEG 2000" and self._rows * columns <= 256**2
        super().__init__(str(location), format_name, layout, metadata)
        self.files = (self._location, *members)

    def check_room(self) -> None:
        if not self.random_access:
            check_space(self.name, self.layout.nbytes, None)
            band = self.layout.nbytes // self.layout.bounds.bottom * self._rows
            check_memory(self.name, "a row of its blocks", 3 * band)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        self.check_room()
        with _opening(self._location, self.format_name) as dataset:

            def decode(_index: Index, window: Window) -> np.ndarray:
                ranges = (window.top, window.bottom), (window.left, window.right)
                problem = f"damaged or unreadable {self.format_name}"
                with blaming(self.name, problem), rasterio.Env(**_SETTINGS):
                    try:
                        pixels = np.moveaxis(dataset.read(window=ranges), 0, -1)
                    except rasterio.RasterioIOError as error:  # Its own message says nothing.
                        raise error.__cause__ or error from None
                    if self._palette is not None:
                        pixels = self._palette.take(pixels[..., 0], axis=0, mode="clip")
                    if self.layout.alpha == "mask":
                        mask = dataset.read_masks(1, window=ranges) != 0
                        pixels = np.dstack([pixels, mask * pixels.dtype.type(self.layout.opaque)])
                return np.ascontiguousarray(pixels)

            if self.random_access:
                yield decode
            else:
                with spooling(self.name, self.layout, decode, self._rows) as read:
                    yield read


def _members(location: Location, seen: set[Path]) -> list[Path]:
    """The files that a VRT draws on. A local one may not lead GDAL onto the network."""
    if isinstance(location, Url):
        return []
    found = []
    with blaming(location, "cannot be read"):
        xml = location.read_text(errors="replace")
    for attributes, text in re.findall(
        r"(?is)<(?:SourceFilename|SourceDataset)([^>]*)>(.*?)</", xml
    ):
        if re.search(_REMOTE, name := unescape(text).strip()):
            raise DasksrError(f"{location}: draws on files on the network, which is not supported")
        is_relative = re.search(r"(?i)relativeToVRT=.1", attributes)
        path = (location.parent / name if is_relative else Path(name)).absolute()
        if path.is_file() and path.resolve() not in seen:
            seen.add(path.resolve())
            with path.open("rb") as file:
                is_nested = b"<VRTDataset" in file.read(1024)
            found += [path, *(_members(path, seen) if is_nested else [])]
    return found


def _metadata(dataset: Any) -> Metadata:
    tags = dataset.tags()
    across, down = (float(tags.get(f"TIFFTAG_{axis}RESOLUTION", 0)) for axis in "XY")
    unit = int(tags.get("TIFFTAG_RESOLUTIONUNIT", "2")[0])
    profile = dataset.tags(ns="COLOR_PROFILE").get("SOURCE_ICC_PROFILE")
    has_both = dataset.gcps[0] and not dataset.transform.is_identity
    return Metadata(
        icc_profile=profile and b64decode(profile),
        resolution=Resolution(across, down, unit) if across > 0 and down > 0 else None,
        xmp=dataset.tags(ns="xml:XMP").get("xml:XMP", "").encode(),
        geo_tags=_geo_tags(dataset),
        unread=("the control points, as GeoTIFF cannot hold a transform too",) if has_both else (),
    )


def _geo_tags(dataset: Any, with_bands: bool = True) -> dict[int, Any]:
    """GDAL writes a GeoTIFF of one pixel, which gives the tags."""
    points, points_crs = dataset.gcps
    place = {"crs": dataset.crs, "rpcs": dataset.rpcs}
    if not dataset.transform.is_identity:
        place["transform"] = dataset.transform
    elif points:
        place |= {"gcps": points, "crs": points_crs or rasterio.CRS()}
    with rasterio.MemoryFile() as memory:
        shape = {"width": 1, "height": 1, "count": dataset.count, "dtype": "uint8"}
        with memory.open(driver="GTiff", photometric="minisblack", **shape, **place) as small:
            small.update_tags(**dataset.tags())
            for band in dataset.indexes if with_bands else ():
                small.update_tags(band, **dataset.tags(band))
            if with_bands:
                small.descriptions, small.units = dataset.descriptions, dataset.units
                small.scales, small.offsets = dataset.scales, dataset.offsets
                if dataset.colorinterp[:3] != _RGB and {*dataset.colorinterp} & {*_RGB}:
                    small.colorinterp = dataset.colorinterp
        tags = geo.from_fields(ifd.read(BytesIO(memory.read()), geo.TAGS))
    if place["crs"] and not crs_and_transform(tags)[0]:
        raise DasksrError(f"{dataset.name}: GeoTIFF cannot hold its coordinate system")
    return tags


def read_side_cars(path: Location, format_name: str) -> tuple[dict[int, Any], float | None, bool]:
    """With the files beside it: an image's geo tags, its nodata, and whether it has a palette."""
    with _opening(path, format_name) as dataset, blaming(path, "has an unreadable side-car"):
        return _geo_tags(dataset), dataset.nodata, dataset.colorinterp[0] == ColorInterp.palette


def crs_and_transform(tags: dict[int, Any]) -> tuple[str | None, list[float] | None]:
    """As WKT, and as the six numbers of an affine transform from the corner of a pixel."""
    one_pixel = {256: 1, 257: 1, 258: 8, 262: 1, 273: 1, 277: 1, 279: 1}
    fields = {code: ifd.numbers(ifd.SHORT, value) for code, value in one_pixel.items()}
    data = ifd.header(8, big=False) + ifd.pack([fields | geo.to_fields(tags)], 8)
    with rasterio.MemoryFile(bytes(data)) as memory, memory.open() as dataset:
        crs, transform = dataset.crs or dataset.gcps[1], dataset.transform
        wkt = crs.to_wkt(version="WKT2_2019") if crs else None
        return wkt, None if transform.is_identity else list(transform)[:6]
