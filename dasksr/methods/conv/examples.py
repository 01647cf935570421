"""Endless training examples: random crops of sharp planes, and what a sensor would record of them.

All of it runs on the training device and never waits for the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from dasksr.imaging.degradation import Degradation
from dasksr.imaging.psf import convolve
from dasksr.imaging.resampling import lanczos3
from dasksr.methods.base import Method

#: In mixed training: the noise's standard deviation in levels of 255, and JPEG's quality.
NOISE_LEVELS, JPEG_QUALITIES = (0.5, 5.0), (55.0, 96.0)
# The luma quantisation table of ITU-T T.81, Annex K.
_JPEG_TABLE = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)


class Plane(NamedTuple):
    """Part of a sharp image, in a range of about 0 to 255. Gaps are NaN."""

    values: np.ndarray
    #: If so, what is recorded of it is rounded and clipped too.
    is_8_bit: bool


def mixed_kernels(degradation: Degradation, area_share: float) -> list[np.ndarray]:
    """The PSF, and the others that a file of unknown history may have. Each is equally likely."""
    scale = degradation.scale

    def named(psf: str) -> np.ndarray:
        return Degradation.from_psf(psf, scale).kernel

    def gaussian(sigma: float) -> np.ndarray:
        taps = np.exp(-0.5 * (np.arange(-2 * scale, 2 * scale + 1) / (sigma * scale)) ** 2)
        return np.outer(taps, taps) / taps.sum() ** 2

    side = 6 * scale + scale % 2
    sharper = ",".join(map(str, lanczos3((np.arange(side) - (side - 1) / 2) / scale)))
    others = [
        *[degradation.kernel] * 22,
        *[named(f"taps:{sharper}")] * 2,
        *(named(f"gaussian:{sigma * scale}") for sigma in (0.35, 0.45, 0.55)),
        *(convolve(degradation.kernel, gaussian(sigma)) for sigma in np.linspace(0.22, 0.55, 7)),
    ]
    return others + [named("area")] * round(len(others) * area_share / (1 - area_share))


class Examples:
    def __init__(self, planes: list[Plane], method: Method, device: torch.device) -> None:
        def tensor(values: object, dtype: torch.dtype = torch.float32) -> torch.Tensor:
            return torch.as_tensor(np.array(values), dtype=dtype, device=device)

        degradation, settings = method.degradation, method.settings
        self._scale, self._settings, self._device = degradation.scale, settings, device
        sizes = np.array([plane.values.size for plane in planes])
        self._values = torch.cat([tensor(plane.values.ravel()) for plane in planes])
        self._shares = tensor(np.cumsum(sizes)[:-1] / sizes.sum())
        starts = np.cumsum(sizes) - sizes
        rows = [(s, *p.values.shape, p.is_8_bit) for s, p in zip(starts, planes, strict=True)]
        self._planes = tensor(rows, torch.int64)

        kernels = [degradation.kernel]
        if settings.mixed:
            kernels = mixed_kernels(degradation, settings.area_share)
        side = max(self._scale, *(max(kernel.shape) for kernel in kernels))
        padded = [np.pad(k, [((side - n) // 2,) * 2 for n in k.shape]) for k in kernels]
        self._kernels = tensor([kernel[None, ::-1, ::-1] for kernel in padded])
        self._margin = (side - self._scale) // 2

        cosines = np.cos(np.pi * np.outer(np.arange(8), np.arange(8) + 0.5) / 8)
        self._dct = tensor(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))
        self._jpeg_table = tensor(_JPEG_TABLE)

    def _uniform(self, count: int, low: float = 0, high: float = 1) -> torch.Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, device=self._device)

    def draw(self, count: int, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """``count`` recorded planes of ``side`` pixels, a multiple of 8, and their sharp ones."""
        inner = slice(self._margin, self._margin + side * self._scale)
        sharp, is_8_bit = self._crops(count, side * self._scale + 2 * self._margin)
        kernels = self._kernels[torch.randint(len(self._kernels), (count,), device=self._device)]
        recorded = functional.conv2d(sharp[None], kernels, stride=self._scale, groups=count)[0]
        if self._settings.mixed:
            is_noisy = self._uniform(count) < self._settings.noise_share
            noise = self._uniform(count, *NOISE_LEVELS) * is_noisy
            recorded = recorded + noise * torch.randn_like(recorded)
            compressed = self._as_jpeg(recorded.round(), self._uniform(count, *JPEG_QUALITIES))
            is_compressed = self._uniform(count) < self._settings.jpeg_share
            recorded = torch.where(is_compressed, compressed, recorded)
        recorded = torch.where(is_8_bit, recorded.round().clamp(0, 255), recorded)
        return recorded, sharp[:, inner, inner]

    def _crops(self, count: int, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Turned and reflected at random. One that touches a gap is made flat, to teach nothing."""
        picks = torch.searchsorted(self._shares, self._uniform(count))
        start, height, width, is_8_bit = self._planes[picks].unbind(-1)
        steps = torch.arange(side, device=self._device)

        def positions(length: torch.Tensor) -> torch.Tensor:
            first = (self._uniform(count) * (length - side + 1).clamp(min=1)).long()
            run = first + torch.where(self._uniform(count) < 0.5, steps, side - 1 - steps)
            run = run % (2 * length)  # A small plane is mirrored.
            return torch.minimum(run, 2 * length - 1 - run)

        crops = self._values[start + positions(height).mT * width + positions(width)]
        crops = torch.where(self._uniform(count) < 0.5, crops, crops.mT)
        return torch.where(crops.sum((1, 2), keepdim=True).isfinite(), crops, 0), is_8_bit > 0

    def _as_jpeg(self, planes: torch.Tensor, quality: torch.Tensor) -> torch.Tensor:
        """JPEG's loss, with libjpeg's meaning of a quality of 50 or more."""
        steps = (self._jpeg_table * (2 - quality / 50)).round().clamp(min=1)[:, None, None]
        blocks = planes.unfold(1, 8, 8).unfold(2, 8, 8) - 128
        coefficients = (self._dct @ blocks @ self._dct.T / steps).round() * steps
        return (self._dct.T @ coefficients @ self._dct + 128).transpose(2, 3).reshape(planes.shape)
