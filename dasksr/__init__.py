"""Upscale very large images by learning from examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dasksr.core.errors import ClusterError, DasksrError, InputError, MissingFileError, StorageError
from dasksr.version import __version__

if TYPE_CHECKING:
    from dasksr.api import estimate, upscale, upscale_file, upscale_files
    from dasksr.engine.archives.manifest import FileReport
    from dasksr.engine.estimate import Estimate
    from dasksr.engine.jobs.verification import verify
    from dasksr.engine.plan import Report
    from dasksr.imaging.degradation import Degradation
    from dasksr.learning.evaluation import evaluate
    from dasksr.learning.training import train
    from dasksr.models import Model, load_model
    from dasksr.reports.atoms import plot_model
    from dasksr.reports.comparison import Comparison, compare
    from dasksr.reports.report import evaluate_models

# Imported on first use, so that `dasksr --help` does not wait for numba.
_HOMES = {
    "Comparison": "reports.comparison",
    "Degradation": "imaging.degradation",
    "Estimate": "engine.estimate",
    "FileReport": "engine.archives.manifest",
    "Model": "models",
    "Report": "engine.plan",
    "compare": "reports.comparison",
    "estimate": "api",
    "evaluate": "learning.evaluation",
    "evaluate_models": "reports.report",
    "load_model": "models",
    "plot_model": "reports.atoms",
    "train": "learning.training",
    "upscale": "api",
    "upscale_file": "api",
    "upscale_files": "api",
    "verify": "engine.jobs.verification",
}

__all__ = [
    "ClusterError",
    "Comparison",
    "DasksrError",
    "Degradation",
    "Estimate",
    "FileReport",
    "InputError",
    "MissingFileError",
    "Model",
    "Report",
    "StorageError",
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
