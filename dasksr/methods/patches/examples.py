"""From sharp planes to training pairs."""

from collections.abc import Callable

import numpy as np

from dasksr.methods.patches.base import PatchCoding
from dasksr.methods.patches.grid import cut_patches


class Examples:
    """The training pairs that one block of a sharp image offers.

    A pair's weight is the gradient energy of its interpolated window, so that pairs are spent
    where there is detail to restore. It is zero for a flat patch, and for one near a NaN.
    """

    def __init__(
        self,
        method: PatchCoding,
        sharp: np.ndarray,
        core: tuple[slice, slice],
        dtype: np.dtype,
        add_noise: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        """Patches start inside ``core``. ``dtype`` is the one that the image was stored in."""
        recorded = add_noise(method.degradation(sharp))
        if dtype.kind != "f":
            # Inputs will be rounded too. A common range lets 8-bit and 16-bit images mix.
            unit = np.float32(256.0**-dtype.itemsize)
            sharp, recorded = sharp * unit, np.rint(recorded) * unit
        self._method, self._sharp, self._smooth = method, sharp, method.interpolate(recorded)
        size, stride, margin = method.grid.size, method.grid.stride, method.margin
        self._starts = []
        for part, length in zip(core, sharp.shape, strict=True):
            starts = np.arange(part.start, part.stop, stride)
            self._starts.append(starts[(starts >= margin) & (starts + size + margin <= length)])
        tops, lefts = (starts - margin for starts in self._starts)
        smooth = np.pad(self._smooth.astype(np.float64), (0, 1), "edge")
        slopes = np.diff(smooth[:, :-1], axis=0) ** 2 + np.diff(smooth[:-1], axis=1) ** 2
        slopes[np.isnan(sharp)] = np.nan
        rows = sum((slopes[tops + offset] for offset in range(1, method.window)), slopes[tops])
        energy = sum(rows[:, lefts + offset] for offset in range(method.window))
        above_rounding = energy > (1e-5 * smooth[np.ix_(tops, lefts)]) ** 2
        self.weights = np.where(above_rounding, energy, 0.0).ravel()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Different pairs at random, as windows of the interpolation and sharp patches."""
        usable = np.flatnonzero(self.weights)
        # Efraimidis and Spirakis: the smallest of these keys are a weighted sample.
        keys = rng.exponential(size=len(usable)) / self.weights[usable]
        picks = np.sort(usable[np.argpartition(keys, count - 1)[:count]])
        rows, columns = np.divmod(picks, len(self._starts[1]))
        tops, lefts = self._starts[0][rows], self._starts[1][columns]
        size, margin, window = self._method.grid.size, self._method.margin, self._method.window
        windows = cut_patches(self._smooth, tops - margin, lefts - margin, window, False)
        patches = cut_patches(self._sharp, tops, lefts, size, False)
        level = windows.mean(axis=1, keepdims=True)
        return (windows - level).reshape(-1, window, window), (patches - level).reshape(
            -1, size, size
        )
