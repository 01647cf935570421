"""Settling where a model runs. That is done once for a job, and holds for all of its workers."""

import logging
import math
from functools import partial
from typing import Any

from dasksr import methods
from dasksr.core.errors import DasksrError, InputError
from dasksr.core.layout import Layout
from dasksr.engine.execution.flight import RunLost
from dasksr.engine.execution.workers import Workers, choose_workers
from dasksr.methods.devices.device import CPU, Device, cards_named
from dasksr.models import Model

#: To import PyTorch, and to start CUDA and cuDNN.
_START_SECONDS = 8
#: A core gets through at most this many bytes of weights in a second, each once for one pixel.
_CORE_SPEED = 8e11

log = logging.getLogger(__name__)


def pixels_shown(layout: Layout) -> int:
    """About how many pixels a model is shown."""
    return layout.pixels * (layout.channels - 2 * layout.joins_colors())


def on_device(
    model: Model, name: str, pixels: float, workers: int | None = None, client: Any = None
) -> Model:
    """The model on the device that a user named. ``pixels`` is the job's size, for ``auto``."""
    if name == "cpu" or (name == "auto" and not pixels):
        return model
    with choose_workers(workers, client, False) as chosen:
        return each_on_device([model], name, pixels, chosen)[0]


def each_on_device(models: list[Model], name: str, pixels: float, workers: Workers) -> list[Model]:
    """Beside one that can use a GPU, those that cannot stay on the CPU."""
    if name.startswith("cuda") and not any(model.runs_on_gpu for model in models):
        raise InputError(f"--device {name}: {models[0].name} runs only on the CPU")
    placed = [model.on(_device(model, name, pixels, workers)) for model in models]
    for model in placed:
        if model.device != CPU:
            log.info("%r runs on %s", model, model.device.kind)
    return placed


def _device(model: Model, name: str, pixels: float, workers: Workers) -> Device:
    if name == "cpu" or not model.runs_on_gpu:
        return CPU
    if name == "auto":
        return _faster_device(model, pixels, workers)
    return _shared_device(model, name, workers)[0]


def _faster_device(model: Model, pixels: float, workers: Workers) -> Device:
    weights = sum(array.nbytes for group in model.arrays.values() for array in group.values())
    seconds = pixels * weights / _CORE_SPEED / workers.cores
    if seconds <= _START_SECONDS:  # So a short job does not even import PyTorch.
        return CPU
    try:
        device, card_cores = _shared_device(model, "cuda", workers)
    except RunLost:
        raise
    except DasksrError:
        return CPU
    # One worker's threads against its cards.
    saved = seconds * (1 - workers.memory[1] / card_cores)
    return device if saved > _START_SECONDS or pixels == math.inf else CPU


def _shared_device(model: Model, name: str, workers: Workers) -> tuple[Device, int]:
    """The first worker that is free sets the kind. One that joins later checks it for itself."""
    ((device, card_cores),) = workers.map(partial(_first_kind, model.method), [name], "device")
    workers.check_each(partial(_card_cores, model.method, device))
    return device, card_cores


def _first_kind(method: str, name: str) -> tuple[Device, int]:
    device = Device(name, cards_named(name)[0].kind)
    return device, _card_cores(method, device)


def _card_cores(method: str, device: Device) -> Any:
    cores = sum(card.cores for card in device.cards())
    methods.find(method).check_gpu()
    return max(cores, 1)
