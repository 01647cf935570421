"""The comparisons behind the defaults: trained on train-open, scored on every sixth T91 image."""

import numpy as np
from common import parse_arguments, print_table, psnrs, read_lumas
from train_builtin_models import SETTINGS

import dasksr
from dasksr.formats.folders import find_images
from dasksr.imaging.backprojection import DEFAULT_ITERATIONS, BackProjection
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import Interpolator, bicubic, lanczos

SCALES = (2, 3, 4)
# For each trained model, the run-time settings to score it under.
CANDIDATES = [
    ("neighbor", {}, {"built in": {}, "LLE weights": {"weights": "lle"}}),
    (
        "neighbor",
        {"boundary_iterations": 3, "taper": True},
        {"aligned patches": {"boundary_iterations": 0}, "aligned patches, 3 corrections": {}},
    ),
    (
        "sparse",
        {},
        {
            "paper's settings, no correction": {"boundary_iterations": 0},
            "paper's settings, 3 corrections": {},
        },
    ),
    (
        "sparse",
        SETTINGS["sparse"],
        {"built in, no correction": {"boundary_iterations": 0}, "built in": {}},
    ),
]


def gaussian(scale):
    """The paper's back-projection filter, with a variance of 2 output pixels."""
    return Interpolator(lambda distance: np.exp(-((distance * scale) ** 2) / 4), 3, scale)


def score_filter(spread, scale, images):
    """The enhanced interpolation, which is all that the filter does."""
    degrade = dasksr.Degradation.from_psf("bicubic", scale)
    projection, scores = BackProjection(degrade, DEFAULT_ITERATIONS, spread(scale)), []
    for image in images:
        truth = image[: len(image) // scale * scale, : image.shape[1] // scale * scale]
        result = np.rint(projection.interpolate(np.rint(degrade(truth)))).clip(0, 255)
        scores.append(psnr(*(plane[scale:-scale, scale:-scale] for plane in (truth, result))))
    return np.mean(scores)


def main():
    data, header = parse_arguments(__doc__).data, ["", *(f"x{scale}" for scale in SCALES)]
    lumas = list(read_lumas(data / "t91").values())[::6]
    rows = [
        [f.__name__, *(score_filter(f, s, lumas) for s in SCALES)]
        for f in (gaussian, bicubic, lanczos)
    ]
    print_table("Back-projection filters", header, rows)
    held_out, rows = find_images(data / "t91")[::6], []
    for method, settings, variants in CANDIDATES:
        models = [
            dasksr.load_model(method, scale)
            if settings == SETTINGS[method]
            else dasksr.train(
                data / "train-open", method, scale, noise=0, hold_out=False, **settings
            )
            for scale in SCALES
        ]
        for name, changes in variants.items():
            rows.append(
                [f"{method}, {name}", *(np.mean(psnrs(held_out, m, **changes)) for m in models)]
            )
    print_table("Settings", header, rows)


if __name__ == "__main__":
    main()
