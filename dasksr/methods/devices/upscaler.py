"""A network that another library runs, on windows that fit in the memory of its device."""

import math
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dasksr.core.errors import InputError, blaming
from dasksr.core.machine import local_cores, local_memory
from dasksr.core.window import Window
from dasksr.methods.base import Upscaler
from dasksr.methods.devices.device import CPU, Device
from dasksr.methods.devices.lanes import lanes_of

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card

Function = Callable[[np.ndarray], np.ndarray]

#: A window with no longer side is not cut further.
_LEAST_SIDE = 16
#: For so long after memory ran out, windows stay small. Another program may have taken it.
_SHRUNK_SECONDS = 60
#: cuBLAS, cuDNN, ONNX Runtime and PyTorch on a CPU say so in words alone.
_NO_MEMORY = re.compile("MemoryError|out of memory|ALLOC(ATION)?_FAILED|(Failed to|can't) allocate")


class DeviceUpscaler(Upscaler):
    """Nothing touches the device until the first call, since it may be only on the workers."""

    #: How errors name it.
    title = "the network"

    def __init__(self, device: Device, scale: int, pixel_bytes: int) -> None:
        """``pixel_bytes`` is about the working memory for each input pixel."""
        self.device, self.scale, self._pixel_bytes = device, scale, pixel_bytes
        self._own = threading.local()
        self._shrunk_to, self._shrunk_until = 0, -math.inf

    @abstractmethod
    def build(self, card: Card | None) -> Function:
        """The network for one thread, on this card or else on one core."""

    @abstractmethod
    def at_once(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """What a call returns, from one :meth:`run`."""

    def run(self, planes: np.ndarray) -> np.ndarray:
        def work(card: Card | None) -> np.ndarray:
            try:
                if not hasattr(self._own, "network"):
                    self._own.network = self.build(card)
                return self._own.network(planes)
            except Exception as error:
                if not _NO_MEMORY.search(repr(error)):
                    raise
            raise MemoryError  # Only here, since the first error's frames hold on to the memory.

        return work(None) if self.device == CPU else lanes_of(self.device).run(work)

    def _most_pixels(self) -> int:
        if time.monotonic() < self._shrunk_until:
            return self._shrunk_to
        if self.device == CPU:
            free = local_memory() // (2 * local_cores(None))
        else:
            free = lanes_of(self.device).free_bytes
        # An estimate is no reason to spend most of the time on halos.
        return max(free // self._pixel_bytes, (4 * (self.halo + self.period)) ** 2)

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        bounds = Window.covering(recorded.shape[-2:])
        pixels, can_be_cut = math.prod(bounds.shape), max(wanted.shape) > _LEAST_SIDE
        with blaming(self.title, f"failed on a window of {bounds.shape} pixels"):
            if not can_be_cut or pixels <= self._most_pixels():
                try:
                    return self.at_once(recorded, wanted)
                except MemoryError as error:
                    if not can_be_cut:
                        problem = f"{self.device.name} has no memory left even for a tiny window"
                        raise InputError(f"{self.title}: {problem}") from error
                    self._shrunk_to = min(self._most_pixels(), pixels * 3 // 4)
                    self._shrunk_until = time.monotonic() + _SHRUNK_SECONDS
        result = np.empty(recorded.shape[:-2] + wanted.scaled(self.scale).shape, recorded.dtype)
        for part in wanted.split(-(-max(wanted.shape) // 2)):
            seen = part.grown(self.halo, bounds).snapped(self.period).clipped(bounds)
            place = part.within(wanted).scaled(self.scale)
            result[..., *place.slices] = self(recorded[..., *seen.slices], part.within(seen))
        return result
