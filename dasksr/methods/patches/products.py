"""A matrix product with a fixed order of summation.

BLAS picks its order from the shape of the batch, and a near-tie then picks another atom.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES

#: The rows and columns of the product that are held in registers at once.
GROUP, BLOCK = 4, 2 * LANES


class Product:
    """Multiplies rows by one matrix, in float32."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.depth, self.width = matrix.shape
        # Each block of columns is stored together. Otherwise rows that are 4 kB apart would compete
        # for one set of the CPU's cache.
        blocks = simd.whole_vectors(matrix, BLOCK).reshape(self.depth, -1, BLOCK).swapaxes(0, 1)
        self.blocks = simd.whole_vectors(blocks.reshape(-1, BLOCK)).reshape(blocks.shape)

    def check(self, rows: np.ndarray) -> np.ndarray:
        """``rows`` as :func:`multiply_group` needs them."""
        if rows.shape[1] != self.depth:
            raise ValueError(f"cannot multiply {rows.shape} by {self.depth, self.width}")
        return np.require(rows, np.float32, ["C", "W"])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        product = simd.aligned((len(rows) + GROUP, len(self.blocks) * BLOCK))
        _multiply(self.check(rows), self.blocks, product)
        return product[: len(rows), : self.width]


def multiply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return Product(matrix)(rows)


@kernel
def _multiply(rows: np.ndarray, blocks: np.ndarray, product: np.ndarray) -> None:
    for first in range(0, len(rows), GROUP):
        multiply_group(rows, first, blocks, product, first)


@inline
def multiply_group(
    rows: np.ndarray, first: int, blocks: np.ndarray, product: np.ndarray, place: int
) -> None:
    """Write the product of four rows from ``first`` to four rows from ``place``."""
    depth, last = blocks.shape[1], len(rows) - 1
    a, b = rows[first], rows[min(first + 1, last)]
    c, d = rows[min(first + 2, last)], rows[min(first + 3, last)]
    for block in range(len(blocks)):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.splat(0.0)
        for k in range(depth):
            at = (block * depth + k) * BLOCK
            left, right = simd.load(blocks, at), simd.load(blocks, at + LANES)
            a0, a1 = simd.add_product(a0, left, a[k]), simd.add_product(a1, right, a[k])
            b0, b1 = simd.add_product(b0, left, b[k]), simd.add_product(b1, right, b[k])
            c0, c1 = simd.add_product(c0, left, c[k]), simd.add_product(c1, right, c[k])
            d0, d1 = simd.add_product(d0, left, d[k]), simd.add_product(d1, right, d[k])
        for row, (left, right) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            at = (place + row) * product.shape[1] + block * BLOCK
            simd.store(product, at, left)
            simd.store(product, at + LANES, right)
