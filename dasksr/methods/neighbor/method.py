"""Neighbor embedding of back-projection residuals.

M. Bevilacqua, A. Roumy, C. Guillemot and M.-L. Alberi Morel, "Super-resolution using Neighbor
Embedding of Back-projection residuals", 2013.

Each pair is scaled so that its m-patch has unit length. The neighbours of a patch then do not
depend on its contrast, so one model serves data of any range. The m-patches are kept as their 16
principal components, which is one vector in the kernels.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.imaging import simd
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.degradation import transform
from dasksr.imaging.resampling import bicubic
from dasksr.imaging.simd import LANES
from dasksr.methods.neighbor.graph import ROUTE_ROWS, build_graph, build_routes
from dasksr.methods.neighbor.jkc import select_prototypes
from dasksr.methods.neighbor.search import search_exactly, search_graph
from dasksr.methods.neighbor.weights import solve_weights
from dasksr.methods.patches.base import Coder, PatchSettings, principal_axes
from dasksr.methods.patches.grid import Codes
from dasksr.methods.patches.method import PatchMethod
from dasksr.methods.patches.products import multiply
from dasksr.methods.training import Arrays, Runner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NeighborSettings(PatchSettings):
    scheme: int = 3
    #: Zero turns JKC off, and every sampled pair becomes an atom.
    clusters: int = 450
    prototypes: int = 14
    neighbors: int = 15
    weights: str = "nnls"
    search: str = "graph"
    effort: int = 6

    RUN_TIME = (*PatchSettings.RUN_TIME, "neighbors", "weights", "search", "effort")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("scheme", self.scheme, 1, 3)
        check_range("clusters", self.clusters, 0, 16_384)
        check_range("prototypes", self.prototypes, 1, 1000)
        check_range("neighbors", self.neighbors, 1, LANES)
        check_range("effort", self.effort, 1, LANES)
        check_choice("weights", self.weights, ("nnls", "lle"))
        check_choice("search", self.search, ("graph", "exact"))
        if self.clusters > self.pairs > 0:
            raise InputError(f"more clusters ({self.clusters:,}) than pairs ({self.pairs:,})")
        if self.boundary_iterations and self.scheme != 3:
            raise InputError("boundary correction learns residuals, so it needs scheme 3")


class Neighbor(PatchMethod):
    Settings = NeighborSettings
    settings: NeighborSettings

    @classmethod
    def settings_for_noise(cls, given: dict[str, Any], is_known: bool) -> dict[str, Any]:
        # The later schemes start from back-projection, which amplifies noise.
        return {"scheme": 1} if is_known and not given.get("boundary_iterations") else {}

    def complete(self, settings: NeighborSettings) -> NeighborSettings:
        scale = self.degradation.scale
        size, stride = (3 * scale, scale) if settings.boundary_iterations else (5, 1)
        return replace(
            settings,
            pairs=settings.pairs or (500_000 if settings.clusters else 50_000),
            patch_size=settings.patch_size or size,
            stride=settings.stride or stride,
        )

    @property
    def learns_correction(self) -> bool:
        return self.settings.boundary_iterations > 0

    @property
    def fewest_pairs(self) -> int:
        return max(self.settings.clusters, 4 * LANES)

    @cached_property
    def _enhancement(self) -> BackProjection:
        return BackProjection(self.degradation, DEFAULT_ITERATIONS * (self.settings.scheme > 1))

    def interpolate(self, recorded: np.ndarray) -> np.ndarray:
        return self._enhancement.interpolate(recorded)

    @property
    def interpolation_halo(self) -> int:
        return bicubic(self.degradation.scale).radius + self._enhancement.halo

    def foundation(self, interpolated: np.ndarray) -> np.ndarray:
        if self.settings.scheme == 3:
            return interpolated
        # In schemes 1 and 2 an r-patch is a whole patch less its mean, so only the means are kept.
        means = (p.mean(axis=1, keepdims=True) for p in self.grid.cut(interpolated, level=False))
        codes = ((np.zeros(mean.shape, np.int32), mean) for mean in means)
        flat = simd.whole_vectors(np.ones((1, self.grid.size**2)))
        return self.grid.stitch(codes, flat, interpolated.shape)

    def learn(
        self, windows: np.ndarray, sharp: np.ndarray, seed: int, runner: Runner
    ) -> dict[str, Arrays]:
        log.info(
            "Fitting %s pairs. The last step shows no progress, and after an install it first "
            "compiles for a minute or two",
            f"{len(windows):,}",
        )
        return super().learn(windows, sharp, seed, runner)

    def fit(
        self, windows: np.ndarray, residuals: np.ndarray, rng: np.random.Generator, runner: Runner
    ) -> Arrays:
        settings, area = self.settings, self.grid.size**2
        details = residuals if settings.scheme == 3 else _centred(windows + residuals)
        pairs = np.stack([_centred(windows), details], axis=1)
        contrast = np.linalg.norm(pairs[:, :1], axis=(2, 3), keepdims=True)
        # Mirroring can flatten a patch whose only contrast came from outside it.
        usable = contrast.ravel() > 1e-6 * contrast.max()
        pairs = pairs[usable] / contrast[usable]
        symmetries = [0]
        if settings.clusters and len(pairs) >= settings.clusters:
            rows = pairs.reshape(len(pairs), 2, area)
            kept = select_prototypes(rows, settings.clusters, settings.prototypes, rng, runner)
            # A turned pair is a true example only if the PSF looks the same when turned.
            pairs, symmetries = pairs[kept], self.degradation.symmetries
        if len(pairs) * len(symmetries) <= LANES:
            raise InputError(f"too few usable patches: training kept only {len(pairs)} pairs")
        axes, _ = principal_axes(_turned(pairs, symmetries)[:, 0], np.eye(area) - 1 / area)
        arrays = {
            "prototypes": pairs,
            "symmetries": np.array(symmetries, np.int32),
            "analysis": simd.whole_vectors(axes[:, :LANES]),
        }
        atoms = self.unpack(arrays)["atoms"]
        for name, build in runner.track(_INDEXES.items(), len(_INDEXES), "Building the graph"):
            arrays[name] = build(atoms, rng)
        return arrays

    def unpack(self, stored: Arrays) -> Arrays:
        """Only the prototypes are stored. Their turned copies are made here."""
        pairs = _turned(stored["prototypes"], stored["symmetries"].tolist())
        atoms = multiply(pairs[:, 0], stored["analysis"])
        lengths = np.linalg.norm(atoms, axis=1, keepdims=True)
        return stored | {"atoms": atoms / lengths, "details": pairs[:, 1] / lengths}

    def coder(self, arrays: Arrays) -> Coder:
        settings, count = self.settings, len(arrays["details"])
        shapes = [arrays[name].shape for name in ("atoms", "graph", "routes")]
        if shapes != [(count, LANES), (count, LANES), (ROUTE_ROWS, LANES)]:
            raise ValueError("the atoms, graph and routes do not fit together")
        atoms = simd.whole_vectors(arrays["atoms"])
        graph, routes = (simd.whole_vectors(arrays[name], dtype=np.int32) for name in _INDEXES)
        if any(table.min() < 0 or table.max() >= count for table in (graph, routes)):
            raise ValueError("the graph names atoms that do not exist")

        def code(features: np.ndarray) -> Codes:
            queries = np.ascontiguousarray(features)
            if settings.search == "exact":
                found = search_exactly(queries, atoms)
            else:
                found = search_graph(queries, atoms, routes, graph, settings.effort)
            lle = settings.weights == "lle"
            return found, solve_weights(queries, atoms, found, settings.neighbors, lle)

        return code


_INDEXES = {"graph": build_graph, "routes": build_routes}


def _centred(patches: np.ndarray) -> np.ndarray:
    return patches - patches.mean(axis=(1, 2), keepdims=True)


def _turned(pairs: np.ndarray, symmetries: list[int]) -> np.ndarray:
    """All the pairs under the first symmetry, then under the next, with flattened patches."""
    turned = np.concatenate([transform(pairs, symmetry) for symmetry in symmetries])
    return turned.reshape(len(turned), 2, -1)
