"""The threads that feed a process's cards. Those that make tiles hand them their planes."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from dasksr.methods.devices.device import Device

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card

#: For each card: one to copy in, one to compute and one to copy out. Each has a stream of its own.
LANES = 3
_starting = threading.Lock()


class Lanes:
    """Whichever is free takes the next window, so a busy card gets fewer."""

    def __init__(self, cards: list[Card]) -> None:
        #: The memory of one lane.
        self.free_bytes = min(card.free_bytes() for card in cards) // LANES
        self._cards, self._own = cycle(cards), threading.local()
        self._threads = ThreadPoolExecutor(LANES * len(cards), "dasksr-lane")

    def run(self, work: Callable[[Card], np.ndarray]) -> np.ndarray:
        return self._threads.submit(lambda: work(self._card())).result()

    def _card(self) -> Card:
        if not hasattr(self._own, "card"):
            (card := next(self._cards)).enter()
            self._own.card = card
        return self._own.card


@cache
def _lanes(device: Device) -> Lanes:
    return Lanes(device.cards())


def lanes_of(device: Device) -> Lanes:
    """All models share them."""
    with _starting:
        return _lanes(device._replace(half=False))
