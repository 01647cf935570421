"""The network's forward pass, compiled.

It sweeps down the plane one row of cells at a time, and takes that row through every layer. Each
layer keeps only its last two rows of cells, in a ring, so memory follows the width. A layer's cells
are centred on the corners of those before it, so it has one row and one column of cells fewer.
`dasksr.methods.conv.layers` lays out the arrays.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES
from dasksr.methods.conv import winograd
from dasksr.methods.conv.winograd import CELL, POINTS, RUN, RUN_SIZE

#: The window of the first layer, and of bicubic interpolation.
RADIUS = 2
SIDE = 2 * RADIUS + 1
RING_ROWS = 2 * CELL
#: The last layer makes this many of a pixel's outputs at a time.
GROUP = 4
_at = np.uintp  # An unsigned index spares a check.

_row_products = simd.matrix_block(RUN, 1, SIDE - 1)
_column_products = simd.matrix_block(RUN, 1, 1)


@kernel
def sweep(
    steps: np.ndarray,
    columns: int,
    top: int,
    left: int,
    inset: tuple,
    weights: tuple,
    places: tuple,
    vectors: np.ndarray,
    rings: np.ndarray,
    scratch: np.ndarray,
    blocks: np.ndarray,
    sums: np.ndarray,
    levels: np.ndarray,
    enlarged: np.ndarray,
) -> None:
    """Enlarge the pixels in ``levels``.

    ``sums`` starts at (top, left) of the last layer's cells, and ``levels`` at ``inset`` in that.
    ``places`` are where the last layer finds its channels, and bicubic the steps of its window.
    """
    first, filters, last, bicubic = weights
    layers, products, points, pitch = len(vectors) - 1, scratch[0], scratch[1], rings.shape[1]
    for time in range((steps.shape[1] - 2 * RADIUS) // CELL):
        _first_layer(steps, time * CELL, columns * CELL, first, vectors[0], rings)
        # The first rings of the last two layers, and where this one's filters start.
        earlier = source = at = 0
        for layer in range(1, min(time, layers) + 1):
            inputs, outputs, y = vectors[layer - 1], vectors[layer], (time - layer) * CELL
            target, size = source + inputs, inputs * POINTS * LANES**2
            for x in range(0, (columns - layer) * CELL, RUN * CELL):
                for i in range(inputs):
                    upper = _place(rings, source + i, y + 1, x + 1)
                    lower = _place(rings, source + i, y + CELL, x + 1)
                    winograd.run_to_points(rings, upper, lower, pitch, points, i * RUN_SIZE)
                winograd.multiply_points(points, inputs, outputs, filters, at, products)
                for i in range(outputs):
                    result = _place(rings, target + i, y, x)
                    if layer % 2 == 0 or layer == 1:  # Codes, or the start of the stream.
                        _store(products[i], rings, result, -np.inf if layer == 1 else 0.0)
                    else:
                        stream = _place(rings, earlier + i, y + CELL, x + CELL)
                        _add(products[i], rings, result, stream)
            earlier, source, at = source, target, at + outputs * size
        row, margin = (time - layers) * CELL, layers * CELL // 2
        for y in range(max(row, top), min(row + CELL, top + len(sums))):
            codes = _place(rings, source, y, left)
            stream = _place(rings, earlier, y + CELL // 2, left + CELL // 2)
            window = (y + margin) * steps.shape[2] + left + margin
            done, inputs_at = y - top, (codes, stream, window)
            results = products, blocks[done % 2], sums[done, 1:]
            _last_layer(rings, steps, inputs_at, vectors, places, last, bicubic, *results)
            # A row waits for the sums of the next, unless it is the last.
            for ready in range(max(done - 1, 0), done + (done == len(sums) - 1)):
                _deal(blocks[ready % 2], sums, ready, inset, levels, enlarged)


@inline
def _place(rings: np.ndarray, ring: int, y: int, x: int) -> int:
    return (ring * RING_ROWS + (y & (RING_ROWS - 1))) * rings.shape[1] + x * LANES


@inline
def _filter_windows(steps: np.ndarray, at: int, filters: np.ndarray, vector: int) -> tuple:
    """For `RUN` windows side by side: the terms of their rows, and of their middle columns."""
    _, height, pitch = steps.shape
    across = vector * (SIDE**2 - 1) * LANES
    down = across + SIDE * (SIDE - 1) * LANES
    return (
        _row_products(steps, at, pitch, SIDE, filters, across),
        _column_products(steps, at + height * pitch + RADIUS, pitch, SIDE - 1, filters, down),
    )


@inline
def _first_layer(
    steps: np.ndarray, top: int, width: int, filters: np.ndarray, vectors: int, rings: np.ndarray
) -> None:
    for vector in range(vectors):
        for y in range(top, top + CELL):
            for x in range(0, width, RUN):
                rows, column = _filter_windows(steps, y * steps.shape[2] + x, filters, vector)
                for i in range(RUN):
                    codes = simd.maximum(rows[i] + column[i], 0.0)
                    simd.store(rings, _place(rings, vector, y, x + i), codes)


@inline
def _store(products: np.ndarray, rings: np.ndarray, result: int, floor: float) -> None:
    for cell in range(RUN):
        pixels = winograd.points_to_cell(products, cell)
        for x in range(CELL):
            for y in range(CELL):
                at = y * rings.shape[1] + (cell * CELL + x) * LANES
                simd.store(rings, result + at, simd.maximum(pixels[x][y], floor))


@inline
def _add(products: np.ndarray, rings: np.ndarray, result: int, stream: int) -> None:
    for cell in range(RUN):
        pixels = winograd.points_to_cell(products, cell)
        for x in range(CELL):
            for y in range(CELL):
                at = y * rings.shape[1] + (cell * CELL + x) * LANES
                simd.store(rings, result + at, pixels[x][y] + simd.load(rings, stream + at))


@inline
def _group_sums(
    values: np.ndarray, at: int, places: np.ndarray, filters: np.ndarray, first: int
) -> tuple:
    """`GROUP` weighted sums of the vectors at ``places``. Each lane is a pixel."""
    a = b = c = d = simd.splat(0.0)
    for k in range(len(places)):
        vector, row = simd.load(values, at + places[k]), filters[_at(first + k)]
        a, b = simd.add_product(a, vector, row[0]), simd.add_product(b, vector, row[1])
        c, d = simd.add_product(c, vector, row[2]), simd.add_product(d, vector, row[3])
    return a, b, c, d


@inline
def _last_layer(
    rings: np.ndarray,
    steps: np.ndarray,
    inputs_at: tuple,
    vectors: np.ndarray,
    places: tuple,
    matrix: np.ndarray,
    bicubic: np.ndarray,
    turned: np.ndarray,
    blocks: np.ndarray,
    sums: np.ndarray,
) -> None:
    """One row's details, with bicubic added, and the sums of the details alone.

    A pixel has too few outputs to fill a vector, so here the lanes hold pixels, not channels.
    """
    (codes, stream, window), stride = inputs_at, RING_ROWS * rings.shape[1]
    channels, neighbours = places
    for x in range(0, blocks.shape[1], LANES):
        for i in range(vectors[0] + vectors[1]):
            at = codes + i * stride if i < vectors[0] else stream + (i - vectors[0]) * stride
            simd.transpose(rings, at + x * LANES, LANES, turned, i * LANES**2, LANES)
        total = simd.splat(0.0)
        for group in range(len(blocks) // GROUP):
            details = _group_sums(turned, 0, channels, matrix, group * len(channels))
            smooth = _group_sums(steps, window + x, neighbours, bicubic, group * len(neighbours))
            for i in range(GROUP):
                total = total + details[i]
                simd.store(blocks[group * GROUP + i], x, details[i] + smooth[i])
        simd.store(sums, x, total)


@inline
def _deal(
    blocks: np.ndarray,
    sums: np.ndarray,
    row: int,
    inset: tuple,
    levels: np.ndarray,
    enlarged: np.ndarray,
) -> None:
    """Lay out one row's blocks as squares of ``enlarged``, if the row is wanted.

    The details' local mean is taken off each pixel's level, which keeps the image's brightness.
    """
    below, end = min(row + 1, len(sums) - 1), sums.shape[1] - LANES - 1
    for edged in (row, below):  # Each row of sums has room to be mirrored by one.
        sums[edged, 0], sums[edged, end] = sums[edged, 1], sums[edged, end - 1]
    y, skipped, scale = row - inset[0], inset[1], len(enlarged) // len(levels)
    if not 0 <= y < len(levels):
        return
    level, own = levels[y], sums[row, skipped:]
    upper, lower = sums[max(row - 1, 0), skipped:], sums[below, skipped:]
    for x in range(len(level)):
        left = upper[x] + own[x] + own[x] + lower[x]
        middle = upper[x + 1] + own[x + 1] + own[x + 1] + lower[x + 1]
        right = upper[x + 2] + own[x + 2] + own[x + 2] + lower[x + 2]
        level[x] -= (left + middle + middle + right) / np.float32(16 * scale * scale)
    for down in range(scale):
        phases, line = blocks[down * scale :], enlarged[y * scale + down]
        # LLVM interleaves in vectors where it knows the scale.
        if scale == 2:
            _interleave(phases, skipped, level, 2, line)
        elif scale == 3:
            _interleave(phases, skipped, level, 3, line)
        elif scale == 4:
            _interleave(phases, skipped, level, 4, line)
        else:
            _interleave(phases, skipped, level, scale, line)


@inline
def _interleave(
    phases: np.ndarray, skipped: int, level: np.ndarray, scale: int, line: np.ndarray
) -> None:
    for x in range(len(level)):
        for phase in range(scale):
            line[_at(x * scale + phase)] = level[x] + phases[phase, _at(skipped + x)]
