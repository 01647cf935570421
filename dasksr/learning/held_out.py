"""Crops that training does not see, and a new model's scores on them."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.engine.execution.workers import Workers
from dasksr.learning.evaluation import score_models
from dasksr.learning.sources import Sensor
from dasksr.methods.training import Pair, whole_blocks
from dasksr.models import BUILTIN_SCALES, DEFAULT_MODEL, TWO_PASSES, Model, load_model
from dasksr.stages.stage import Cropped

_MOST_CROPS = 8
#: In input pixels: the least and the greatest height of a crop, and its greatest width.
_LOWEST, _TALLEST, _WIDEST = 16, 64, 256
#: Where the sensor's noise is not known, a model is also tried with this.
_DIM_LIGHT = Sensor(photons=100)
_ADVICE = "; if your images are that noisy, train with --noise or --photons"
#: A model that is no further behind than this is not called worse.
_SLACK_DB = 0.05

log = logging.getLogger(__name__)


def split_off(images: list[Image], scale: int) -> tuple[list[Image], list[Image]]:
    """What to train on, and what to score on: the bottom sixth, at most, of a few of the images."""
    kept, held = list(images), list[Image]()
    tall = [n for n, i in enumerate(images) if min(i.layout.bounds.shape) >= 6 * _LOWEST * scale]
    for number in tall[:: -(-len(tall) // _MOST_CROPS) or 1]:
        image = images[number]
        height, width = whole_blocks(image.layout, scale).reduced(scale).shape
        top, left = height - min(height // 6, _TALLEST), max(width - _WIDEST, 0) // 2
        rest, crop = Window(0, 0, top, width), Window(top, left, height, width - left)
        if isinstance(image, Pair):
            kept[number] = image.cropped(rest.scaled(scale))
            held.append(image.cropped(crop.scaled(scale)))
        else:
            kept[number] = Cropped(image, rest.scaled(scale))
            middle = [np.array([length // 2]) for length in image.layout.frames]
            held.append(Cropped(image, crop.scaled(scale), middle))
    return kept, held


def judge(model: Model, crops: list[Image], sensor: Sensor, workers: Workers) -> dict[str, Any]:
    """Mean PSNR by trial and contender. It is logged, with a warning if the model is behind."""
    rivals = {"model": model}
    if model.scale in (*BUILTIN_SCALES, *TWO_PASSES):
        rivals[DEFAULT_MODEL] = load_model(DEFAULT_MODEL, model.scale)
    trials = {"held-out crops": sensor}
    if sensor == Sensor() and not any(isinstance(crop, Pair) for crop in crops):
        trials[f"held-out crops at {_DIM_LIGHT.photons} photons"] = _DIM_LIGHT
    results = {}
    for title, tried in trials.items():
        rows = []
        for crop in crops:
            with suppress(InputError):  # It lies in a gap.
                scored = score_models([crop], [*rivals.values()], Options(), None, workers, tried)
                rows += [row[1:] for row in scored.scores[..., 0] if np.isfinite(row).all()]
        if rows:
            means = np.mean(rows, axis=0).round(2).tolist()
            results[title] = dict(zip(("Lanczos", *rivals), means, strict=True))
            _tell(title, results[title], _ADVICE * (tried != sensor))
    if not results:
        log.info("The model is not scored: the images are too small or flat to hold crops out.")
    return results


def _tell(title: str, scores: dict[str, float], advice: str) -> None:
    log.info("PSNR on %s: %s", title, ", ".join(f"{k} {v:.2f} dB" for k, v in scores.items()))
    leads = {name: score - scores["model"] for name, score in scores.items()}
    if advice:  # This noise is only a guess, so the model need only match Lanczos under it.
        leads = {"Lanczos": leads["Lanczos"]}
    if ahead := [f"{name} by {lead:.2f} dB" for name, lead in leads.items() if lead > _SLACK_DB]:
        rivals = " and ".join(ahead)
        log.warning("warning: on %s, the new model is worse than %s%s", title, rivals, advice)
