"""The two ways in: arrays and files."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import io
from dasksr.destination import PathLike, check_destination
from dasksr.engine.plan import Options, Report, run
from dasksr.engine.workers import choose_workers
from dasksr.io.image import ArrayImage, Writer
from dasksr.models import DEFAULT_MODEL, Model, load_model
from dasksr.version import __version__

#: Worker processes take seconds to start, which an output of this many pixels repays.
LARGE_JOB_PIXELS = 100_000_000


def upscale(
    image: Any,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    channel_axis: int | None = None,
    alpha: bool = False,
    tile: int | None = None,
    ibp_iterations: int | None = None,
    ibp_tolerance: float | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    return_report: bool = False,
    **settings: Any,
) -> Any:
    """Enlarge a NumPy array, or a Dask array lazily, keeping its dtype.

    Parameters
    ----------
    image
        The last two axes, apart from the channels, are rows and columns.
    scale
        By default 2 for a built-in model, and a trained model's own scale.
    model
        A built-in name, the path of a saved model, or a `Model`.
    channel_axis
        Not needed for a last axis of 3 (RGB) or 4 (four bands).
    alpha
        Whether the last channel is alpha.
    tile
        The side of the windows that the model computes, in input pixels. It changes no pixel.
    ibp_iterations
        The number of back-projection iterations, 20 by default.
    ibp_tolerance
        Use the fewest iterations, up to ``ibp_iterations``, that bring the whole image's
        back-projection error within this. It costs a second pass.
    workers, client
        A number of local cores (all by default), or a Dask client or scheduler address. A Dask
        array runs wherever it is later computed.
    progress
        Show a progress bar for long work.
    return_report
        Also return a `Report`, which is delayed for a Dask array.
    **settings
        Run-time settings of the model, such as ``boundary_iterations``.
    """
    loaded = load_model(model, scale).with_settings(**settings)
    options = Options(loaded, tile, ibp_iterations, ibp_tolerance)
    source = ArrayImage(image, channel_axis, alpha)
    result: Any
    if hasattr(source.array, "dask"):
        from dasksr.engine.lazy import upscale_lazily

        result, report = upscale_lazily(source.array, source.layout, options, return_report)
    else:
        layout = source.layout.scaled(loaded.scale)
        result = np.empty(layout.shape, layout.dtype)
        writer = Writer(lambda index, window, pixels: layout.write(result, index, window, pixels))
        with choose_workers(workers, client, progress) as chosen:
            report = run(source, options, writer, chosen, measure=return_report)
    return (result, report) if return_report else result


def upscale_file(
    src: PathLike,
    dst: PathLike,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    overwrite: bool = False,
    channel_axis: int | None = None,
    alpha: bool = False,
    tile: int | None = None,
    ibp_iterations: int | None = None,
    ibp_tolerance: float | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Enlarge a PNG, JPEG, TIFF or Zarr image of any size, in bounded memory.

    The name of ``dst`` picks its format. It appears only when it is whole, and replaces another
    file only with ``overwrite``. ``processes`` lets a large job start a local Dask cluster, which
    needs the calling script to have an ``if __name__ == "__main__"`` guard. For the other
    parameters, see :func:`upscale`.
    """
    src, dst = Path(src), Path(dst)
    image = io.open_image(src, channel_axis, alpha)
    check_destination(dst, overwrite, [src] if isinstance(model, Model) else [src, Path(model)])
    format_name = io.written_format(dst)
    loaded = load_model(model, scale).with_settings(**settings)
    options = Options(loaded, tile, ibp_iterations, ibp_tolerance)
    layout = image.layout.scaled(loaded.scale)
    metadata = image.metadata.scaled(loaded.scale, f"dasksr {__version__}, {loaded!r}")
    is_large = math.prod(layout.shape) // layout.channels >= LARGE_JOB_PIXELS
    with (
        io.create_image(dst, layout, metadata, overwrite) as writer,
        choose_workers(workers, client, progress, processes and is_large) as chosen,
    ):
        report = run(image, options, writer, chosen)
    return replace(report, dropped=tuple(metadata.lost_in(format_name, layout.nodata)))
