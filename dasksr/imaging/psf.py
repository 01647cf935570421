"""From the description of a point spread function to its kernel, in output pixels."""

import os
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np

from dasksr.core.errors import InputError
from dasksr.imaging.resampling import cubic

#: The longest side of a kernel. Halos and the cost of every filter grow with it.
MAX_SIDE = 129
FORMS = "bicubic, area, gaussian:SIGMA, taps:1,2,1, a file, or several of these joined by +"

KernelReader = Callable[[Path], np.ndarray]


def parse_psf(spec: str, scale: int, read: KernelReader = np.load) -> tuple[str, np.ndarray]:
    """Return a name for the PSF, free of folders, and its kernel before centring."""
    is_file = os.path.isfile  # Unlike Path.is_file, it accepts text too long to be a file name.
    parts = [spec] if is_file(spec) else [p.strip() for p in re.split(r"(?<!\de)\+", spec)]
    # One part is sampled directly on the pixel grid of this scale, which avoids resampling.
    anchors = [i for i, part in enumerate(parts) if part in ("bicubic", "area")]
    anchors += [i for i, part in enumerate(parts) if part.startswith("gaussian:")]
    kernels, names = [], []
    for i, part in enumerate(parts):
        taps = _named_taps(part, scale, even=scale % 2 == 0 and anchors[:1] == [i])
        if taps is None and part and not is_file(part):
            raise InputError(f"PSF {part!r} is neither a file nor a known form: use {FORMS}")
        if taps is None and part:
            names.append(Path(part).name)
            kernels.append(normalise(read(Path(part)), part))
        else:
            names.append(part)
            kernels.append(_separable(np.zeros(0) if taps is None else taps, part))
    check_side(sum(max(kernel.shape) - 1 for kernel in kernels) + 1, spec)
    return "+".join(names), reduce(convolve, kernels)


def _separable(taps: np.ndarray, name: str) -> np.ndarray:
    check_side(len(taps), name)
    taps = normalise(taps[None], name)[0]
    return np.outer(taps, taps)


def _named_taps(part: str, scale: int, even: bool) -> np.ndarray | None:
    form, colon, argument = part.partition(":")
    if part == "area":
        return np.ones(scale)
    if part == "bicubic":
        return cubic(_offsets(2 * scale - 0.25, even) / scale)
    if not colon or form not in ("gaussian", "taps"):
        return None
    try:
        numbers = np.array([float(text) for text in argument.split(",") if argument.strip()])
    except ValueError:
        raise InputError(f"PSF {part!r} needs numbers after the colon") from None
    if form == "taps":
        return numbers
    if len(numbers) != 1 or not 0 < numbers[0] < np.inf:
        raise InputError(f"PSF {part!r} needs one finite sigma above zero, such as gaussian:1.5")
    sigma = max(numbers[0], 1e-3)
    check_side(8 * sigma, part)
    squares = _offsets(max(4 * sigma, 0.5), even) ** 2
    return np.exp((squares.min() - squares) / (2 * sigma**2))


def _offsets(reach: float, even: bool) -> np.ndarray:
    """The centres of the pixels within ``reach`` of the middle of an even or odd run."""
    length = 2 * int(reach + 0.5) if even else 2 * int(reach) + 1
    return np.arange(length) - (length - 1) / 2


def check_side(side: float, name: str) -> None:
    if side > MAX_SIDE:
        raise InputError(f"PSF {name[:60]!r} is wider than the limit of {MAX_SIDE} pixels")


def normalise(kernel: np.ndarray, name: str) -> np.ndarray:
    """Check a kernel and scale it to sum to one."""
    kernel = np.asarray(kernel)
    if kernel.size == 0:
        raise InputError(f"PSF {name!r} is empty")
    if kernel.ndim != 2 or kernel.dtype.kind not in "biuf":
        raise InputError(
            f"PSF {name!r} must be one 2-D plane of real numbers, not {kernel.dtype} {kernel.shape}"
        )
    check_side(max(kernel.shape), name)
    kernel = kernel.astype(np.float64)
    if not np.isfinite(kernel).all():
        raise InputError(f"PSF {name!r} has values that are not finite")
    if abs(kernel.sum()) <= 1e-6 * np.abs(kernel).sum():
        raise InputError(f"PSF {name!r} sums to zero")
    return kernel / kernel.sum()


def centre(kernel: np.ndarray, scale: int) -> np.ndarray:
    """Resample by half a pixel along each axis whose length differs from ``scale`` in parity."""
    half_step = cubic(np.arange(-1.5, 2))
    for length, shift in zip(kernel.shape, (half_step[:, None], half_step[None]), strict=True):
        if (length - scale) % 2:
            kernel = convolve(kernel, shift)
    return kernel


def convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The full 2-D convolution."""
    height, width = first.shape
    result = np.zeros(np.add(first.shape, second.shape) - 1)
    for (y, x), weight in np.ndenumerate(second):
        result[y : y + height, x : x + width] += weight * first
    return result
