"""A matrix product with a fixed order of summation.

BLAS picks its order from the shape of the batch, and a near-tie then picks another atom.
"""

import numpy as np

from dasksr.jit import inline, kernel
from dasksr.methods import simd
from dasksr.methods.simd import LANES

#: The rows and columns of the product that are held in registers at once.
GROUP, BLOCK = 4, 2 * LANES


def multiply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``rows @ matrix`` in float32."""
    if rows.shape[1] != len(matrix):
        raise ValueError(f"cannot multiply {rows.shape} by {matrix.shape}")
    product = _multiply(np.require(rows, np.float32, ["C", "W"]), simd.whole_vectors(matrix, BLOCK))
    return product[: len(rows), : matrix.shape[1]]


@kernel
def _multiply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    product = np.empty((len(rows) + GROUP, matrix.shape[1]), np.float32)
    for first in range(0, len(rows), GROUP):
        multiply_group(rows, first, matrix, product, first)
    return product


@inline
def multiply_group(
    rows: np.ndarray, first: int, matrix: np.ndarray, product: np.ndarray, place: int
) -> None:
    """Write the product of four rows from ``first`` to four rows from ``place``."""
    depth, width = matrix.shape
    last = len(rows) - 1
    a, b = rows[first], rows[min(first + 1, last)]
    c, d = rows[min(first + 2, last)], rows[min(first + 3, last)]
    for start in range(0, width, BLOCK):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.splat(0.0)
        for k in range(depth):
            left = simd.load(matrix, k * width + start)
            right = simd.load(matrix, k * width + start + LANES)
            a0, a1 = simd.add_product(a0, left, a[k]), simd.add_product(a1, right, a[k])
            b0, b1 = simd.add_product(b0, left, b[k]), simd.add_product(b1, right, b[k])
            c0, c1 = simd.add_product(c0, left, c[k]), simd.add_product(c1, right, c[k])
            d0, d1 = simd.add_product(d0, left, d[k]), simd.add_product(d1, right, d[k])
        for row, (left, right) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            simd.store(product, (place + row) * width + start, left)
            simd.store(product, (place + row) * width + start + LANES, right)
