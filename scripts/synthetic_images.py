"""Grey pictures of what the training photographs lack: print, lines, cells, stars, soft focus."""

import string
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, zoom

SIDE = 512
#: Shapes are drawn this many times larger and reduced, which gives them soft edges.
FINE = 3
_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSerif-Italic", "DejaVuSansMono")
_FONTS += ("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10")


def _canvas(level):
    canvas = Image.new("L", (SIDE * FINE,) * 2, int(level))
    return canvas, ImageDraw.Draw(canvas)


def _captured(picture, rng, blur, grain):
    """As a scanner or a camera would give it, with a little blur and noise of its own."""
    picture = gaussian_filter(np.asarray(picture, np.float32), rng.uniform(*blur))
    picture += rng.uniform(*grain) * rng.normal(size=picture.shape)
    return np.rint(picture).clip(0, 255).astype(np.uint8)


def _scanned(canvas, rng):
    return _captured(canvas.reduce(FINE), rng, (0, 0.8), (0, 1.5))


def text(rng):
    paper, ink = min(255, rng.uniform(170, 290)), max(0, rng.uniform(-30, 80))
    canvas, draw = _canvas(paper)
    letters = list(string.ascii_lowercase * 4 + string.ascii_uppercase + string.digits + ".,;()-")
    letters += [" "] * 28
    top = 0
    while top < canvas.height:
        size = int(FINE * np.exp(rng.uniform(np.log(11), np.log(48))))
        file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{rng.choice(_FONTS)}.ttf")
        line = "".join(rng.choice(letters, 4 * canvas.width // size))
        draw.text((0, top), line, int(ink), ImageFont.truetype(file, size))
        top += int(size * rng.uniform(1.1, 1.5))
    tilt = rng.choice([0, rng.uniform(-3, 3)])
    return _scanned(canvas.rotate(tilt, Image.BICUBIC, fillcolor=int(paper)), rng)


def scan(rng):
    """Old print through a scanner's soft optics: uneven ink, on paper that has a grain."""

    def blotches(size):
        values = gaussian_filter(rng.normal(size=(SIDE, SIDE)), size)
        return values / values.std()

    print_ = zoom(text(rng).astype(np.float32), rng.uniform(1, 2.2), order=3)[:SIDE, :SIDE]
    ink = (print_.max() - print_) / np.ptp(print_)
    ink = 1 / (1 + np.exp(rng.uniform(4, 12) * (0.4 + 0.08 * blotches(1.2) - ink)))
    page = rng.uniform(150, 235) * (1 - ink * (rng.uniform(0.4, 0.8) + 0.06 * blotches(2.5)))
    page += rng.uniform(1, 9) * blotches(0.6) + rng.uniform(0, 5) * blotches(3)
    return _captured(page, rng, (0.5, 1.4), (0.3, 2))


def stars(rng):
    width = rng.uniform(0.6, 3)
    points = (rng.random((SIDE, SIDE)) < rng.uniform(4e-4, 3e-3)) * rng.pareto(1.2, (SIDE, SIDE))
    light = gaussian_filter(points * 130 * width**2, width) + rng.uniform(5, 30)
    return _captured(light, rng, (0, 0.1), (0, 1.5))


def lines(rng):
    canvas, draw = _canvas(rng.uniform(0, 255))
    for _ in range(120):
        level, width = int(rng.integers(256)), int(rng.integers(2, 5 * FINE))
        start, end = rng.uniform(-0.2, 1.2, (2, 2)) * canvas.width
        if rng.random() < 0.4:
            draw.ellipse([*np.minimum(start, end), *np.maximum(start, end)], None, level, width)
        else:
            draw.line([*start, *end], level, width)
    return _scanned(canvas, rng)


def dead_leaves(rng):
    """Overlapping shapes with a power law of sizes, which has the statistics of photographs."""
    canvas, draw = _canvas(128)
    for radius in np.minimum(5 * FINE / np.sqrt(rng.random(4000)), canvas.width / 4):
        centre, level = rng.uniform(0, canvas.width, 2), int(rng.integers(256))
        if rng.random() < 0.6:
            reach = radius * rng.uniform(0.4, 1, 2)
            draw.ellipse([*(centre - reach), *(centre + reach)], level)
        else:
            corners = centre + radius * rng.normal(size=(3, 2))
            draw.polygon([tuple(corner) for corner in corners], level)
    return _scanned(canvas, rng)


def cells(rng):
    """Glowing blobs and specks on a dark ground, with shot noise."""
    shapes = gaussian_filter(rng.normal(size=(SIDE, SIDE)), rng.uniform(5, 20))
    texture = gaussian_filter(rng.normal(size=(SIDE, SIDE)), rng.uniform(1, 4))
    light = (shapes > 0.5 * shapes.std()) * np.exp(0.3 * texture / texture.std())
    light += (rng.random((SIDE, SIDE)) < 0.002) * rng.exponential(15, (SIDE, SIDE))
    light = gaussian_filter(light, rng.uniform(0.7, 2.5)) * rng.uniform(30, 90) + 8
    photons = np.exp(rng.uniform(np.log(3), np.log(100)))
    return _captured(rng.poisson(light * photons) / photons, rng, (0, 0.5), (0, 0.5))


def soft_focus(photograph, rng):
    """Soft because the scene is, so that sharpening it would be wrong."""
    top, left = (rng.integers(max(1, side - SIDE)) for side in photograph.shape)
    return _captured(photograph[top : top + SIDE, left : left + SIDE], rng, (0.5, 1.8), (0, 1.5))
