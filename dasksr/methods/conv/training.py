"""Training a ``conv`` model: gathering sharp planes, fitting, and measuring whether IBP helps."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dasksr.core.errors import InputError
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.degradation import Degradation
from dasksr.imaging.metrics import psnr
from dasksr.imaging.sensor import Noise
from dasksr.methods.base import Method, Upscaler
from dasksr.methods.conv import fitting
from dasksr.methods.conv.checkpoint import Checkpoint
from dasksr.methods.conv.examples import Plane
from dasksr.methods.conv.slopes import without_grid
from dasksr.methods.training import Arrays, Trained, Training, named, training_planes

#: IBP costs time, so it is a model's default only where it gains this much.
_WORTHWHILE_DB = 0.03


def train_from(
    weights: Arrays, method: Method, training: Training, rng: np.random.Generator
) -> Trained:
    settings, start, images = method.settings, training.start, named(training.images)
    planes = [_in_levels(*each, training.noise) for each in _planes(training, rng)]
    if not planes:
        raise InputError(f"{images}: the training images hold no valid pixels")
    # The budget is left out, so that a stopped training can be given more or less.
    digest = hashlib.sha256(f"{training.seed} {replace(settings, minutes=1, steps=0)}".encode())
    if training.noise is not None:
        digest.update(repr(training.noise).encode())
    real = (plane.recorded for plane in planes if plane.recorded is not None)
    values = [*real, *(plane.values for plane in planes)]
    for array in (method.degradation.kernel, *weights.values(), *values):
        digest.update(np.ascontiguousarray(array).data)
    saving = Checkpoint(training.checkpoint, digest.hexdigest()) if training.checkpoint else None

    rate = fitting.TUNING_RATE if start and start.scale == training.scale else fitting.NEW_RATE
    with fitting.using_cores(training.runner.cores):
        run = fitting.Fitting(method, planes, weights, settings.rate or rate, training.seed)
        recorded, sharp = run.sample()
        if not np.ptp(sharp, axis=(1, 2)).any():
            raise InputError(f"{images}: the training images are flat or have many gaps")
        run.run(saving, training.runner)
        arrays = {"pass1": without_grid(run.weights, recorded[:64])}
    gain = 0.0  # Without a PSF there is nothing to project back by.
    if not training.pairs:
        gain = _ibp_gain(method.upscaler(arrays), method.degradation, recorded, sharp)
    return arrays, {
        "steps": run.steps,
        "device": run.device.type,
        "started_from": start.identity if start else "scratch",
        "ibp_gain_db": round(gain, 3),
        "ibp_iterations": DEFAULT_ITERATIONS if gain >= _WORTHWHILE_DB else 0,
    }


def _planes(
    training: Training, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray | None, np.dtype]]:
    """Sharp planes, what was really recorded of them if that is known, and their dtypes."""
    if not training.pairs:
        yield from ((plane, None, dtype) for plane, dtype in training.planes(rng))
    for pair in training.pairs:
        halves = (training_planes(half, pair.layout) for half in (pair.array, pair.low))
        yield from ((high, low, pair.layout.dtype) for high, low in zip(*halves, strict=True))


def _in_levels(
    sharp: np.ndarray, recorded: np.ndarray | None, dtype: np.dtype, noise: Noise | None
) -> Plane:
    """In about the range of 8 bits, so that images of all dtypes weigh alike."""
    low, spread = 0, 255
    if dtype != np.uint8:
        low, high = np.nanpercentile(sharp, [0.1, 99.9])
        spread = (high - low) or (np.nanmax(sharp) - np.nanmin(sharp)) or 1
        sharp = ((sharp - low) / spread * 255).astype(np.float32)
        recorded = None if recorded is None else (recorded - low) / spread * 255
    gain, variance = 255 / spread, None
    if noise is not None:
        variance = gain**2 * (noise.sigma**2 + noise.quantum * low), gain * noise.quantum
    return Plane(sharp, dtype == np.uint8, variance, recorded)


def _ibp_gain(
    upscaler: Upscaler, degradation: Degradation, recorded: np.ndarray, sharp: np.ndarray
) -> float:
    """In decibels, over crops like those that the model was trained on."""
    projection, border = BackProjection(degradation, DEFAULT_ITERATIONS), 12 * degradation.scale
    plain = np.array([*map(upscaler.enlarge, recorded)])
    refined = np.array([*map(projection.refine, plain, recorded, strict=True)])
    inner = np.s_[:, border:-border, border:-border]
    gain = psnr(sharp[inner], refined[inner]) - psnr(sharp[inner], plain[inner])
    return float(np.nan_to_num(gain, posinf=0, neginf=0))
