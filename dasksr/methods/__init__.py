"""The ways to enlarge a plane. Each is one folder with a `Method` in it."""

from dataclasses import fields
from typing import Any

from dasksr.core.errors import check_choice
from dasksr.imaging.degradation import Degradation
from dasksr.methods.base import Method
from dasksr.methods.conv.method import Conv
from dasksr.methods.neighbor.method import Neighbor
from dasksr.methods.onnx.method import Onnx
from dasksr.methods.sparse.method import Sparse

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Neighbor, Sparse, Conv, Onnx)
}


def set_up(name: str, degradation: Degradation, settings: dict[str, Any]) -> Method:
    """Check a method's name and settings."""
    check_choice("method", name, METHODS)
    method = METHODS[name]
    for key in settings:
        check_choice(f"a setting of {name}", key, [field.name for field in fields(method.Settings)])
    return method(degradation, method.Settings(**settings))
