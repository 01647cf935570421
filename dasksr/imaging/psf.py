"""From the description of a point spread function to its kernel, in output pixels."""

import os
import re
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.optics import Part, Psf
from dasksr.imaging.resampling import cubic

#: The longest side of a kernel. Halos and the cost of every filter grow with it.
MAX_SIDE = 129
FORMS = (
    "bicubic, area, gaussian:SIGMA, mtf:0.3, fwhm:2.1, taps:1,2,1, a file, "
    "or several of these joined by +"
)
FWHM_IN_SIGMAS = float(np.sqrt(8 * np.log(2)))
#: The ways to state a Gaussian, and the number that each takes.
_GAUSSIANS = {
    "gaussian": "finite sigma above zero, such as gaussian:1.5",
    "mtf": "contrast at Nyquist, between 0 and 1, such as mtf:0.3",
    "fwhm": "finite width above zero, in input pixels, such as fwhm:2.1",
}

KernelReader = Callable[[Path], np.ndarray]
#: Down and across: a kernel's pixels for each output pixel, where a model runs at another scale.
Zoom = tuple[float, float]


def as_psf(spec: str | np.ndarray, read: KernelReader = np.load) -> Psf:
    """Split a description into its parts, and read its files. An array is a kernel."""
    if not isinstance(spec, str):
        return Psf((("measured", normalise(spec, "measured")),))
    is_file = os.path.isfile  # Unlike Path.is_file, it accepts text too long to be a file name.
    texts = [spec] if is_file(spec) else [p.strip() for p in re.split(r"(?<!\de)\+", spec)]
    parts, files = list[Part](), []
    for text in texts:
        if not text or _named_taps(text, 2, 1, False) is not None:
            parts.append((text, None))
        elif is_file(text):
            parts.append((Path(text).name, normalise(read(Path(text)), text)))
            files.append(Path(text).absolute())
        else:
            raise InputError(f"PSF {text!r} is neither a file nor a known form: use {FORMS}")
    return Psf(tuple(parts), tuple(files))


def sample_psf(parts: Sequence[Part], scale: int, zoom: Zoom = (1, 1)) -> np.ndarray:
    """The kernel of a chain at this scale, before centring."""
    # One part is sampled directly on the pixel grid of this scale, which avoids resampling.
    forms = [name if kernel is None else "" for name, kernel in parts]
    anchors = [i for i, form in enumerate(forms) if form in ("bicubic", "area")]
    anchors += [i for i, form in enumerate(forms) if form.partition(":")[0] in _GAUSSIANS]
    kernels = []
    for i, (name, kernel) in enumerate(parts):
        even = scale % 2 == 0 and [*anchors, 0][0] == i
        if kernel is None:
            taps = (_checked(_named_taps(name, scale, each, even), name) for each in zoom)
            kernel = np.outer(*taps)
        if i not in anchors and zoom != (1, 1):
            down, across = map(_zooming, kernel.shape, zoom, (even, even), strict=True)
            kernel = normalise(down @ kernel @ across.T, name)
        kernels.append(kernel)
    check_side(sum(max(kernel.shape) - 1 for kernel in kernels) + 1, name_of(parts))
    return reduce(convolve, kernels)


def name_of(parts: Sequence[Part]) -> str:
    return "+".join(name for name, _ in parts)


def _checked(taps: np.ndarray | None, name: str) -> np.ndarray:
    return normalise(np.zeros((1, 0)) if taps is None else taps[None], name)[0]


def _zooming(length: int, zoom: float, even: bool) -> np.ndarray:
    """The matrix that resamples a kernel's axis."""
    given, width = (np.arange(length) - (length - 1) / 2) * zoom, max(zoom, 1)
    return cubic(np.subtract.outer(_offsets(given[-1] + 2 * width, even), given) / width)


def _named_taps(part: str, scale: int, zoom: float, even: bool) -> np.ndarray | None:
    form, colon, argument = part.partition(":")
    if part == "area":
        return np.ones(scale)
    if part == "bicubic":
        return cubic(_offsets(2 * scale - 0.25, even) / scale)
    if not colon or form not in (*_GAUSSIANS, "taps"):
        return None
    try:
        numbers = np.array([float(text) for text in argument.split(",") if argument.strip()])
    except ValueError:
        raise InputError(f"PSF {part!r} needs numbers after the colon") from None
    if form == "taps":
        return numbers
    if len(numbers) != 1 or not 0 < numbers[0] < (1 if form == "mtf" else np.inf):
        raise InputError(f"PSF {part!r} needs one {_GAUSSIANS[form]}")
    if form == "mtf":  # A Gaussian passes exp(-2 (pi sigma f)**2), and Nyquist is f = 1/2.
        sigma = scale * np.sqrt(-2 * np.log(numbers[0])) / np.pi
    else:
        sigma = numbers[0] * (scale / FWHM_IN_SIGMAS if form == "fwhm" else zoom)
    sigma = max(sigma, 1e-3)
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
