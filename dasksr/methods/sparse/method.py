"""Super-resolution by sparse coding.

R. Zeyde, M. Elad and M. Protter, "On Single Image Scale-Up Using Sparse-Representations", 2010, as
described by Kim, Park and Lee 2015, whose boundary correction is in `patches.boundary`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_range
from dasksr.imaging.resampling import bicubic
from dasksr.methods.patches.base import Coder, PatchSettings, principal_axes
from dasksr.methods.patches.method import PatchMethod
from dasksr.methods.patches.products import multiply
from dasksr.methods.sparse.ksvd import code_all, learn_atoms
from dasksr.methods.sparse.omp import Pursuit
from dasksr.methods.training import Arrays, Runner

MAX_ATOMS = 8192
_ENERGY_KEPT = 0.999
_RIDGE = 1e-3


@dataclass(frozen=True)
class SparseSettings(PatchSettings):
    pairs: int = 50_000
    boundary_iterations: int = 3
    taper: bool = True
    atoms: int = 1000
    sparsity: int = 3
    ksvd_iterations: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("atoms", self.atoms, 1, MAX_ATOMS)
        check_range("sparsity", self.sparsity, 1, 16)
        check_range("ksvd_iterations", self.ksvd_iterations, 1, 1000)
        if self.atoms > self.pairs:
            raise InputError(f"more atoms ({self.atoms:,}) than training pairs ({self.pairs:,})")


class Sparse(PatchMethod):
    Settings = SparseSettings
    settings: SparseSettings

    @classmethod
    def settings_for_noise(cls, given: dict[str, Any], is_known: bool) -> dict[str, Any]:
        # Boundary correction would reproduce the input's noise, so it needs a clean sensor.
        return {"boundary_iterations": 0}

    def complete(self, settings: SparseSettings) -> SparseSettings:
        scale = self.degradation.scale
        return replace(
            settings, patch_size=settings.patch_size or 3 * scale, stride=settings.stride or scale
        )

    @property
    def learns_correction(self) -> bool:
        return True

    @property
    def fewest_pairs(self) -> int:
        return self.settings.atoms

    def interpolate(self, recorded: np.ndarray) -> np.ndarray:
        return bicubic(self.degradation.scale)(recorded)

    @property
    def interpolation_halo(self) -> int:
        return bicubic(self.degradation.scale).radius

    @property
    def margin(self) -> int:
        return self.degradation.scale

    def gradient_features(self) -> np.ndarray:
        """The matrix from a window to first and second differences, one input pixel wide."""
        step = self.margin

        def shifted(offset: int) -> np.ndarray:
            return np.eye(self.window, self.grid.size, -step - offset)

        same = shifted(0)
        first = shifted((step + 1) // 2) - shifted(-(step // 2))
        second = (shifted(step) + shifted(-step)) / 2 - same
        pairs = [(same, first), (first, same), (same, second), (second, same)]
        return np.hstack([np.kron(down, across) for down, across in pairs])

    def signals(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The analysis matrix, and the features of each window."""
        analysis, energies = principal_axes(windows, self.gradient_features())
        analysis = analysis[
            :, : np.searchsorted(energies.cumsum(), _ENERGY_KEPT * energies.sum()) + 1
        ]
        return analysis, multiply(windows.reshape(len(windows), -1), analysis)

    def fit(
        self, windows: np.ndarray, residuals: np.ndarray, rng: np.random.Generator, runner: Runner
    ) -> Arrays:
        from scipy.sparse import csr_array

        count, sparsity = self.settings.atoms, self.settings.sparsity
        analysis, signals = self.signals(windows)
        atoms = learn_atoms(signals, count, sparsity, self.settings.ksvd_iterations, rng, runner)
        chosen, weights = code_all(atoms, sparsity, signals, runner)
        starts = np.arange(len(signals) + 1) * sparsity
        codes = csr_array((weights.ravel(), chosen.ravel(), starts), (len(signals), count), float)
        normal = (codes.T @ codes).toarray()
        # The ridge keeps the details of rarely used atoms from fitting noise.
        normal += _RIDGE * normal.diagonal().mean() * np.eye(count)
        details = np.linalg.solve(normal, codes.T @ residuals.reshape(len(signals), -1))
        return {"analysis": analysis, "atoms": atoms, "details": details.astype(np.float32)}

    def coder(self, arrays: Arrays) -> Coder:
        atoms = arrays["atoms"]
        if atoms.shape != (len(arrays["details"]), arrays["analysis"].shape[1]):
            raise ValueError("the atoms do not fit their details")
        check_range("atoms", len(atoms), 1, MAX_ATOMS)
        return Pursuit(atoms, self.settings.sparsity)
