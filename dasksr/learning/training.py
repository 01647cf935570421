"""Training a model by any method."""

from dataclasses import fields
from typing import Any

from dasksr import methods
from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError, check_choice, check_range
from dasksr.engine.execution.workers import choose_workers
from dasksr.learning.conv_training import choose_start, train_conv
from dasksr.learning.patch_training import train_patches
from dasksr.learning.sources import open_sources, read_degradation
from dasksr.methods.conv.method import Conv, ConvSettings
from dasksr.methods.patches.method import PatchMethod
from dasksr.models import DEFAULT_SCALE, Model

_TRAINED = ("neighbor", "sparse", "conv")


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
        ``"neighbor"``, ``"sparse"`` or ``"conv"``, which needs the ``train`` extra.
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
    """
    check_range("seed", seed, 0, 2**63 - 1)
    check_choice("method", method, _TRAINED)
    _check_owners(method, settings)
    configured = methods.set_up(method, read_degradation(psf, scale), settings)
    if isinstance(configured, Conv):
        if client is not None:
            raise InputError("a conv model trains on this machine's GPU or cores, not a cluster")
        start = choose_start(start_from, scale, settings)
        if start:
            size = {key: start.settings[key] for key in ("width", "codes", "depth")}
            configured = Conv(configured.degradation, ConvSettings(**size | settings))
        with choose_workers(workers, None, progress) as chosen:
            return train_conv(configured, open_sources(images), seed, chosen, start, checkpoint)
    assert isinstance(configured, PatchMethod)
    if start_from is not None or checkpoint is not None:
        raise InputError(f"start_from and checkpoint are for conv, not for {method}")
    sources = open_sources(images)
    with choose_workers(workers, client, progress) as chosen:
        return train_patches(configured, sources, seed, chosen)


def _check_owners(method: str, settings: dict[str, Any]) -> None:
    """A setting of another method most often means that the method was left out."""
    for key in settings:
        owners = [
            name
            for name in _TRAINED
            if key in (field.name for field in fields(methods.METHODS[name].Settings))
        ]
        if owners and method not in owners:
            raise InputError(
                f"{key} is a setting of {' and '.join(owners)}, and the method is {method}; "
                f"give --method {owners[0]}"
            )
