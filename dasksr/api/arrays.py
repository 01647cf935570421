"""Enlarging arrays."""

from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from dasksr.api.arguments import model_and_options
from dasksr.core.destination import PathLike
from dasksr.core.image import ArrayImage
from dasksr.core.keywords import ArrayKeywords, Scale, spelled_out
from dasksr.core.options import Options
from dasksr.engine.arrays.containers import upscale_plain
from dasksr.engine.arrays.eager import to_numpy
from dasksr.engine.execution.devices import on_device, pixels_shown
from dasksr.engine.execution.workers import choose_workers
from dasksr.models import DEFAULT_MODEL, Model
from dasksr.stages.upscaled import Upscaled

if TYPE_CHECKING:
    import dask.array
    import xarray

type AnyArray = np.ndarray | dask.array.Array | xarray.DataArray | xarray.Dataset


class _Keywords(ArrayKeywords, total=False):
    workers: int | None
    client: Any
    progress: bool


@overload
def upscale[Container: AnyArray](
    image: Container,
    scale: Scale = ...,
    model: Model | PathLike = ...,
    *,
    return_report: Literal[False] = ...,
    **keywords: Unpack[_Keywords],
) -> Container: ...
@overload
def upscale[Container: AnyArray](
    image: Container,
    scale: Scale = ...,
    model: Model | PathLike = ...,
    *,
    return_report: Literal[True],
    **keywords: Unpack[_Keywords],
) -> tuple[Container, Any]: ...
@overload
def upscale(
    image: ArrayLike,
    scale: Scale = ...,
    model: Model | PathLike = ...,
    *,
    return_report: bool = ...,
    **keywords: Unpack[_Keywords],
) -> Any: ...
@spelled_out
def upscale(
    image: Any,
    scale: Scale = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    return_report: bool = False,
    **keywords: Unpack[ArrayKeywords],
) -> Any:
    """Enlarge a NumPy, masked, Dask or xarray array, keeping its type and dtype. Dask stays lazy.

    Parameters
    ----------
    image
        The last two axes, apart from the channels, are rows and columns.
    scale
        A factor from 1 to 16, or those for (rows, columns) or (planes, rows, columns). By default
        2 for a built-in model, and a trained model's own scale.
    model
        A built-in name, the path of a saved model or a network, or a `Model`. "lanczos", "bicubic"
        and "nearest" are plain interpolations.
    size
        In place of a scale: (width, height) in pixels, of which one may be None, or "WxH".
    resolution
        In place of a scale: the size of an output pixel, in the coordinates' units or as text with
        a unit, such as "0.1um" or "600dpi".
    like
        In place of a scale: a raster file or an xarray object, whose grid and extent are taken.
    guide
        In place of a scale: a sharper image of the same scene, whose grid and detail are taken.
        A file or an array, or a list of them on one grid.
    isotropic
        Add planes along z, until their spacing is the size of an output pixel.
    channel_axis
        Not needed for a last axis of 3 (RGB) or 4 (four bands).
    alpha
        Whether the last channel is alpha.
    labels
        Whether the values are classes. They are repeated, so that no new class appears.
    color
        "rgb" joins three channels as colour, and "bands" keeps them apart. By default only 8-bit
        RGB is joined.
    range
        The least and greatest value of the result.
    nodata
        The value that marks missing data.
    bands
        The bands to enlarge, counted from 1.
    psf
        The blur of the optics, which is then undone: "area", "mtf:0.3" at Nyquist, "fwhm:2.1" in
        input pixels, or in output pixels "gaussian:1.5", a kernel or a kernel's file.
    noise
        With ``psf``: the standard deviation of the noise, in stored values. By default, measured.
    tile
        The side of the windows that the model computes, in input pixels. It changes no pixel.
    ibp_iterations
        The number of back-projection iterations. Each model has its own default.
    ibp_tolerance
        Use the fewest iterations, up to ``ibp_iterations``, that bring the whole image's
        back-projection error within this. It costs a second pass.
    device
        "cpu", which is the default, "cuda" for all GPUs, "cuda:N" for one, or "auto" for a GPU only
        where that is faster. With ``client``, the GPUs are the workers', for a Dask array too.
    workers, client
        A number of local cores (all by default), or a Dask client or scheduler address. A Dask
        array runs wherever it is later computed.
    progress
        Show a progress bar for long work.
    return_report
        Also return a `Report`, which is delayed for a Dask array.
    boundary_iterations, taper, neighbors, weights, search, effort, halo, white_level
        Run-time settings, each for the models that have it.

    Returns
    -------
    array or (array, Report)
        Of the type that was given. A Dataset's reports come as a dict, by variable.

    Examples
    --------
    >>> from skimage import data
    >>> dasksr.upscale(data.coins(), scale=3).shape
    (909, 1152)
    """
    loaded, options = model_and_options(scale, model, keywords, is_job=False)
    placed: list[Model] = []

    def enlarge(source: ArrayImage, own: Options | None = None) -> tuple[Any, Any]:
        is_lazy = hasattr(source.array, "dask")
        if not placed:  # A Dataset's first variable decides for all.
            pixels = pixels_shown(source.layout)
            placed.append(on_device(loaded, options.device, pixels, workers, client))
        enlarged = Upscaled(source, placed[0], own or options, spectra={} if is_lazy else None)
        if is_lazy:
            from dasksr.engine.arrays.lazy import to_dask

            return to_dask(enlarged, source.array, return_report)
        with choose_workers(workers, client, progress) as chosen, chosen.watching("An array"):
            return to_numpy(enlarged, chosen, return_report)

    if hasattr(image, "coords"):
        from dasksr.engine.arrays.xarrays import upscale_xarray

        result, report = upscale_xarray(image, options, loaded, enlarge)
    else:
        result, report = upscale_plain(image, options, enlarge)
    return (result, report) if return_report else result
