"""The ways in: arrays, files and archives."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.image import ArrayImage
from dasksr.core.location import as_location
from dasksr.core.options import Options
from dasksr.engine.archives import archive
from dasksr.engine.archives.manifest import FileReport
from dasksr.engine.archives.names import is_archive
from dasksr.engine.arrays.containers import upscale_container
from dasksr.engine.estimate import Estimate
from dasksr.engine.execution.workers import Inline, choose_workers
from dasksr.engine.jobs.job import Job
from dasksr.engine.jobs.request import Request
from dasksr.engine.passes import Passes
from dasksr.engine.plan import Plan, Report, Running
from dasksr.formats.writer import ArrayWriter
from dasksr.models import DEFAULT_MODEL, Model, load_model

Sources = PathLike | Iterable[PathLike]


def upscale(
    image: Any,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    channel_axis: int | None = None,
    alpha: bool = False,
    labels: bool | None = None,
    color: str | None = None,
    range: Any = None,
    nodata: float | None = None,
    bands: Any = None,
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
    color
        "rgb" joins three channels as colour, and "bands" keeps them apart. By default only 8-bit
        RGB is joined.
    range
        The least and greatest value of the result.
    nodata
        The value that marks missing data.
    bands
        The bands to enlarge, counted from 1.
    tile
        The side of the windows that the model computes, in input pixels. It changes no pixel.
    ibp_iterations
        The number of back-projection iterations. Each model has its own default.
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
    options = Running(loaded, tile, ibp_iterations, ibp_tolerance)
    enlarge = partial(_upscale_array, options, return_report, workers, client, progress)
    meaning = Options(
        channel_axis, alpha, labels, color=color, range=range, nodata=nodata, bands=bands
    )
    result, report = upscale_container(image, meaning, loaded, enlarge)
    return (result, report) if return_report else result


def _upscale_array(
    options: Running,
    measure: bool,
    workers: int | None,
    client: Any,
    progress: bool,
    source: ArrayImage,
) -> tuple[Any, Any]:
    if hasattr(source.array, "dask"):
        from dasksr.engine.arrays.lazy import upscale_lazily

        return upscale_lazily(source.array, source.layout, options, measure)
    writer = ArrayWriter(source.enlarged_layout(options.model.scale))
    with choose_workers(workers, client, progress) as chosen, chosen.watching("An array"):
        plan = Plan.of(source, options, writer, chosen)
        is_one_task = len(plan) == 1 and not chosen.is_remote  # Not worth starting a thread for.
        passes = Passes(plan, writer, Inline() if is_one_task else chosen)
        return writer.array, passes.run(measure=measure)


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
    file only with ``overwrite``. If the job is stopped, the same call resumes it. ``processes``
    starts a local Dask cluster with its dashboard, which needs the calling script to have an
    ``if __name__ == "__main__"`` guard.

    ``settings`` also takes the fields of `dasksr.formats.Options` (``channel_axis``, ``alpha``,
    ``labels``, ``region``, ``series``, ``dtype``, ``color``, ``no_alpha``, ``range``, ``nodata``,
    ``bands``) and `dasksr.formats.Options` (``compression``,
    ``quality``, ``pyramid``, ``cog``, ``ome_version``, ``shard``, ``strip_metadata``). For the
    other parameters, see :func:`upscale`.
    """
    request = Request.of(scale, model, overwrite, tile, ibp_iterations, ibp_tolerance, **settings)
    job = Job(as_location(src), as_location(dst), request)
    job.check_destination()
    with (
        choose_workers(workers, client, progress, processes) as chosen,
        chosen.watching(f"{job.image.name} → {job.target}"),
    ):
        return job.run(chosen)


def upscale_files(
    sources: Sources,
    folder: PathLike,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    format: str | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool | None = False,
    progress: bool = False,
    **options: Any,
) -> list[FileReport]:
    """Enlarge the images of a folder, a pattern or a list of paths, mirroring them in ``folder``.

    A file that fails stops no other, so look at each report's ``status``. The reports are also
    kept in ``folder`` as a manifest, and another call does only what is missing or has changed.
    ``format`` is the outputs' suffix, by default each source's own. ``processes=None`` starts a
    local cluster only for many files on many cores. For the rest, see :func:`upscale_file`.
    """
    request = Request.of(scale, model, **options)
    choose = partial(archive.choose_pool, workers, client, progress, processes)
    return archive.run(_listed(sources), os.fspath(folder), format, request, choose)


def estimate(
    src: Sources,
    dst: PathLike,
    scale: int | None = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    format: str | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool | None = False,
    progress: bool = False,
    **options: Any,
) -> Estimate:
    """What :func:`upscale_file` or :func:`upscale_files` would cost, from a few sample tiles."""
    request, sources = Request.of(scale, model, **options), _listed(src)
    with choose_workers(workers, client, progress, bool(processes)) as chosen:
        if is_archive(sources, os.fspath(dst)):
            return archive.predict(sources, os.fspath(dst), format, request, chosen)
        job = Job(as_location(sources[0]), as_location(dst), request)
        job.check_destination()
        return job.predict(chosen)


def _listed(sources: Sources) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not listed or not all(isinstance(source, str | os.PathLike) for source in listed):
        raise InputError("the sources must be a path, a pattern, or a list of one or more of them")
    return [os.fspath(source) for source in listed]
