"""Rebuild general, clean and fast from train-open/ and synthetic pictures.

The steps are those of a GPU, whose batches are nine times as large, and take about 12 minutes.
Every ninth photograph is held out for validation, and the scores printed are on those.
"""

import math
from pathlib import Path

import numpy as np
import synthetic_images
from common import parse_arguments, read_lumas
from PIL import Image

import dasksr
from dasksr.models import BUILTIN_FOLDER, builtin_path

#: How many synthetic pictures of each kind join the photographs.
CLEAN_EXTRAS = {"text": 4, "lines": 2, "dead_leaves": 8}
MIXED_EXTRAS = {"text": 18, "lines": 4, "dead_leaves": 8, "cells": 16, "soft_focus": 50}
#: At x2, a sensor's own grain looks like added noise. These teach the model to leave more of it.
GENTLER = {"area_share": 0.26, "noise_share": 0.05, "jpeg_share": 0.16, "rate": 4e-4}
GENTLEST = {"area_share": 0.21, "noise_share": 0.01, "jpeg_share": 0.13, "rate": 3e-4}
FAMILIES = {
    "clean": {"extras": CLEAN_EXTRAS},
    "general": {"extras": MIXED_EXTRAS, "mixed": True},
    "fast": {"extras": MIXED_EXTRAS, "mixed": True, "codes": 16},
}
#: The first stage starts from scratch, and each other from the one before.
STAGES = {
    ("clean", 2): [{"depth": 3, "steps": 40_600}],
    ("clean", 3): [{"depth": 3, "steps": 39_300}, {"steps": 49_400}],
    ("clean", 4): [{"depth": 4, "steps": 33_400}, {"depth": 6, "steps": 30_200}],
    ("general", 2): [
        {"depth": 2, "steps": 45_600},
        {"steps": 14_200, "extras": MIXED_EXTRAS | {"cells": 40}, **GENTLER},
        {"steps": 10_700, "extras": MIXED_EXTRAS | {"cells": 60}, **GENTLEST},
    ],
    ("general", 3): [{"depth": 3, "steps": 37_400}],
    ("general", 4): [{"depth": 4, "steps": 30_500}],
    ("fast", 2): [{"depth": 2, "steps": 14_500}],
    ("fast", 3): [{"depth": 2, "steps": 13_200}],
    ("fast", 4): [{"depth": 3, "steps": 10_900}],
}


def split(photographs):
    """Those to train on, and those to validate on."""
    return [p for i, p in enumerate(photographs) if i % 9 != 4], photographs[4::9]


def reduced(photograph, factor):
    size = [round(side * factor) for side in photograph.shape[::-1]]
    return np.asarray(Image.fromarray(photograph).resize(size, Image.BICUBIC))


def training_images(photographs, extras):
    rng = np.random.default_rng(0)
    images = photographs + [reduced(p, f) for p in photographs for f in (0.7, 0.5)]
    for kind, count in extras.items():
        for _ in range(count):
            source = [photographs[rng.integers(len(photographs))]] if kind == "soft_focus" else []
            images.append(getattr(synthetic_images, kind)(*source, rng))
    return images


def train(family, scale, photographs, share):
    """A stopped run goes on from its checkpoints. ``share`` scales the numbers of steps."""
    model, checkpoints = "scratch", []
    for number, stage in enumerate(STAGES[family, scale]):
        settings = FAMILIES[family] | stage | {"steps": math.ceil(stage["steps"] * share)}
        images = training_images(photographs, settings.pop("extras"))
        checkpoints.append(Path(f"{family}-x{scale}-{number}.checkpoint.npz"))
        options = {"start_from": model, "checkpoint": checkpoints[-1], "progress": True}
        model = dasksr.train(images, "conv", scale, **options, **settings)
    for checkpoint in checkpoints:
        checkpoint.unlink(missing_ok=True)
    return model


if __name__ == "__main__":
    arguments = parse_arguments(
        __doc__, families=",".join(FAMILIES), scales="2,3,4", share=1.0, out=BUILTIN_FOLDER
    )
    photographs, held_out = split([*read_lumas(arguments.data / "train-open").values()])
    for family in arguments.families.split(","):
        for scale in map(int, arguments.scales.split(",")):
            model = train(family, scale, photographs, arguments.share)
            model.save(arguments.out / builtin_path(family, scale).name, overwrite=True)
            scores = dasksr.evaluate(held_out, model)["mean"]
            print(family, model, {name: round(row["psnr"], 2) for name, row in scores.items()})
