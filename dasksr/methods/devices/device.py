"""Where a model runs, in a form that can be sent to workers."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dasksr.core.errors import InputError, blaming

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card


class Device(NamedTuple):
    #: ``cpu``, ``cuda:N``, or ``cuda`` for all cards of the kind. Each worker has its own.
    name: str = "cpu"
    #: The cards' product name. Another kind may round in another way, so a job keeps to one.
    kind: str = "cpu"
    #: Whether layers may compute in float16.
    half: bool = False

    def suiting(self, dtype: np.dtype) -> Device:
        """Only 8-bit pixels are too coarse to show half precision."""
        return self if self == CPU else self._replace(half=dtype.itemsize == 1)

    def cards(self) -> list[Card]:
        """Those of this process."""
        found = cards_named(self.name)
        if own := [card for card in found if card.kind == self.kind]:
            return own
        raise InputError(
            f"--device {self.name}: the job runs on {self.kind} and cannot also use {found[0].kind}"
        )


CPU = Device()


def cards_named(name: str) -> list[Card]:
    """This process's cards for ``cuda`` or ``cuda:N``. There is at least one."""
    require("torch", "gpu", f"--device {name} needs PyTorch")
    with blaming(f"--device {name}", "PyTorch cannot start CUDA", InputError):
        from dasksr.methods.devices import cards

        found, number = cards.visible(), name.partition(":")[2]
    if not found:
        raise InputError(f"--device {name}: {cards.why_none()}")
    if number and int(number) >= len(found):
        raise InputError(f"--device {name}: no such GPU; the last is cuda:{len(found) - 1}")
    return [found[int(number)]] if number else found


def require(module: str, extra: str, problem: str) -> None:
    if find_spec(module) is None:
        command = f'pip install ".[{extra}]"'
        raise InputError(f"{problem}; install the {extra} extra, from a clone of dasksr: {command}")
