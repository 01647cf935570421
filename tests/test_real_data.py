"""Training and scoring under noise and on real pairs, and the scores that training ends with."""

import json
import logging

import numpy as np
import pytest
import tifffile
from conftest import SMALL_NEIGHBOR, SMALL_SPARSE
from scipy import ndimage
from skimage import data

import dasksr
from dasksr import DasksrError, Degradation
from dasksr.core.image import ArrayImage
from dasksr.imaging.metrics import psnr
from dasksr.imaging.sensor import Noise
from dasksr.learning.held_out import split_off
from dasksr.learning.pairs import open_examples
from dasksr.learning.sources import Sensor
from dasksr.methods.conv.method import Conv, ConvSettings

SCORED = SMALL_SPARSE | {"hold_out": True}
SMALL = {"neighbor": SMALL_NEIGHBOR, "sparse": SMALL_SPARSE}
patch_methods = pytest.mark.parametrize(
    "method", ["sparse", pytest.param("neighbor", marks=pytest.mark.slow)]
)
SCENES = {"camera": data.camera()[:384, 96:480], "coins": data.coins()[:300], "moon": data.moon()}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the train extra is not installed")


def photographed(scene, scale=2, shift=(0, 0), gain=1, psf="bicubic"):
    moved = ndimage.shift(scene.astype(float), shift, mode="mirror")
    return np.rint(Degradation.from_psf(psf, scale)(moved) * gain).clip(0, 255).astype("u1")


@pytest.fixture
def folders(tmp_path):
    for half in ("low", "high"):
        (tmp_path / half).mkdir()
    for name in ("camera", "coins"):
        low = photographed(SCENES[name], 2, (1.5, -3), 0.8, "gaussian:1.6")
        tifffile.imwrite(tmp_path / "low" / f"{name}.tif", low)
        tifffile.imwrite(tmp_path / "high" / f"{name}.tiff", SCENES[name])
    return tmp_path / "low", tmp_path / "high"


def lead(model, **options):
    mean = dasksr.evaluate(data.astronaut()[:200, 140:340], model, **options)["mean"]
    return mean["model"]["psnr"] - mean["lanczos"]["psnr"]


def test_noise_has_the_variance_that_was_asked_for():
    noisy = Noise(3, 0.5).added_to(np.full(100_000, 40.0), np.random.default_rng(0))
    assert (noisy.mean(), noisy.var()) == pytest.approx((40, 9 + 20), rel=0.02)


def test_evaluate_adds_noise_in_the_image_s_own_values():
    flat = np.full((200, 200), 10_000, np.uint16)
    by_sigma, by_photons, doubled = (
        dasksr.evaluate(flat, "fast", **options)["mean"]["lanczos"]["psnr"]
        for options in ({"noise": 1000}, {"photons": 100}, {"noise": 2000})
    )
    assert by_sigma == pytest.approx(-20 * np.log10(1000), abs=1.5)
    assert (by_photons, doubled) == pytest.approx((by_sigma, by_sigma - 6.02), abs=0.2)


@pytest.mark.parametrize("options", [{"noise": -1}, {"photons": 0}, {"noise": np.nan}])
def test_impossible_noise_is_refused(options):
    for function in (dasksr.train, dasksr.evaluate):
        with pytest.raises(DasksrError, match="must be a number"):
            function(data.coins(), **options)


def test_examples_of_any_dtype_get_the_sensor_s_noise(torch):
    from dasksr.methods.conv.examples import Examples
    from dasksr.methods.conv.training import _in_levels

    ramp = np.linspace(9000, 11_000, 300, dtype="f4") * np.ones((300, 1), "f4")
    plane = _in_levels(ramp, None, np.dtype("u2"), Noise(30, 0.16))
    method = Conv(Degradation.from_psf("area", 2), ConvSettings())
    recorded, sharp = Examples([plane], method, torch.device("cpu")).draw(200, 8)
    added = (recorded - torch.nn.functional.avg_pool2d(sharp, 2)).std() * 2000 / 255
    assert float(added) == pytest.approx(50, rel=0.12)


@pytest.mark.slow
def test_a_network_bears_noise_unless_told_that_there_is_none(examples, torch):
    naive, usual = (
        dasksr.train(examples, "conv", 2, "gaussian:1.6", steps=300, workers=1, noise=noise)
        for noise in (0, None)
    )
    assert lead(naive, photons=100) < -2
    assert lead(usual, photons=100) > 0 and lead(usual) > 1.5


@patch_methods
@pytest.mark.parametrize(("psf", "least"), [("bicubic", 0.5), ("gaussian:1.6", 2)])
def test_a_patch_model_bears_noise_unless_told_that_there_is_none(method, psf, least, examples):
    naive, usual = (
        dasksr.train(examples, method, 2, psf, noise=noise, **SMALL[method]) for noise in (0, None)
    )
    assert lead(naive, photons=100) < -1.5
    assert lead(usual, photons=100) > -0.3 and lead(usual, noise=3) > -0.1
    assert lead(usual) > least


@patch_methods
@pytest.mark.parametrize("sensor", [{"noise": 12}, {"photons": 100}], ids=str)
def test_a_patch_model_learns_the_noise_that_it_is_told_of(method, sensor, examples):
    model = dasksr.train(examples, method, 2, "gaussian:1.6", **sensor, **SMALL[method])
    assert lead(model, **sensor) > 0.5


@pytest.mark.slow
def test_noise_does_not_rule_out_the_correction_of_neighbor(examples):
    model = dasksr.train(examples, noise=1, boundary_iterations=1, **SMALL_NEIGHBOR)
    assert lead(model, noise=1) > 0


def test_a_guarded_model_is_the_same_when_saved_and_in_any_range(models, tmp_path):
    model, plane = models["sparse measured"], data.coins()[20:70, 20:80].astype("f4")
    model.save(tmp_path / "m.zarr")
    expected = dasksr.upscale(plane, model=model)
    for gain in (2.0**-80, 1, 2.0**80):
        scaled = dasksr.upscale(plane * np.float32(gain), model=tmp_path / "m.zarr")
        assert psnr(expected, scaled / np.float32(gain)) > 60


def test_held_out_crops_share_no_pixel_with_the_rest():
    numbered = np.arange(400 * 700, dtype="f4").reshape(400, 700)
    kept, (held,) = split_off([ArrayImage(numbered), ArrayImage(np.eye(50))], 3)
    with kept[0].open() as seen, held.open() as unseen:
        seen, unseen = seen((), kept[0].layout.bounds), unseen((), held.layout.bounds)
    assert seen.max() < unseen.min() and seen.size > 0.8 * numbered.size
    assert kept[1].layout.shape == (50, 50)


def test_training_says_that_a_model_is_worse(examples, caplog):
    with caplog.at_level(logging.INFO, "dasksr"):
        model = dasksr.train(examples, "sparse", **SCORED)
    scores = model.training["scores"]["held-out crops"]
    assert scores["general"] > scores["model"] > scores["Lanczos"]
    assert f"Lanczos {scores['Lanczos']:.2f} dB" in caplog.text
    assert "on held-out crops, the new model is worse than general by" in caplog.text


@pytest.mark.parametrize("scale", [2, 3])
def test_a_pair_is_brought_into_register(scale):
    low = photographed(scene := SCENES["camera"], scale, (2.6, -4.3), 0.7)
    (pair,) = open_examples(scene, low, None, None, Sensor())
    again = Degradation.from_psf("bicubic", scale)(pair.array)
    assert pair.scale == scale and psnr(pair.low[4:-4, 4:-4], again[4:-4, 4:-4]) > 48


def test_crops_of_pairs_belong_together(torch):
    from dasksr.methods.conv.examples import Examples, Plane

    area, rng = Degradation.from_psf("area", 3), np.random.default_rng(0)
    sharp = [rng.random(shape, np.float32) for shape in ((30, 90), (120, 63))]
    planes = [Plane(plane, False, recorded=area(plane)) for plane in sharp]
    examples = Examples(planes, Conv(area, ConvSettings()), torch.device("cpu"))
    for low, high in zip(*examples.draw(24, 16), strict=True):
        np.testing.assert_allclose(low, area(high.numpy()), atol=1e-5)


def test_pairs_that_do_not_match_are_named(folders, caplog):
    low, high = folders
    tifffile.imwrite(low / "alone.tif", photographed(SCENES["moon"]))
    tifffile.imwrite(low / "swapped.tif", photographed(SCENES["moon"]))
    tifffile.imwrite(high / "swapped.tif", data.grass())
    assert len(dasksr.evaluate(high, low=low)["images"]) == 2
    assert "alone.tif: it has no partner" in caplog.text
    assert "swapped.tif: they show different scenes" in caplog.text


def test_bad_pairs_are_refused(folders):
    low, high = folders
    for options, message in [
        ({"scale": 3}, "are at x2, but the scale is x3"),
        ({"psf": "area"}, "their own blur"),
        ({"method": "sparse"}, "give --method conv"),
    ]:
        with pytest.raises(DasksrError, match=message):
            dasksr.train(high, low=low, **options)
    with pytest.raises(DasksrError, match="not 2 to 8 whole times"):
        dasksr.train(low, low=high)
    tifffile.imwrite(low / "coins.tif", photographed(SCENES["coins"], 3))
    with pytest.raises(DasksrError, match=r"coins.*are at x3, but other pairs are at x2"):
        dasksr.train(high, low=low)


@pytest.mark.slow
def test_the_commands_learn_a_camera_from_pairs(folders, cli, torch):
    trained = cli("train", "--pairs", *folders, "--out", "m.zarr", "--steps", 120, "--workers", 1)
    assert "PSNR on held-out crops" in trained.stderr and "worse" not in trained.stderr
    scored = cli("evaluate", "--pairs", *folders, "--model=m.zarr", "--model=general", "--json")
    ours, general = (table["mean"]["model"]["psnr"] for table in json.loads(scored.stdout))
    assert ours > general + 1
