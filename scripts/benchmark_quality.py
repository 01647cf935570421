"""The lead over Lanczos in dB of luma: under blur, noise and JPEG, and outside photographs.

``--parts`` picks tables. Each is a function in `PARTS`, so a new one is a function and a line.
"""

import io

import numpy as np
from benchmark_guides import guides
from common import parse_arguments, print_table, read_pixels
from PIL import Image

import dasksr
from dasksr.formats.folders import find_images
from dasksr.imaging.color import luma
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import each_band, lanczos
from dasksr.imaging.sensor import Noise
from dasksr.imaging.validity import to_dtype
from dasksr.models import BUILTIN_SCALES

#: The PSF, and what happens after it. A number is a Gaussian's sigma in input pixels.
HISTORIES = {
    "Bicubic": ("bicubic", {}),
    "Area": ("area", {}),
    "Gaussian 0.5": (0.5, {}),
    "Gaussian 0.8": (0.8, {}),
    "0.5, noise 3": (0.5, {"sigma": 3}),
    "JPEG 75": ("bicubic", {"quality": 75}),
}
DIM = ("bicubic", {"photons": 100})
NOISES = (0, 1, 3, 6, 10)


def psf_of(history, scale):
    return history[0] if isinstance(history[0], str) else f"gaussian:{history[0] * scale}"


def through_jpeg(pixels, quality):
    """Other than 8-bit RGB goes band by band, over the range of its values."""
    if pixels.shape[2] not in (1, 3) or (pixels.dtype != np.uint8 and pixels.shape[2] == 3):
        return np.dstack(
            [through_jpeg(band, quality) for band in np.dsplit(pixels, pixels.shape[2])]
        )
    low, step = (0, 1) if pixels.dtype == np.uint8 else (pixels.min(), np.ptp(pixels) / 255)
    levels = to_dtype((pixels - low) / step, np.dtype(np.uint8))
    Image.fromarray(levels.squeeze()).save(file := io.BytesIO(), "JPEG", quality=quality)
    return to_dtype(np.atleast_3d(Image.open(file)) * float(step) + low, pixels.dtype)


def record(sharp, scale, psf, rng, sigma=0, photons=np.inf, quality=None):
    exact = dasksr.Degradation.from_psf(psf, scale)(sharp)
    small = to_dtype(Noise(sigma, sharp.max() / photons).added_to(exact, rng), sharp.dtype)
    return through_jpeg(small, quality) if quality else small


def lead(images, scale, history, **options):
    """The mean over images. ``options`` are those of `dasksr.upscale`."""
    rng, inner, gains = np.random.default_rng(0), slice(scale, -scale), []
    for image in images:
        sharp = image[: len(image) // scale * scale, : image.shape[1] // scale * scale]
        small = record(sharp, scale, psf_of(history, scale), rng, **history[1])
        plain = to_dtype(each_band(lanczos(scale), small), small.dtype)
        large = dasksr.upscale(small, scale, channel_axis=-1, **options)
        truth, plain, large = (
            (luma(each) if each.shape[2] == 3 else each)[inner, inner]
            for each in (sharp, plain, large)
        )
        gains.append(psnr(truth, large) - psnr(truth, plain))
    return float(np.mean(gains))


def read_folder(folder):
    return [read_pixels(path) for path in find_images(folder)]


def set14(data, models):
    images = read_folder(data / "set14")
    rows = ([m, *(lead(images, 2, h, model=m) for h in HISTORIES.values())] for m in models)
    print_table("Set14 at x2", ["Model", *HISTORIES], rows)


def psf(data, models):
    images = read_folder(data / "set14")

    def both(history, model):
        options = ({}, {"psf": psf_of(history, 2)})
        return " / ".join(f"{lead(images, 2, history, model=model, **o):.2f}" for o in options)

    blurs = {name: HISTORIES[name][0] for name in ("Area", "Gaussian 0.5", "Gaussian 0.8")}
    rows = (
        [model, name, *(both((blur, {"sigma": sigma}), model) for sigma in NOISES)]
        for model in models
        for name, blur in blurs.items()
    )
    header = ["Model", "PSF", *(f"Noise {sigma}" for sigma in NOISES)]
    print_table("Set14 at x2, without / with --psf", header, rows)


def scales(data, models):
    images, history = read_folder(data / "set14"), HISTORIES["Bicubic"]
    rows = ([m, *(lead(images, scale, history, model=m) for scale in (3, 4))] for m in models)
    print_table("Set14 after bicubic reduction", ["Model", "x3", "x4"], rows)


def domains(data, models):
    folders = sorted(path for path in (data / "domains").iterdir() if path.is_dir())
    images = {folder.name: read_folder(folder) for folder in folders}
    histories = [HISTORIES[name] for name in ("Bicubic", "Area", "JPEG 75")]

    def cell(own, scale, model):
        return " / ".join(f"{lead(own, scale, h, model=model):.2f}" for h in histories)

    rows = (
        [model, name, *(cell(own, scale, model) for scale in BUILTIN_SCALES)]
        for model in models
        for name, own in images.items()
    )
    header = ["Model", "Images", *(f"x{scale}" for scale in BUILTIN_SCALES)]
    print_table("After bicubic / area / JPEG 75", header, rows)


def photons(data, models):
    images = read_folder(data / "domains" / "fluorescence")
    rows = ([m, *(lead(images, scale, DIM, model=m) for scale in BUILTIN_SCALES)] for m in models)
    header = ["Model", *(f"x{scale}" for scale in BUILTIN_SCALES)]
    print_table("Fluorescence, with 100 photons in its brightest pixel", header, rows)


def pairs(data, _models):
    low, high = (find_images(data / "pairs" / half) for half in ("low", "high"))
    model = dasksr.train(high[:7], low=low[:7], minutes=5)
    contenders = {"Trained on seven pairs": model, "general": "general", "best": "best"}
    means = {n: dasksr.evaluate(high[7:], m, low=low[7:])["mean"] for n, m in contenders.items()}
    rows = ([name, mean["model"]["psnr"] - mean["lanczos"]["psnr"]] for name, mean in means.items())
    print_table("The other three real pairs", ["Model", "Lead"], rows)


PARTS = {part.__name__: part for part in (set14, psf, scales, domains, photons, guides, pairs)}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, parts=",".join(PARTS), models="general,best")
    for name in arguments.parts.split(","):
        PARTS[name](arguments.data, arguments.models.split(","))
