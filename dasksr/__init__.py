"""Upscale very large images by learning from examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dasksr.errors import DasksrError
from dasksr.version import __version__

if TYPE_CHECKING:
    from dasksr.engine.archives.manifest import FileReport
    from dasksr.engine.estimate import Estimate
    from dasksr.engine.jobs.verification import verify
    from dasksr.engine.learning.evaluation import evaluate
    from dasksr.engine.learning.training import train
    from dasksr.engine.plan import Report
    from dasksr.engine.upscaling import estimate, upscale, upscale_file, upscale_files
    from dasksr.imaging.degradation import Degradation
    from dasksr.models import Model, load_model
    from dasksr.pictures.atoms import plot_model
    from dasksr.pictures.comparison import Comparison, compare
    from dasksr.pictures.report import evaluate_models

# Imported on first use, so that `dasksr --help` does not wait for numba.
_HOMES = {
    "Comparison": "pictures.comparison",
    "Degradation": "imaging.degradation",
    "Estimate": "engine.estimate",
    "FileReport": "engine.archives.manifest",
    "Model": "models",
    "Report": "engine.plan",
    "compare": "pictures.comparison",
    "estimate": "engine.upscaling",
    "evaluate": "engine.learning.evaluation",
    "evaluate_models": "pictures.report",
    "load_model": "models",
    "plot_model": "pictures.atoms",
    "train": "engine.learning.training",
    "upscale": "engine.upscaling",
    "upscale_file": "engine.upscaling",
    "upscale_files": "engine.upscaling",
    "verify": "engine.jobs.verification",
}

__all__ = [
    "Comparison",
    "DasksrError",
    "Degradation",
    "Estimate",
    "FileReport",
    "Model",
    "Report",
    "__version__",
    "compare",
    "estimate",
    "evaluate",
    "evaluate_models",
    "load_model",
    "plot_model",
    "train",
    "upscale",
    "upscale_file",
    "upscale_files",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dasksr' has no attribute {name!r}")
    return getattr(import_module(f"dasksr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
