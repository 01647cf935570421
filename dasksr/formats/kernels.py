"""What writers do to every pixel, for which NumPy is slow when its innermost loop is the channels.

A tuple's length is known at compile time, so the number of channels is given as one.
"""

import numpy as np

from dasksr.imaging.jit import kernel
from dasksr.imaging.resampling import COMMON_TYPES


def is_common(pixels: np.ndarray) -> bool:
    """Each type and number of channels is compiled apart, and so only these are."""
    return pixels.dtype in COMMON_TYPES and pixels.shape[2] <= 4


def _is_by_channel(pixels: np.ndarray) -> bool:
    return pixels.strides[2] > pixels.strides[1]


def _rows(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels).reshape(len(pixels), -1)


def plain_means(pixels: np.ndarray) -> np.ndarray:
    """Of each 2 x 2 square, for even sides. Halves are rounded to even, as by `np.rint`."""
    height, width, channels = pixels.shape
    if channels > 1 and _is_by_channel(pixels):
        planes = plain_means(np.ascontiguousarray(pixels.transpose(2, 0, 1)).reshape(-1, width, 1))
        return planes.reshape(channels, height // 2, -1).transpose(1, 2, 0)
    half = np.empty((height // 2, width // 2, channels), pixels.dtype)
    _plain_means(_rows(pixels), (0,) * channels, _rows(half))
    return half


@kernel
def _plain_means(rows: np.ndarray, channels: tuple, half: np.ndarray) -> None:
    count = len(channels)
    for y in range(len(half)):
        upper, lower, means = rows[2 * y], rows[2 * y + 1], half[y]
        for x in range(len(means) // count):
            for channel in range(count):
                left = np.uintp(2 * x * count + channel)
                right = np.uintp(2 * x * count + channel + count)
                total = np.int32(upper[left] + upper[right] + lower[left] + lower[right])
                means[np.uintp(x * count + channel)] = (total + 1 + (total >> 2 & 1)) >> 2


def stored_by_channel(pixels: np.ndarray) -> np.ndarray:
    """The same (rows, columns, channels), with each channel's values together in memory."""
    if not is_common(pixels) or pixels.shape[2] == 1 or _is_by_channel(pixels):
        return pixels
    height, width, channels = pixels.shape
    planes = np.empty((channels, height, width), pixels.dtype)
    _split(pixels.ravel(), (0,) * channels, _rows(planes))
    return planes.transpose(1, 2, 0)


@kernel
def _split(values: np.ndarray, channels: tuple, planes: np.ndarray) -> None:
    for i in range(planes.shape[1]):
        for channel in range(len(channels)):
            planes[channel, i] = values[np.uintp(i * len(channels) + channel)]


def stored_by_pixel(pixels: np.ndarray) -> np.ndarray:
    """Undo :func:`stored_by_channel`."""
    if not is_common(pixels) or pixels.shape[2] == 1 or not _is_by_channel(pixels):
        return pixels
    merged = np.empty(pixels.shape, pixels.dtype)
    _merge(_rows(pixels.transpose(2, 0, 1)), (0,) * pixels.shape[2], merged.ravel())
    return merged


@kernel
def _merge(planes: np.ndarray, channels: tuple, values: np.ndarray) -> None:
    for i in range(planes.shape[1]):
        for channel in range(len(channels)):
            values[np.uintp(i * len(channels) + channel)] = planes[channel, i]
