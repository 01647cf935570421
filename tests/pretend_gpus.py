"""Stand-ins for GPUs. They compute on the CPU, through all of the code but the calls to CUDA."""

import threading

import torch
from threadpoolctl import ThreadpoolController

from dasksr.methods.devices import cards, lanes

REAL = cards.visible
OPENMP = ThreadpoolController().select(user_api="openmp")


class PretendGpu(cards.Card):
    cores = 64

    def __init__(self, kind, free=10**11, most_pixels=10**9):
        self.kind, self.free, self.most_pixels = kind, free, most_pixels
        #: The size of each window that it ran, or had no memory for, and the threads that fed it.
        self.ran, self.refused, self.threads = [], [], set()

    def enter(self):
        self.threads.add(threading.current_thread())
        torch.get_num_threads()
        OPENMP.limit(limits=1)  # Each lane would start a thread for each core.

    def free_bytes(self):
        return self.free

    def run(self, network, planes):
        assert threading.current_thread() in self.threads

        def within_memory(tensor):
            if (pixels := tensor[0].numel()) > self.most_pixels:
                self.refused.append(pixels)
                raise torch.OutOfMemoryError("CUDA has run dry")
            self.ran.append(pixels)
            return network(tensor)

        return super().run(within_memory, planes)


def plug_in(*kinds, **memory):
    """Give this process such cards, in place of any that it had."""
    unplug()
    made = [PretendGpu(kind, **memory) for kind in kinds]
    cards.visible = lambda: made
    return made


def plug_into_worker(*kinds):
    plug_in(*kinds)


def windows_run():
    return sum(len(card.ran) for card in cards.visible())


def unplug():
    from dasksr.models import _load_builtin

    cards.visible = REAL
    lanes._lanes.cache_clear()
    _load_builtin.cache_clear()  # Models remember having run out of memory.
