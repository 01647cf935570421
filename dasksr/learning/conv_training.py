"""Training a ``conv`` model: gathering sharp planes, fitting, and measuring whether IBP helps."""

import hashlib
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.core.destination import PathLike
from dasksr.core.errors import InputError
from dasksr.core.image import Image, Layout
from dasksr.core.pieces import cut_pieces
from dasksr.core.window import Window
from dasksr.engine.execution.workers import Workers
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import psnr
from dasksr.learning.sources import named, pick_blocks, training_planes
from dasksr.methods.conv.checkpoint import Checkpoint
from dasksr.methods.conv.method import Conv, ConvSettings
from dasksr.models import BUILTIN_NAMES, BUILTIN_SCALES, Model, load_model

#: Training holds at most this many pixels, as float32, however large the images are.
MAX_PIXELS = 128_000_000
_BLOCK_SIDE = 1536
_CHANNELS = ("width", "codes")
#: IBP costs time, so it is a model's default only where it gains this much.
_WORTHWHILE_DB = 0.03


def choose_start(start_from: Any, scale: int, settings: dict[str, Any]) -> Model | None:
    """By default the built-in model for the same task, unless other channels are asked for."""
    if find_spec("torch") is None:
        raise InputError(
            "training a conv model needs PyTorch; install the train extra, "
            'from a clone of dasksr: pip install ".[train]"'
        )
    if start_from is None and not settings.keys() & _CHANNELS:
        start_from = "general" if settings.get("mixed") else "clean"
    if start_from in (None, "scratch"):
        return None
    is_builtin = start_from in BUILTIN_NAMES
    start = load_model(start_from, min(scale, max(BUILTIN_SCALES)) if is_builtin else None)
    if start.method != "conv" or "pass2" in start.dictionaries:
        raise InputError(f"{start_from}: only a conv model of one pass can be trained further")
    if any(settings.get(key, start.settings[key]) != start.settings[key] for key in _CHANNELS):
        raise InputError(f"{start_from}: its width and codes cannot be changed")
    return start


def train_conv(
    method: Conv,
    images: list[Image],
    seed: int,
    workers: Workers,
    start: Model | None,
    checkpoint: PathLike | None,
) -> Model:
    from dasksr.methods.conv import fitting

    rng, degradation = np.random.default_rng(seed), method.degradation
    settings: ConvSettings = method.settings
    weights = method.inherit(start.dictionaries["pass1"], rng) if start else method.new_weights(rng)
    planes = _gather(images, degradation.scale, rng, workers)
    # The budget is left out, so that a stopped training can be given more or less.
    digest = hashlib.sha256(f"{seed} {replace(settings, minutes=1, steps=0)}".encode())
    for array in (degradation.kernel, *weights.values(), *(plane.values for plane in planes)):
        digest.update(np.ascontiguousarray(array).data)
    saving = Checkpoint(Path(checkpoint), digest.hexdigest()) if checkpoint else None

    with fitting.using_cores(workers.cores):
        rate = (
            fitting.TUNING_RATE if start and start.scale == degradation.scale else fitting.NEW_RATE
        )
        run = fitting.Fitting(method, planes, weights, settings.rate or rate, seed)
        recorded, sharp = run.sample()
        if not np.ptp(sharp, axis=(1, 2)).any():
            raise InputError(f"{named(images)}: the training images are flat or have many gaps")
        run.run(saving, workers)
    record: dict[str, Any] = {"seed": int(seed), "images": len(images), "steps": run.steps}
    record |= {"device": run.device.type, "started_from": repr(start) if start else "scratch"}
    parts = "conv", degradation, asdict(settings), {"pass1": run.weights}
    gain = _ibp_gain(Model(*parts, record), degradation, recorded, sharp)
    record["ibp_gain_db"] = round(gain, 3)
    record["ibp_iterations"] = DEFAULT_ITERATIONS if gain >= _WORTHWHILE_DB else 0
    return Model(*parts, record)


def _share_of_memory(layout: Layout, block: Window) -> float:
    planes = 1 if layout.color == "rgb" else layout.color_channels
    return planes * block.shape[0] * block.shape[1] / MAX_PIXELS


def _gather(images: list[Image], scale: int, rng: np.random.Generator, workers: Workers) -> list:
    from dasksr.methods.conv.examples import Plane

    planes = []
    blocks = pick_blocks(images, scale, _BLOCK_SIDE, _share_of_memory, rng)
    for image, own in workers.track(
        zip(images, blocks, strict=True), len(images), "Reading images"
    ):
        layout = image.layout
        pieces = cut_pieces(image, own, 0, layout.bounds) if own else ()
        found = [plane for piece in pieces for plane in training_planes(piece.read(), layout)]
        found = [plane for plane in found if not np.isnan(plane).all()]
        if layout.dtype == np.uint8:
            planes += [Plane(plane, is_8_bit=True) for plane in found]
        else:
            planes += [Plane(_as_levels(plane), is_8_bit=False) for plane in found]
    if not planes:
        raise InputError(f"{named(images)}: the training images hold no valid pixels")
    return planes


def _as_levels(plane: np.ndarray) -> np.ndarray:
    """In about the range of 8 bits, so that images of all dtypes weigh alike."""
    low, high = np.nanpercentile(plane, [0.1, 99.9])
    spread = (high - low) or (np.nanmax(plane) - np.nanmin(plane)) or 1
    return ((plane - low) / spread * 255).astype(np.float32)


def _ibp_gain(
    model: Model, degradation: Degradation, recorded: np.ndarray, sharp: np.ndarray
) -> float:
    """In decibels, over crops like those that the model was trained on."""
    projection, border = BackProjection(degradation, DEFAULT_ITERATIONS), 12 * degradation.scale
    plain = np.array([model(plane) for plane in recorded])
    refined = np.array([*map(projection.refine, plain, recorded)])
    inner = np.s_[:, border:-border, border:-border]
    gain = psnr(sharp[inner], refined[inner]) - psnr(sharp[inner], plain[inner])
    return float(np.nan_to_num(gain, posinf=0, neginf=0))
