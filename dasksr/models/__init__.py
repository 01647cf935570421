"""Finding and loading models."""

from functools import cache
from pathlib import Path

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, MissingFileError
from dasksr.core.location import local_path
from dasksr.imaging.degradation import Degradation, check_scale
from dasksr.models.model import Model

BUILTIN_FOLDER = Path(__file__).parent / "builtin"
CONV_NAMES = ("general", "best", "clean", "fast")
BUILTIN_NAMES = (*CONV_NAMES, "neighbor", "sparse")
BUILTIN_SCALES = (2, 3, 4)
#: The scales that a conv model reaches in two passes. The smaller goes first, which costs less.
TWO_PASSES = {6: (2, 3), 8: (2, 4)}
DEFAULT_MODEL = "general"
DEFAULT_SCALE = 2


def builtin_path(name: str, scale: int) -> Path:
    return BUILTIN_FOLDER / f"{name}-x{scale}.zarr"


@cache
def _load_builtin(name: str, scale: int) -> Model:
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


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _load_path(path: Path) -> Model:
    if not is_onnx(path):
        return Model.load(path)
    from dasksr.models.imported import import_onnx

    return import_onnx(path)


def load_model(model: Model | PathLike = DEFAULT_MODEL, scale: int | None = None) -> Model:
    """Load a built-in model by name, or a saved one or an ONNX network by path.

    Without ``scale``, a built-in model is x2 and a saved model has the scale it was trained for.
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
