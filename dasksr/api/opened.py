"""An enlarged file that is computed only where it is looked at."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dasksr.api.arguments import model_and_options
from dasksr.core.destination import PathLike
from dasksr.core.keywords import Scale, SourceKeywords, spelled_out
from dasksr.core.location import as_location
from dasksr.core.pieces import KeptOpen
from dasksr.core.window import Window
from dasksr.engine.arrays.eager import to_numpy
from dasksr.engine.execution.devices import on_device, pixels_shown
from dasksr.engine.execution.workers import choose_workers
from dasksr.engine.tile_run import settled
from dasksr.models import DEFAULT_MODEL, Model
from dasksr.stages import upscaled
from dasksr.stages.opening import open_source

if TYPE_CHECKING:
    import dask.array
    import xarray


class Upscaled(upscaled.Upscaled):
    """What :func:`dasksr.open` returns. Its pixels are those that `upscale_file` would write."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Upscaled {self.name!r}: {self.shape} {self.dtype}, by {self.model!r}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    @cached_property
    def _settled(self) -> upscaled.Upscaled:
        with choose_workers(None, None, False) as workers:
            return settled(self, workers)

    def __getitem__(self, key: Any) -> Any:
        """Index as in NumPy, by numbers, slices and lists. The window around those is computed."""
        key, layout = np.index_exp[key], self.layout
        shape = np.broadcast_to(0, self.shape)[key].shape  # This raises NumPy's own errors.
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if any(np.ndim(part) > 1 for part in key if part is not None):
            return self[...][key]
        key, spans = _narrowed(
            key if any(part is ... for part in key) else (*key, ...),
            self.shape,
            layout.channel_axis,
        )
        rows, columns = (spans[axis] for axis in layout.spatial_axes)
        area = Window(rows.start, columns.start, rows.stop, columns.stop)
        frames = [np.array(spans[axis]) for axis in layout.frame_axes]
        with choose_workers(None, None, False) as workers:
            return to_numpy(self._settled.cropped(area, frames), workers, False)[0][key][()]

    def to_dask(self) -> "dask.array.Array":
        """As a lazy array, whose tasks read the file for themselves."""
        from dasksr.engine.arrays.lazy import to_dask

        return to_dask(self)[0]

    def to_xarray(self) -> "xarray.DataArray":
        """As a lazy DataArray, with names, coordinates and a coordinate system for rioxarray."""
        from dasksr.engine.arrays.labelled import labelled

        return labelled(self, self.to_dask())


def _narrowed(
    key: tuple[Any, ...], shape: tuple[int, ...], whole: int | None
) -> tuple[Any, list[range]]:
    """The span that ``key`` touches on each axis but ``whole``, and the key within those spans."""
    at, named = [part is ... for part in key].index(True), sum(part is not None for part in key) - 1
    parts, spans = [], list[range]()
    for part in (*key[:at], *[slice(None)] * (len(shape) - named), *key[at + 1 :]):
        if part is not None:
            length = shape[len(spans)]
            taken: Any = range(length)[part] if isinstance(part, slice) else np.arange(length)[part]
            ends = [taken[0], taken[-1]] if isinstance(taken, range) else np.ravel(taken).tolist()
            spans.append(range(length) if len(spans) == whole else range(min(ends), max(ends) + 1))
            if len(spans) - 1 != whole:
                part = (
                    slice(None, None, taken.step) if isinstance(taken, range) else taken - min(ends)
                )
        parts.append(part)
    return tuple(parts), spans


@spelled_out
def open(
    src: PathLike,
    scale: Scale = None,
    model: Model | PathLike = DEFAULT_MODEL,
    **keywords: Unpack[SourceKeywords],
) -> Upscaled:
    """Open an image file, store or URL as its enlargement. Nothing is computed until asked for.

    Parameters
    ----------
    src, scale, model, **keywords
        As in :func:`upscale_file`.

    Returns
    -------
    Upscaled
        Slice it like an array, or call its ``to_dask`` or ``to_xarray``.

    Examples
    --------
    >>> large = dasksr.open("scene.tif", scale=4)
    >>> large.shape, large[100:300, 200:250].shape
    ((800, 960, 3), (200, 50, 3))
    """
    loaded, options = model_and_options(scale, model, keywords, is_job=False)
    source = KeptOpen.of(open_source(as_location(src), options))
    return Upscaled(source, on_device(loaded, options.device, pixels_shown(source.layout)), options)
