"""3 x 3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray 2016.

A cell of 4 x 4 pixels needs the 6 x 6 around it. Those are transformed to 36 points, each point has
one small matrix product across channels, and the products are transformed back. A vector holds 16
channels of one pixel or point. Rounding depends on a pixel's place in its cell, so cells lie on a
fixed grid.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline
from dasksr.imaging.simd import LANES, Vector, add_product, load

CELL, POINTS = 4, 36
#: The neighbouring cells that are computed together. Their sums fit the registers of any CPU.
RUN = 6
#: The values in one vector of a cell's points, and of a run's.
CELL_SIZE, RUN_SIZE = POINTS * LANES, RUN * POINTS * LANES
_TO_POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])


def transform_filters(filters: np.ndarray) -> np.ndarray:
    """From (outputs, 3, 3, inputs) to rows of 16 outputs, by point, output vector and input."""
    points = np.einsum("ay,bx,oyxi->abio", _TO_POINTS / 24, _TO_POINTS / 24, filters, optimize=True)
    return (
        points.reshape(POINTS, -1, len(filters) // LANES, LANES).swapaxes(1, 2).reshape(-1, LANES)
    )


@inline
def _to_points(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple:
    even, odd, outer, inner = add_product(e, c, -4.0), add_product(d, b, -4.0), e - c, d - b
    first, last = add_product(outer, a - c, 4.0), add_product(f - d, inner, -4.0)
    plus, minus = add_product(outer, inner, 2.0), add_product(outer, inner, -2.0)
    return first, even + odd, even - odd, plus, minus, last


@inline
def _column(source: np.ndarray, upper: int, lower: int, pitch: int, x: int) -> tuple:
    a, d = upper + x * LANES, lower + x * LANES
    return _to_points(
        load(source, a),
        load(source, a + pitch),
        load(source, a + 2 * pitch),
        load(source, d),
        load(source, d + pitch),
        load(source, d + 2 * pitch),
    )


@inline
def run_to_points(
    source: np.ndarray, upper: int, lower: int, pitch: int, points: np.ndarray, at: int
) -> None:
    """Transform one vector of a run. Three rows start at ``upper``, and three at ``lower``."""
    e, f = _column(source, upper, lower, pitch, 0), _column(source, upper, lower, pitch, 1)
    for cell in range(RUN):
        a, b, x = e, f, cell * CELL + 2
        c, d = _column(source, upper, lower, pitch, x), _column(source, upper, lower, pitch, x + 1)
        e = _column(source, upper, lower, pitch, x + 2)
        f = _column(source, upper, lower, pitch, x + 3)
        for y in range(6):
            row = _to_points(a[y], b[y], c[y], d[y], e[y], f[y])
            for i in range(6):
                simd.store(points, at + cell * CELL_SIZE + (6 * y + i) * LANES, row[i])


_one_vector, _two_vectors = (simd.matrix_block(RUN, CELL_SIZE, LANES, count) for count in (1, 2))


@inline
def multiply_points(
    points: np.ndarray,
    inputs: int,
    outputs: int,
    filters: np.ndarray,
    at: int,
    products: np.ndarray,
) -> None:
    """From ``inputs`` vectors to ``outputs``. Two at a time share what they load."""
    paired = outputs // 2 * 2 if simd.HAS_WIDE_REGISTERS else 0
    for point in range(POINTS):
        start, size = point * LANES, inputs * LANES * LANES
        matrix = at + point * outputs * size
        for i in range(0, paired, 2):
            pair = _two_vectors(points, start, RUN_SIZE, inputs, filters, matrix + i * size)
            _store_run(products, start + i * RUN_SIZE, pair)
        for i in range(paired, outputs):
            one = _one_vector(points, start, RUN_SIZE, inputs, filters, matrix + i * size)
            _store_run(products, start + i * RUN_SIZE, one)


@inline
def _store_run(products: np.ndarray, at: int, sums: tuple) -> None:
    for cell in range(len(sums)):
        simd.store(products, at + cell * CELL_SIZE, sums[cell])


@inline
def _to_pixels(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple:
    near_sum, near_gap, far_sum, far_gap = b + c, b - c, d + e, d - e
    return (
        a + near_sum + far_sum,
        add_product(near_gap, far_gap, 2.0),
        add_product(near_sum, far_sum, 4.0),
        add_product(near_gap, far_gap, 8.0) + f,
    )


@inline
def _row(products: np.ndarray, cell: int, y: int) -> tuple:
    at = cell * CELL_SIZE + 6 * y * LANES
    a, b, c = load(products, at), load(products, at + LANES), load(products, at + 2 * LANES)
    d, e = load(products, at + 3 * LANES), load(products, at + 4 * LANES)
    return _to_pixels(a, b, c, d, e, load(products, at + 5 * LANES))


@inline
def points_to_cell(products: np.ndarray, cell: int) -> tuple:
    """The pixels of one cell of a run, by column and then row."""
    a, b, c = _row(products, cell, 0), _row(products, cell, 1), _row(products, cell, 2)
    d, e, f = _row(products, cell, 3), _row(products, cell, 4), _row(products, cell, 5)
    return (
        _to_pixels(a[0], b[0], c[0], d[0], e[0], f[0]),
        _to_pixels(a[1], b[1], c[1], d[1], e[1], f[1]),
        _to_pixels(a[2], b[2], c[2], d[2], e[2], f[2]),
        _to_pixels(a[3], b[3], c[3], d[3], e[3], f[3]),
    )
