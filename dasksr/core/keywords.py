"""The keywords that several public functions share, with their types."""

import difflib
import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal, TypedDict, cast, get_args

from numpy.typing import ArrayLike, DTypeLike

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.options import Options

#: One factor, or those for (rows, columns), or for (planes, rows, columns).
Scale = float | Sequence[float] | str | None


class ModelKeywords(TypedDict, total=False):
    ibp_iterations: int | None
    boundary_iterations: int | None
    taper: bool | None
    neighbors: int | None
    weights: Literal["nnls", "lle"] | None
    search: Literal["graph", "exact"] | None
    effort: int | None
    halo: int | None
    white_level: float | None
    device: str


class ArrayKeywords(ModelKeywords, total=False):
    channel_axis: int | None
    alpha: bool
    labels: bool | None
    color: Literal["rgb", "bands"] | None
    range: tuple[float, float] | str | None
    nodata: float | None
    bands: Sequence[int] | int | str | None
    size: str | tuple[int | None, int | None] | None
    resolution: float | str | None
    #: A raster's path or URL, or an xarray object.
    like: Any
    #: A path, a URL or an array, or a list of them.
    guide: Any
    isotropic: bool
    psf: PathLike | ArrayLike | None
    noise: float | None
    tile: int | None
    ibp_tolerance: float | None


class SourceKeywords(ArrayKeywords, total=False):
    no_alpha: bool
    region: tuple[int, int, int, int] | str | None
    series: int | str | None
    dtype: DTypeLike


class FileKeywords(SourceKeywords, total=False):
    compression: str | None
    quality: int | None
    pyramid: bool | None
    cog: bool
    ome_version: Literal["0.4", "0.5"] | None
    shard: bool
    strip_metadata: bool
    overwrite: bool


class FolderKeywords(FileKeywords, total=False):
    mosaic: bool


def spelled_out[Function: Callable[..., Any]](function: Function) -> Function:
    """Show each of its ``**keywords: Unpack[...]`` to `help`, and refuse any other."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    *own, rest = signature.parameters.values()
    shared = [
        inspect.Parameter(
            name, rest.KEYWORD_ONLY, default=getattr(Options, name, None), annotation=hint
        )
        for name, hint in get_args(rest.annotation)[0].__annotations__.items()
    ]
    signature = signature.replace(parameters=own + shared)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() - signature.parameters.keys():
            close = difflib.get_close_matches(name, signature.parameters, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise InputError(f"{function.__name__} has no option {name}{hint}")
        return function(*arguments, **keywords)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return cast(Function, checked)


def sort_keywords(keywords: Any) -> tuple[Options, dict[str, Any]]:
    """Into options and a model's settings."""
    given = {name: value for name, value in keywords.items() if value is not None}
    options = {name: given.pop(name) for name in list(given) if hasattr(Options, name)}
    return Options(**options), given
