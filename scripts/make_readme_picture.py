"""The README's picture: Lanczos beside a built-in model, on NASA's portrait of Eileen Collins.

The photograph ships with scikit-image, and is in the public domain. It is reduced by the model's
PSF and enlarged again. A crop is shown, with each pixel doubled.
"""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from skimage.data import astronaut

import dasksr
from dasksr.imaging.resampling import each_band, lanczos, repeat_pixels
from dasksr.imaging.validity import to_dtype

CROP = np.s_[50:273, 115:338]
GAP = 8


def labelled(pixels, text):
    height, width, _ = pixels.shape
    figure = Figure((width / 64, height / 64), dpi=64)
    figure.figimage(pixels)
    box = {"boxstyle": "round,pad=0.4", "color": "black", "alpha": 0.7, "linewidth": 0}
    figure.text(0.04, 0.96, text, color="white", size=18, verticalalignment="top", bbox=box)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="general")
    parser.add_argument("--scale", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("docs/before-after.webp"))
    arguments = parser.parse_args()
    scale, side = arguments.scale, 512 - 512 % arguments.scale
    model, original = dasksr.load_model(arguments.model, scale), astronaut()[:side, :side]
    small = to_dtype(model.degradation(original), original.dtype)
    smooth = to_dtype(each_band(lanczos(scale), small), original.dtype)
    results = {"Lanczos": smooth, "dasksr": dasksr.upscale(small, model=model)}
    left, right = (
        labelled(repeat_pixels(pixels[CROP], 2), f"{name} \N{MULTIPLICATION SIGN}{scale}")
        for name, pixels in results.items()
    )
    picture = np.hstack([left, np.full((len(left), GAP, 3), 255, np.uint8), right])
    # Lossless, so that no codec adds to either side or takes from it.
    arguments.out.write_bytes(imagecodecs.webp_encode(picture, lossless=True))
    print(
        f"{arguments.out}: {picture.shape[1]} pixels wide, {arguments.out.stat().st_size:,} bytes"
    )


if __name__ == "__main__":
    main()
