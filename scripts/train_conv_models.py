"""Rebuild the conv models from train-open/, train-more/ and synthetic pictures.

The steps are those of a GPU, whose batches are nine times as large.
Every ninth photograph of train-open/ is held out, and the scores printed are on those.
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
CLEAN_EXTRAS = {"text": 14, "lines": 7, "dead_leaves": 8, "soft_focus": 30}
MIXED_EXTRAS = CLEAN_EXTRAS | {"cells": 40, "stars": 12, "scan": 60}
MIXED = {"extras": MIXED_EXTRAS, "mixed": True, "area_share": 0.14, "grain_share": 0}
FAMILIES = {
    "clean": {"extras": CLEAN_EXTRAS, "noise": 0},
    "general": MIXED | {"noise_share": 0.15, "jpeg_share": 0.2},
    "fast": MIXED | {"noise_share": 0.12, "jpeg_share": 0.3, "codes": 16},
    "best": MIXED | {"noise_share": 0.25, "jpeg_share": 0.25, "width": 32, "codes": 64},
}
REFINING = {"steps": 37_500, "rate": 1.5e-3}
GROWING = [
    {"depth": 8, "steps": 8_000, "rate": 2.5e-3},
    {"depth": 10, "steps": 41_200, "rate": 2e-3},
]
#: A short last stage teaches a model to keep the grain that a sharp scene has of its own.
GRAIN = {"steps": 500, "rate": 1.5e-4, "grain_share": 0.2, "dim_share": 0.1}
BEST_GRAIN = {"steps": 60, "rate": 7e-5, "grain_share": 0.3, "dim_share": 0.02}
#: At x4, little of the grain is recorded, so it is kept at the price of removing less noise.
COARSE_GRAIN = GRAIN | {"steps": 120, "grain_share": 0.35, "noise_share": 0.02, "dim_share": 0.8}
#: The first stage starts from scratch, and each other from the one before.
STAGES = {
    ("clean", 2): [{"depth": 3, "steps": 40_600}, REFINING],
    ("clean", 3): [{"depth": 3, "steps": 88_700}, REFINING],
    ("clean", 4): [{"depth": 4, "steps": 33_400}, {"depth": 6, "steps": 30_200}, REFINING],
    ("general", 2): [{"depth": 2, "steps": 45_600}, REFINING, GRAIN],
    ("general", 3): [{"depth": 3, "steps": 37_400}, REFINING, GRAIN],
    ("general", 4): [{"depth": 4, "steps": 30_500}, REFINING],
    ("fast", 2): [{"depth": 2, "steps": 14_500}, REFINING],
    ("fast", 3): [{"depth": 2, "steps": 13_200}, REFINING],
    ("fast", 4): [{"depth": 3, "steps": 10_900}, REFINING],
    ("best", 2): [*GROWING, {"steps": 40_000, "rate": 1.2e-3}, BEST_GRAIN],
    ("best", 3): [*GROWING, {"steps": 44_300, "rate": 1.6e-3}, BEST_GRAIN],
    ("best", 4): [*GROWING, {"steps": 53_100, "rate": 1.8e-3}, COARSE_GRAIN],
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
    model, checkpoints, common = "scratch", [], dict(FAMILIES[family])
    images = training_images(photographs, common.pop("extras"))
    for number, stage in enumerate(STAGES[family, scale]):
        settings = common | stage | {"steps": math.ceil(stage["steps"] * share)}
        checkpoints.append(Path(f"{family}-x{scale}-{number}.checkpoint.npz"))
        options = {"start_from": model, "checkpoint": checkpoints[-1], "progress": True}
        model = dasksr.train(images, "conv", scale, hold_out=False, **options, **settings)
    for checkpoint in checkpoints:
        checkpoint.unlink(missing_ok=True)
    return model


if __name__ == "__main__":
    arguments = parse_arguments(
        __doc__, families=",".join(FAMILIES), scales="2,3,4", share=1.0, out=BUILTIN_FOLDER
    )
    photographs, held_out = split([*read_lumas(arguments.data / "train-open").values()])
    for folder in sorted(
        path for path in (arguments.data / "train-more").iterdir() if path.is_dir()
    ):
        photographs += read_lumas(folder).values()
    for family in arguments.families.split(","):
        for scale in map(int, arguments.scales.split(",")):
            model = train(family, scale, photographs, arguments.share)
            model.save(arguments.out / builtin_path(family, scale).name, overwrite=True)
            scores = dasksr.evaluate(held_out, model)["mean"]
            print(family, model, {name: round(row["psnr"], 2) for name, row in scores.items()})
