"""Upscale very large images by learning from examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dasksr.errors import DasksrError
from dasksr.version import __version__

if TYPE_CHECKING:
    from dasksr.engine.evaluation import evaluate
    from dasksr.engine.plan import Report
    from dasksr.engine.training import train
    from dasksr.engine.upscaling import upscale, upscale_file
    from dasksr.imaging.degradation import Degradation
    from dasksr.models import Model, load_model

# Imported on first use, so that `dasksr --help` does not wait for numba.
_HOMES = {
    "Degradation": "imaging.degradation",
    "Model": "models",
    "Report": "engine.plan",
    "evaluate": "engine.evaluation",
    "load_model": "models",
    "train": "engine.training",
    "upscale": "engine.upscaling",
    "upscale_file": "engine.upscaling",
}

__all__ = [
    "DasksrError",
    "Degradation",
    "Model",
    "Report",
    "__version__",
    "evaluate",
    "load_model",
    "train",
    "upscale",
    "upscale_file",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dasksr' has no attribute {name!r}")
    return getattr(import_module(f"dasksr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
