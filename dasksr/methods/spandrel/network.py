"""Building and running the architecture that fits some weights."""

import warnings
from typing import Any

import numpy as np
import safetensors.torch
import spandrel
import torch
from threadpoolctl import ThreadpoolController

from dasksr.core.errors import InputError
from dasksr.methods.devices.cards import Card

#: About so many tensors as large as the largest are alive at once.
_LIVE_TENSORS = 6
#: Unlike `torch.set_num_threads`, a limit on these holds only for the thread that sets it.
_OPENMP = ThreadpoolController().select(user_api="openmp")
# The attention networks set this off, and their users can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


class Built:
    """A `Network`. It serves one thread, since some architectures change as they run."""

    def __init__(self, weights: bytes, card: Card | None = None, half: bool = False) -> None:
        self._card = card or Card()
        self._model: Any = spandrel.MAIN_REGISTRY.load(safetensors.torch.load(weights)).eval()
        self._dtype = torch.float16 if half and self._model.supports_half else torch.float32
        self._model.to(self._card.place, self._dtype)
        self.channels: int = self._model.input_channels
        self.architecture: str = self._model.architecture.name

    @classmethod
    def checked(cls, name: object, weights: bytes) -> Built:
        try:
            built = cls(weights)
        except spandrel.UnsupportedModelError:
            known = f"spandrel {spandrel.__version__} knows"
            raise InputError(f"{name}: its weights fit no architecture that {known}") from None
        model = built._model
        channels = model.input_channels, model.output_channels
        if model.purpose != "SR" or channels not in ((1, 1), (3, 3)):
            what = f"{built.architecture} for {model.purpose}, from {channels[0]} to {channels[1]}"
            raise InputError(f"{name}: is not an upscaler of 1 or 3 channels, but {what} channels")
        return built

    def __call__(self, planes: np.ndarray) -> np.ndarray:
        return self._card.run(self._forward, planes)

    def _forward(self, planes: torch.Tensor) -> torch.Tensor:
        # Convolutions keep the order of their input, and are fastest in this one.
        return self._model(planes[None].to(self._dtype, memory_format=torch.channels_last))[0]

    def pixel_bytes(self) -> int:
        """About the memory that it needs for each input pixel."""
        sizes, sample = [1], np.zeros((self.channels, 64, 64), np.float32)

        def note(_layer: Any, _inputs: Any, output: Any) -> None:
            sizes.append(getattr(output, "nbytes", 0))

        hooks = [layer.register_forward_hook(note) for layer in self._model.model.modules()]
        self(sample)
        for hook in hooks:
            hook.remove()
        return _LIVE_TENSORS * -(-max(sizes) // sample[0].size)

    def layers(self) -> list[np.ndarray]:
        """The weights, in the architecture's order."""
        return [weights.detach().numpy() for weights in self._model.model.parameters()]


class OnOneCore(Built):
    """Each core has a thread already, so PyTorch must start none."""

    def __call__(self, planes: np.ndarray) -> np.ndarray:
        torch.get_num_threads()  # A thread's first question to PyTorch resets its count.
        with _OPENMP.limit(limits=1):
            return super().__call__(planes)
