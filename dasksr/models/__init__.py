"""Finding and loading models."""

from functools import cache
from pathlib import Path

from dasksr.destination import PathLike
from dasksr.errors import DasksrError
from dasksr.imaging.degradation import check_scale
from dasksr.models.model import Model

BUILTIN_FOLDER = Path(__file__).parent / "builtin"
BUILTIN_NAMES = ("neighbor", "sparse")
BUILTIN_SCALES = (2, 3, 4)
DEFAULT_MODEL = "neighbor"
DEFAULT_SCALE = 2


def builtin_path(name: str, scale: int) -> Path:
    return BUILTIN_FOLDER / f"{name}-x{scale}.zarr"


@cache
def _load_builtin(name: str, scale: int) -> Model:
    if scale not in BUILTIN_SCALES:
        scales = ", ".join(f"x{known}" for known in BUILTIN_SCALES)
        raise DasksrError(
            f"the built-in model {name} has no x{scale}, only {scales}; "
            f"make one with: dasksr train --scale {scale}"
        )
    return Model.load(builtin_path(name, scale))


def load_model(model: Model | PathLike = DEFAULT_MODEL, scale: int | None = None) -> Model:
    """Load a built-in model by name, or a saved one by path.

    Without ``scale``, a built-in model is x2 and a saved model has the scale it was trained for.
    """
    if scale is not None:
        check_scale(scale)
    if model in BUILTIN_NAMES:
        return _load_builtin(model, scale or DEFAULT_SCALE)
    if not isinstance(model, Model) and not Path(model).exists():
        names = ", ".join(BUILTIN_NAMES)
        raise DasksrError(f"{model}: no such model; give a path or one of {names}")
    loaded = model if isinstance(model, Model) else Model.load(Path(model))
    if scale not in (None, loaded.scale):
        raise DasksrError(f"{model}: the model has no x{scale}; it was trained for x{loaded.scale}")
    return loaded
