"""The tiles or chunks of a source that were decoded last. Windows overlap by their halos."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dasksr.core.layout import Layout

#: A cluster's worker gets few tasks that adjoin, and so keeps little.
_MOST_BYTES, _WORKER_BYTES = 64 * 1024**2, 8 * 1024**2


class Recent:
    """Any thread may use it. Nobody may change the arrays that it returns."""

    def __init__(self, wanted_bytes: int) -> None:
        self._room, self._lock = min(wanted_bytes, _MOST_BYTES), threading.Lock()
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()

    @classmethod
    def of(cls, layout: Layout, tile_rows: int) -> Recent:
        """With room for the tiles under a row of blocks, until the next row is done with them."""
        row_bytes = layout.bounds.right * layout.channels * layout.dtype.itemsize
        return cls(row_bytes * (1024 + 3 * tile_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (_WORKER_BYTES,)

    def get(self, key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        with self._lock:
            if (array := self._arrays.get(key)) is not None:
                self._arrays.move_to_end(key)
                return array
        array = decode()
        with self._lock:
            if self._arrays.setdefault(key, array) is array:
                self._room -= array.nbytes
            while self._room < 0:
                self._room += self._arrays.popitem(last=False)[1].nbytes
        return array
