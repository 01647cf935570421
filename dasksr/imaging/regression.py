"""How a band's fine detail follows that of some other bands, place by place.

Sums are kept for cells of 2 x 2 pixels, in float64 and in a fixed order. Nothing is taken from
further away than `REACH`, so a tile gets the values that the whole image would.
"""

from collections.abc import Sequence

import numpy as np

from dasksr.imaging.jit import kernel

CELL = 2
_RADIUS = 6
#: In pixels: how far a cell's fit looks.
REACH = CELL * _RADIUS + 1


def _bell(sigma: float, radius: int) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


#: A narrow window follows each material, and a share of a wide one steadies it.
_NARROW, _WIDE, _WIDE_SHARE = _bell(0.7, 2), _bell(3.5, _RADIUS), 0.3
#: Keeps bands that are nearly alike from getting large slopes of opposite signs.
_RIDGE = 2e-3
#: The share of the remaining variance that an unrelated band may explain by chance.
_CHANCE = 0.06
#: Trust grows from none to full between these shares of variance explained beyond chance.
_DOUBTED, _TRUSTED = 0.05, 0.65


def fine_detail(plane: np.ndarray) -> np.ndarray:
    """Its Laplacian, from differences, so that any offset cancels exactly."""
    padded = np.pad(plane, 1, "edge")
    down, across = np.diff(padded[:, 1:-1], 2, axis=0), np.diff(padded[1:-1], 2, axis=1)
    return np.add(down, across, dtype=np.float64)


class Regression:
    """On the `fine_detail` of ``bands``, without the pixels that are ``unknown``."""

    def __init__(self, bands: Sequence[np.ndarray], unknown: np.ndarray) -> None:
        self.unknown = unknown
        self._bands = [self._known(band) for band in bands]
        # The covariances as L D L', with a plane for each entry.
        self._lower: list[list[np.ndarray]] = []
        self._inverses: list[np.ndarray] = []
        for i, band in enumerate(self._bands):
            scaled: list[np.ndarray] = []
            for other, row in zip(self._bands, self._lower, strict=False):
                scaled.append(_less(_local_sum(band, other), scaled, row))
            self._lower.append([a * b for a, b in zip(scaled, self._inverses, strict=True)])
            pivot = _less(_local_sum(band, band) * (1 + _RIDGE), scaled, self._lower[i])
            self._inverses.append(_inverse(pivot))

    def _known(self, detail: np.ndarray) -> np.ndarray:
        detail = np.where(self.unknown, 0, detail) if self.unknown.any() else detail
        odd = [(0, length % CELL) for length in detail.shape]
        return np.pad(detail, odd) if np.any(odd) else np.ascontiguousarray(detail)

    def fit(self, detail: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """For each cell: the slope on each band, and how far they are trusted, from 0 to 1."""
        detail, solved = self._known(detail), list[np.ndarray]()
        for band, row in zip(self._bands, self._lower, strict=True):
            solved.append(_less(_local_sum(detail, band), solved, row))
        slopes = [a * b for a, b in zip(solved, self._inverses, strict=True)]
        explained = sum(a * b for a, b in zip(solved, slopes, strict=True))
        share = explained * _inverse(_local_sum(detail, detail))
        for i in reversed(range(len(slopes))):
            slopes[i] = _less(slopes[i], slopes[i + 1 :], [row[i] for row in self._lower[i + 1 :]])
        share = 1 - (1 - share) / (1 - _CHANCE) ** len(slopes)
        return slopes, ((share - _DOUBTED) / (_TRUSTED - _DOUBTED)).clip(0, 1)


def _less(total: np.ndarray, left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> np.ndarray:
    for a, b in zip(left, right, strict=True):
        total -= a * b
    return total


def _inverse(plane: np.ndarray) -> np.ndarray:
    return np.divide(1, plane, out=np.zeros_like(plane), where=plane > 1e-300)


def _local_sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of their product, in the window around each cell."""
    height, width = (length // CELL for length in first.shape)
    cells, total = np.zeros((height + 2 * _RADIUS, width + 2 * _RADIUS)), np.zeros((height, width))
    _sum_cells(first, second, cells)
    _add_blurred(cells, tuple(_NARROW), 1.0, total)
    _add_blurred(cells, tuple(_WIDE), _WIDE_SHARE, total)
    return total


@kernel
def _sum_cells(first: np.ndarray, second: np.ndarray, cells: np.ndarray) -> None:
    for y in range(len(first)):
        a, b, row = first[y], second[y], cells[_RADIUS + y // 2, _RADIUS:]
        for x in range(len(a) // 2):
            row[x] += a[2 * x] * b[2 * x] + a[2 * x + 1] * b[2 * x + 1]


@kernel
def _add_blurred(cells: np.ndarray, taps: tuple, share: float, total: np.ndarray) -> None:
    """A tuple's length is known at compile time, so the loops over taps unroll."""
    skipped, row = _RADIUS - len(taps) // 2, np.empty(cells.shape[1])
    for y in range(len(total)):
        for x in range(len(row)):
            value = 0.0
            for k in range(len(taps)):
                value += taps[k] * cells[np.uintp(skipped + y + k), x]
            row[x] = value
        for x in range(total.shape[1]):
            value = 0.0
            for k in range(len(taps)):
                value += taps[k] * row[np.uintp(skipped + x + k)]
            total[y, x] += share * value


class Spread:
    """Interpolates what is known for each cell, at positions that are counted in pixels."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, corner: Sequence[int]) -> None:
        """The pixel ``corner`` starts the first cell."""
        self._axes = []
        for positions, start in zip((rows, columns), corner, strict=True):
            before, part = np.divmod(positions / CELL - 0.5, 1)
            self._axes.append((before.astype(int) - start // CELL, part))

    def add(self, cells: np.ndarray, plane: np.ndarray, total: np.ndarray) -> None:
        """Add ``plane`` times the cells' values to ``total``."""
        down, across = (
            (np.add.outer((0, 1), before).clip(0, length - 1).astype(np.uintp), part)
            for (before, part), length in zip(self._axes, cells.shape, strict=True)
        )
        wide = np.empty((len(cells), total.shape[1]), total.dtype)
        _add_product(cells, *across, down[0], down[1].astype(total.dtype), wide, plane, total)


@kernel
def _add_product(
    cells: np.ndarray,
    columns: np.ndarray,
    across: np.ndarray,
    rows: np.ndarray,
    down: np.ndarray,
    wide: np.ndarray,
    plane: np.ndarray,
    total: np.ndarray,
) -> None:
    for y in range(rows[0, 0], rows[1, -1] + np.uintp(1)):
        for x in range(len(across)):
            left = cells[y, columns[0, x]]
            wide[y, x] = left + (cells[y, columns[1, x]] - left) * across[x]
    for y in range(len(total)):
        above, below, part = wide[rows[0, y]], wide[rows[1, y]], down[y]
        for x in range(total.shape[1]):
            total[y, x] += (above[x] + (below[x] - above[x]) * part) * plane[y, x]
