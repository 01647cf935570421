"""Showing pixels of any kind on a screen, as 8-bit RGBA."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.layout import Index
from dasksr.core.metadata.record import Metadata
from dasksr.core.words import printable
from dasksr.formats.picture import png_chunks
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
_LARGEST_PROFILE = 64 * 1024
_PROFILE_SPACES = {"rgb": b"RGB ", "grey": b"GRAY", "cmyk": b"CMYK"}


def orientation_of(metadata: Metadata, index: Index) -> int:
    return metadata.pages[index[0]].orientation if metadata.pages else metadata.orientation


def upright(pixels: np.ndarray, metadata: Metadata, index: Index) -> np.ndarray:
    """Turned as the file's orientation asks."""
    orientation = orientation_of(metadata, index)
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
        self.bands = list(range(min(self._count, 4 if layout.color == "cmyk" else 3)))
        if bands is not None:
            self.bands = _parse_bands(bands, image)
        #: The channels to read, and the layout of pixels that have only those.
        self.channels = self.bands + [layout.channels - 1] * bool(layout.alpha)
        self.layout = narrowed(layout, self.channels)
        self.palette = self._metadata.palette if layout.labels else b""
        self._white = 2**self._metadata.bits - 1 if self._metadata.bits else layout.opaque
        profile = self._metadata.icc_profile or b""
        space = "rgb" if self.palette else "grey" if self._count == 1 else layout.color
        profile = profile if profile[16:20] == _PROFILE_SPACES.get(space) else b""
        #: The source's ICC profile, if the browser is to apply it. Any other is applied here.
        self.profile = profile if space == "rgb" and len(profile) <= _LARGEST_PROFILE else b""
        self._to_srgb = _transform(profile, space) if profile and not self.profile else None
        #: The values that are shown as none and as all of a colour, unless those are 0 and white.
        self.stretch: np.ndarray | None = None

    @property
    def takes_stretch(self) -> bool:
        return not self.palette and self.layout.color in ("rgb", "bands")

    @property
    def needs_fit(self) -> bool:
        """Whether it depends on the values if they are stretched."""
        is_picture = self.layout.labels or self.layout.dtype.itemsize == 1
        return self.takes_stretch and not (self.layout.color == "rgb" and is_picture)

    @property
    def ranges(self) -> np.ndarray:
        """The low end of each band, and the high end."""
        ends = [[0], [self._white]] if self.stretch is None else self.stretch
        return np.broadcast_to(ends, (2, len(self.bands)))

    def fit(self, crops: Sequence[np.ndarray], always: bool = False) -> None:
        """Stretch what has no natural white, or stays far below it, as 12 bits in 16 do."""
        layout = self.layout
        if not (self.takes_stretch if always else self.needs_fit):
            return
        rows = [with_gaps_as_nan(crop, layout).reshape(-1, len(self.bands)) for crop in crops]
        values = np.concatenate(rows).T
        # The channels of a colour picture share a stretch, which keeps its hues.
        ranges = np.array([*map(_range, values if layout.color == "bands" else [values])])
        if layout.color == "rgb":
            is_natural = ranges.min() >= 0 and self._white / 4 < ranges.max() <= self._white
        else:
            is_dim = ranges.min() >= 0 and ranges.max() < 32
            is_natural = layout.dtype == np.uint8 and not (is_dim or layout.labels)
        self.stretch = None if is_natural and not always else ranges.T

    @property
    def colors(self) -> dict[str, str]:
        """For each band, the name and the value of its colour."""
        declared = dict(enumerate(channel.color for channel in self._metadata.channels))
        own = {f"#{color}": color for band in self.bands if (color := declared.get(band))}
        is_own = self.layout.color == "bands" and len(own) == len(self.bands) > 1
        return own if is_own else _COLORS[len(self.bands[:3]) - 1]

    @property
    def color_notes(self) -> list[str]:
        is_srgb = b"sRGB" in (self._metadata.icc_profile or b"sRGB") and self.layout.color != "cmyk"
        is_exact = is_srgb or self.profile or self._to_srgb
        return (
            []
            if is_exact
            else ["Colours are approximate here, since no colour profile is applied."]
        )

    def notes(self) -> list[str]:
        """How what is shown differs from what is stored."""
        notes = []
        if self.layout.color == "bands" and self._count > 1:
            shown = (f"{b + 1} in {c}" for b, c in zip(self.bands, self.colors, strict=True))
            notes.append(f"Of {self._count} bands, these are shown: {', '.join(shown)}.")
        if self.stretch is not None:
            ranges = ", ".join(f"{low:.5g} to {high:.5g}" for low, high in self.stretch.T)
            notes.append(f"Values are stretched from {ranges}, alike on both sides.")
        return notes + self.color_notes

    def __call__(self, pixels: np.ndarray, index: Index) -> np.ndarray:
        """As upright RGBA."""
        shown = self.shown(pixels)
        opaque = np.full((*shown.shape[:2], 4 - shown.shape[2]), 255, np.uint8)
        return upright(np.dstack([shown, opaque]), self._metadata, index)

    def shown(self, pixels: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """As RGB, and with alpha if any is transparent, as pixels that are not ``known`` are."""
        layout, alpha = self.layout, np.float32(1) if known is None else known.astype(np.float32)
        if layout.may_have_gaps or layout.alpha:
            alpha = alpha * ~np.isnan(with_gaps_as_nan(pixels, layout)).all(axis=-1)
        if layout.alpha:
            # Programs for maps write 255 for opaque, whatever the depth.
            opaque = min(self._white, 255) if self._metadata.is_georeferenced else self._white
            alpha = alpha * np.nan_to_num(pixels[..., -1] / np.float32(opaque)).clip(0, 1)
        if self.palette:
            palette = np.frombuffer(self.palette, np.uint8).reshape(-1, 4)
            colors = palette.take(pixels[..., 0].astype(np.intp), axis=0, mode="clip")
            colors, alpha = self._as_srgb(colors[..., :3]), alpha * colors[..., 3] / 255
        else:
            colors = self._as_srgb(self._levels(pixels[..., : len(self.bands)], alpha))
        if np.min(alpha) == 1:
            return colors
        return np.dstack([colors, np.rint(alpha * 255).astype(np.uint8)])

    def png(self, shown: np.ndarray, **settings: Any) -> bytes:
        """With the profile that the browser is to apply. ``settings`` are the encoder's."""
        # A copy, since the encoder also checks the stride of an axis of length one.
        png = bytes(imagecodecs.png_encode(shown.copy(), **settings))
        return png_chunks.with_profile(png, self.profile) if self.profile else png

    def _levels(self, values: np.ndarray, alpha: Any) -> np.ndarray:
        """Each band from 0 to 255."""
        is_dimmed = self.layout.alpha == "premultiplied"
        if values.dtype == np.uint8 and (self.ranges.T == (0, 255)).all() and not is_dimmed:
            return values
        levels = np.empty(values.shape, np.uint8)
        for band, (low, high) in enumerate(self.ranges.T.tolist()):
            plane = values[..., band].astype(np.result_type(values.dtype, np.float32))
            with np.errstate(all="ignore"):  # Of marks for missing data, which may be 3e38.
                plane = plane / np.where(alpha, alpha, 1) if is_dimmed else plane
                plane = (plane - low) / (high - low) * 255
            levels[..., band] = np.rint(np.fmin(np.fmax(plane, 0), 255))  # NaN becomes 0.
        return levels

    def _as_srgb(self, levels: np.ndarray) -> np.ndarray:
        if self._to_srgb:
            return self._to_srgb(levels)
        if self.layout.color == "rgb" or self.palette:
            return levels
        if len(self.bands) == 1:
            return np.dstack([levels] * 3)
        if self.layout.color == "cmyk":
            colors = (255 - levels[..., :3]) * (1 - levels[..., 3:] / np.float32(255))
        elif self.layout.color == "lab":
            from skimage.color import lab2rgb

            with warnings.catch_warnings(action="ignore"):  # Of colours that it has to clip.
                colors = 255 * lab2rgb(levels * (100 / 255, 1, 1) - (0, 128, 128))
        else:
            mixing = np.array([[*bytes.fromhex(c)] for c in self.colors.values()], np.float32)
            colors = levels.astype(np.float32) @ (mixing / 255)
        return np.rint(colors.clip(0, 255)).astype(np.uint8)


@lru_cache(maxsize=2)
def _transform(profile: bytes, space: str) -> Callable[[np.ndarray], np.ndarray] | None:
    """From 8-bit levels to sRGB. None if the profile is damaged."""
    import PIL.Image
    from PIL import ImageCms

    mode = "L" if space == "grey" else space.upper()
    try:
        built = ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    return lambda levels: np.asarray(
        built.apply(PIL.Image.frombytes(mode, levels.shape[1::-1], levels.tobytes()))
    )


def _range(values: np.ndarray) -> tuple[float, float]:
    """Leaving out hot pixels, unless they are all there is. A flat image is shown mid-grey."""
    values = values[~np.isnan(values)].astype(np.float64)
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, _PERCENTILES)
    if low == high:
        low, high = values.min(), values.max()
    return (low, high) if low < high else (low - max(abs(low), 1), high + max(abs(high), 1))
