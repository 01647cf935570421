"""How far an output, degraded again, is from its input."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import zip_longest

from dasksr.core.window import Window

_LARGEST = Fraction(1e308)


@dataclass(frozen=True)
class Residual:
    """The exact sum of squares of input minus degraded output, over valid values."""

    squares: Fraction = Fraction(0)
    count: int = 0

    def __add__(self, other: Residual) -> Residual:
        return Residual(self.squares + other.squares, self.count + other.count)

    @property
    def rms(self) -> float:
        return math.sqrt(min(self.squares / max(self.count, 1), _LARGEST))


def added(first: list[Residual], second: list[Residual]) -> list[Residual]:
    return [a + b for a, b in zip_longest(first, second, fillvalue=Residual())]


@dataclass
class Tally:
    """Goes along with a pull, to have the pixels of ``window`` measured. Others are only halo."""

    window: Window
    #: One for each number of back-projection iterations that is being tried.
    residuals: list[Residual] = field(default_factory=lambda: [Residual()])

    def add(self, residuals: list[Residual]) -> None:
        self.residuals[:] = added(self.residuals, residuals)
