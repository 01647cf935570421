"""PyTorch's devices, and the copies to and from them."""

from collections.abc import Callable

import numpy as np
import torch

from dasksr.core.machine import local_memory


class Card:
    """The CPU as PyTorch sees it. A `Gpu` differs only in what it overrides."""

    place = torch.device("cpu")
    kind = "cpu"
    #: About how many cores' work it does.
    cores = 1
    pins_memory = False

    def enter(self) -> None:
        """Make ready the calling thread, which then works for this card alone."""

    def free_bytes(self) -> int:
        return local_memory() // 2

    def wait(self) -> None:
        """Until all that this thread has asked of the card is done."""

    def run(
        self, network: Callable[[torch.Tensor], torch.Tensor], planes: np.ndarray
    ) -> np.ndarray:
        """Only a copy to or from pinned memory can overlap other threads' work on the card."""
        dtype = getattr(torch, planes.dtype.name)
        given = torch.empty(planes.shape, dtype=dtype, pin_memory=self.pins_memory)
        given.numpy()[...] = planes
        with torch.no_grad():
            result = network(given.to(self.place, non_blocking=True)).to(dtype).contiguous()
        taken = result.to("cpu", non_blocking=True)  # From a GPU, PyTorch pins this by itself.
        self.wait()
        return taken.numpy()


class Gpu(Card):
    pins_memory = True

    def __init__(self, number: int) -> None:
        facts = torch.cuda.get_device_properties(number)
        self.place, self.kind = torch.device("cuda", number), facts.name
        # Each of an H100's multiprocessors does a core's work. Other cards' are slower.
        self.cores = facts.multi_processor_count // 2

    def enter(self) -> None:
        # TF32 has the digits of half precision. The other two let a tile's shape alter its sums.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cudnn.benchmark = False
        torch.cuda.set_device(self.place)
        torch.cuda.set_stream(torch.cuda.Stream(self.place))

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.place)[0]

    def wait(self) -> None:
        done = torch.cuda.Event(blocking=True)  # Waiting for the stream itself keeps a core busy.
        done.record()
        done.synchronize()


def visible() -> list[Card]:
    return [
        Gpu(number) for number in range(torch.cuda.is_available() and torch.cuda.device_count())
    ]


def why_none() -> str:
    if torch.backends.cuda.is_built():
        return "no GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return f"PyTorch {torch.__version__} was built without CUDA; install a build that has it"
