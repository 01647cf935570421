"""Real pairs: finding each image's partner, and bringing the two into register."""

import logging
import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.layout import Layout
from dasksr.core.pieces import read_once
from dasksr.core.window import Window
from dasksr.imaging.degradation import MAX_SCALE, Degradation
from dasksr.imaging.resampling import each_band
from dasksr.imaging.validity import fill_invalid, to_dtype, with_gaps_as_nan
from dasksr.learning.sources import Sensor, open_sources
from dasksr.methods.training import MAX_PIXELS, Pair

#: The largest shift that is corrected, in pixels of the low image.
MAX_SHIFT = 8
#: Below this correlation of their details, two images do not show the same scene.
MIN_CORRELATION = 0.6
_SMALLEST, _LARGEST = 4 * MAX_SHIFT, 4096

log = logging.getLogger(__name__)


def open_examples(
    images: Any, low: Any, scale: int | None, psf: Any, sensor: Sensor
) -> list[Image]:
    """The sharp images alone, or with ``low`` as pairs."""
    if low is None:
        return open_sources(images)
    if psf is not None or sensor != Sensor():
        raise InputError("real pairs have their own blur and noise; give no psf, noise or photons")
    return [*_open_pairs(low, images, scale)]


def scale_of(examples: list[Image], given: int | None) -> int | None:
    return examples[0].scale if isinstance(examples[0], Pair) else given


def _open_pairs(low: Any, high: Any, scale: int | None) -> list[Pair]:
    """Of large images, only the middle is taken. Those that do not match are named and left out."""
    matched = _matched(open_sources(low), open_sources(high), low, high)
    scale = _common_scale(matched, scale)
    planes = sum(1 if i.layout.joins_colors() else i.layout.color_channels for i, _ in matched)
    side = max(min(_LARGEST, math.isqrt(MAX_PIXELS // planes)) // scale, _SMALLEST)
    pairs, faults = [], []
    for small, large in matched:
        if isinstance(pair := _registered(small, large, scale, side), Pair):
            pairs.append(pair)
        else:
            faults.append(f"{small.name} and {large.name}: {pair}")
    if not pairs:
        raise InputError(f"no pair matches; {faults[0]}")
    for fault in faults:
        log.warning("warning: left out %s", fault)
    return pairs


def _by_name(images: list[Image], given: Any) -> dict[str, Image]:
    """By their paths below the folder that was given, without suffixes."""
    named: dict[str, Image] = {}
    for image in images:
        path = Path(image.name)
        is_below = isinstance(given, str | os.PathLike) and Path(given) in path.parents
        key = str((path.relative_to(given) if is_below else Path(path.name)).with_suffix(""))
        if named.setdefault(key, image) is not image:
            raise InputError(f"{named[key].name} and {image.name} would have the same partner")
    return named


def _matched(
    lows: list[Image], highs: list[Image], low: Any, high: Any
) -> list[tuple[Image, Image]]:
    """Two single images are partners whatever their names, and arrays go by their order."""
    if len(lows) == len(highs) == 1 or not all(image.files for image in lows + highs):
        if len(lows) != len(highs):
            raise InputError(f"there are {len(lows)} low images, but {len(highs)} high ones")
        return [*zip(lows, highs, strict=True)]
    small, large = _by_name(lows, low), _by_name(highs, high)
    if not small.keys() & large.keys():
        raise InputError(f"no images of the same name, as {lows[0].name} and {highs[0].name} show")
    for key in sorted(small.keys() ^ large.keys()):
        log.warning("warning: left out %s: it has no partner", (small | large)[key].name)
    return [(image, large[key]) for key, image in small.items() if key in large]


def _common_scale(matched: list[tuple[Image, Image]], scale: int | None) -> int:
    def scale_of(small: Image, large: Image) -> int:
        low, high = small.layout.bounds.shape, large.layout.bounds.shape
        own = round(high[0] / low[0])
        if not 2 <= own <= MAX_SCALE or np.abs(np.divide(high, own) - low).max() > 1:
            raise InputError(
                f"{large.name}: at {high[1]} x {high[0]}, it is not 2 to {MAX_SCALE} whole times "
                f"the size of {small.name}, at {low[1]} x {low[0]}"
            )
        return own

    scales = [scale_of(*pair) for pair in matched]
    usual = scale or Counter(scales).most_common(1)[0][0]
    for (small, large), own in zip(matched, scales, strict=True):
        if own != usual:
            wanted = "the scale is" if scale else "other pairs are at"
            raise InputError(f"{small.name} and {large.name}: are at x{own}, but {wanted} x{usual}")
    return usual


def _registered(small: Image, large: Image, scale: int, side: int) -> Pair | str:
    """The high image is moved onto the low one and given its brightness; or else why it is not."""
    from scipy import ndimage
    from skimage.registration import phase_cross_correlation

    layout, others = small.layout, large.layout
    if (layout.color_channels, layout.frames) != (others.color_channels, others.frames):
        return "their numbers of channels or frames differ"
    area = layout.bounds.clipped(Window.covering(tuple(n // scale for n in others.bounds.shape)))
    if min(area.shape) < _SMALLEST:
        return f"the low one has under {_SMALLEST} pixels a side"
    top, left = (max(length - side, 0) // 2 for length in area.shape)
    area = Window(top, left, top + side, left + side).clipped(area)
    middle = tuple(length // 2 for length in layout.frames)
    low = with_gaps_as_nan(read_once(small, middle, area), layout)
    high = with_gaps_as_nan(read_once(large, middle, area.scaled(scale)), others)

    reduce = Degradation.from_psf("bicubic", scale)
    details = _details(low)
    rows, columns = (np.hanning(length) for length in details.shape)
    tapered = (each * np.outer(rows, columns) for each in (details, _details(reduce(high))))
    if not (both := [*tapered])[0].any() or not both[1].any():
        return "one of them is flat"
    shift = phase_cross_correlation(*both, upsample_factor=50, normalization=None)[0]
    if np.abs(shift).max() > MAX_SHIFT:
        return f"they show different scenes, or are shifted by over {MAX_SHIFT} pixels"

    def moved(band: np.ndarray) -> np.ndarray:
        gaps = np.isnan(band)
        band = ndimage.shift(fill_invalid(band, gaps, 8), shift * scale, order=5, mode="nearest")
        return np.where(ndimage.shift(gaps, shift * scale, order=0, mode="nearest"), np.nan, band)

    inner = area.within(area).grown(-math.ceil(np.abs(shift).max()), area.within(area))
    low, high = low[inner.slices], each_band(moved, high)[inner.scaled(scale).slices]
    reduced = reduce(high)
    low = np.where(np.isnan(reduced), np.nan, low)
    correlation = np.corrcoef(_details(low).ravel(), _details(reduced).ravel())[0, 1]
    if not correlation >= MIN_CORRELATION:
        return f"they show different scenes (their correlation is {correlation:.2f})"
    high = each_band(_as_bright, np.nan_to_num(high), reduced, low)
    plain = Layout(low.shape, layout.dtype, 2, layout.color, joined=layout.joined)
    pair = Pair(large.name, to_dtype(high, layout.dtype), low, plain)
    pair.files = (*small.files, *large.files)
    return pair


def _details(pixels: np.ndarray) -> np.ndarray:
    """Of middling size, which neither noise, blur nor uneven light changes much. Gaps are zero."""
    from scipy.ndimage import gaussian_filter

    plane = pixels.mean(axis=2, dtype=np.float64)
    return np.nan_to_num(gaussian_filter(plane, 1) - gaussian_filter(plane, 3))


def _as_bright(high: np.ndarray, reduced: np.ndarray, low: np.ndarray) -> np.ndarray:
    """The gain and the offset come from smoothed images, so that blur is not taken for a gain."""
    from scipy.ndimage import gaussian_filter

    ours, theirs = (gaussian_filter(plane.astype(np.float64), 3) for plane in (reduced, low))
    if not (is_valid := ~np.isnan(theirs)).any():
        ours, theirs, is_valid = reduced, low, ~np.isnan(low)
    ours, theirs = ours[is_valid], theirs[is_valid]
    gain = theirs.std() / ours.std() if ours.std() else 1
    return (high - ours.mean()) * gain + theirs.mean()
