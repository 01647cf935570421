"""What a patch method must provide. Sampling, stitching and boundary correction are shared."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dasksr.core.errors import InputError, check_range
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS
from dasksr.imaging.degradation import Degradation
from dasksr.methods.base import Method, Settings
from dasksr.methods.patches.grid import Codes, PatchGrid
from dasksr.methods.training import Arrays, Runner

Coder = Callable[[np.ndarray], Codes]

MAX_BOUNDARY_ITERATIONS = 20


@dataclass(frozen=True)
class PatchSettings(Settings):
    """Settings that every patch method has. Zero picks the method's default for a size."""

    pairs: int = 0
    patch_size: int = 0
    stride: int = 0
    boundary_iterations: int = 0
    taper: bool = False

    RUN_TIME: ClassVar[tuple[str, ...]] = ("boundary_iterations", "taper")

    def __post_init__(self) -> None:
        check_range("pairs", self.pairs, 0, 5_000_000)
        check_range("patch_size", self.patch_size, 0, 32)
        check_range("stride", self.stride, 0, 8)
        check_range("boundary_iterations", self.boundary_iterations, 0, MAX_BOUNDARY_ITERATIONS)
        if self.taper not in (False, True):
            raise InputError(f"taper must be True or False, not {self.taper!r}")


class PatchCoding(Method):
    """The parts in which patch methods differ. `PatchMethod` trains and runs them.

    Its models hold the dictionary pair ``plain`` and, for the correction, ``mirrored``. One that
    was told nothing of the noise also has ``guard``, the back-projection of `guard.Guarded`.

    Every pair has ``analysis``, which turns a window of the interpolated plane into features, and
    ``details``, the high-resolution half of each atom.
    """

    ibp_iterations = DEFAULT_ITERATIONS

    def __init__(self, degradation: Degradation, settings: Any) -> None:
        super().__init__(degradation, settings)
        self.settings = self.complete(settings)
        size, stride, scale = self.settings.patch_size, self.settings.stride, degradation.scale
        if scale % stride or size < max(stride, 3):
            raise InputError(
                f"the stride ({stride}) must divide the scale ({scale}), "
                f"and patch_size ({size}) must be at least the stride and at least 3"
            )
        if self.learns_correction and (size % scale or stride != scale or size == scale):
            raise InputError(
                f"boundary correction needs patches aligned to the input grid: a stride of {scale} "
                f"and a patch_size of {2 * scale}, {3 * scale} or another multiple of {scale}"
            )
        self.grid = PatchGrid(size, stride, bool(self.settings.taper))

    @abstractmethod
    def complete(self, settings: Any) -> Any:
        """Fill in the settings whose defaults depend on the scale or on each other."""

    @property
    @abstractmethod
    def learns_correction(self) -> bool:
        """Whether training also makes the dictionary pair for boundary correction."""

    @property
    @abstractmethod
    def fewest_pairs(self) -> int:
        """The fewest training pairs that the settings can work with."""

    @abstractmethod
    def interpolate(self, recorded: np.ndarray) -> np.ndarray:
        """The smooth enlargement that patches are cut from."""

    @property
    @abstractmethod
    def interpolation_halo(self) -> int:
        """How far :meth:`interpolate` reaches, in input pixels."""

    @property
    def margin(self) -> int:
        """How far features look outside a patch, in output pixels."""
        return 0

    @cached_property
    def window(self) -> int:
        """The side of a patch with its margin."""
        return self.grid.size + 2 * self.margin

    def foundation(self, interpolated: np.ndarray) -> np.ndarray:
        """The plane that the stitched details are added to."""
        return interpolated

    @abstractmethod
    def fit(
        self, windows: np.ndarray, residuals: np.ndarray, rng: np.random.Generator, runner: Runner
    ) -> Arrays:
        """Learn a dictionary pair from interpolated windows and what their patches lack."""

    def unpack(self, stored: Arrays) -> Arrays:
        """Add the arrays that follow from those that :meth:`fit` returned."""
        return stored

    @abstractmethod
    def coder(self, arrays: Arrays) -> Coder:
        """The function from features to codes, for unpacked arrays.

        It must refuse arrays that do not fit together, since kernels do not check bounds.
        """


def principal_axes(windows: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """PCA of ``windows @ features``: the matrix from windows to components, and their energies."""
    flat = windows.reshape(len(windows), -1)
    moments = sum(part.T.astype(np.float64) @ part for part in in_batches(flat))
    energies, axes = np.linalg.eigh(features.T @ moments @ features)
    return (features @ axes[:, ::-1]).astype(np.float32), energies[::-1]


def in_batches(rows: np.ndarray, size: int = 25_000) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
