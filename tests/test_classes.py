"""Which files are taken for maps of classes."""

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from conftest import geotiff, read_pixels, textured
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import dasksr
from dasksr.core.options import Options
from dasksr.formats.folders import find_images
from dasksr.stages import opening

SIZE = (300, 400)


def field(rng, sigma):
    values = ndimage.gaussian_filter(rng.normal(size=SIZE), sigma)
    return (values - values.mean()) / values.std()


def cells(rng, count):
    seeds = np.zeros(SIZE, int)
    seeds.flat[rng.choice(seeds.size, count, replace=False)] = 1 + np.arange(count)
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    return seeds[*nearest], distance


def nuclei(rng, count, radius):
    numbers, distance = cells(rng, count)
    return (numbers * (distance <= radius)).astype("u2")


def land_cover(rng, codes, dtype, speckle=0.0):
    scores = [field(rng, 6) + speckle * rng.normal(size=SIZE) for _ in codes]
    return np.array(codes, dtype)[np.argmax(scores, axis=0)]


def page(rng, size, smooth=False, ink=0, paper=255):
    picture = Image.new("L", SIZE[::-1], paper)
    draw = ImageDraw.Draw(picture)
    draw.fontmode = "L" if smooth else "1"
    for top in range(10, 280, size + 6):
        words = "".join(rng.choice([*"abcdefghmnorst  "], 70))
        draw.text((10, top), words, ink, ImageFont.load_default(size))
    return np.asarray(picture)


def drawing(rng, fills=(None,)):
    picture = Image.new("L", SIZE[::-1], 255)
    draw = ImageDraw.Draw(picture)
    for number, (x, y) in enumerate(rng.integers(0, 250, (12, 2)).tolist()):
        draw.ellipse((x, y, x + 90, y + 50), fills[number % len(fills)], 0, 3)
    return np.asarray(picture)


MASKS = {
    "nuclei": lambda r: nuclei(r, 150, 6),
    "small nuclei": lambda r: nuclei(r, 900, 2.5),
    "one nucleus": lambda r: nuclei(r, 1, 9),
    "touching cells": lambda r: cells(r, 200)[0].astype("u1"),
    "components": lambda r: ndimage.label(field(r, 3) > 0.8)[0].astype("i2"),
    "zero and one": lambda r: (field(r, 5) > 0).astype("u1"),
    "white on black": lambda r: (field(r, 4) > 0.7) * np.uint8(255),
    "mostly white": lambda r: (field(r, 12) > -0.7) * np.uint8(255),
    "scene classes": lambda r: land_cover(r, [2, 3, 4, 5, 6, 8, 9, 10], "u1", 0.25),
    "with void": lambda r: land_cover(r, [1, 2, 7, 255, 255, 255], "u1"),
    "tens": lambda r: land_cover(r, [10, 20, 30, 40, 50, 80], "u1"),
    "quality bits": lambda r: land_cover(r, [21824, 21952, 22280, 23888, 54596], "u2", 0.2),
    "graded": lambda r: np.digitize(field(r, 8), [-1, 0, 1]).astype("u1"),
}
OTHERS = {
    "print": lambda r: page(r, 14),
    "large print": lambda r: page(r, 48),
    "smooth print": lambda r: page(r, 40, smooth=True),
    "grey print": lambda r: page(r, 40, ink=30, paper=235),
    "microfilm": lambda r: page(r, 20, ink=255, paper=0),
    "outlines": drawing,
    "shaded drawing": lambda r: drawing(r, (90, 160, 200)),
    "photons": lambda r: r.poisson(0.3, SIZE).astype("u2"),
    "dim cells": lambda r: r.poisson(0.02 + 2 * (nuclei(r, 60, 9) > 0)).astype("u1"),
    "dim photograph": lambda r: data.camera() // 32,
    "dim coins": lambda r: data.coins() // 20,
    "burnt out": lambda r: r.poisson(20 + 400 * (field(r, 9) > 1)).clip(0, 255).astype("u1"),
    "hills": lambda r: (900 + 200 * field(r, 12)).astype("i2"),
    "plain": lambda r: (140 + 1.5 * field(r, 25)).astype("u2"),
    "coast": lambda r: (3 * field(r, 30)).clip(0).astype("i2"),
    "plain and peaks": lambda r: (50 + np.exp(2 * field(r, 20))).astype("i2"),
    "stretched slope": lambda r: (128 + 9 * field(r, 40)).astype("u2") * 257,
    "blank": lambda r: np.zeros(SIZE, "u1"),
}


def judged(path):
    return opening.open_source(path, Options()).layout


@pytest.mark.parametrize("name", [*MASKS, *OTHERS])
def test_the_rule_on_generated_images(name, tmp_path):
    for seed in range(3):
        tifffile.imwrite(tmp_path / "in.tif", (MASKS | OTHERS)[name](np.random.default_rng(seed)))
        assert judged(tmp_path / "in.tif").labels == (name in MASKS)


def test_the_rule_on_real_files(shared):
    found = set()
    for path in find_images(shared / "formats") + find_images(shared / "domains"):
        if (layout := judged(path)).labels or layout.class_bands:
            found.add(path.name)
    assert found == {"cog_cmap.tif"}


def test_a_folder_may_mix_both_kinds(cli, tmp_path):
    (tmp_path / "in").mkdir()
    mask, grey = MASKS["nuclei"](np.random.default_rng(0)), data.camera()[:64, 200:264]
    imagecodecs.imwrite(tmp_path / "in/mask.png", mask)
    imagecodecs.imwrite(tmp_path / "in/grey.png", grey)
    assert "1 of the files were taken for classes" in cli("upscale", "in", "out").stderr
    assert np.array_equal(read_pixels(tmp_path / "out/mask.png"), mask.repeat(2, 0).repeat(2, 1))
    assert np.array_equal(read_pixels(tmp_path / "out/grey.png"), dasksr.upscale(grey))


def test_the_decision_is_for_the_file_and_can_be_overruled(tmp_path):
    image = textured(SIZE, 0, 255).astype("u1")
    image[:60, :60] = np.where(np.arange(60) < 30, 4, 9)
    tifffile.imwrite(tmp_path / "in.tif", image)
    assert not dasksr.upscale_file(
        tmp_path / "in.tif", tmp_path / "a.tif", region="0,0,50,50"
    ).labels
    tifffile.imwrite(tmp_path / "in.tif", image[:60, :60])
    assert dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "b.tif").labels
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "c.tif", labels=False)
    assert np.array_equal(read_pixels(tmp_path / "c.tif"), dasksr.upscale(image[:60, :60]))


@pytest.mark.parametrize("kind", ["geotiff", "ome"])
def test_one_band_of_classes_among_others(kind, cli, tmp_path):
    bands = textured((3, *SIZE), 0, 3000).astype("u2")
    bands[1] = MASKS["scene classes"](np.random.default_rng(0))
    if kind == "ome":
        tifffile.imwrite(tmp_path / "in.tif", bands, ome=True, metadata={"axes": "CYX"})
    else:
        geotiff(tmp_path / "in.tif", bands, interleave="band")
    assert "classes: 2;" in cli("upscale", "in.tif", "out.tif", "--pyramid").stdout
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        large, half = (level.asarray() for level in file.series[0].levels[:2])
    assert np.array_equal(large[1], bands[1].repeat(2, 0).repeat(2, 1))
    assert np.array_equal(large[::2], dasksr.upscale(bands[::2]))
    assert np.array_equal(half[1], bands[1])


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
def test_a_mask_with_a_palette_keeps_it(name, tmp_path):
    mask = (nuclei(np.random.default_rng(0), 9, 30) % 4).astype("u1")
    picture = Image.fromarray(mask)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    picture.save(tmp_path / name)
    dasksr.upscale_file(tmp_path / name, tmp_path / f"large-{name}")
    with rasterio.open(tmp_path / f"large-{name}") as file:
        assert np.array_equal(file.read(1), mask.repeat(2, 0).repeat(2, 1))
        assert file.colormap(1)[2][:3] == (0, 128, 0)
