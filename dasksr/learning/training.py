"""Training a model by any method."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from dasksr import methods
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.engine.execution.workers import choose_workers
from dasksr.learning.held_out import judge, split_off
from dasksr.learning.pairs import open_examples, scale_of
from dasksr.learning.sources import Sensor, read_degradation
from dasksr.methods.base import Method
from dasksr.methods.training import Start, Training
from dasksr.models import BUILTIN_NAMES, BUILTIN_SCALES, DEFAULT_SCALE, Model, load_model

_TRAINABLE = {
    name: kind for name, kind in methods.BUILT_IN.items() if kind.train is not Method.train
}


def train(
    images: Any,
    method: str | None = None,
    scale: int | None = None,
    psf: Any = None,
    seed: int = 0,
    *,
    noise: float | None = None,
    photons: float | None = None,
    low: Any = None,
    hold_out: bool = True,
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
        that another package adds. By default ``"neighbor"``, or ``"conv"`` with ``low``.
    scale
        From 2 to 8. By default 2, or that of the pairs.
    psf
        A description such as ``"gaussian:1+bicubic"``, a kernel's file, or a 2-D array. By
        default ``"bicubic"``.
    seed
        For a patch method, the same seed gives the same model, for any number of workers.
    noise, photons
        The sensor's noise: a standard deviation in the image's own values, and shot noise for
        this many photons in the brightest pixel. With neither, the model learns to bear
        ordinary noise. With ``noise=0`` it expects none, as the papers do.
    low
        What a real sensor recorded of ``images``, matched by name or else by order. Nothing is
        then simulated. A small shift and a difference in brightness are corrected.
    hold_out
        Keep a few crops from training, and score the model on them beside Lanczos and
        ``general``. The scores are logged, and kept in ``model.training["scores"]``.
    start_from
        For ``conv``: a model to train further, or ``"scratch"``. By default it is the built-in
        ``clean``, or ``general`` with ``mixed=True`` or ``low``. It may have another scale or
        depth.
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
    method, sensor = method or default_method(low), Sensor(noise, photons)
    kind = trainable(method)
    _check_owners(method, settings.keys() - kind.Settings.names())
    if client is not None and not kind.trains_on_cluster:
        raise InputError(f"a {method} model trains on this machine's GPU or cores, not a cluster")
    if not kind.resumes and (start_from is not None or checkpoint is not None):
        raise InputError(f"{method} takes no start_from and no checkpoint")
    if low is not None and not kind.learns_from_pairs:
        raise InputError(f"{method} cannot learn from real pairs; give --method conv")
    sources = open_examples(images, low, scale, psf, sensor)
    scale = DEFAULT_SCALE if (scale := scale_of(sources, scale)) is None else scale
    degradation = read_degradation("bicubic" if psf is None else psf, scale)
    default_start = kind.default_start(settings if low is None else settings | {"mixed": True})
    if start := _load_start(start_from or default_start, method, scale):
        settings = {key: start.settings[key] for key in kind.Settings.INHERITED} | settings
    if noise != 0 or photons:
        settings = kind.settings_for_noise(settings, bool(noise or photons)) | settings
    configured = methods.set_up(method, degradation, settings)
    kept, held = split_off(sources, scale) if hold_out else (sources, [])
    record: dict[str, Any] = {"seed": int(seed), "images": len(sources)}
    record |= {key: float(value) for key, value in asdict(sensor).items() if value is not None}
    with choose_workers(workers, client, progress) as runner:
        saved = Path(checkpoint) if checkpoint else None
        arrays, facts = configured.train(
            Training(kept, degradation.scale, seed, runner, start, saved, sensor.noise_in(sources))
        )
    model = partial(Model, method, degradation, asdict(configured.settings), arrays)
    if not hold_out:
        return model(record | facts)
    with choose_workers(None if client is not None else workers, None, False) as local:
        scores = judge(model(record | facts), held, sensor, local)
    return model(record | facts | {"scores": scores})


def default_method(low: Any) -> str:
    return "neighbor" if low is None else "conv"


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
