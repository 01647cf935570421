"""Boundary-blur correction, for any patch method.

A. Kim, J. Park and B.-U. Lee, "Removing Boundary Effect of a Patch-Based Super-Resolution
Algorithm", IEICE Transactions on Information and Systems, 2015.

A recorded patch holds blur from the patches around it. The correction learns from patches blurred
as if their own mirror images lay around them (section 3.1), and at run time swaps the real
surroundings for those mirror images, going by the previous estimate (section 3.2).
"""

from collections.abc import Iterator

import numpy as np

from dasksr.imaging import simd
from dasksr.methods.patches.base import PatchCoding
from dasksr.methods.patches.grid import Codes
from dasksr.methods.patches.products import Product, multiply
from dasksr.methods.training import Arrays


def isolation_factors(method: PatchCoding) -> tuple[np.ndarray, np.ndarray]:
    """Equation 6 as two thin matrices: ``p_y = p_x @ reduce @ expand``.

    Mirroring, blurring, sampling, interpolating and masking are all linear, so the matrices follow
    from single pixels. That holds for any PSF, separable or not.
    """
    size, scale = method.grid.size, method.degradation.scale
    border = scale * (method.degradation.radius + method.interpolation_halo)
    inner = slice(border, border + size)
    responses = [
        method.interpolate(method.degradation(np.pad(pixel, border, "symmetric")))[inner, inner]
        for pixel in np.eye(size * size, dtype=np.float32).reshape(-1, size, size)
    ]
    left, strengths, right = np.linalg.svd(np.reshape(responses, (size * size, -1)).astype(float))
    rank = np.sum(strengths > 1e-5 * strengths[0])
    return (left[:, :rank] * strengths[:rank]).astype(np.float32), right[:rank].astype(np.float32)


def _with_margin(patches: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(patches, [(0, 0), (margin, margin), (margin, margin)], "symmetric")


def mirrored_pairs(
    method: PatchCoding, sharp: np.ndarray, reduce: np.ndarray, expand: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The windows and residuals to learn from (equations 6 and 8)."""
    isolated = multiply(multiply(sharp.reshape(len(sharp), -1), reduce), expand).reshape(
        sharp.shape
    )
    return _with_margin(isolated, method.margin), sharp - isolated


class Correction:
    """One iteration of section 3.2, with a dictionary pair learned from `mirrored_pairs`."""

    def __init__(self, method: PatchCoding, arrays: Arrays) -> None:
        self._method = method
        self._code = method.coder(arrays)
        reduce, expand = arrays["reduce"], arrays["expand"]
        size = method.grid.size
        if reduce.shape != expand.shape[::-1] or len(reduce) != size * size:
            raise ValueError("the mirror matrices do not fit the patches")
        pixels = np.eye(size * size, dtype=np.float32).reshape(-1, size, size)
        windows = _with_margin(pixels, method.margin).reshape(size * size, -1)
        self._reduce, self._analyse = (
            Product(reduce),
            Product(multiply(windows, arrays["analysis"])),
        )
        self._analyse_reduced = Product(self._analyse(expand))
        # The rows of `expand` join the atoms, so that one pass stitches p_y + p_h.
        self._atoms = simd.whole_vectors(np.vstack([expand, arrays["details"]]))

    @property
    def halo(self) -> int:
        """How much further each iteration reaches, in input pixels."""
        method = self._method
        patches = method.grid.reach // method.degradation.scale
        return method.degradation.radius + method.interpolation_halo + patches

    def __call__(self, estimate: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        # Taking away the blur of the estimated surroundings and adding that of the mirror images
        # leaves p_y = (the estimate's patch, isolated) + (what the estimate does not explain).
        unexplained = self._method.interpolate(recorded - self._method.degradation(estimate))
        codes = self._codes(estimate, unexplained)
        return self._method.grid.stitch(codes, self._atoms, estimate.shape) + unexplained

    def _codes(self, estimate: np.ndarray, unexplained: np.ndarray) -> Iterator[Codes]:
        grid, rank = self._method.grid, self._reduce.width
        for patches, rest in zip(
            grid.cut(estimate, level=False), grid.cut(unexplained), strict=True
        ):
            reduced = self._reduce(patches)
            features = self._analyse_reduced(reduced) + self._analyse(rest)
            chosen, weights = self._code(features)
            dense = np.broadcast_to(np.arange(rank, dtype=np.int32), reduced.shape)
            yield np.hstack([dense, chosen + rank]), np.hstack([reduced, weights])
