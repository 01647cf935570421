"""A real picture, before and after."""

import os
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from dasksr import formats
from dasksr.api.arrays import upscale
from dasksr.core.destination import check_destination
from dasksr.core.image import ArrayImage
from dasksr.imaging.resampling import each_band, lanczos, repeat_pixels
from dasksr.imaging.validity import to_dtype
from dasksr.learning.evaluation import evaluate
from dasksr.models import Model

PANELS = "input, Lanczos, dasksr, original"


def free_name(path: Path) -> Path:
    """``path`` or, if that is taken, the first free one with a number added."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not os.path.lexists(name))


def run_demo(path: Path, model: Model, overwrite: bool) -> dict[str, Any]:
    """Reduce scikit-image's astronaut, enlarge it again, save the `PANELS` and return scores."""
    from skimage.data import astronaut

    check_destination(path, overwrite)
    scale, side = model.scale, 512 - 512 % model.scale
    original = astronaut()[:side, :side]

    small = to_dtype(model.degradation(original), original.dtype)
    smooth = to_dtype(each_band(lanczos(scale), small), original.dtype)
    picture = np.hstack(
        [repeat_pixels(small, scale), smooth, upscale(small, model=model), original]
    )
    formats.write_image(path, ArrayImage(picture), overwrite)
    return evaluate(original, model)["mean"]
