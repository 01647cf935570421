"""The forward model: how a sharp image becomes the one that was recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksr.core.errors import check_range
from dasksr.core.optics import Part
from dasksr.imaging.psf import KernelReader, Zoom, as_psf, centre, name_of, normalise, sample_psf
from dasksr.imaging.resampling import Filter

MAX_SCALE = 8


def check_scale(scale: int) -> None:
    check_range("scale", scale, 2, MAX_SCALE)


def transform(square: np.ndarray, symmetry: int) -> np.ndarray:
    """Apply one of the 8 rotations and reflections to the last two axes. Number 0 does nothing."""
    return np.rot90(square.swapaxes(-1, -2) if symmetry >= 4 else square, symmetry, (-2, -1))


@dataclass(frozen=True, eq=False)
class Degradation:
    """Convolve with ``kernel``, then sample at the centre of each ``scale`` x ``scale`` block."""

    scale: int
    psf: str
    #: Sums to one, and each side has the parity of ``scale``.
    kernel: np.ndarray

    def __post_init__(self) -> None:
        self.kernel.setflags(write=False)

    @classmethod
    def from_psf(
        cls, psf: str | np.ndarray, scale: int, read: KernelReader = np.load
    ) -> Degradation:
        """Build from a description such as ``gaussian:1+bicubic``, or from a 2-D kernel."""
        return cls.from_parts(as_psf(psf, read).parts, scale)

    @classmethod
    def from_parts(cls, parts: Sequence[Part], scale: int, zoom: Zoom = (1, 1)) -> Degradation:
        check_scale(scale)
        name, kernel = name_of(parts), sample_psf(parts, scale, zoom)
        return cls(int(scale), name, centre(normalise(kernel, name), scale))

    @cached_property
    def _filter(self) -> Filter:
        return Filter(self.kernel[::-1, ::-1], self.scale)

    @property
    def radius(self) -> int:
        """How far the blur reaches, in low-resolution pixels."""
        return self._filter.radius

    @cached_property
    def symmetries(self) -> list[int]:
        """The arguments of :func:`transform` that change the kernel by under 5%."""
        side = max(self.kernel.shape)
        square = np.pad(self.kernel, [((side - length) // 2,) * 2 for length in self.kernel.shape])
        limit = 0.05 * np.linalg.norm(square)
        return [i for i in range(8) if np.linalg.norm(transform(square, i) - square) < limit]

    def __call__(self, sharp: np.ndarray) -> np.ndarray:
        """Degrade a plane, or (rows, columns, channels), with sides that the scale divides."""
        return self._filter(sharp)

    def adjoint(self, recorded: np.ndarray) -> np.ndarray:
        return self._filter.adjoint(recorded)
