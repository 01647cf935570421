"""The predictor, packed depths and the lossless codecs, for one TIFF tile or strip."""

import imagecodecs
import numpy as np
from isal import isal_zlib


def predictor(dtype: np.dtype) -> int:
    """The value of the Predictor tag: 1 for none, 2 for integers and 3 for floats."""
    return 3 if dtype.kind == "f" else 2 if dtype.itemsize <= 4 else 1


def padded_tile(pixels: np.ndarray, side: int) -> np.ndarray:
    tile = np.zeros((side, side, pixels.shape[2]), pixels.dtype.newbyteorder("<"))
    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    return tile


def predicted_tile(pixels: np.ndarray, side: int) -> bytes:
    """(rows, columns, samples) pixels, padded to a square, after their `predictor`."""
    tile, kind = padded_tile(pixels, side), predictor(pixels.dtype)
    if kind == 2:
        height, width, _ = pixels.shape
        np.subtract(pixels[:, 1:], pixels[:, :-1], out=tile[:height, 1:width])
    return (imagecodecs.floatpred_encode(tile, axis=-2) if kind == 3 else tile).tobytes()


def packed_tile(pixels: np.ndarray, side: int, bits: int) -> bytes:
    """``side`` is a multiple of 8, so no row needs padding to a whole byte."""
    tile = padded_tile(pixels, side)
    if tile.max() >> bits:
        raise ValueError(f"its value {tile.max()} is deeper than the {bits} bits that it declares")
    return bytes(imagecodecs.packints_encode(tile.ravel(), bits))


def compress(data: bytes, compression: str) -> bytes:
    if compression == "deflate":
        # ISA-L is twice as fast as libdeflate's lowest level, for files about 3% larger.
        return isal_zlib.compress(data, 1)
    if compression == "zstd":
        return bytes(imagecodecs.zstd_encode(data, level=1))
    return bytes(imagecodecs.lzw_encode(data)) if compression == "lzw" else data
