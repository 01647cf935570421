"""Finding out, by running it, how a network must be tiled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dasksr.errors import DasksrError, blaming
from dasksr.imaging.degradation import MAX_SCALE
from dasksr.imaging.resampling import bicubic
from dasksr.methods.onnx.method import Network

#: A network that reaches this far is taken to have no finite halo.
FURTHEST = 160
#: The halo of such a network, and a wider one to compare it with.
FALLBACK_HALO, WIDE_HALO = 32, 96
_PERIODS = (1, 2, 4, 8, 16, 32, 64)
#: Probes are strips, so that a slow network is probed in seconds.
_BREADTH, _MIDDLE = 64, 192


@dataclass(frozen=True)
class Findings:
    scale: int
    period: int
    halo: int
    #: Without a finite halo: the largest step at a seam, as a share of white, for two halos.
    seams: tuple[float, float] | None


def probe(name: object, network: Network) -> Findings:
    strip, other = (_strip(network.channels, seed) for seed in (0, 1))
    with blaming(name, "is not an upscaler for images of any size"):
        whole = network(strip)
        scale = whole.shape[-1] // strip.shape[-1]
        if not _is_enlarged(whole, strip, scale) or not 2 <= scale <= MAX_SCALE:
            raise DasksrError(
                f"{name}: is not an upscaler by 2 to {MAX_SCALE}: "
                f"it turns shape {strip.shape} into {whole.shape}"
            )
        if not np.isfinite(whole).all():
            raise ValueError("it gives values that are not finite")

        def turned(planes: np.ndarray) -> np.ndarray:
            return network(planes.swapaxes(1, 2)).swapaxes(1, 2)

        ways = [_Axis(run, strip, scale) for run in (network, turned)]
        halo = max(way.reach(other) for way in ways)
        is_finite = halo < FURTHEST
        period = max(way.period(halo if is_finite else None) for way in ways)
        if is_finite:
            # With a period, other phases than the one probed may reach further.
            return Findings(scale, period, halo + period - 1, None)
        seams = ways[0].seam(FALLBACK_HALO, period), ways[0].seam(WIDE_HALO, period)
        return Findings(scale, period, FALLBACK_HALO, seams)


def _strip(channels: int, seed: int) -> np.ndarray:
    """Blotches and grain on a slope, from 0 to 1. Odd seeds slope the other way."""
    rng = np.random.default_rng(seed)
    blotches = [bicubic(8)(rng.random((_BREADTH // 8, _MIDDLE // 4))) for _ in range(channels)]
    slope = np.linspace(0, 1, 2 * _MIDDLE)[:: -1 if seed % 2 else 1]
    picture = 0.4 * np.array(blotches) + 0.1 * rng.random((_BREADTH, 2 * _MIDDLE)) + 0.5 * slope
    return picture.clip(0, 1).astype(np.float32)


def _is_enlarged(result: np.ndarray, planes: np.ndarray, scale: int) -> bool:
    return result.shape == (len(planes), planes.shape[1] * scale, planes.shape[2] * scale)


class _Axis:
    """Experiments along the length of a strip."""

    def __init__(
        self, run: Callable[[np.ndarray], np.ndarray], strip: np.ndarray, scale: int
    ) -> None:
        self._run, self._strip, self._scale = run, strip, scale
        self._whole = run(strip)

    def _columns(self, result: np.ndarray, start: int, stop: int) -> np.ndarray:
        return result[..., start * self._scale : stop * self._scale]

    def reach(self, other: np.ndarray) -> int:
        """Replace one half of the strip, and see how far into the other the result changes."""
        right, reach = np.arange(2 * _MIDDLE) >= _MIDDLE, 0
        for replaced in (right, ~right):
            result = self._run(np.where(replaced, other, self._strip))
            changed = (result != self._whole).any(axis=(0, 1)).reshape(-1, self._scale).any(axis=1)
            distances = np.abs(np.flatnonzero(changed & ~replaced) - _MIDDLE + 0.5) + 0.5
            reach = max(reach, int(distances.max(initial=0)))
        return reach

    def period(self, halo: int | None) -> int:
        """The smallest step that the network takes as a size and, given a halo, as a shift."""
        for period in _PERIODS[:-1]:
            cut = self._strip[..., period:]
            try:
                result = self._run(cut)
            except Exception:  # Each operator has its own way of refusing a size.
                continue
            if not _is_enlarged(result, cut, self._scale):
                continue
            if halo is None:
                return period
            moved = self._columns(result, _MIDDLE - period, _MIDDLE - period + 16)
            expected = self._columns(self._whole, _MIDDLE, _MIDDLE + 16)
            if np.abs(moved - expected).max() <= 1e-4 * np.ptp(expected):
                return period
        return _PERIODS[-1]

    def seam(self, halo: int, period: int) -> float:
        """Enlarge each half as a tile, and compare them where they meet."""
        halo += -halo % period
        left = self._run(self._strip[..., : _MIDDLE + halo])
        right = self._run(self._strip[..., _MIDDLE - halo :])
        step = self._columns(left, _MIDDLE - 1, _MIDDLE + 1) - self._columns(
            right, halo - 1, halo + 1
        )
        return float(np.abs(step).max())
