"""Clipping and rounding that keep the light: what they take or add is given back nearby.

Both work in place, and add up in an order that does not depend on where the plane was cut.
"""

import numpy as np

from dasksr.imaging import simd
from dasksr.imaging.jit import inline, kernel
from dasksr.imaging.simd import LANES

#: Rounding keeps the sum of each square of this many output pixels a side.
CELL = 8
#: Those squares start this far into the image, so that a tile's usual margin ends where one does.
CELL_SHIFT = CELL // 2
_at = np.uintp  # An unsigned index spares a check.


def confine(plane: np.ndarray, low: np.ndarray, high: np.ndarray, scale: int, radius: int) -> None:
    """Clip an enlarged plane to limits that are numbers, or planes of the input's size.

    Pixels up to ``radius`` input pixels away pay for it, so a result looks twice as far. They pay
    in proportion to their distance from the nearer limit: a spot on black pays for its dark ring,
    while at a black and white edge the two sides cancel.
    """
    height, width = len(plane) // scale, plane.shape[1]

    def by_column(limit: np.ndarray) -> np.ndarray:
        limit = np.asarray(limit, plane.dtype)
        return limit.repeat(scale, 1) if limit.ndim else np.full((1, width), limit)

    # Rows of blocks have a margin of zeros, so that their windows need no check.
    rings = np.zeros((4, 2 * radius + 1, width // scale + 2 * radius), plane.dtype)
    flags = np.zeros((2, height), np.bool_)
    limits, line = (by_column(low), by_column(high)), np.empty(width, plane.dtype)
    _confine(plane, *limits, (0,) * scale, radius, line, rings, flags)


@kernel
def _confine(
    plane: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    phases: tuple,
    radius: int,
    line: np.ndarray,
    rings: np.ndarray,
    flags: np.ndarray,
) -> None:
    """One sweep over the rows of blocks, in which each step lags ``radius`` behind the last.

    ``phases`` is as long as the scale, which the compiler then knows.
    """
    scale, side, (is_owing, is_measured) = len(phases), 2 * radius + 1, (flags[0], flags[1])
    height, width = len(is_owing), len(line) // scale
    owed, rooms, shares = rings[0], rings[1], rings[2]
    margined, sums = rings[3, 0], rings[3, 1, :width]
    inner = margined[radius : radius + width]
    for time in range(height + 2 * radius):
        y = time
        if y < height and _clip(plane, y, scale, lows, highs, line):
            is_owing[y] = True
            _sum_blocks(line, scale, owed[y % side, :width])
        y = time - radius
        if 0 <= y < height and is_owing[y]:
            sums[:] = 0
            for near in range(max(y - radius, 0), min(y + radius + 1, height)):
                if not is_measured[near]:
                    is_measured[near] = True
                    _measure_rooms(plane, near, scale, lows, highs, line)
                    _sum_blocks(line, scale, inner)
                    _sum_windows(margined, side, rooms[near % side, :width])
                _add(rooms[near % side], sums)
            debts = owed[y % side]
            for x in range(width):
                inner[x] = debts[x] / max(sums[x], abs(debts[x])) if debts[x] != 0 else debts[x]
            _sum_windows(margined, side, shares[y % side, :width])
        y = time - 2 * radius
        if y >= 0 and is_measured[y]:
            sums[:] = 0
            for near in range(max(y - radius, 0), min(y + radius + 1, height)):
                if is_owing[near]:
                    _add(shares[near % side], sums)
            for x in range(width):
                for phase in range(scale):
                    line[_at(x * scale + phase)] = sums[x]
            _pay(plane, y, scale, lows, highs, line)


@inline
def _add(values: np.ndarray, total: np.ndarray) -> None:
    for x in range(len(total)):
        total[x] += values[x]


@inline
def _sum_blocks(line: np.ndarray, scale: int, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        total = line[_at(x * scale)]
        for phase in range(1, scale):
            total += line[_at(x * scale + phase)]
        sums[x] = total


@inline
def _sum_windows(margined: np.ndarray, side: int, sums: np.ndarray) -> None:
    for x in range(len(sums)):
        sums[x] = margined[x]
    for step in range(1, side, 2):
        for x in range(len(sums)):
            sums[x] += margined[_at(x + step)] + margined[_at(x + step + 1)]


@inline
def _clip(
    plane: np.ndarray, y: int, scale: int, lows: np.ndarray, highs: np.ndarray, gains: np.ndarray
) -> bool:
    """Whether a row of blocks had to be clipped. If so, ``gains`` is set for each column."""
    low, high, outside = lows[y % len(lows)], highs[y % len(highs)], False
    for j in range(y * scale, (y + 1) * scale):
        row = plane[j]
        for x in range(len(row)):
            outside |= (row[x] < low[x]) | (row[x] > high[x])
    if outside:
        gains[:] = 0
        for j in range(y * scale, (y + 1) * scale):
            row = plane[j]
            for x in range(len(row)):
                value = min(max(row[x], low[x]), high[x])
                gains[x] += value - row[x] if abs(value - row[x]) > 0 else np.float32(0)  # Not NaN.
                row[x] = value
    return outside


@inline
def _room(value: float, low: float, high: float) -> float:
    room = min(value - low, high - value)
    return room if room < np.inf else abs(value)


@inline
def _measure_rooms(
    plane: np.ndarray, y: int, scale: int, lows: np.ndarray, highs: np.ndarray, rooms: np.ndarray
) -> None:
    low, high = lows[y % len(lows)], highs[y % len(highs)]
    rooms[:] = 0
    for j in range(y * scale, (y + 1) * scale):
        row = plane[j]
        for x in range(len(row)):
            rooms[x] += _room(row[x], low[x], high[x])


@inline
def _pay(
    plane: np.ndarray, y: int, scale: int, lows: np.ndarray, highs: np.ndarray, shares: np.ndarray
) -> None:
    low, high = lows[y % len(lows)], highs[y % len(highs)]
    for j in range(y * scale, (y + 1) * scale):
        row = plane[j]
        for x in range(len(row)):
            room = _room(row[x], low[x], high[x])
            paid = min(max(shares[x] * room, -room), room)
            row[x] = min(max(row[x] - paid, low[x]), high[x]) if shares[x] != 0 else row[x]


def steer_rounding(plane: np.ndarray, origin: tuple[int, int], below: float) -> None:
    """Move the values nearest to a tie to their other integer, until each cell keeps its sum.

    ``origin`` is where the plane lies in the output. Cells that start at or above ``below`` are
    left alone.
    """
    top, left = ((start - CELL_SHIFT) % CELL for start in origin)
    first = (origin[0] - top) // CELL, (origin[1] - left) // CELL
    cell = np.empty((CELL, CELL), plane.dtype)
    _steer(plane, top, left, *first, below, cell, np.empty(CELL**2, np.float32))


@inline
def _dither(row: int, column: int) -> float:
    """From 0 to 1, and evenly spread over the cells (Roberts' R2 sequence)."""
    return ((row * 0x91E10DA5 + column * 0xC13FA9A9 + 0x80000000) & 0xFFFFFFFF) / 2**32


@kernel
def _steer(
    plane: np.ndarray,
    top: int,
    left: int,
    row: int,
    column: int,
    below: float,
    cell: np.ndarray,
    errors: np.ndarray,
) -> None:
    height, width = plane.shape
    for y in range(-top, height, CELL):
        for x in range(-left, width, CELL):
            y0, x0 = max(y, 0), max(x, 0)
            if plane[_at(y0), _at(x0)] >= below:
                continue
            rows, columns = min(y + CELL, height) - y0, min(x + CELL, width) - x0
            if rows == columns == CELL:
                total = _measure_errors(plane, y0 * width + x0, errors)
            else:
                cell[:] = 0
                for j in range(rows):
                    for i in range(columns):
                        cell[j, i] = plane[y0 + j, x0 + i]
                total = _measure_errors(cell, 0, errors)
            # Rounding the sum to the nearest would still lose faint, isolated counts.
            moves = np.floor(total + _dither(row + (y + top) // CELL, column + (x + left) // CELL))
            if abs(moves) >= 1:
                _move(plane, y0, x0, errors, int(moves))


@inline
def _measure_errors(plane: np.ndarray, at: int, errors: np.ndarray) -> float:
    total, width = simd.splat(0.0), plane.shape[1]
    for j in range(0, CELL, 2):
        two_rows = simd.rounding_errors(plane, at + j * width, at + (j + 1) * width)
        simd.store(errors, j * CELL, two_rows)
        total = total + two_rows
    return simd.total(total)


@inline
def _move(plane: np.ndarray, top: int, left: int, errors: np.ndarray, moves: int) -> None:
    """Move the values with the largest errors of one sign. Of equal ones, the first go first."""
    sign = np.float32(1 if moves > 0 else -1)
    a, b = simd.load(errors, 0) * sign, simd.load(errors, LANES) * sign
    c, d = simd.load(errors, 2 * LANES) * sign, simd.load(errors, 3 * LANES) * sign
    for _ in range(abs(moves)):
        largest = simd.largest(simd.maximum(simd.maximum(a, b), simd.maximum(c, d)))
        upper = simd.bits(a == largest) | simd.bits(b == largest) << LANES
        lower = simd.bits(c == largest) | simd.bits(d == largest) << LANES
        at = simd.lowest_bit(upper | lower << 2 * LANES)
        place = _at(top + at // CELL), _at(left + at % CELL)
        if not largest > 1e-4 + 2e-6 * abs(plane[place]):  # Less is noise on a flat area.
            return
        plane[place] = np.rint(plane[place]) + sign
        a, b = _without(a, at), _without(b, at - LANES)
        c, d = _without(c, at - 2 * LANES), _without(d, at - 3 * LANES)


@inline
def _without(vector: simd.Vector, lane: int) -> simd.Vector:
    return simd.where(simd.lanes_from(0) == lane, 0.0, vector)
