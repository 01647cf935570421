"""The ways to enlarge a plane. Each is one folder with a `Method` in it.

Other packages add theirs through the entry-point group ``dasksr.methods``.
"""

from functools import cache
from typing import Any

from dasksr.core.errors import InputError, blaming, check_choice
from dasksr.core.window import Window
from dasksr.imaging.degradation import Degradation
from dasksr.methods.base import Method, Settings, Upscaler
from dasksr.methods.conv.method import Conv
from dasksr.methods.interpolation import Interpolation
from dasksr.methods.neighbor.method import Neighbor
from dasksr.methods.onnx.method import Onnx
from dasksr.methods.spandrel.method import Spandrel
from dasksr.methods.sparse.method import Sparse
from dasksr.methods.training import Arrays, Trained, Training

__all__ = ["Arrays", "Method", "Settings", "Trained", "Training", "Upscaler", "Window"]

BUILT_IN: dict[str, type[Method]] = {
    "neighbor": Neighbor,
    "sparse": Sparse,
    "conv": Conv,
    "onnx": Onnx,
    "spandrel": Spandrel,
    "interpolation": Interpolation,
}


def plugins() -> dict[str, Any]:
    """Entry points by name. The search is slow, so it is only for names that are not built in."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="dasksr.methods")}


@cache
def find(name: str, model: object = "the model") -> type[Method]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name not in plugins():
        raise InputError(f"{model} needs the method {name!r}, whose package is not installed")
    with blaming(f"the method {name}", "its package cannot be loaded", InputError):
        return plugins()[name].load()


def set_up(name: str, degradation: Degradation, settings: dict[str, Any]) -> Method:
    """Check a method's name and settings."""
    method = find(name)
    for key in settings:
        check_choice(f"a setting of {name}", key, method.Settings.names())
    return method(degradation, method.Settings(**settings))
