"""Showing pixels of any kind on a screen, as 8-bit RGBA."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.metadata.record import Metadata
from dasksr.core.words import printable
from dasksr.imaging.validity import with_gaps_as_nan
from dasksr.reports.crops import narrowed

#: For one, two and three bands.
_COLORS = (
    {"grey": "FFFFFF"},
    {"green": "00FF00", "magenta": "FF00FF"},
    {"red": "FF0000", "green": "00FF00", "blue": "0000FF"},
)
_PERCENTILES = (0.1, 99.9)
#: Each picture of a page carries its own copy, and a slide scanner's can be over 10 MB.
_LARGEST_PROFILE = 1024**2


def upright(pixels: np.ndarray, metadata: Metadata, index: Index) -> np.ndarray:
    """Turned as the file's orientation asks."""
    orientation = metadata.pages[index[0]].orientation if metadata.pages else metadata.orientation
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def frame_in_words(image: Image, index: Index) -> str:
    """Such as "at Z 12, C 0". It is empty for a single picture."""
    places = zip(image.layout.frame_names(image.metadata.axes), index, strict=True)
    words = ", ".join(f"{name or 'frame'} {number}" for name, number in places)
    return words and printable(f"at {words}")


def _parse_bands(bands: Any, image: Image) -> list[int]:
    count = image.layout.color_channels
    parts = bands.split(",") if isinstance(bands, str) else np.ravel(bands)
    numbers = [int(text) if (text := str(part).strip()).isdecimal() else 0 for part in parts]
    if not 1 <= len(numbers) <= 3 or not all(1 <= number <= count for number in numbers):
        raise InputError(
            f"{image.name}: bands must be one to three numbers from 1 to {count}, not {bands!r}"
        )
    if image.layout.color != "bands":
        raise InputError(f"{image.name}: is {image.layout.color}, so its bands cannot be chosen")
    return [number - 1 for number in numbers]


class Look:
    """One way from values to colours, which every side of a comparison shares."""

    def __init__(self, image: Image, bands: Any = None) -> None:
        """``bands`` are counted from 1, as in GDAL and ImageJ."""
        layout, self._metadata = image.layout, image.metadata
        self._count = layout.color_channels
        self._bands = list(range(min(self._count, 4 if layout.color == "cmyk" else 3)))
        if bands is not None:
            self._bands = _parse_bands(bands, image)
        #: The channels to read, and the layout of pixels that have only those.
        self.channels = self._bands + [layout.channels - 1] * bool(layout.alpha)
        self.layout = narrowed(layout, self.channels)
        self._palette = self._metadata.palette if layout.labels else b""
        self._white = 2**self._metadata.bits - 1 if self._metadata.bits else layout.opaque
        profile = self._metadata.icc_profile or b""
        is_rgb = profile[16:20] == b"RGB " and (layout.color == "rgb" or self._palette)
        #: The source's ICC profile, if it describes the colours that are shown.
        self.profile = profile if is_rgb and len(profile) <= _LARGEST_PROFILE else b""
        #: The values that are shown as none and as all of a colour, unless those are 0 and white.
        self._stretch: np.ndarray | None = None

    def fit(self, crops: Sequence[np.ndarray]) -> None:
        """Stretch what has no natural white, or stays far below it, as 12 bits in 16 do."""
        layout = self.layout
        rows = [with_gaps_as_nan(crop, layout).reshape(-1, len(self._bands)) for crop in crops]
        values = np.concatenate(rows).T
        # The channels of a colour picture share a stretch, which keeps its hues.
        ranges = np.array([*map(_range, values if layout.color == "bands" else [values])])
        if layout.labels:
            is_natural = bool(self._palette) or layout.color != "bands"
        elif layout.color == "rgb" and layout.dtype.itemsize > 1:
            is_natural = ranges.min() >= 0 and self._white / 4 < ranges.max() <= self._white
        elif layout.color == "bands":
            is_dim = ranges.min() >= 0 and ranges.max() < 32
            is_natural = layout.dtype == np.uint8 and not is_dim
        else:
            is_natural = True
        self._stretch = None if is_natural else ranges.T

    @property
    def _colors(self) -> dict[str, str]:
        """For each band, the name and the value of its colour."""
        declared = dict(enumerate(channel.color for channel in self._metadata.channels))
        own = {f"#{color}": color for band in self._bands if (color := declared.get(band))}
        return own if len(own) == len(self._bands) > 1 else _COLORS[len(self._bands) - 1]

    def notes(self) -> list[str]:
        """How what is shown differs from what is stored."""
        notes = []
        if self.layout.color == "bands" and self._count > 1:
            shown = (f"{b + 1} in {c}" for b, c in zip(self._bands, self._colors, strict=True))
            notes.append(f"Of {self._count} bands, these are shown: {', '.join(shown)}.")
        if self._stretch is not None:
            ranges = ", ".join(f"{low:.5g} to {high:.5g}" for low, high in self._stretch.T)
            notes.append(f"Values are stretched from {ranges}, alike on both sides.")
        is_srgb = b"sRGB" in (self._metadata.icc_profile or b"sRGB")
        if self.layout.color == "cmyk" or not (is_srgb or self.profile):
            notes.append("Colours are approximate here, since no colour profile is applied.")
        return notes

    def __call__(self, pixels: np.ndarray, index: Index) -> np.ndarray:
        layout, count = self.layout, len(self._bands)
        alpha = np.where(np.isnan(with_gaps_as_nan(pixels, layout)).all(axis=-1), 0.0, 1.0)
        values = np.nan_to_num(pixels.astype(np.float64)).clip(-1e30, 1e30)
        if layout.alpha:
            alpha *= (values[..., -1] / self._white).clip(0, 1)
        values = values[..., :count]
        if layout.alpha == "premultiplied":
            values = values / np.where(alpha, alpha, 1)[..., None]
        if self._palette:
            palette = np.frombuffer(self._palette, np.uint8).reshape(-1, 4) / 255
            shown = palette.take(pixels[..., 0].astype(np.intp), axis=0, mode="clip")
            shown[..., 3] *= alpha
        else:
            low, high = (0, self._white) if self._stretch is None else self._stretch
            shown = np.dstack([self._as_rgb(((values - low) / (high - low)).clip(0, 1)), alpha])
        return upright(np.rint(shown.clip(0, 1) * 255).astype(np.uint8), self._metadata, index)

    def _as_rgb(self, levels: np.ndarray) -> np.ndarray:
        if self.layout.color == "rgb":
            return levels
        if self.layout.color == "cmyk":
            return (1 - levels[..., :3]) * (1 - levels[..., 3:])
        if self.layout.color == "lab":
            from skimage.color import lab2rgb

            with warnings.catch_warnings(action="ignore"):  # Of colours that it has to clip.
                return lab2rgb(levels * (100, 255, 255) - (0, 128, 128))
        return levels @ np.array([[*bytes.fromhex(c)] for c in self._colors.values()]) / 255


def _range(values: np.ndarray) -> tuple[float, float]:
    """Leaving out hot pixels, unless they are all there is. A flat image is shown mid-grey."""
    values = values[~np.isnan(values)].astype(np.float64)
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, _PERCENTILES)
    if low == high:
        low, high = values.min(), values.max()
    return (low, high) if low < high else (low - max(abs(low), 1), high + max(abs(high), 1))
