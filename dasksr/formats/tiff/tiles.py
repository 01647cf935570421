"""How an output's pixels are arranged in TIFF tiles, and the worker's part of writing them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from isal.isal_zlib import crc32

from dasksr.core.gaps import as_marker, find_invalid
from dasksr.core.image import Index, Layout
from dasksr.core.metadata import ifd
from dasksr.core.metadata.record import SAMPLES
from dasksr.core.window import Window
from dasksr.formats.kernels import stored_by_channel, stored_by_pixel
from dasksr.formats.pyramid import LevelEncoder
from dasksr.formats.tiff.codec import compress, cut_tiles, packed, predictor

TILE = 256
PHOTOMETRIC = 262
_COMPRESSIONS = {"deflate": 8, "zstd": 50000, "lzw": 5, "jpeg": 7, "none": 1}
_PHOTOMETRICS = {"bands": 1, "rgb": 2, "cmyk": 5, "lab": 8}
_EXTRA_SAMPLES = {None: 0, "premultiplied": 1, "straight": 2, "mask": 2}


def flip_lab_signs(pixels: np.ndarray) -> np.ndarray:
    """TIFF stores a and b as signed numbers. They are enlarged with grey at mid-range."""
    if pixels.dtype.kind == "f":
        return pixels
    flipped = pixels.copy()
    flipped[..., 1:3] ^= 1 << (8 * pixels.dtype.itemsize - 1)
    return flipped


def _shorts(fields: dict[int, Any]) -> ifd.Directory:
    return {code: ifd.numbers(ifd.SHORT, value) for code, value in fields.items()}


def sample_fields(
    layout: Layout, color: str, samples: int, compression: str, planar: bool
) -> ifd.Directory:
    """The tags that say what a page's samples are, whether it has tiles or strips."""
    fields: dict[int, Any] = {
        258: [8 * layout.dtype.itemsize] * samples,
        259: _COMPRESSIONS[compression],
        PHOTOMETRIC: _PHOTOMETRICS[color],
        277: samples,
        284: 2 if planar and samples > 1 else 1,
        339: [" uif".index(layout.dtype.kind)] * samples,
    }
    if extra := samples - SAMPLES[color]:
        fields[338] = [0] * (extra - 1) + [_EXTRA_SAMPLES[layout.alpha]]
    return _shorts(fields)


class Tiles(NamedTuple):
    """One level of a block: its compressed tiles, end to end."""

    data: bytes
    sizes: list[int]
    checksum: int


@dataclass(frozen=True)
class TileEncoder(LevelEncoder):
    compression: str
    quality: int
    #: Whether each channel has tiles of its own, and whether the gaps are stored as a mask.
    planar: bool
    has_mask: bool
    #: Packed depths, such as 12.
    bits: int | None
    #: Whether differences are stored, which compress better.
    predicts: bool
    grey_frames: frozenset[Index]

    @property
    def samples(self) -> int:
        return self.layout.color_channels if self.has_mask else self.layout.channels

    @property
    def planes(self) -> int:
        """The number of tiles at each position."""
        return (self.samples if self.planar else 1) + self.has_mask

    def arranged(self, pixels: np.ndarray) -> np.ndarray:
        return stored_by_channel(pixels) if self.planar else stored_by_pixel(pixels)

    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> Tiles:
        """The tiles of each plane, in reading order."""
        if self.layout.color == "lab":
            pixels = flip_lab_signs(pixels)
        if self.layout.other_nodata:  # TIFF has one mark for all gaps.
            others = [find_invalid(pixels, mark) for mark in self.layout.other_nodata]
            if (marker := as_marker(self.layout.nodata, pixels.dtype)) is not None:
                pixels = np.where(np.any(others, 0), marker, pixels)
        if self.has_mask and self.compression == "jpeg":
            # As in GDAL, a pixel is there if any band of it is. Hidden values must not bleed.
            seen = ~self.layout.gaps(pixels)[..., : self.samples].all(-1, keepdims=True)
            pixels = np.dstack([pixels[..., : self.samples] * seen, seen])
        samples = pixels[..., : 1 if index in self.grey_frames else self.samples]
        planes = np.moveaxis(samples, -1, 0)[..., None] if self.planar else [samples]
        tiles = [tile for plane in planes for tile in self._compressed(plane)]
        if self.has_mask:
            masks = map(np.packbits, cut_tiles(pixels[..., -1:] != 0, TILE))
            tiles += [bytes(imagecodecs.deflate_encode(mask.tobytes())) for mask in masks]
        return Tiles(data := b"".join(tiles), list(map(len, tiles)), crc32(data))

    def _compressed(self, pixels: np.ndarray) -> Iterator[bytes]:
        if self.compression == "jpeg":
            margins = [(0, -length % TILE) for length in pixels.shape[:2]]
            for tile in cut_tiles(np.pad(pixels, [*margins, (0, 0)], "edge"), TILE):
                yield bytes(
                    imagecodecs.jpeg8_encode(tile.squeeze(), self.quality, subsampling="420")
                )
            return
        for tile in cut_tiles(pixels, TILE, self.predicts):
            data = packed(tile, self.bits) if self.bits else tile.ravel().view(np.uint8).data
            yield compress(data, self.compression)

    def fields(self, one_sample: bool) -> ifd.Directory:
        """The tags that say how to decode a page, which may hold just one of the channels."""
        layout = replace(self.layout, alpha=None) if self.has_mask else self.layout
        color, samples = ("bands", 1) if one_sample else (layout.color, self.samples)
        own: dict[int, Any] = {322: TILE, 323: TILE}
        if self.bits:
            own[258] = [self.bits] * samples
        if self.compression == "jpeg" and samples == 3:
            own |= {PHOTOMETRIC: 6, 530: [2, 2]}  # YCbCr, and its subsampling.
        if self.predicts:
            own[317] = predictor(layout.dtype)
        return sample_fields(layout, color, samples, self.compression, self.planar) | _shorts(own)


MASK_FIELDS = _shorts({258: 1, 259: 8, PHOTOMETRIC: 4, 277: 1, 284: 1, 322: TILE, 323: TILE})
