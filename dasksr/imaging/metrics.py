"""PSNR, SSIM, and sums of squares that do not depend on how an image is cut up."""

import math
from fractions import Fraction

import numpy as np

from dasksr.imaging.jit import kernel
from dasksr.imaging.resampling import Filter

SSIM_RADIUS = 5


def decibels(mean_square_error: float, peak: float) -> float:
    return 10 * math.log10(peak**2 / mean_square_error) if mean_square_error else math.inf


def psnr(truth: np.ndarray, estimate: np.ndarray, peak: float = 255) -> float:
    return decibels(float(np.mean(np.subtract(truth, estimate, dtype=np.float64) ** 2)), peak)


def ssim_map(truth: np.ndarray, estimate: np.ndarray, peak: float = 255) -> np.ndarray:
    """Local structural similarity, with the Gaussian window of Wang et al. 2004."""
    taps = np.exp(-(np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) ** 2) / (2 * 1.5**2))
    blur = Filter(np.outer(taps, taps) / taps.sum() ** 2)
    # Variances are small differences of large squares, so the level is taken off first.
    level = np.mean(np.nan_to_num(truth), dtype=np.float64)
    x, y = (truth - level) / peak, (estimate - level) / peak
    mean_x, mean_y = blur(x), blur(y)
    variances = blur(x * x + y * y) - mean_x**2 - mean_y**2
    covariance = blur(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + level / peak, mean_y + level / peak
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def ssim(truth: np.ndarray, estimate: np.ndarray, peak: float = 255) -> float:
    """The mean of :func:`ssim_map` wherever its window lies inside the planes."""
    inner = slice(SSIM_RADIUS, -SSIM_RADIUS)
    return float(ssim_map(truth, estimate, peak)[inner, inner].mean())


@kernel
def _mantissa_sums(values: np.ndarray, square: np.ndarray, sums: np.ndarray) -> None:
    as_integer = square.view(np.int64)
    for value in values:
        square[0] = np.float64(value) * value
        bits = as_integer[0]
        if bits:
            sums[(bits >> 52) & 2047] += (bits >> 28) & 0xFFFFFF | 0x1000000


@kernel
def _fixed_point_sum(recorded: np.ndarray, degraded: np.ndarray) -> int:
    total = 0
    for y in range(len(recorded)):
        # The rows of a window are contiguous though it is not, so this copies nothing.
        ours = np.ascontiguousarray(degraded[y]).ravel()
        theirs = np.ascontiguousarray(recorded[y]).ravel()
        for i in range(len(ours)):
            error = np.rint((np.float32(theirs[i]) - ours[i]) * np.float32(1024))
            total += np.int64(np.int32(error)) * np.int32(error)
    return total


def squared_error(recorded: np.ndarray, degraded: np.ndarray) -> Fraction:
    """Only its terms are rounded: for 8 bits, to a 1024th of a level."""
    if recorded.dtype == np.uint8:
        return Fraction(_fixed_point_sum(*np.atleast_3d(recorded, degraded)), 1024**2)
    with np.errstate(all="ignore"):
        return sum_of_squares(np.subtract(recorded, degraded, dtype=degraded.dtype))


def sum_of_squares(values: np.ndarray) -> Fraction:
    """Cut each square to 25 bits and add them without rounding, so that order cannot matter.

    A rounded sum would differ between tilings, and could tip the choice of an iteration count.
    """
    _mantissa_sums(values.ravel(), np.empty(1), sums := np.zeros(2048, np.int64))
    total = sum(int(sums[exponent]) << int(exponent) for exponent in np.flatnonzero(sums))
    return Fraction(total, 1 << (1023 + 24))
