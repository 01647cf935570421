"""Finding beads or stars, and the PSF that they show."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from dasksr.core.errors import InputError
from dasksr.imaging.psf import FWHM_IN_SIGMAS, check_side, normalise

#: How far around a peak is looked at, which suits widths of up to ten pixels.
REACH = 16
_MOST_SOURCES = 300
#: How far a peak must stand out of the noise, in standard deviations.
_CONTRAST = 8
#: The share of a source's height that a Gaussian may leave unexplained, beyond the noise.
_MISFIT = 0.05
#: A photograph has a few round specks too, among many more peaks of other shapes.
_LEAST_SHARE = 0.25


class Source(NamedTuple):
    """A Gaussian that was fitted to a patch, and what it left."""

    height: float
    #: From the middle of the patch, down and across.
    centre: np.ndarray
    #: The standard deviations down and across, and their correlation.
    shape: np.ndarray
    #: Without the background, and as a share of the height.
    patch: np.ndarray


def _gaussian(y: np.ndarray, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    y, x, correlation = y / shape[0], x / shape[1], shape[2]
    return np.exp(-(y * y + x * x - 2 * correlation * y * x) / (2 - 2 * correlation**2))


def _offsets(radius: int) -> np.ndarray:
    return np.mgrid[-radius : radius + 1, -radius : radius + 1]


def _spread(values: np.ndarray) -> float:
    """The standard deviation, but for outliers."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def peaks_in(plane: np.ndarray, taken: tuple[slice, slice]) -> Iterator[np.ndarray]:
    """Patches around the brightest peaks in a part of a plane. NaN is missing."""
    if not (is_valid := np.isfinite(plane)).any():
        return
    filled = np.where(is_valid, plane, np.median(plane[is_valid]))
    smooth = ndimage.gaussian_filter(filled, 1)
    raised = smooth - ndimage.grey_opening(smooth, 2 * REACH + 1)
    least = max(_CONTRAST * _spread(raised[is_valid]), 0.01 * raised.max())
    least += np.median(raised[is_valid])
    is_peak = np.zeros(plane.shape, bool)
    is_peak[taken] = ((smooth == ndimage.maximum_filter(smooth, 5)) & (raised > least))[taken]
    labels, count = ndimage.label(is_peak, np.ones((3, 3)))  # Equal neighbours are one peak.
    padded = np.pad(plane, REACH, constant_values=np.nan)
    for y, x in ndimage.maximum_position(smooth, labels, range(1, count + 1)) if count else ():
        patch = padded[y : y + 2 * REACH + 1, x : x + 2 * REACH + 1]
        core = _middle(patch, 1) - np.nanmedian(patch)
        if 0 < 1.3 * core.max() < core.sum():  # A hot pixel has no light around it.
            yield patch.copy()


def _middle(patch: np.ndarray, radius: int) -> np.ndarray:
    return patch[REACH - radius : REACH + radius + 1, REACH - radius : REACH + radius + 1]


def _height(patch: np.ndarray) -> float:
    return _middle(patch, 1).max() - np.nanmedian(patch)


def _rough_sigma(patch: np.ndarray) -> float:
    labels, _ = ndimage.label(patch - np.nanmedian(patch) > _height(patch) / 2)
    area = np.sum(labels == _middle(labels, 1).max())
    return 2 * math.sqrt(area / math.pi) / FWHM_IN_SIGMAS


def _fitted(patch: np.ndarray, sigma: float) -> Source | None:
    """None for what is saturated, cut off, crowded, or no spot."""
    if np.isnan(patch).any() or np.sum(patch == patch.max()) > 4 or np.ptp(patch) == 0:
        return None
    unit, (y, x) = np.ptp(patch), _offsets(radius := len(patch) // 2)
    patch = (patch - np.median(patch)) / unit

    def misfit(guess: np.ndarray) -> np.ndarray:
        spot = _gaussian(y - guess[2], x - guess[3], guess[4:])
        return (guess[0] + guess[1] * spot - patch).ravel()

    bounds = [-1, 0.3, -2, -2, 0.3, 0.3, -0.9], [1, 3, 2, 2, radius / 2, radius / 2, 0.9]
    start = [0, 1, 0, 0, *[np.clip(sigma, 0.4, radius / 2.1)] * 2, 0]
    fit = optimize.least_squares(misfit, start, bounds=bounds, max_nfev=30, ftol=1e-5)
    (background, height), left = fit.x[:2], fit.fun.reshape(patch.shape)
    noise = np.std(np.diff(np.diff(left, axis=0), axis=1)) / 2
    broad = np.abs(ndimage.uniform_filter(left, 3)).max()
    if fit.active_mask.any() or noise > height / 6 or broad > _MISFIT * height + 1.2 * noise:
        return None
    return Source(height * unit, fit.x[2:4], fit.x[4:], (patch - background) / height)


def point_sources(name: str, peaks: Iterable[np.ndarray]) -> list[Source]:
    """Those of the brightest peaks that are lone spots of one width."""
    brightest = list[np.ndarray]()
    for peak in peaks:
        brightest.append(peak)
        if len(brightest) > 2 * _MOST_SOURCES:
            brightest = sorted(brightest, key=_height)[-_MOST_SOURCES:]
    if not brightest:
        raise InputError(f"{name}: has no point source: no bead or star stands out of the noise")
    sigma = float(np.median([*map(_rough_sigma, brightest)]))
    radius = min(max(math.ceil(3.5 * sigma), 4), REACH)
    sources = [fit for peak in brightest if (fit := _fitted(_middle(peak, radius), sigma))]
    usual = np.median([source.shape[:2] for source in sources] or [np.ones(2)], axis=0)
    sources = [source for source in sources if np.allclose(source.shape[:2], usual, rtol=0.25)]
    if len(sources) < _LEAST_SHARE * len(brightest):
        raise InputError(
            f"{name}: has no usable point source: its peaks are saturated, crowded, cut off or "
            "not spots of one width; give an image of sparse beads or stars"
        )
    return sources


def combined(sources: list[Source], scale: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel in output pixels, and the widths down and across in input pixels.

    Interpolating a narrow spot would widen it. So only what a Gaussian leaves is interpolated.
    """
    shape, radius = np.median([each.shape for each in sources], axis=0), len(sources[0].patch) // 2
    check_side(side := (2 * radius - 1) * scale, "measured")
    steps = (np.arange(side) - (side - 1) / 2) / scale
    fine, rests = np.array(np.meshgrid(steps, steps, indexing="ij")), []
    for source in sources:
        centre = source.centre[:, None, None]
        y, x = _offsets(radius) - centre
        rest = source.patch - _gaussian(y, x, source.shape)
        rests.append(ndimage.map_coordinates(rest, fine + centre + radius, mode="nearest"))
    heights = np.array([source.height for source in sources])
    rest = np.average(rests, axis=0, weights=np.minimum(heights / np.median(heights), 2) ** 2)
    taper = np.clip(2 - 2 * np.hypot(*fine) / radius, 0, 1)  # Far out, it is mostly noise.
    kernel = _gaussian(fine[0], fine[1], shape) + rest * taper
    return normalise(kernel, "measured"), shape[:2] * FWHM_IN_SIGMAS
