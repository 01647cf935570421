"""A kernel in a text table, as spreadsheets, ImageJ, pandas and R save one."""

import csv
import json
import re
from typing import NamedTuple

import numpy as np

_NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
#: An evenly spaced row or column of this length is unlikely to be part of a PSF.
_SUSPECT_LENGTH = 4


class _Row(NamedTuple):
    line: int
    #: Those that are not blank, by their column.
    cells: dict[int, str]

    @property
    def numbers(self) -> dict[int, str]:
        return {column: cell for column, cell in self.cells.items() if _NUMBER.fullmatch(cell)}


def parse_table(content: bytes) -> np.ndarray:
    """Without any titles, header row and index columns. What is in doubt is refused."""
    rows = _rows(content.decode(json.detect_encoding(content), "replace"))
    while rows and not rows[-1].numbers:  # Notes below the table.
        rows.pop()
    if not rows:
        raise ValueError("it holds no numbers")
    last = rows[-1]
    width = len(last.numbers)
    start = next(n for n, row in enumerate(rows) if _is_like(row, last))
    headings, body = rows[:start], rows[start:]
    for row in [*body, *(row for row in headings if not _is_heading(row, width))]:
        if not _is_like(row, last):
            raise ValueError(
                f"lines {row.line} and {last.line} differ in their columns: "
                f"{_shown(row)} against {_shown(last)}"
            )
    _check_marks([cell for row in body for cell in row.numbers.values()])
    table = np.array([_values(row) for row in body])
    return _without_indices(table, bool(headings) and _has_corner(headings[-1], width))


def _rows(text: str) -> list[_Row]:
    lines = re.sub(r'(?m)(^"?|[ \t])#( .*|[a-z].*|$)|\A"?sep=.*', "", text).splitlines()
    # The separator is taken from the last line of numbers. If it is not a comma, then any comma is
    # part of a number.
    plain = [re.sub(r'"[^"]*"', "0", line).strip() for line in lines]
    sample = next((line for line in plain[::-1] if re.search(r"\d[\s;|,]+[-+.,]?\d", line)), "")
    gaps = {"\t": r"\t", ";": ";", "|": r"\|", " ": r"[\d.] +[-+.\d]", ",": ""}
    gap = next(gap for gap, pattern in gaps.items() if re.search(pattern, sample))
    rows = []
    for number, line in enumerate(lines, 1):
        line = (line.strip() if gap == " " else line).replace("\N{MINUS SIGN}", "-")
        cells = map(str.strip, next(csv.reader([line], delimiter=gap, skipinitialspace=True), []))
        rows.append(_Row(number, {column: cell for column, cell in enumerate(cells) if cell}))
    return [row for row in rows if row.cells]


def _is_like(row: _Row, last: _Row) -> bool:
    """A column of text, such as ImageJ's labels, holds no data."""
    return (row.cells.keys(), row.numbers.keys()) == (last.cells.keys(), last.numbers.keys())


def _is_heading(row: _Row, width: int) -> bool:
    """As opposed to a first row of data that has a slip in it."""
    count, begins_with_text = len(row.numbers), min(row.cells) not in row.numbers
    if 2 * count <= len(row.cells) or (begins_with_text and len(row.cells) < width):
        return True
    return count > 2 and count in (width - 1, width) and _is_evenly_spaced(_values(row))


def _has_corner(header: _Row, width: int) -> bool:
    """Whether it heads all columns but the first, with names or with numbers."""
    return (len(header.numbers) or len(header.cells)) == width - 1 > 1


def _shown(row: _Row) -> str:
    texts = [cell for column, cell in row.cells.items() if column not in row.numbers]
    return f"{len(row.numbers)} numbers" + (f" and {texts[-1][:20]!r}" if texts else "")


def _check_marks(cells: list[str]) -> None:
    with_commas = [cell for cell in cells if "," in cell]
    may_be_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in with_commas)
    if with_commas and (may_be_thousands or any("." in cell for cell in cells)):
        raise ValueError(f"the comma in {with_commas[0]} may mark thousands or decimals")


def _values(row: _Row) -> np.ndarray:
    return np.array([float(cell.replace(",", ".")) for cell in row.numbers.values()])


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 0 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def _counts(values: np.ndarray) -> bool:
    """From 0 or 1, or as offsets from the middle."""
    is_count = values[0] in (0, 1) and values[1] == values[0] + 1
    return _is_evenly_spaced(values) and (is_count or values[0] == -values[-1])


def _without_indices(table: np.ndarray, has_corner: bool) -> np.ndarray:
    """Numbers of rows and columns look like data, unless a corner or a square gives them away."""
    height, width = table.shape
    first = table[:, 0]
    if (has_corner and _is_evenly_spaced(first)) or (width == height + 1 > 3 and _counts(first)):
        table = table[:, 1:]
    elif height == width + 1 > 3 and _counts(table[0]):
        table = table[1:]
    if table.shape[1] == 3 < len(table):
        across, down = (len(set(column)) for column in table.T[:2])
        if min(across, down) > 1 and across * down == len(table) == len(
            np.unique(table[:, :2], axis=0)
        ):
            raise ValueError("it lists x, y and value; save it as a grid, such as a text image")
    for name, values in {"column": table[:, 0], "row": table[0]}.items():
        if len(values) >= _SUSPECT_LENGTH and _is_evenly_spaced(values):
            raise ValueError(f"its first {name} may be an index or data; delete it, or use .npy")
    return table
