"""Training a ``conv`` model: gathering sharp planes, fitting, and measuring whether IBP helps."""

import hashlib
from dataclasses import replace

import numpy as np

from dasksr.core.errors import InputError
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import psnr
from dasksr.methods.base import Method, Upscaler
from dasksr.methods.conv import fitting
from dasksr.methods.conv.checkpoint import Checkpoint
from dasksr.methods.conv.examples import Plane
from dasksr.methods.training import Arrays, Trained, Training, named

#: IBP costs time, so it is a model's default only where it gains this much.
_WORTHWHILE_DB = 0.03


def train_from(
    weights: Arrays, method: Method, training: Training, rng: np.random.Generator
) -> Trained:
    settings, start, images = method.settings, training.start, named(training.images)
    planes = [
        Plane(plane, is_8_bit=True) if dtype == np.uint8 else Plane(_as_levels(plane), False)
        for plane, dtype in training.planes(rng)
    ]
    if not planes:
        raise InputError(f"{images}: the training images hold no valid pixels")
    # The budget is left out, so that a stopped training can be given more or less.
    digest = hashlib.sha256(f"{training.seed} {replace(settings, minutes=1, steps=0)}".encode())
    for array in (method.degradation.kernel, *weights.values(), *(p.values for p in planes)):
        digest.update(np.ascontiguousarray(array).data)
    saving = Checkpoint(training.checkpoint, digest.hexdigest()) if training.checkpoint else None

    rate = fitting.TUNING_RATE if start and start.scale == training.scale else fitting.NEW_RATE
    with fitting.using_cores(training.runner.cores):
        run = fitting.Fitting(method, planes, weights, settings.rate or rate, training.seed)
        recorded, sharp = run.sample()
        if not np.ptp(sharp, axis=(1, 2)).any():
            raise InputError(f"{images}: the training images are flat or have many gaps")
        run.run(saving, training.runner)
    arrays = {"pass1": run.weights}
    gain = _ibp_gain(method.upscaler(arrays), method.degradation, recorded, sharp)
    return arrays, {
        "steps": run.steps,
        "device": run.device.type,
        "started_from": start.identity if start else "scratch",
        "ibp_gain_db": round(gain, 3),
        "ibp_iterations": DEFAULT_ITERATIONS if gain >= _WORTHWHILE_DB else 0,
    }


def _as_levels(plane: np.ndarray) -> np.ndarray:
    """In about the range of 8 bits, so that images of all dtypes weigh alike."""
    low, high = np.nanpercentile(plane, [0.1, 99.9])
    spread = (high - low) or (np.nanmax(plane) - np.nanmin(plane)) or 1
    return ((plane - low) / spread * 255).astype(np.float32)


def _ibp_gain(
    upscaler: Upscaler, degradation: Degradation, recorded: np.ndarray, sharp: np.ndarray
) -> float:
    """In decibels, over crops like those that the model was trained on."""
    projection, border = BackProjection(degradation, DEFAULT_ITERATIONS), 12 * degradation.scale
    plain = np.array([*map(upscaler.enlarge, recorded)])
    refined = np.array([*map(projection.refine, plain, recorded)])
    inner = np.s_[:, border:-border, border:-border]
    gain = psnr(sharp[inner], refined[inner]) - psnr(sharp[inner], plain[inner])
    return float(np.nan_to_num(gain, posinf=0, neginf=0))
