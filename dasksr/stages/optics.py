"""What a user's PSF changes in a model's first run: what the model sees, and how it is checked.

The filter runs inside a tile, after gaps are filled and colour is split. So its result is never
rounded, and back-projection still has the original to compare with.
"""

from collections.abc import Iterable
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from dasksr.core.grid import Grid
from dasksr.core.image import Block, Image, band_axis
from dasksr.core.layout import Index
from dasksr.core.options import Options
from dasksr.imaging import color
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.wiener import Patches, Spectrum, Wiener, sharpened
from dasksr.models import Model
from dasksr.stages import meaning

#: A plane's position along the axis of bands, if frames have one, and its channel.
Band = tuple[int, int]
Spectra = dict[Band, Spectrum]

#: How many windows of each band are measured.
_WINDOWS = 32
#: The noise of luma and of chroma, where red, green and blue each have a noise of one.
_SPLIT_NOISE = (0.669, 2**0.5, 2**0.5)


class Optics:
    """Of one image. A band that has not been measured gets a cautious filter."""

    def __init__(self, source: Image, model: Model, grid: Grid, options: Options) -> None:
        zoom = model.scale / grid.rows.scale, model.scale / grid.columns.scale
        self.degradation = Degradation.from_parts(options.psf.parts, model.scale, zoom)
        self._wiener, self._sigma = Wiener(self.degradation, model.degradation), options.noise
        self.radius = self._wiener.radius
        self._layout = layout = source.layout
        self._axis = band_axis(layout, source.metadata.axes)
        self._splits = layout.joins_colors() and not model.upscaler.takes_rgb
        self.spectra: Spectra = {}
        self._weights: dict[Band, np.ndarray] = {}

    def _band(self, index: Index, channel: int) -> Band:
        return 0 if self._axis is None else index[self._axis], channel

    def sample(self) -> list[Block]:
        """The same windows of the whole image, whatever the region and the tiles."""
        layout, axis = self._layout, self._axis
        bands = [{}] if axis is None else [{axis: n} for n in range(layout.frames[axis])]
        return sorted(b for fixed in bands for b in islice(meaning.sample(layout, fixed), _WINDOWS))

    def patches(self, index: Index, pixels: np.ndarray) -> dict[Band, Patches]:
        """Of one window of the sample."""
        layout, count = self._layout, self._layout.color_channels
        unseen = layout.gaps(pixels)[..., :count]
        pixels = np.ma.getdata(pixels)
        if layout.has_alpha:
            unseen = unseen | (pixels[..., -1:] == 0)
        planes = [
            np.where(unseen[..., c], np.nan, pixels[..., c].astype(float).clip(*layout.limits))
            for c in range(count)
        ]
        if self._splits:
            planes[:3] = color.split(np.dstack(planes[:3]))
        return {self._band(index, c): Patches.of(plane) for c, plane in enumerate(planes)}

    def fit(self, windows: Iterable[dict[Band, Patches]]) -> Spectra:
        """From the :meth:`patches` of each window of the :meth:`sample`."""
        totals: dict[Band, Patches] = {}
        for window in windows:
            totals |= {band: totals.get(band, Patches()) + each for band, each in window.items()}
        return {band: self._fit_one(band[1], total) for band, total in totals.items()}

    def _fit_one(self, channel: int, patches: Patches) -> Spectrum:
        gain = _SPLIT_NOISE[channel] if self._splits and channel < 3 else 1
        sigma = None if self._sigma is None else self._sigma * gain
        rounding = gain**2 / 12 * (self._layout.dtype.kind != "f")
        return self._wiener.fit(patches, sigma, rounding)

    def measure(self, source: Image) -> Spectra:
        with source.open() as read:
            return self.fit(self.patches(index, read(index, at)) for index, at in self.sample())

    def knowing(self, spectra: Spectra) -> Self:
        other, weights = copy(self), {s: self._wiener.weights(s) for s in {*spectra.values()}}
        other.spectra, other._weights = spectra, {b: weights[s] for b, s in spectra.items()}
        return other

    @cached_property
    def _cautious(self) -> np.ndarray:
        return self._wiener.weights(Spectrum())

    def filtered(
        self, planes: Iterable[np.ndarray], index: Index, group: range | None
    ) -> np.ndarray:
        """Filter the planes of a group.

        With no group, they are alpha and the colours weighted by it, which must share one filter.
        """
        bands = (self._band(index, channel) for channel in group or (0, 0, 0))
        weights = (self._weights[band] if self._weights else self._cautious for band in bands)
        return np.stack([*map(sharpened, planes, weights, strict=False)])
