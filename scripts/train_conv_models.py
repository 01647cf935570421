"""Rebuild general, clean and fast from train-open/ and synthetic pictures. It needs a GPU's speed.

    python scripts/train_conv_models.py [--families clean,general,fast] [--scales 2,3,4]

Every ninth photograph is held out for validation, and the scores printed are on those.
"""

from pathlib import Path

import numpy as np
import synthetic_images
from common import parse_arguments, read_lumas
from PIL import Image

import dasksr
from dasksr.models import builtin_path

#: The width, codes and depth at each scale: the largest that the scale's budget of time allows.
SIZES = {2: (16, 32, 2), 3: (16, 32, 3), 4: (16, 32, 4)}
FAST_SIZES = {2: (16, 16, 2), 3: (16, 16, 2), 4: (16, 16, 3)}
STEPS = {"clean": 150_000, "general": 60_000, "fast": 80_000}
#: How many synthetic pictures of each kind join the photographs.
CLEAN_EXTRAS = {"text": 4, "lines": 2, "dead_leaves": 8}
MIXED_EXTRAS = {"text": 18, "lines": 4, "dead_leaves": 8, "cells": 16, "soft_focus": 50}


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


def train(family, scale, photographs, **options):
    """``general`` goes on from ``clean``, so that one must be built first."""
    size = (FAST_SIZES if family == "fast" else SIZES)[scale]
    recipe = dict(zip(("width", "codes", "depth"), size, strict=True), steps=STEPS[family])
    recipe |= {"mixed": family != "clean", "start_from": "clean" if family == "general" else None}
    images = training_images(photographs, CLEAN_EXTRAS if family == "clean" else MIXED_EXTRAS)
    return dasksr.train(images, "conv", scale, **recipe | options)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, families="clean,general,fast", scales="2,3,4")
    photographs, held_out = split([*read_lumas(arguments.data / "train-open").values()])
    for family in arguments.families.split(","):
        for scale in map(int, arguments.scales.split(",")):
            checkpoint = Path(f"{family}-x{scale}.checkpoint.npz")
            model = train(family, scale, photographs, checkpoint=checkpoint, progress=True)
            model.save(builtin_path(family, scale), overwrite=True)
            checkpoint.unlink(missing_ok=True)
            scores = dasksr.evaluate(held_out, model)["mean"]
            print(family, model, {name: round(row["psnr"], 2) for name, row in scores.items()})
