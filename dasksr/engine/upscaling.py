"""The two ways in: arrays and files."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dasksr import io
from dasksr.destination import PathLike, check_destination, drafting
from dasksr.engine.containers import upscale_container
from dasksr.engine.plan import Options, Report, run
from dasksr.engine.workers import choose_workers
from dasksr.errors import blaming
from dasksr.io.image import ArrayImage
from dasksr.io.writer import ArrayWriter
from dasksr.location import as_location
from dasksr.models import DEFAULT_MODEL, Model, load_model

#: Worker processes take seconds to start, which an output of this many pixels repays.
LARGE_JOB_PIXELS = 100_000_000


def upscale(
    image: Any,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    channel_axis: int | None = None,
    alpha: bool = False,
    labels: bool = False,
    tile: int | None = None,
    ibp_iterations: int | None = None,
    ibp_tolerance: float | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    return_report: bool = False,
    **settings: Any,
) -> Any:
    """Enlarge a NumPy, masked, Dask or xarray array, keeping its type and dtype. Dask stays lazy.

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
    labels
        Whether the values are classes. They are repeated, so that no new class appears.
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
    enlarge = partial(_upscale_array, options, return_report, workers, client, progress)
    meaning = io.SourceOptions(channel_axis, alpha, labels)
    result, report = upscale_container(image, meaning, loaded, enlarge)
    return (result, report) if return_report else result


def _upscale_array(
    options: Options,
    measure: bool,
    workers: int | None,
    client: Any,
    progress: bool,
    source: ArrayImage,
) -> tuple[Any, Any]:
    if hasattr(source.array, "dask"):
        from dasksr.engine.lazy import upscale_lazily

        return upscale_lazily(source.array, source.layout, options, measure)
    writer = ArrayWriter(source.enlarged_layout(options.model.scale))
    with choose_workers(workers, client, progress) as chosen:
        return writer.array, run(source, options, writer, chosen, measure)


def upscale_file(
    src: PathLike,
    dst: PathLike,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    overwrite: bool = False,
    tile: int | None = None,
    ibp_iterations: int | None = None,
    ibp_tolerance: float | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Enlarge an image file, store or URL of any size, in bounded memory.

    The name of ``dst`` picks its format. It appears only when it is whole, and replaces another
    file only with ``overwrite``. ``processes`` lets a large job start a local Dask cluster, which
    needs the calling script to have an ``if __name__ == "__main__"`` guard.

    ``settings`` also takes the fields of `dasksr.io.SourceOptions` (``channel_axis``, ``alpha``,
    ``labels``, ``region``, ``series``, ``dtype``) and `dasksr.io.OutputOptions` (``compression``,
    ``quality``, ``pyramid``, ``cog``, ``ome_version``, ``shard``, ``strip_metadata``). For the
    other parameters, see :func:`upscale`.
    """
    source, target = as_location(src), as_location(dst)
    reading, writing, settings = io.split_options(settings)
    image = io.open_source(source, reading)
    model_files = [] if isinstance(model, Model) else [Path(model)]
    check_destination(target, overwrite, [*image.files, *model_files])
    loaded = load_model(model, scale).with_settings(**settings)
    options = Options(loaded, tile, ibp_iterations, ibp_tolerance)
    output = io.plan_output(target, image, loaded, writing)
    is_large = math.prod(output.layout.shape) // output.layout.channels >= LARGE_JOB_PIXELS
    with (
        drafting(target, overwrite, output.is_store) as draft,
        blaming(target, "was not written"),
        closing(output.open(draft)) as writer,
    ):
        with choose_workers(workers, client, progress, processes and is_large) as chosen:
            report = run(image, options, writer, chosen)
        writer.finish()
    return replace(report, shape=output.shape, dropped=output.dropped)
