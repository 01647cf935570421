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
from dasksr.methods.conv import scenes
from dasksr.methods.conv.scenes import uniform

#: Ordinary noise's standard deviation in levels of 255, and that of dim light at a level of 100.
NOISE_LEVELS, DIM_LEVELS = (0.5, 5.0), (6.0, 30.0)
#: In mixed training: JPEG's quality, and the shares of crops that become each of the `scenes`.
JPEG_QUALITIES = (55.0, 96.0)
SOFT_SHARE, SURFACE_SHARE, HAIRLINE_SHARE = 0.2, 0.03, 0.02
#: The widest extra blur in training, in input pixels, by the size of the network. A small network
#: oversharpens if it is trained on wider ones.
WIDEST_BLURS = {"small": 0.6, "large": 0.75}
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
    #: The variance of the sensor's noise at a level of zero, and what each level adds to it.
    #: If it is not known, some crops get ordinary noise.
    variance: tuple[float, float] | None = None
    #: What a real sensor recorded of it, in place of all that is simulated.
    recorded: np.ndarray | None = None


def mixed_kernels(degradation: Degradation, area_share: float, widest: float) -> list[np.ndarray]:
    """The PSF, and the others that a file of unknown history may have. Each is equally likely.

    The last is area averaging, unless its share is zero.
    """
    scale = degradation.scale

    def named(psf: str) -> np.ndarray:
        return Degradation.from_psf(psf, scale).kernel

    def widened(kernel: np.ndarray, sigma: float) -> np.ndarray:
        taps = np.exp(-0.5 * (np.arange(-2 * scale, 2 * scale + 1) / (sigma * scale)) ** 2)
        return convolve(kernel, np.outer(taps, taps) / taps.sum() ** 2)

    side = 6 * scale + scale % 2
    sharper = ",".join(map(str, lanczos3((np.arange(side) - (side - 1) / 2) / scale)))
    others = [
        *[degradation.kernel] * 17,
        *[named(f"taps:{sharper}")] * 2,
        *(named(f"gaussian:{sigma * scale}") for sigma in np.linspace(0.34, widest, 9)),
        *(widened(named("area"), sigma) for sigma in np.linspace(0.2, widest, 6)),
        *(widened(degradation.kernel, sigma) for sigma in np.linspace(0.22, widest, 5)),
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
        real = [tensor(plane.recorded.ravel()) for plane in planes if plane.recorded is not None]
        self._real = torch.cat(real) if real else None
        self._shares = tensor(np.cumsum(sizes)[:-1] / sizes.sum())
        starts = np.cumsum(sizes) - sizes
        rows = [(s, *p.values.shape, p.is_8_bit) for s, p in zip(starts, planes, strict=True)]
        self._planes = tensor(rows, torch.int64)
        self._variances = tensor([p.variance for p in planes]) if planes[0].variance else None

        kernels = [degradation.kernel]
        if settings.mixed:
            widest = WIDEST_BLURS["large" if settings.codes * settings.depth > 256 else "small"]
            kernels = mixed_kernels(degradation, settings.area_share, widest)
        side = max(self._scale, *(max(kernel.shape) for kernel in kernels))
        padded = [np.pad(k, [((side - n) // 2,) * 2 for n in k.shape]) for k in kernels]
        self._kernels = tensor([kernel[None, ::-1, ::-1] for kernel in padded])
        self._margin = (side - self._scale) // 2

        cosines = np.cos(np.pi * np.outer(np.arange(8), np.arange(8) + 0.5) / 8)
        self._dct = tensor(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))
        self._jpeg_table = tensor(_JPEG_TABLE)

    def draw(self, count: int, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """``count`` recorded planes of ``side`` pixels, a multiple of 8, and their sharp ones."""
        picks = torch.searchsorted(self._shares, torch.rand(count, 1, 1, device=self._device))
        if self._real is not None:
            return self._real_crops(picks, side)
        scale, inner = self._scale, slice(self._margin, self._margin + side * self._scale)
        sharp = self._values[self._places(picks, side * scale + 2 * self._margin, 1)]
        sharp = torch.where(_is_whole(sharp), sharp, 0)
        blurs = torch.randint(len(self._kernels), (count,), device=self._device)
        if is_mixed := self._settings.mixed:
            is_soft, is_surface = uniform(sharp) < SOFT_SHARE, uniform(sharp) < SURFACE_SHARE
            sharp = torch.where(is_soft, scenes.softened(sharp), sharp)
            is_grainy = uniform(sharp) < self._settings.grain_share
            sharp = torch.where(is_grainy, scenes.grainy(sharp), sharp)
            sharp = torch.where(is_surface, scenes.surfaces(sharp, scale), sharp)
            # After area averaging, softness is most easily taken for blur, and grain for noise.
            is_averaged = uniform(sharp) < 0.3 * is_soft + 0.7 * is_grainy
            blurs = torch.where(is_averaged.flatten(), -1, blurs)
        exact = functional.conv2d(sharp[None], self._kernels[blurs], stride=scale, groups=count)[0]
        recorded, sharp = exact + self._noise(exact, picks), sharp[:, inner, inner]
        if is_mixed:
            compressed = self._as_jpeg(recorded.round(), uniform(sharp, *JPEG_QUALITIES))
            recorded = torch.where(uniform(sharp) < self._settings.jpeg_share, compressed, recorded)
        is_8_bit = self._planes[picks][..., 3] > 0
        recorded = torch.where(is_8_bit, recorded.round().clamp(0, 255), recorded)
        if not is_mixed:
            return recorded, sharp
        (drawn, smooth), is_drawn = scenes.hairlines(sharp, scale), uniform(sharp) < HAIRLINE_SHARE
        recorded = torch.where(is_drawn, drawn, torch.where(is_surface, exact, recorded))
        return recorded, torch.where(is_drawn, smooth, sharp)

    def _noise(self, exact: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
        if self._variances is not None:
            floor, growth = self._variances[picks].unbind(-1)
            spread = (floor + growth * exact).clamp(min=0).sqrt() * uniform(exact, 0.6, 1.3)
        else:
            dim = scenes.shot_noise(exact) * uniform(exact, *DIM_LEVELS)
            ordinary = uniform(exact, *NOISE_LEVELS)
            spread = torch.where(uniform(exact) < self._settings.dim_share, dim, ordinary)
            spread = spread * (uniform(exact) < self._settings.noise_share)
        return spread * torch.randn_like(exact)

    def _places(self, picks: torch.Tensor, side: int, step: int) -> torch.Tensor:
        """Of the pixels of crops that start at multiples of ``step``, turned and reflected."""
        start, height, width, _ = self._planes[picks].unbind(-1)
        steps = torch.arange(side, device=self._device)

        def positions(length: torch.Tensor) -> torch.Tensor:
            first = (uniform(picks) * (length - side + 1).clamp(min=1)).long() // step * step
            run = first + torch.where(uniform(picks) < 0.5, steps, side - 1 - steps)
            run = run % (2 * length)  # A small plane is mirrored.
            return torch.minimum(run, 2 * length - 1 - run)

        places = start + positions(height).mT * width + positions(width)
        return torch.where(uniform(picks) < 0.5, places, places.mT)

    def _real_crops(self, picks: torch.Tensor, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        assert self._real is not None
        scale, (start, _, width, _) = self._scale, self._planes[picks].unbind(-1)
        places = self._places(picks, side * scale, scale)
        within = places[:, ::scale, ::scale] - start
        rows, columns = within // width // scale, within % width // scale
        recorded = self._real[start // scale**2 + rows * (width // scale) + columns]
        sharp = self._values[places]
        is_whole = _is_whole(recorded) & _is_whole(sharp)
        return torch.where(is_whole, recorded, 0), torch.where(is_whole, sharp, 0)

    def _as_jpeg(self, planes: torch.Tensor, quality: torch.Tensor) -> torch.Tensor:
        """JPEG's loss, with libjpeg's meaning of a quality of 50 or more."""
        steps = (self._jpeg_table * (2 - quality / 50)).round().clamp(min=1)[:, None, None]
        blocks = planes.unfold(1, 8, 8).unfold(2, 8, 8) - 128
        coefficients = (self._dct @ blocks @ self._dct.T / steps).round() * steps
        return (self._dct.T @ coefficients @ self._dct + 128).transpose(2, 3).reshape(planes.shape)


def _is_whole(crops: torch.Tensor) -> torch.Tensor:
    """A crop that touches a gap is made flat, to teach nothing."""
    return crops.sum((1, 2), keepdim=True).isfinite()
