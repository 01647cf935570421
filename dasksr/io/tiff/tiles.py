"""How an output's pixels are arranged in TIFF tiles, and the worker's part of writing them."""

from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np

from dasksr.imaging.window import Window
from dasksr.io.image import Index
from dasksr.io.metadata import SAMPLES
from dasksr.io.pyramid import LevelEncoder
from dasksr.io.tiff import ifd
from dasksr.io.tiff.codec import deflate_tile, padded_tile, predicted_tile, predictor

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


@dataclass(frozen=True)
class TileEncoder(LevelEncoder):
    compression: str
    quality: int
    #: Whether each channel has tiles of its own, and whether the last one is stored as a mask.
    planar: bool
    has_mask: bool
    #: Packed depths, such as 12.
    bits: int | None
    grey_frames: frozenset[Index]

    @property
    def samples(self) -> int:
        return self.layout.channels - self.has_mask

    @property
    def planes(self) -> int:
        """The number of tiles at each position."""
        return (self.samples if self.planar else 1) + self.has_mask

    def store(self, level: int, index: Index, window: Window, pixels: np.ndarray) -> list[bytes]:
        """The tiles of each plane, in reading order."""
        if self.layout.color == "lab":
            pixels = flip_lab_signs(pixels)
        if self.has_mask and self.compression == "jpeg":  # Or hidden values would bleed.
            pixels = pixels * (pixels[..., -1:] > 0)
        samples = pixels[..., : 1 if index in self.grey_frames else self.samples]
        planes = np.moveaxis(samples, -1, 0)[..., None] if self.planar else [samples]
        areas = [area.slices for area in Window.covering(pixels.shape).split(TILE)]
        tiles = [self._compress(plane[area]) for plane in planes for area in areas]
        if self.has_mask:
            masks = (padded_tile(pixels[area][..., -1:] != 0, TILE) for area in areas)
            tiles += [
                bytes(imagecodecs.deflate_encode(np.packbits(mask).tobytes())) for mask in masks
            ]
        return tiles

    def _compress(self, pixels: np.ndarray) -> bytes:
        if self.compression == "jpeg":
            margins = [(0, TILE - pixels.shape[0]), (0, TILE - pixels.shape[1]), (0, 0)]
            tile = np.ascontiguousarray(np.pad(pixels, margins, "edge").squeeze())
            return bytes(imagecodecs.jpeg8_encode(tile, self.quality, subsampling="420"))
        if self.bits:
            tile = np.minimum(padded_tile(pixels, TILE), 2**self.bits - 1)
            digits = np.unpackbits(tile.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
            data = np.packbits(digits[:, -self.bits :]).tobytes()
        elif self.compression == "deflate":
            return deflate_tile(pixels, TILE)
        elif self.compression == "none":
            data = padded_tile(pixels, TILE).tobytes()
        else:
            data = predicted_tile(pixels, TILE)
        if self.compression == "none":
            return data
        if self.compression == "lzw":
            return bytes(imagecodecs.lzw_encode(data))
        return bytes(getattr(imagecodecs, f"{self.compression}_encode")(data, level=1))

    def fields(self, one_sample: bool) -> ifd.Directory:
        """The tags that say how to decode a page, which may hold just one of the channels."""
        layout, samples = self.layout, 1 if one_sample else self.samples
        color = "bands" if one_sample else layout.color
        photometric, colors = _PHOTOMETRICS[color], SAMPLES[color]
        fields: dict[int, Any] = {
            258: [self.bits or 8 * layout.dtype.itemsize] * samples,
            259: _COMPRESSIONS[self.compression],
            PHOTOMETRIC: photometric,
            277: samples,
            284: 2 if self.planar and samples > 1 else 1,
            322: TILE,
            323: TILE,
            339: [" uif".index(layout.dtype.kind)] * samples,
        }
        if samples > colors:
            last = _EXTRA_SAMPLES[None if self.has_mask else layout.alpha]
            fields[338] = [0] * (samples - colors - 1) + [last]
        if self.compression == "jpeg" and samples == 3:
            fields |= {PHOTOMETRIC: 6, 530: [2, 2]}  # YCbCr, and its subsampling.
        elif self.compression not in ("jpeg", "none") and not self.bits:
            fields[317] = predictor(layout.dtype)
        return _shorts(fields)


MASK_FIELDS = _shorts({258: 1, 259: 8, PHOTOMETRIC: 4, 277: 1, 284: 1, 322: TILE, 323: TILE})
