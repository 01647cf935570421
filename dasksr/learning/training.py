"""Training a model by any method."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from dasksr import methods
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.engine.execution.workers import choose_workers
from dasksr.learning.sources import open_sources, read_degradation
from dasksr.methods.base import Method
from dasksr.methods.training import Start, Training
from dasksr.models import BUILTIN_NAMES, BUILTIN_SCALES, DEFAULT_SCALE, Model, load_model

_TRAINABLE = {
    name: kind for name, kind in methods.BUILT_IN.items() if kind.train is not Method.train
}


def train(
    images: Any,
    method: str = "neighbor",
    scale: int = DEFAULT_SCALE,
    psf: Any = "bicubic",
    seed: int = 0,
    *,
    start_from: Model | PathLike | None = None,
    checkpoint: PathLike | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = False,
    **settings: Any,
) -> Model:
    """Learn to undo a PSF from sharp example images.

    Parameters
    ----------
    images
        Files, folders or arrays. RGB images give their luma, and others every band.
    method
        ``"neighbor"``, ``"sparse"`` or ``"conv"``, which needs the ``train`` extra, or a method
        that another package adds.
    scale
        From 2 to 8.
    psf
        A description such as ``"gaussian:1+bicubic"``, a kernel's file, or a 2-D array.
    seed
        For a patch method, the same seed gives the same model, for any number of workers.
    start_from
        For ``conv``: a model to train further, or ``"scratch"``. By default it is the built-in
        ``clean``, or ``general`` with ``mixed=True``. It may have another scale or depth.
    checkpoint
        For ``conv``: a file that is saved as training goes, and that a rerun goes on from.
    workers, client, progress
        As in :func:`upscale`.
    **settings
        The method's settings, such as ``pairs``, ``atoms`` or ``minutes``.

    Returns
    -------
    Model
        Pass it as ``model``, or keep it with :meth:`Model.save`.

    Examples
    --------
    >>> model = dasksr.train("sharp", "sparse", scale=3, psf="gaussian:1", pairs=2000, atoms=64)
    >>> model.save("lens.zarr")
    >>> dasksr.load_model("lens.zarr").scale
    3
    """
    check_range("seed", seed, 0, 2**63 - 1)
    kind, degradation = trainable(method), read_degradation(psf, scale)
    _check_owners(method, settings.keys() - kind.Settings.names())
    if client is not None and not kind.trains_on_cluster:
        raise InputError(f"a {method} model trains on this machine's GPU or cores, not a cluster")
    if not kind.resumes and (start_from is not None or checkpoint is not None):
        raise InputError(f"{method} takes no start_from and no checkpoint")
    if start := _load_start(start_from or kind.default_start(settings), method, scale):
        settings = {key: start.settings[key] for key in kind.Settings.INHERITED} | settings
    configured, sources = methods.set_up(method, degradation, settings), open_sources(images)
    with choose_workers(workers, client, progress) as runner:
        saved = Path(checkpoint) if checkpoint else None
        arrays, facts = configured.train(
            Training(sources, degradation.scale, seed, runner, start, saved)
        )
    record = {"seed": int(seed), "images": len(sources)} | facts
    return Model(method, degradation, asdict(configured.settings), arrays, record)


def trainable(method: str) -> type[Method]:
    if method not in list(_TRAINABLE):
        check_choice("method", method, [*_TRAINABLE, *methods.plugins()])
    return methods.find(method)


def _load_start(name: Model | PathLike | None, method: str, scale: int) -> Start | None:
    if name is None or name == "scratch":
        return None
    model = load_model(name, min(scale, max(BUILTIN_SCALES)) if name in BUILTIN_NAMES else None)
    if model.method != method:
        raise InputError(f"{name}: only a {method} model can be trained further by {method}")
    return Start(str(name), model.identity, model.scale, model.settings, model.arrays)


def _check_owners(method: str, unknown: set[str]) -> None:
    """A setting of another method most often means that the method was left out."""
    for key in sorted(unknown):
        if owners := [name for name, kind in _TRAINABLE.items() if key in kind.Settings.names()]:
            raise InputError(
                f"{key} is a setting of {' and '.join(owners)}, and the method is {method}; "
                f"give --method {owners[0]}"
            )
