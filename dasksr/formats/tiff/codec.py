"""The predictor, packed depths and the lossless codecs, for TIFF tiles and strips."""

from typing import Any

import imagecodecs
import numpy as np
from isal import isal_zlib


def predictor(dtype: np.dtype) -> int:
    """The value of the Predictor tag: 1 for none, 2 for integers and 3 for floats."""
    return 3 if dtype.kind == "f" else 2 if dtype.itemsize <= 4 else 1


def cut_tiles(pixels: np.ndarray, side: int, predicts: bool = False) -> np.ndarray:
    """(rows, columns, samples) pixels as squares in reading order, padded with zeros.

    All at once, since each call of NumPy holds the GIL for a while.
    """
    height, width, samples = pixels.shape
    if height % side or width % side:
        pixels = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)])
    squares = pixels.reshape(len(pixels) // side, side, -1, side, samples).swapaxes(1, 2)
    tiles = np.empty(squares.shape, pixels.dtype.newbyteorder("<"))
    kind = predictor(pixels.dtype) if predicts else 1
    if kind == 2:
        tiles[..., 0, :] = squares[..., 0, :]
        np.subtract(squares[..., 1:, :], squares[..., :-1, :], out=tiles[..., 1:, :])
    else:
        tiles[...] = squares
    tiles = tiles.reshape(-1, side, side, samples)
    return imagecodecs.floatpred_encode(tiles, axis=-2) if kind == 3 else tiles


def packed(tile: np.ndarray, bits: int) -> bytes:
    """Its side is a multiple of 8, so no row needs padding to a whole byte."""
    if tile.max() >> bits:
        raise ValueError(f"its value {tile.max()} is deeper than the {bits} bits that it declares")
    return bytes(imagecodecs.packints_encode(tile.ravel(), bits))


def compress(data: Any, compression: str) -> bytes:
    if compression == "deflate":
        # ISA-L is twice as fast as libdeflate's lowest level, for files about 3% larger.
        return isal_zlib.compress(data, 1)
    if compression == "zstd":
        return bytes(imagecodecs.zstd_encode(data, level=1))
    return bytes(imagecodecs.lzw_encode(data) if compression == "lzw" else data)
