"""Finding out, by running it, how a network must be tiled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dasksr.core.errors import DasksrError, blaming
from dasksr.imaging.degradation import MAX_SCALE
from dasksr.imaging.resampling import bicubic
from dasksr.methods.networks.upscaler import MAX_PERIOD, Network

#: A network that reaches this far is taken to have no finite halo.
FURTHEST = 160
#: The halo of such a network, and a wider one to compare it with.
FALLBACK_HALO, WIDE_HALO = 32, 96
#: Powers of two come first as the likeliest. A period's divisors still come before it.
_PERIODS = sorted(range(1, MAX_PERIOD + 1), key=lambda period: period.bit_count() > 1)
#: Probes are strips, so that a slow network is probed in seconds. These are their least sizes.
_BREADTH, _HALF_LENGTH = 64, 192


@dataclass(frozen=True)
class Findings:
    scale: int
    period: int
    halo: int
    #: Where no halo hides them: the largest step at a seam, as a share of white, for two halos.
    seams: tuple[float, float] | None


def probe(name: object, network: Network) -> Findings:
    def turned(planes: np.ndarray) -> np.ndarray:
        return network(planes.swapaxes(1, 2)).swapaxes(1, 2)

    with blaming(name, "is not an upscaler for images of any size"):
        side, scale = _side_and_scale(name, network)
        ways = [_Axis(run, network.channels, side, scale) for run in (network, turned)]
        reach = max(way.reach() for way in ways)
        periods = [way.period(reach) for way in ways]
        period = math.lcm(*(found or side for found in periods))
        if period > MAX_PERIOD:
            raise ValueError(
                f"its windows repeat every {period} pixels, and not within {MAX_PERIOD}"
            )
        if reach < FURTHEST and all(periods):
            # With a period, other phases than the one probed may reach further.
            return Findings(scale, period, reach + period - 1, None)
        seams = ways[0].seam(FALLBACK_HALO, period), ways[0].seam(WIDE_HALO, period)
        return Findings(scale, period, FALLBACK_HALO, seams)


def _side_and_scale(name: object, network: Network) -> tuple[int, int]:
    """Many networks take only multiples of their period, and one is among these sides."""
    errors = []
    for side in range(_BREADTH, MAX_PERIOD + 1):
        strip = _strip(network.channels, side, 3 * side)
        try:
            network(strip[..., :side])  # Windows need not be square.
            result = network(strip)
        except Exception as error:  # Each operator has its own way of refusing a size.
            errors.append(error)
            continue
        scale = result.shape[-1] // strip.shape[-1]
        if _is_enlarged(result, strip, scale) and 2 <= scale <= MAX_SCALE:
            if not np.isfinite(result).all():
                raise ValueError("it gives values that are not finite")
            return side, scale
        shapes = f"it turns shape {strip.shape} into {result.shape}"
        errors.append(DasksrError(f"{name}: is not an upscaler by 2 to {MAX_SCALE}: {shapes}"))
        if result.shape == strip.shape or len(result) != len(strip):  # No other side will help.
            raise errors[-1]
    raise errors[0]


def _strip(channels: int, breadth: int, length: int, seed: int = 0) -> np.ndarray:
    """Blotches and grain on a slope, from 0 to 1. Odd seeds slope the other way."""
    rng = np.random.default_rng(seed)
    coarse = rng.random((channels, breadth // 8 + 1, length // 8 + 1))
    blotches = np.array([bicubic(8)(plane)[:breadth, :length] for plane in coarse])
    slope = np.linspace(0, 1, length)[:: -1 if seed % 2 else 1]
    picture = 0.4 * blotches + 0.1 * rng.random((breadth, length)) + 0.5 * slope
    return picture.clip(0, 1).astype(np.float32)


def _is_enlarged(result: np.ndarray, planes: np.ndarray, scale: int) -> bool:
    return result.shape == (len(planes), planes.shape[1] * scale, planes.shape[2] * scale)


def _rounded_up(length: int, step: int) -> int:
    return length + -length % step


class _Axis:
    """Experiments along the length of strips, whose sizes are multiples of ``side``."""

    def __init__(
        self, run: Callable[[np.ndarray], np.ndarray], channels: int, side: int, scale: int
    ) -> None:
        self._run, self._channels, self._side, self._scale = run, channels, side, scale
        self._middle = _rounded_up(_HALF_LENGTH, side)
        self._known: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]] = {}

    def _sample(self, length: int, grey_ends: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A strip of at least this length, and its result."""
        length = _rounded_up(length, self._side)
        if (length, grey_ends) not in self._known:
            strip = _strip(self._channels, self._side, length)
            if grey_ends:
                strip[..., : length // 4] = strip[..., -length // 4 :] = 0.5
            self._known[length, grey_ends] = strip, self._run(strip)
        return self._known[length, grey_ends]

    def _columns(self, result: np.ndarray, start: int, count: int) -> np.ndarray:
        return result[..., start * self._scale : (start + count) * self._scale]

    def reach(self) -> int:
        """Replace one half of the strip, and see how far into the other the result changes."""
        middle, reach = self._middle, 0
        strip, whole = self._sample(2 * middle)
        other = _strip(self._channels, self._side, 2 * middle, 1)
        right = np.arange(2 * middle) >= middle
        for replaced in (right, ~right):
            result = self._run(np.where(replaced, other, strip))
            changed = (result != whole).any(axis=(0, 1)).reshape(-1, self._scale).any(axis=1)
            distances = np.abs(np.flatnonzero(changed & ~replaced) - middle + 0.5) + 0.5
            reach = max(reach, int(distances.max(initial=0)))
        return reach

    def period(self, reach: int) -> int | None:
        """The smallest step that the network takes both as a size and as a shift."""
        if reach < FURTHEST:
            return next((step for step in _PERIODS if self._can_be_cut(step, reach)), None)
        return next((step for step in _PERIODS if self._can_be_rolled(step)), None)

    def _attempt(self, strip: np.ndarray) -> np.ndarray | None:
        try:
            result = self._run(strip)
        except Exception:  # Each operator has its own way of refusing a size.
            return None
        return result if _is_enlarged(result, strip, self._scale) else None

    def _can_be_cut(self, step: int, reach: int) -> bool:
        """At either end, since a network may centre its windows.

        The other end is compared too, since one that pads to a multiple alters only its edge.
        """
        strip, whole = self._sample(2 * (reach + 2 * step) + MAX_PERIOD)
        kept = (strip.shape[-1] - reach - 2 * step) * self._scale
        for cut, end in ((np.s_[step:], np.s_[-kept:]), (np.s_[:-step], np.s_[:kept])):
            if (result := self._attempt(strip[..., cut])) is None:
                return False
            if not _is_close(result[..., end], whole[..., end], 1e-4):
                return False
        return True

    def _can_be_rolled(self, step: int) -> bool:
        """Unlike a cut, a roll leaves what global pooling sees nearly as it was."""
        strip, whole = self._sample(2 * self._middle, grey_ends=True)
        start, rolled = self._middle - _BREADTH, self._run(np.roll(strip, step, axis=-1))
        moved, expected = (
            self._columns(rolled, start + step, _BREADTH),
            self._columns(whole, start, _BREADTH),
        )
        return _is_close(moved, expected, 2e-3) and self._attempt(strip[..., step:]) is not None

    def seam(self, halo: int, period: int) -> float:
        """Enlarge each half as a tile, and compare them where they meet."""
        halo, middle = _rounded_up(halo, period), _rounded_up(_HALF_LENGTH, period)
        strip = _strip(self._channels, self._side, 2 * middle)
        left, right = self._run(strip[..., : middle + halo]), self._run(strip[..., middle - halo :])
        step = self._columns(left, middle - 1, 2) - self._columns(right, halo - 1, 2)
        return float(np.abs(step).max())


def _is_close(found: np.ndarray, expected: np.ndarray, share: float) -> bool:
    return bool(np.abs(found - expected).max() <= share * np.ptp(expected))
