"""What all patch methods share: their training, their upscaler and their plots."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.errors import check_range
from dasksr.imaging.sensor import Noise
from dasksr.methods.base import MOST_SHOWN, Panel, Upscaler, as_squares
from dasksr.methods.patches.base import PatchCoding
from dasksr.methods.patches.boundary import isolation_factors, mirrored_pairs
from dasksr.methods.patches.guard import ITERATIONS, Guarded
from dasksr.methods.patches.sampling import sample_pairs
from dasksr.methods.patches.stability import iteration_limit
from dasksr.methods.patches.upscaler import PatchUpscaler
from dasksr.methods.training import Arrays, Runner, Trained, Training

#: The key in a model's training record of the most boundary iterations that are safe, if any.
ITERATION_LIMIT = "boundary_iteration_limit"

log = logging.getLogger(__name__)


class PatchMethod(PatchCoding):
    summary = "from {pairs:,} pairs"

    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        upscaler = PatchUpscaler(self, _dictionaries_in(stored))
        if "guard" not in stored:
            return upscaler
        iterations = int(stored["guard"]["iterations"].item())
        check_range("the guard's iterations", iterations, 0, 100)
        return Guarded(upscaler, self.degradation, iterations)

    def train(self, training: Training) -> Trained:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):  # BLAS sums in an order that depends on its number of threads.
            windows, sharp = sample_pairs(self, training)
            dictionaries = self.learn(windows, sharp, training.seed, training.runner)
        record = {"pairs": len(windows)}
        if training.noise != Noise():  # Back-projection would put the noise back, amplified.
            record["ibp_iterations"] = 0
        if self.learns_correction and (limit := iteration_limit(self, dictionaries)) is not None:
            log.warning(
                "warning: boundary correction diverges for this PSF, so the model allows at most "
                "%d iterations; a larger patch size may help",
                limit,
            )
            record[ITERATION_LIMIT] = limit
            iterations = min(limit, self.settings.boundary_iterations)
            self.settings = replace(self.settings, boundary_iterations=iterations)
        if training.noise is not None:
            return dictionaries, record
        return dictionaries | {"guard": {"iterations": np.array([ITERATIONS], np.int32)}}, record

    def learn(
        self, windows: np.ndarray, sharp: np.ndarray, seed: int, runner: Runner
    ) -> dict[str, Arrays]:
        """Fit the plain dictionary pair and, if it is wanted, the pair for the correction."""
        peak = np.abs(windows).max()
        windows, sharp = windows / peak, sharp / peak
        inner = slice(self.margin, self.margin + self.grid.size)
        rng = np.random.default_rng(seed)
        dictionaries = {"plain": self.fit(windows, sharp - windows[:, inner, inner], rng, runner)}
        if self.learns_correction:
            reduce, expand = isolation_factors(self)
            arrays = self.fit(*mirrored_pairs(self, sharp, reduce, expand), rng, runner)
            dictionaries["mirrored"] = arrays | {"reduce": reduce, "expand": expand}
        return dictionaries

    @classmethod
    def objection(
        cls, settings: Any, stored: dict[str, Arrays], training: dict[str, Any]
    ) -> str | None:
        iterations = settings.boundary_iterations
        if iterations and "mirrored" not in stored:
            return "it was trained without boundary correction"
        if iterations > (limit := training.get(ITERATION_LIMIT, np.inf)):
            return f"boundary correction diverges for its PSF after {limit} iterations"
        return None

    def panels(self, stored: dict[str, Arrays]) -> Iterator[Panel]:
        for name in sorted(_dictionaries_in(stored), reverse=True):
            arrays = self.unpack(stored[name])
            count = len(arrays["details"])
            shown = np.linspace(0, count - 1, min(count, MOST_SHOWN)).astype(int)
            # Atoms are stored as features. This is the faintest window that has those features.
            windows = arrays["atoms"][shown] @ np.linalg.pinv(arrays["analysis"], 1e-4)
            yield f"{len(shown)} of {count:,} {name} atoms: what they match", as_squares(windows)
            yield "The details that they add", as_squares(arrays["details"][shown])


def _dictionaries_in(stored: dict[str, Arrays]) -> dict[str, Arrays]:
    return {name: arrays for name, arrays in stored.items() if name != "guard"}
