"""Clipping and rounding that keep the light: what they take or add is given back nearby.

Both work in place, and add up in an order that does not depend on where the plane was cut.
"""

import numpy as np

from dasksr.imaging.jit import inline, kernel

#: Only the runs of this many blocks that lie near a clipped value are worked on.
_RUN = 16
#: Rounding keeps the sum of each square of this many output pixels a side.
CELL = 8
#: Those squares start this far into the image, so that a tile's usual margin ends where one does.
CELL_SHIFT = CELL // 2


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

    owed, rooms, shares = np.zeros((3, height, width // scale), plane.dtype)
    limits, is_owing = (by_column(low), by_column(high)), np.zeros(height, np.bool_)
    _clip(plane, *limits, scale, owed, is_owing)
    if is_owing.any():
        near = np.zeros((height, -(-owed.shape[1] // _RUN)), np.bool_)
        _mark_near(owed, is_owing, radius, near)
        _measure_rooms(plane, *limits, scale, near, np.empty(_RUN * scale, plane.dtype), rooms)
        _share_out(rooms, owed, is_owing, radius, shares)
        _pay(plane, *limits, scale, near, np.empty(_RUN * scale, plane.dtype), shares)


@inline
def _room(value: float, low: float, high: float) -> float:
    room = min(value - low, high - value)
    return room if room < np.inf else abs(value)


@kernel
def _clip(
    plane: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scale: int,
    owed: np.ndarray,
    is_owing: np.ndarray,
) -> None:
    """Note what each input pixel's block gained."""
    for j in range(len(plane)):
        y = j // scale
        row, low, high = plane[j], lows[y % len(lows)], highs[y % len(highs)]
        for start in range(0, len(row), 128):
            count, outside = min(128, len(row) - start), False
            for x in range(count):
                i = np.uintp(start + x)
                outside |= (row[i] < low[i]) | (row[i] > high[i])
            for x in range(count if outside else 0):
                i = np.uintp(start + x)
                value = min(max(row[i], low[i]), high[i])
                if value != row[i]:
                    owed[y, np.uint32(i) // np.uint32(scale)] += value - row[i]
                    row[i], is_owing[y] = value, True


@kernel
def _mark_near(owed: np.ndarray, is_owing: np.ndarray, radius: int, near: np.ndarray) -> None:
    height, width = owed.shape
    for y in range(height):
        for run in range(near.shape[1] if is_owing[y] else 0):
            found = False
            for x in range(max(run * _RUN - radius, 0), min((run + 1) * _RUN + radius, width)):
                found |= owed[y, np.uintp(x)] != 0
            if found:
                near[max(y - radius, 0) : y + radius + 1, run] = True


@kernel
def _measure_rooms(
    plane: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scale: int,
    near: np.ndarray,
    columns: np.ndarray,
    rooms: np.ndarray,
) -> None:
    for y in range(len(near)):
        low, high = lows[y % len(lows)], highs[y % len(highs)]
        for run in range(near.shape[1]):
            if not near[y, run]:
                continue
            first, count = run * _RUN, min(_RUN, rooms.shape[1] - run * _RUN)
            columns[:] = 0
            for j in range(y * scale, (y + 1) * scale):
                for x in range(count * scale):
                    i = np.uintp(first * scale + x)
                    columns[x] += _room(plane[np.uintp(j), i], low[i], high[i])
            for across in range(scale):
                for x in range(count):
                    rooms[y, np.uintp(first + x)] += columns[np.uintp(x * scale + across)]


@kernel
def _share_out(
    rooms: np.ndarray, owed: np.ndarray, is_owing: np.ndarray, radius: int, shares: np.ndarray
) -> None:
    """For each block, the share of its room that it pays for its neighbours' debts."""
    height, width = owed.shape
    for y in range(height):
        top, bottom = max(y - radius, 0), min(y + radius + 1, height)
        for x in range(width if is_owing[y] else 0):
            if owed[y, x] == 0:
                continue
            left, right, total = max(x - radius, 0), min(x + radius + 1, width), 0.0
            for j in range(top, bottom):
                across = rooms[np.uintp(j), np.uintp(left)]
                for i in range(left + 1, right):
                    across += rooms[np.uintp(j), np.uintp(i)]
                total += across
            share = shares.dtype.type(owed[y, x] / max(total, abs(owed[y, x])))
            for j in range(top, bottom):
                for i in range(left, right):
                    shares[np.uintp(j), np.uintp(i)] += share


@kernel
def _pay(
    plane: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scale: int,
    near: np.ndarray,
    columns: np.ndarray,
    shares: np.ndarray,
) -> None:
    for y in range(len(near)):
        low, high = lows[y % len(lows)], highs[y % len(highs)]
        for run in range(near.shape[1]):
            if not near[y, run]:
                continue
            first, count = run * _RUN, min(_RUN, shares.shape[1] - run * _RUN)
            for across in range(scale):
                for x in range(count):
                    columns[np.uintp(x * scale + across)] = shares[y, np.uintp(first + x)]
            for j in range(y * scale, (y + 1) * scale):
                row = plane[j]
                for x in range(count * scale):
                    i = np.uintp(first * scale + x)
                    room = _room(row[i], low[i], high[i])
                    paid = min(max(columns[x] * room, -room), room)
                    row[i] = min(max(row[i] - paid, low[i]), high[i])


def steer_rounding(plane: np.ndarray, origin: tuple[int, int], below: float) -> None:
    """Move the values nearest to a tie to their other integer, until each cell keeps its sum.

    ``origin`` is where the plane lies in the output. Cells that start at or above ``below`` are
    left alone.
    """
    top, left = ((start - CELL_SHIFT) % CELL for start in origin)
    first = (origin[0] - top) // CELL, (origin[1] - left) // CELL
    _steer(plane, top, left, *first, below, np.zeros((CELL, CELL), plane.dtype))


@inline
def _dither(row: int, column: int) -> float:
    """From 0 to 1, and evenly spread over the cells (Roberts' R2 sequence)."""
    return ((row * 0x91E10DA5 + column * 0xC13FA9A9 + 0x80000000) & 0xFFFFFFFF) / 2**32


@kernel
def _steer(
    plane: np.ndarray, top: int, left: int, row: int, column: int, below: float, errors: np.ndarray
) -> None:
    height, width = plane.shape
    for y in range(-top, height, CELL):
        for x in range(-left, width, CELL):
            y0, x0 = max(y, 0), max(x, 0)
            if plane[y0, x0] >= below:
                continue
            rows, columns = min(y + CELL, height) - y0, min(x + CELL, width) - x0
            if rows < CELL or columns < CELL:
                errors[:] = 0
            for j in range(rows):
                for i in range(columns):
                    value = plane[np.uintp(y0 + j), np.uintp(x0 + i)]
                    errors[j, i] = value - np.rint(value)
            total = 0.0
            for i in range(CELL):
                column_sum = errors[0, i]
                for j in range(1, CELL):
                    column_sum += errors[j, i]
                total += column_sum
            # Rounding the sum to the nearest would still lose faint, isolated counts.
            moves = int(
                np.floor(total + _dither(row + (y + top) // CELL, column + (x + left) // CELL))
            )
            for _ in range(abs(moves)):
                _move_one(plane, y0, x0, errors, 1 if moves > 0 else -1)


@inline
def _move_one(plane: np.ndarray, top: int, left: int, errors: np.ndarray, sign: int) -> None:
    largest, at = 0.0, 0
    for k in range(CELL * CELL):
        error = np.float64(errors[k // CELL, k % CELL]) * sign
        if error > largest:
            largest, at = error, k
    j, i = at // CELL, at % CELL
    if largest > 1e-4 + 2e-6 * abs(plane[top + j, left + i]):  # Less is noise on a flat area.
        plane[top + j, left + i] = np.rint(plane[top + j, left + i]) + sign
        errors[j, i] = 0
