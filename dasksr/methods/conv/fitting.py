"""The training loop, on a GPU if PyTorch sees one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dasksr.core.errors import InputError
from dasksr.methods.base import Method
from dasksr.methods.conv.checkpoint import Checkpoint
from dasksr.methods.conv.examples import Examples, Plane
from dasksr.methods.conv.network import enlarge
from dasksr.methods.conv.soap import Soap
from dasksr.methods.training import Arrays, Runner

#: Crops in a batch, and their side in input pixels. A GPU needs large batches to be kept busy.
BATCHES = {"cpu": (6, 56), "cuda": (32, 72)}
#: The first learning rate, for a new network and for one that is trained already.
NEW_RATE, TUNING_RATE = 4e-3, 2.5e-3
CHECKPOINT_SECONDS = 30
_WARM_UP_STEPS, _REFRESH_STEPS = 100, 40
#: Input pixels at the edge of a crop, which see too little around them to be scored.
_BORDER = 4


@contextmanager
def using_cores(cores: int) -> Iterator[None]:
    """Leave the caller's PyTorch as it was, with its threads and its random state."""
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        with torch.random.fork_rng(devices=[0] * torch.cuda.is_available()):
            yield
    finally:
        torch.set_num_threads(before)


class Fitting:
    def __init__(
        self, method: Method, planes: list[Plane], start: Arrays, rate: float, seed: int
    ) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._dtype = torch.bfloat16 if _has_fast_bfloat16(self.device) else torch.float32
        self._examples = Examples(planes, method, self.device)
        self.steps, self.seconds, self._seed = 0, 0.0, seed
        self._settings, self._scale, self._rate = method.settings, method.degradation.scale, rate
        self._weights = {
            name: torch.tensor(values, device=self.device, requires_grad=True)
            for name, values in start.items()
        }
        self._optimiser = Soap([*self._weights.values()])

    @property
    def weights(self) -> Arrays:
        return {name: values.detach().cpu().numpy() for name, values in self._weights.items()}

    @property
    def _progress(self) -> float:
        if self._settings.steps:
            return self.steps / self._settings.steps
        return self.seconds / (60 * self._settings.minutes)

    def _reseed(self) -> None:
        torch.manual_seed(int(np.random.default_rng([self._seed, self.steps]).integers(2**63)))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some hundred examples, as they are recorded and as they should come out."""
        self._reseed()
        recorded, sharp = zip(*(self._examples.draw(16, 48) for _ in range(16)), strict=True)
        return torch.cat(recorded).cpu().numpy(), torch.cat(sharp).cpu().numpy()

    def run(self, checkpoint: Checkpoint | None, runner: Runner) -> None:
        """Train to the end of the budget, from the checkpoint if there is one."""
        shapes = {name: tuple(item.shape) for name, item in self._tensors().items()}
        if checkpoint and (state := checkpoint.read(shapes)):
            self._restore(state)
        self._reseed()
        step = _as_graph(self._step) if self.device.type == "cuda" else self._step
        began, saved = time.monotonic() - self.seconds, -np.inf  # An unwritable path fails at once.
        percents = range(int(100 * self._progress), 100)
        try:
            for percent in runner.track(percents, len(percents), "Training"):
                while self._progress < (percent + 1) / 100:
                    self._advance(step)
                    self.seconds = time.monotonic() - began
                    if checkpoint and self.seconds > saved + CHECKPOINT_SECONDS:
                        checkpoint.write(self._state())
                        saved = self.seconds
        except KeyboardInterrupt, SystemExit:
            if checkpoint:
                checkpoint.write(self._state())
            raise
        if checkpoint:  # The caller may yet fail to save the model.
            checkpoint.write(self._state())

    def _advance(self, step: Callable[[], None]) -> None:
        share = min((self.steps + 1) / _WARM_UP_STEPS, 1 - self._progress)
        self._optimiser.rate.fill_(self._rate * share)
        step()
        if self.steps % _REFRESH_STEPS == 0 or self.steps in (5, 10, 20):
            if not all(values.isfinite().all() for values in self._weights.values()):
                raise InputError("training diverged; check the images for extreme values")
            self._optimiser.refresh()
        self.steps += 1

    def _step(self) -> None:
        recorded, sharp = self._examples.draw(*BATCHES[self.device.type])
        inner = slice(_BORDER * self._scale, -_BORDER * self._scale)
        errors = (enlarge(self._weights, recorded, self._dtype) - sharp)[:, inner, inner]
        # The root of each crop's error, so that crops of high contrast do not drown the rest.
        loss = (errors.square().mean((1, 2)) + 0.05).sqrt().mean()
        self._optimiser.step(torch.autograd.grad(loss, [*self._weights.values()]))

    def _tensors(self) -> dict[str, torch.Tensor]:
        states = zip(self._weights, self._optimiser.states, strict=True)
        moments = {f"{name}.{key}": item for name, state in states for key, item in state.items()}
        return {name: item.detach() for name, item in (self._weights | moments).items()}

    def _state(self) -> Arrays:
        tensors = {name: item.cpu().numpy() for name, item in self._tensors().items()}
        return tensors | {"steps": np.array(self.steps), "seconds": np.array(self.seconds)}

    def _restore(self, state: Arrays) -> None:
        for name, item in self._tensors().items():
            item.copy_(torch.from_numpy(state[name]))
        self.steps, self.seconds = int(state["steps"]), float(state["seconds"])


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _as_graph(step: Callable[[], None]) -> Callable[[], None]:
    """A step is hundreds of tiny kernels, which take a GPU less time to run than to launch."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for _ in range(3):  # Libraries set themselves up. The learning rate is still zero.
            step()
        with torch.cuda.graph(graph):
            step()
    torch.cuda.current_stream().wait_stream(side)
    return graph.replay
