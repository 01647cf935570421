"""The methods that learn from examples. Each is one folder with a `PatchMethod` in it."""

from dataclasses import fields
from typing import Any

from dasksr.errors import check_choice
from dasksr.imaging.degradation import Degradation
from dasksr.methods.base import PatchMethod
from dasksr.methods.neighbor.method import Neighbor
from dasksr.methods.sparse.method import Sparse

METHODS: dict[str, type[PatchMethod]] = {method.name: method for method in (Neighbor, Sparse)}


def set_up(name: str, degradation: Degradation, settings: dict[str, Any]) -> PatchMethod:
    """Check a method's name and settings."""
    check_choice("method", name, METHODS)
    method = METHODS[name]
    for key in settings:
        check_choice(f"a setting of {name}", key, [field.name for field in fields(method.Settings)])
    return method(degradation, method.Settings(**settings))
