"""PNG and JPEG, and reading WebP. libvips streams them to and from a spool."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from dasksr.errors import DasksrError, blaming
from dasksr.io.image import Image, Layout, Reader, Writer
from dasksr.io.metadata import Metadata, Resolution, side_cars
from dasksr.io.png_chunks import color_chunks, insert_chunks, read_chunks
from dasksr.io.spool import check_memory, spooling

_MM_PER_INCH = 25.4
_COPIED_FIELDS = ("exif-", "xmp-data", "iptc-data", "png-comment-")
_MAX_SIDE = {"JPEG": 65_500, "PNG": 10_000_000}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"Q": 95, "subsample_mode": "off"},
    "PNG": {"compression": 3, "filter": "paeth"},
}


class VipsImage(Image):
    def __init__(self, path: Path, format_name: str) -> None:
        self.path, self.format_name = path, format_name
        with self._loading() as image:
            fields = {name: image.get(name) for name in image.get_fields()}
            types = {name: image.get_typeof(name) for name in fields}
        chunks = read_chunks(path) if format_name == "PNG" else {}
        if fields.get("n-pages", 1) > 1 or b"acTL" in chunks:
            raise DasksrError(f"{path}: animations are not supported")
        bands = fields["bands"]
        color = "cmyk" if fields["interpretation"] == "cmyk" else "rgb" if bands > 2 else "bands"
        layout = Layout(
            (fields["height"], fields["width"], bands)[: 2 + (bands > 1)],
            np.dtype(np.uint16 if fields["format"] == "ushort" else np.uint8),
            2 if bands > 1 else None,
            color,
            "straight" if bands in (2, 4) and color != "cmyk" else None,
        )
        # libvips makes up a resolution for a file that has none.
        has_resolution = "resolution-unit" in fields or chunks.get(b"pHYs", b"")[16:17] == b"\1"
        per_inch = fields["xres"] * _MM_PER_INCH, fields["yres"] * _MM_PER_INCH
        metadata = Metadata(
            icc_profile=fields.get("icc-profile-data"),
            resolution=Resolution(*per_inch) if has_resolution else None,
            png_color_chunks=color_chunks(chunks),
            unread=tuple(side_cars(path)),
            orientation=fields.get("orientation", 1),
            vips_fields={
                k: (types[k], v) for k, v in fields.items() if k.startswith(_COPIED_FIELDS)
            },
        )
        super().__init__(str(path), format_name, layout, metadata)
        self._decodes_whole = format_name == "WebP" or bool(fields.get("interlaced"))

    @contextmanager
    def _loading(self) -> Iterator[Any]:
        # A descriptor, because libvips reads options from brackets in a file name.
        with (
            blaming(self.path, f"damaged or truncated {self.format_name}"),
            self.path.open("rb") as file,
        ):
            load = getattr(pyvips.Image, f"{self.format_name.lower()}load_source")
            source = pyvips.Source.new_from_descriptor(file.fileno())
            yield load(source, access="sequential", fail_on="error")

    @contextmanager
    def open(self) -> Iterator[Reader]:
        layout = self.layout
        shape = (*layout.bounds.shape, layout.channels)
        if self._decodes_whole:
            check_memory(self.path, f"this {self.format_name}", shape, 3 * layout.dtype.itemsize)
        with spooling(self.path, shape, layout.dtype) as spool:
            with self._loading() as image:
                image.rawsave_target(pyvips.Target.new_to_descriptor(spool.file.fileno()))
            yield lambda _index, window: spool.read(window)


def _check_fits(format_name: str, name: Path, layout: Layout) -> None:
    is_png, colors = format_name == "PNG", layout.color_channels
    kinds = [("bands", 1), ("rgb", 3)] + ([] if is_png else [("cmyk", 4)])
    if np.prod(layout.frames) > 1:
        problem = f"a stack of shape {layout.shape}"
    elif layout.dtype.name not in (("uint8", "uint16") if is_png else ("uint8",)):
        problem = f"{layout.dtype.name} pixels"
    elif (layout.color, colors) not in kinds:
        problem = f"{colors} channels of {layout.color}"
    elif layout.alpha and not (is_png and layout.alpha == "straight"):
        problem = f"{layout.alpha} alpha"
    elif max(layout.bounds.shape) > _MAX_SIDE[format_name]:
        problem = f"more than {_MAX_SIDE[format_name]:,} pixels a side"
    else:
        return
    raise DasksrError(f"{name}: {format_name} cannot hold {problem}; write .tif or .zarr instead")


@contextmanager
def writing(
    format_name: str, path: Path, name: Path, layout: Layout, metadata: Metadata
) -> Iterator[Writer]:
    _check_fits(format_name, name, layout)
    height, width = layout.bounds.shape
    shape, dtype = (height, width, layout.channels), layout.dtype.newbyteorder("=")
    with spooling(name, shape, dtype, path.parent) as spool, path.open("wb") as file:
        yield Writer(lambda _index, window, pixels: spool.write(window, pixels))
        spool.file.flush()
        sample = "uchar" if dtype.itemsize == 1 else "ushort"
        raw = pyvips.Image.rawload(
            os.fsencode(spool.file.name), width, height, shape[2], format=sample
        )
        save = getattr(
            _with_metadata(raw, format_name, layout, metadata), f"{format_name.lower()}save_target"
        )
        save(pyvips.Target.new_to_descriptor(file.fileno()), **_SAVE_OPTIONS[format_name])
    if format_name == "PNG" and metadata.png_color_chunks:
        insert_chunks(path, metadata.png_color_chunks)


def _with_metadata(image: Any, format_name: str, layout: Layout, metadata: Metadata) -> Any:
    fields = metadata.vips_fields | {
        "orientation": (pyvips.GValue.gint_type, metadata.orientation),
        "exif-ifd0-Software": (pyvips.GValue.refstr_type, metadata.software),
    }
    if metadata.icc_profile:
        fields["icc-profile-data"] = (pyvips.GValue.blob_type, metadata.icc_profile)
    image = image.copy()
    for name, (kind, value) in fields.items():
        image.set_type(kind, name, value)
    meanings = {"bands": ("b-w", "grey16"), "rgb": ("srgb", "rgb16"), "cmyk": ("cmyk",)}
    resolution = metadata.resolution_in(format_name)
    across, down = (resolution and resolution.per_inch) or (72, 72)
    # This comes last, because setting the EXIF data brings back the source's resolution.
    return image.copy(
        interpretation=meanings[layout.color][layout.dtype.itemsize - 1],
        xres=across / _MM_PER_INCH,
        yres=down / _MM_PER_INCH,
    )
