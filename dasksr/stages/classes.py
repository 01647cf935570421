"""Telling a map of classes from a picture or a measurement, by a fixed sample of its pixels.

A class covers solid areas, with no values in between at its border. So do a few other things, which
each have a test here: paper, thin strokes, and the terraces of a gentle slope.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

#: The share of pixels that lie inside an area of one value, from which an image may be classes.
_SOLID = 0.2
#: Sampling ends once so many pixels have been seen beside the commonest value.
_ENOUGH = 500_000
#: Land-cover maps and the like number their few classes from 0 up to about this.
_SMALL_CODE = 12
#: The most that numbered objects have of pixels without an equal neighbour. Noise has far more.
_ALONE = 0.1


@dataclass
class _Evidence:
    #: By value: all pixels, and those whose four neighbours are the same.
    counts: Counter[int] = field(default_factory=Counter)
    solids: Counter[int] = field(default_factory=Counter)
    #: By size: the steps from one run of equal values to the next.
    steps: Counter[int] = field(default_factory=Counter)
    #: Along rows and columns: all changes of value, and those that last one pixel.
    changes: int = 0
    specks: int = 0

    def add(self, plane: np.ndarray, valid: np.ndarray) -> None:
        plane = plane.astype(np.int32)
        is_solid = valid.copy()
        for values, known, solid in ((plane, valid, is_solid), (plane.T, valid.T, is_solid.T)):
            sizes = np.abs(values[1:] - values[:-1]) * (known[1:] & known[:-1])
            is_level = sizes == 0
            solid[1:] &= is_level
            solid[:-1] &= is_level
            self.steps += _tally(sizes[1:-1][is_level[:-2] & ~is_level[1:-1] & is_level[2:]])
            self.changes += int(np.count_nonzero(sizes))
            self.specks += int(np.count_nonzero(~is_level[1:] & (values[2:] == values[:-2])))
        self.counts += _tally(plane[valid])
        self.solids += _tally(plane[is_solid])

    @property
    def ground(self) -> int:
        return max(self.counts, key=self.counts.__getitem__, default=0)

    @property
    def figure(self) -> int:
        """The number of pixels that differ from the commonest value."""
        return self.counts.total() - self.counts[self.ground]

    @property
    def solidity(self) -> float:
        """Rare values count for more than their area, since they betray a soft edge or noise."""
        ground = self.ground
        weights = {value: count**0.5 for value, count in self.counts.items() if value != ground}
        solid = sum(self.solids[value] / weight for value, weight in weights.items())
        return solid / (sum(weights.values()) or 1)

    def is_slope(self, dtype: np.dtype) -> bool:
        """Whether values climb a step at a time, as in a gentle DEM or a dim photograph."""
        levels, least = sorted(self.counts), min(self.steps, default=0)
        if self.steps[least] < 0.75 * self.steps.total():
            return False
        if len(levels) > _SMALL_CODE:
            return True
        is_height = not 0 <= levels[0] <= _SMALL_CODE or (dtype == np.int16 and len(levels) > 2)
        is_grainy = len(levels) > 3 and self.specks > 0.15 * self.changes
        return least == 1 and (is_height or is_grainy)

    def is_page(self, white: int) -> bool:
        """Whether it is ink on paper, or thin white strokes on black."""
        levels, ground = sorted(self.counts), self.ground
        if ground < levels[-1] or ground < 0.75 * white:
            return levels == [0, white] and self.solidity < 0.4
        if len(levels) == 2:  # A mask may be mostly white too, but its areas are broad and black.
            return self.solidity < 0.8 or levels != [0, white]
        return levels[-2] > 5 * _SMALL_CODE  # Or white marks the ground among small codes.


def _tally(values: np.ndarray) -> Counter[int]:
    least = values.min(initial=0)
    counts = np.bincount(values - least)
    found = np.flatnonzero(counts)
    return Counter(dict(zip((found + least).tolist(), counts[found].tolist(), strict=True)))


def _are_objects(windows: Iterable[tuple[np.ndarray, np.ndarray]]) -> bool:
    """In a segmentation map, even a pixel of a tiny object has a neighbour of its own value."""
    figure = alone = 0
    for plane, valid in windows:
        if not valid.any():
            continue
        values, counts = np.unique(plane[valid], return_counts=True)
        is_figure = valid & (plane != values[counts.argmax()])
        is_alone = is_figure.copy()
        for pixels, flags in ((plane, is_alone), (plane.T, is_alone.T)):
            differs = pixels[1:] != pixels[:-1]
            flags[1:] &= differs
            flags[:-1] &= differs
        figure, alone = figure + int(is_figure.sum()), alone + int(is_alone.sum())
        if figure > _ENOUGH:
            break
    return alone <= _ALONE * figure


def are_classes(
    windows: Iterable[tuple[np.ndarray, np.ndarray]], dtype: np.dtype, is_map: bool
) -> bool:
    """``windows`` gives planes, and where they are valid. It is read until that is clear."""
    if dtype.itemsize > 2:
        return _are_objects(windows)
    evidence = _Evidence()
    for plane, valid in windows:
        if not valid.any() or (values := plane[valid]).min() == values.max():
            continue
        evidence.add(plane, valid)
        is_plainly_not = evidence.figure > _ENOUGH / 50 and evidence.solidity < _SOLID / 2
        if is_plainly_not or evidence.figure > _ENOUGH:
            break
    if evidence.solidity < _SOLID or evidence.is_slope(dtype):
        return False
    return is_map or not evidence.is_page(np.iinfo(dtype).max)
