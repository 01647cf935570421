"""Enlarging files and archives."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from dasksr.api.arguments import model_and_options
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.keywords import FileKeywords, FolderKeywords, Scale, spelled_out
from dasksr.core.location import as_location
from dasksr.core.options import Options
from dasksr.engine.archives import archive
from dasksr.engine.archives.manifest import FileReport
from dasksr.engine.archives.names import is_archive
from dasksr.engine.estimate import Estimate, predict
from dasksr.engine.execution.devices import on_device, pixels_shown
from dasksr.engine.execution.workers import choose_workers
from dasksr.engine.jobs.job import Job
from dasksr.engine.jobs.ledger import DamagedRecord
from dasksr.models import DEFAULT_MODEL, Model
from dasksr.stages.upscaled import Report

Sources = PathLike | Iterable[PathLike]


@spelled_out
def upscale_file(
    src: PathLike,
    dst: PathLike,
    scale: Scale = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    workers: int | None = None,
    client: Any = None,
    processes: bool = False,
    progress: bool = False,
    **keywords: Unpack[FileKeywords],
) -> Report:
    """Enlarge an image file, store or URL of any size, in bounded memory.

    If the job is stopped, the same call resumes it.

    Parameters
    ----------
    src, dst
        Paths or URLs. The name of ``dst`` picks its format, and it appears only when it is whole.
    processes
        Start a local Dask cluster with its dashboard. The calling script then needs an
        ``if __name__ == "__main__"`` guard.
    no_alpha
        Whether a last band that is marked as alpha is a band like any other.
    region
        Left, top, width and height of the part to enlarge, in the source's stored pixels.
    series
        Which of a file's images: a number from 0, or a variable's name.
    dtype
        What the pixels are converted to as they are read, and so the output's dtype.
    compression, quality, pyramid, cog, ome_version, shard
        How the output is stored. Each format has its own defaults.
    strip_metadata
        Keep only what shows or measures the image.
    overwrite
        Replace ``dst``, once its replacement is complete.
    scale, model, workers, client, progress, **keywords
        As in :func:`upscale`. A file declares its own channels, alpha and classes.

    Returns
    -------
    Report

    Examples
    --------
    >>> dasksr.upscale_file("scene.tif", "large.tif", scale=3, compression="zstd").shape
    (600, 720, 3)
    """
    loaded, options = model_and_options(scale, model, keywords)
    job = _job(src, dst, loaded, options, workers, client)
    with (
        choose_workers(workers, client, progress, processes) as chosen,
        chosen.watching(f"{job.image.name} → {job.target}"),
    ):
        return job.run(chosen)


@spelled_out
def upscale_files(
    sources: Sources,
    folder: PathLike,
    scale: Scale = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    format: str | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool | None = False,
    progress: bool = False,
    **keywords: Unpack[FolderKeywords],
) -> list[FileReport]:
    """Enlarge many images, mirroring them in a folder. Another call does only what is missing.

    Parameters
    ----------
    sources
        A folder, a pattern or a list of paths.
    format
        The outputs' suffix. By default each source's own.
    mosaic
        Whether the files are georeferenced tiles on one grid. Each then takes its halo from its
        neighbours, so that no join shows.
    processes
        If None, a local cluster is started only for many files on many cores.
    folder, scale, model, workers, client, progress, **keywords
        As in :func:`upscale_file`.

    Returns
    -------
    list of FileReport
        A file that fails stops no other, so look at each ``status``. They are also kept in
        ``folder``, as a manifest.

    Examples
    --------
    >>> [report.status for report in dasksr.upscale_files("scans", "large")]
    ['done']
    """
    loaded, options = model_and_options(scale, model, keywords)
    choose = partial(archive.choose_pool, workers, client, progress, processes)
    place = partial(on_device, loaded, options.device, workers=workers, client=client)
    return archive.run(_listed(sources), os.fspath(folder), format, place, options, choose)


@spelled_out
def estimate(
    src: Sources,
    dst: PathLike,
    scale: Scale = None,
    model: Model | PathLike = DEFAULT_MODEL,
    *,
    format: str | None = None,
    workers: int | None = None,
    client: Any = None,
    processes: bool | None = False,
    progress: bool = False,
    **keywords: Unpack[FolderKeywords],
) -> Estimate:
    """What :func:`upscale_file` or :func:`upscale_files` would cost, given the same arguments.

    Returns
    -------
    Estimate
        Size, disk, memory and time, from a few tiles that are really computed and encoded.

    Examples
    --------
    >>> dasksr.estimate("scene.tif", "large.png", scale=4).megapixels
    0.768
    """
    (loaded, options), sources = model_and_options(scale, model, keywords), _listed(src)
    with choose_workers(workers, client, progress, bool(processes)) as chosen:
        if is_archive(sources, os.fspath(dst)):
            place = partial(on_device, loaded, options.device, workers=workers, client=client)
            return archive.predict(sources, os.fspath(dst), format, place, options, chosen)
        job = _job(sources[0], dst, loaded, options, workers, client)
        return predict(job.image, job.output, chosen)


def _job(
    src: PathLike, dst: PathLike, model: Model, options: Options, workers: int | None, client: Any
) -> Job:
    place = partial(on_device, model, options.device, workers=workers, client=client)
    job = Job(as_location(src), as_location(dst), placed := place(0), options)
    job.check_destination()
    if options.device == "auto" and (faster := place(_pixels_for_auto(job))) is not placed:
        job = Job(as_location(src), as_location(dst), faster, options)
        job.check_destination()
    return job


def _pixels_for_auto(job: Job) -> float:
    """A job that resumes stays on its kind of device, whichever would be faster now."""
    with suppress(DamagedRecord):  # The job itself deals with that.
        if not job.options.overwrite and (header := job.unfinished.ledger.header()):
            return math.inf if "device" in header["job"]["settings"] else 0
    return pixels_shown(job.image.layout) / job.image.scale**2


def _listed(sources: Sources) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not listed or not all(isinstance(source, str | os.PathLike) for source in listed):
        raise InputError("the sources must be a path, a pattern, or a list of one or more of them")
    return [os.fspath(source) for source in listed]
