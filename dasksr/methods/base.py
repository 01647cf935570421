"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.degradation import Degradation

#: One named group of a model's arrays.
Arrays = dict[str, np.ndarray]


class Runner(Protocol):
    """Where training sends its work. The engine provides one that uses Dask."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Apply a picklable function to each item, and yield the results in order."""

    def track(self, steps: Iterable[Any], total: int, title: str) -> Iterator[Any]:
        """Show progress through ``steps``."""


@dataclass(frozen=True)
class Settings:
    """A method's settings. They are stored with a model, so each has a JSON type."""

    #: The settings that may be changed after training.
    RUN_TIME: ClassVar[tuple[str, ...]] = ()


class Upscaler(ABC):
    """A method's arrays, made ready to run."""

    #: An output pixel depends on no input pixel further away than this.
    halo: int
    #: The stored groups of arrays, with those that follow from them.
    dictionaries: dict[str, Arrays]
    #: Results are the same only in windows that start at multiples of this.
    period = 1
    #: Whether it enlarges red, green and blue together, as a stack of three planes.
    takes_rgb = False
    #: Whether its result scales and shifts with its input.
    takes_any_range = True
    #: Whether it also takes float64, and then loses no detail to a large offset.
    keeps_float64 = False

    @abstractmethod
    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """Enlarge the ``wanted`` part of a float32 plane, which is mirrored at its edges."""

    def unit(self, dtype: np.dtype) -> float:
        """What to divide pixels by. A method without biases works in any units."""
        return 1.0


class Method(ABC):
    """A method, set up for one degradation and one choice of settings."""

    name: ClassVar[str]
    Settings: ClassVar[type[Settings]]
    #: For a model whose training did not measure a count of its own.
    ibp_iterations: ClassVar[int] = 0

    def __init__(self, degradation: Degradation, settings: Any) -> None:
        self.degradation = degradation
        self.settings = settings

    @abstractmethod
    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        """It must refuse arrays that do not fit together, since kernels do not check bounds."""

    @classmethod
    def objection(
        cls, settings: Any, stored: dict[str, Arrays], training: dict[str, Any]
    ) -> str | None:
        """Why a trained model cannot run with these settings, if it cannot."""
        return None
