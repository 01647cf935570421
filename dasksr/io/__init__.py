"""Opening and creating image files. Each format's libraries are imported when it is met."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.destination import is_zarr, staged
from dasksr.errors import DasksrError, blaming
from dasksr.imaging.psf import check_side
from dasksr.io.image import Image, Layout, Writer
from dasksr.io.metadata import Metadata
from dasksr.models.store import holds_model

_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}
_WRITTEN = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".zarr": "Zarr",
}


def open_image(path: Path, channel_axis: int | None = None, alpha: bool = False) -> Image:
    """Read an image's header. The content decides the format, whatever the name says.

    ``channel_axis`` and ``alpha`` describe a bare Zarr array. Other formats declare their own.
    """
    if is_zarr(path):
        from dasksr.io.zarr_array import ZarrImage

        return ZarrImage(path, channel_axis, alpha)
    with blaming(path, "cannot be read"):
        if path.exists() and not path.is_file():
            raise DasksrError(f"{path}: is neither an image file nor a Zarr store")
        with path.open("rb") as file:
            start = file.read(12)
    found = [name for name, mark in _SIGNATURES.items() if re.match(mark, start, re.DOTALL)]
    if not found:
        cause = "is not a PNG, JPEG, WebP, TIFF or Zarr image" if start else "the file is empty"
        raise DasksrError(f"{path}: {cause}")
    if channel_axis is not None or alpha:
        raise DasksrError(f"{path}: a {found[0]} file declares its own channels and alpha")
    if found == ["TIFF"]:
        from dasksr.io.tiff_reader import TiffImage

        return TiffImage(path)
    from dasksr.io.vips import VipsImage

    return VipsImage(path, found[0])


def find_images(path: Path) -> list[Path]:
    """The path itself or, for a folder, the images anywhere below it, in order of name."""
    if not path.is_dir() or is_zarr(path):
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    found = []
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink() and not is_zarr(entry):
            found += find_images(entry)
        elif entry.suffix.lower() in (*_WRITTEN, ".webp") and not holds_model(entry):
            found.append(entry)
    return found


def read_kernel(path: Path) -> np.ndarray:
    """A measured PSF from a ``.npy`` file, a table of numbers or a grey image."""
    with blaming(path, "cannot be read as a PSF"):
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        if path.suffix.lower() in (".txt", ".csv", ".tsv"):
            text = path.read_text("utf-8-sig")
            rows = [line.partition("#")[0].strip(",; \t") for line in text.splitlines()]
            # Where something else parts the numbers, a comma is a decimal mark.
            comma = "." if any(re.search(r"\d([;\t]| +[-+\d])", row) for row in rows) else " "
            rows = [row.replace(",", comma).replace(";", " ") for row in rows if row]
            return np.loadtxt(rows, ndmin=2) if rows else np.zeros((0, 0))
    image = open_image(path)
    layout = image.layout
    check_side(max(layout.bounds.shape), str(path))
    with image.open() as read:
        pixels = read((0,) * len(layout.frames), layout.bounds)
    colors = pixels[..., : layout.color_channels]
    if np.prod(layout.frames) > 1 or not np.array_equal(
        colors.min(-1), colors.max(-1), equal_nan=True
    ):
        raise DasksrError(f"{path}: a PSF must be one grey plane, not shape {layout.shape}")
    return colors[..., 0]


def written_format(path: Path) -> str:
    if path.suffix.lower() not in _WRITTEN:
        raise DasksrError(f"{path}: the name must end in one of {', '.join(_WRITTEN)}")
    return _WRITTEN[path.suffix.lower()]


@contextmanager
def create_image(
    path: Path, layout: Layout, metadata: Metadata, overwrite: bool
) -> Iterator[Writer]:
    """Write an image in the format that its name asks for. It appears when the block succeeds."""
    format_name = written_format(path)
    writing: Callable[..., Any]
    if format_name == "TIFF":
        from dasksr.io.tiff_writer import writing
    elif format_name == "Zarr":
        from dasksr.io.zarr_array import writing
    else:
        from dasksr.io import vips

        writing = partial(vips.writing, format_name)
    with (
        staged(path, overwrite) as draft,
        blaming(path, "was not written"),
        writing(draft, path, layout, metadata) as writer,
    ):
        yield writer
