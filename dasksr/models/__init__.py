"""Finding and loading models."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from pathlib import Path

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, MissingFileError
from dasksr.core.location import local_path
from dasksr.imaging.degradation import Degradation, check_scale
from dasksr.imaging.resampling import KERNELS
from dasksr.models.imported import IMPORTERS
from dasksr.models.model import Model

BUILTIN_FOLDER = Path(__file__).parent / "builtin"
CONV_NAMES = ("general", "best", "clean", "fast")
#: Plain interpolations, which go straight to any scale.
CONTROL_NAMES = tuple(KERNELS)
BUILTIN_NAMES = (*CONV_NAMES, "neighbor", "sparse", *CONTROL_NAMES)
BUILTIN_SCALES = (2, 3, 4)
#: The scales that a conv model reaches in two passes. The smaller goes first, which costs less.
TWO_PASSES = {6: (2, 3), 8: (2, 4)}
DEFAULT_MODEL = "general"
DEFAULT_SCALE = 2


def builtin_path(name: str, scale: int) -> Path:
    return BUILTIN_FOLDER / f"{name}-x{scale}.zarr"


@cache
def _load_builtin(name: str, scale: int) -> Model:
    if name in CONTROL_NAMES:
        degradation = Degradation.from_psf("bicubic", scale)
        return Model("interpolation", degradation, {"kernel": name}, {}, {}, name)
    passes = TWO_PASSES if name in CONV_NAMES else {}
    if scale in passes:
        return _in_two_passes(*(_load_builtin(name, step) for step in passes[scale]))
    if scale not in BUILTIN_SCALES:
        scales = ", ".join(f"x{known}" for known in (*BUILTIN_SCALES, *passes))
        raise InputError(
            f"the built-in model {name} has no x{scale}, only {scales}; "
            f"make one with: dasksr train --scale {scale}"
        )
    return Model.load(builtin_path(name, scale), name)


def _in_two_passes(first: Model, second: Model) -> Model:
    degradation = Degradation.from_psf("bicubic", first.scale * second.scale)
    networks = {"pass1": first.arrays["pass1"], "pass2": second.arrays["pass1"]}
    record = {"passes": [first.identity, second.identity]}
    return Model(first.method, degradation, first.settings, networks, record, first.name)


def is_network(path: Path) -> bool:
    return path.suffix.lower() in IMPORTERS


def _load_path(path: Path) -> Model:
    return IMPORTERS[path.suffix.lower()](path) if is_network(path) else Model.load(path)


def load_model(model: Model | PathLike = DEFAULT_MODEL, scale: int | None = None) -> Model:
    """Load a built-in model by name, or a saved one or an ONNX or PyTorch network by path.

    Parameters
    ----------
    model
        Such as ``"general"``, ``"best"``, ``"lens.zarr"`` or ``"large.onnx"``.
    scale
        By default a built-in model is x2, and a saved one has the scale it was trained for.

    Returns
    -------
    Model
        Pass it as ``model``, or call it on a plane of floats.

    Examples
    --------
    >>> dasksr.load_model("best", 3).scale
    3
    """
    if scale is not None:
        check_scale(scale)
    if model in BUILTIN_NAMES:
        return _load_builtin(model, scale or DEFAULT_SCALE)
    if not isinstance(model, Model) and not local_path(model).exists():
        names = ", ".join(BUILTIN_NAMES)
        raise MissingFileError(f"{model}: no such model; give a path or one of {names}")
    loaded = model if isinstance(model, Model) else _load_path(local_path(model))
    if scale not in (None, loaded.scale):
        raise InputError(f"{model}: the model has no x{scale}; it was trained for x{loaded.scale}")
    return loaded


def _steps(factor: float, scales: Sequence[int]) -> tuple[int, ...]:
    """The fewest that reach the least product at or above ``factor``, the smallest first."""
    runs = (each for count in range(1, 6) for each in combinations_with_replacement(scales, count))
    return min((each for each in runs if math.prod(each) >= factor - 1e-9), key=math.prod)


def _scales_of(name: str) -> tuple[int, ...]:
    return (*BUILTIN_SCALES, *(TWO_PASSES if name in CONV_NAMES else ()))


def first_scale(name: str, factor: float) -> int:
    """That of a built-in model's first run on the way to ``factor``."""
    return _steps(factor, _scales_of(name))[0]


def passes_to(factor: float, model: Model) -> list[Model]:
    """A built-in model has siblings at other scales. Any other is run again and again."""
    # One that a user has trained goes by its method's name, which may be "sparse".
    is_renamed = model.name != model.method or model.path == builtin_path(model.name, model.scale)
    if model.name not in BUILTIN_NAMES or not is_renamed:
        return [model] * len(_steps(factor, [model.scale]))
    usual = _load_builtin(model.name, model.scale).settings
    changes = {key: value for key, value in model.settings.items() if value != usual[key]}
    return [
        model
        if scale == model.scale
        else _load_builtin(model.name, scale).with_settings(**changes).on(model.device)
        for scale in _steps(factor, _scales_of(model.name))
    ]
