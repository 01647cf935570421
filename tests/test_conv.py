"""The conv method: its kernel against plain equations and PyTorch, its guarantees, its training."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from conftest import MEASURED_PSF, command
from PIL import Image
from scipy import ndimage
from skimage import data

import dasksr
from dasksr import DasksrError, Degradation, Model, methods
from dasksr.imaging.metrics import psnr
from dasksr.methods.conv.method import Conv, ConvSettings

FAMILIES = ["general", "best", "clean", "fast"]
TINY = {"start_from": "scratch", "codes": 16, "depth": 1, "workers": 1, "hold_out": False}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the train extra is not installed")


def random_model(scale, **size):
    degradation = Degradation.from_psf("bicubic", scale)
    weights = methods.set_up("conv", degradation, size).new_weights(np.random.default_rng(scale))
    weights["last"] *= 100
    return Model("conv", degradation, size, {"pass1": weights}, {})


def by_the_equations(model, plane):
    """The docs' description in float64, with Pillow's bicubic."""
    weights, scale, margin = model.arrays["pass1"], model.scale, model.halo

    def layer(features, matrix, side):
        padded = np.pad(features, [(side // 2,) * 2] * 2 + [(0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))
        return np.einsum("hwcyx,oyxc->hwo", windows, matrix.reshape(len(matrix), side, side, -1))

    padded = np.pad(plane.astype(np.float64), margin, "symmetric")
    first = np.insert(weights["first"][0], 12, -weights["first"][0].sum(axis=1), axis=1)
    codes, stream = np.maximum(layer(padded[..., None], first, 5), 0), 0
    for project, expand in zip(weights["project"], weights["expand"], strict=True):
        stream = stream + layer(codes, project, 3)
        codes = np.maximum(layer(stream, expand, 3), 0)
    details = (np.dstack([codes, stream]) @ weights["last"][0].T)[margin:-margin, margin:-margin]
    details -= ndimage.convolve(details.mean(-1), np.outer([1, 2, 1], [1, 2, 1]) / 16)[..., None]
    blocks = details.reshape(*plane.shape, scale, scale).swapaxes(1, 2)
    size = [side * scale for side in padded.shape[::-1]]
    smooth = np.asarray(Image.fromarray(padded.astype(np.float32)).resize(size, Image.BICUBIC))
    inner = slice(margin * scale, -margin * scale)
    return smooth[inner, inner] + blocks.reshape(len(plane) * scale, -1)


@pytest.mark.parametrize("shape", [(1, 1), (2, 51), (29, 24), (13, 97)])
@pytest.mark.parametrize(
    ("scale", "width", "codes", "depth"),
    [(2, 16, 32, 2), (3, 32, 16, 1), (4, 16, 48, 3), (7, 32, 32, 2)],
)
def test_the_kernel_follows_the_equations(scale, width, codes, depth, shape):
    model = random_model(scale, width=width, codes=codes, depth=depth)
    plane = np.random.default_rng(1).random(shape).astype(np.float32)
    np.testing.assert_allclose(model(plane), by_the_equations(model, plane), atol=3e-5)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", FAMILIES)
def test_inference_matches_pytorch(name, scale, torch):
    from dasksr.methods.conv.network import enlarge

    model, plane = dasksr.load_model(name, scale), data.camera()[100:196, 200:296].astype("f4")
    weights = {key: torch.tensor(values) for key, values in model.arrays["pass1"].items()}
    expected = enlarge(weights, torch.tensor(plane)[None])[0].numpy()
    inner = slice(24 * scale, -24 * scale)
    np.testing.assert_allclose(model(plane)[inner, inner], expected[inner, inner], atol=0.01)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u2", 257, 0),
        ("u2", 16, 30_000),
        ("i2", 9, -2000),
        ("f4", 1 / 255, 0),
        ("f4", 1e-12, 0),
        ("f8", 3e15, -1e17),
    ],
)
def test_every_dtype_and_range_gives_the_same_picture(dtype, gain, offset, photo):
    picture = photo // 2 + 64  # Far from the limits, where only some dtypes would clip.
    result = dasksr.upscale((picture.astype(float) * gain + offset).astype(dtype), color="rgb")
    rounding = 0.5 + (1 / gain if np.dtype(dtype).kind != "f" else 0)
    assert (
        np.abs((result.astype(float) - offset) / gain - dasksr.upscale(picture)).max()
        < rounding + 0.01
    )


@pytest.mark.parametrize("scale", [2, 3, 4, 6, 8])
@pytest.mark.parametrize("name", FAMILIES)
def test_flat_areas_and_mean_brightness_are_kept(name, scale):
    plane = np.full((24, 150), 1234.5, np.float32)
    plane[:, :40] += np.random.default_rng(0).exponential(200, (24, 40))
    result = dasksr.upscale(plane, scale, name)
    assert (result[:, 100 * scale :] == 1234.5).all()
    assert result.mean(dtype=float) == pytest.approx(plane.mean(dtype=float), abs=1e-3)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_slope_gets_no_grid(name, scale):
    rows, columns = np.mgrid[:56, :56]
    large = dasksr.load_model(name, scale)((500 + 2 * rows - 5 * columns).astype("f4"))
    steps = np.diff(large[25 * scale : -25 * scale, 25 * scale : -25 * scale]) * scale
    assert np.abs(steps / -5 - 1).max() < 0.025


@pytest.mark.parametrize("name", FAMILIES)
def test_a_hairline_has_no_ghosts(name):
    large = dasksr.upscale(np.where(np.eye(48), 0, 255).astype("u1"), model=name)[12:-12, 12:-12]
    assert large[np.abs(np.subtract(*np.indices(large.shape))) > 3].min() >= 235


@pytest.mark.parametrize("name", ["general", "best"])
def test_a_dim_scene_keeps_its_own_grain_and_loses_some_shot_noise(name):
    rows, columns = np.mgrid[:192, :192]
    glow = 150 + 60 * np.sin(rows / 15) * np.cos(columns / 19)
    glow += 2500 * np.exp(-((rows - 90) ** 2 + (columns - 70) ** 2) / 18)
    scene = np.random.default_rng(0).poisson(glow).astype("u2")

    def lead(**options):
        mean = dasksr.evaluate(scene, name, 2, **options)["mean"]
        return mean["model"]["psnr"] - mean["lanczos"]["psnr"]

    assert lead(psf="area") > -0.15 and lead(photons=100) > 2


@pytest.mark.parametrize(("scale", "second"), [(6, 3), (8, 4)])
def test_large_scales_are_two_passes(scale, second, tmp_path):
    plane = data.camera()[100:150, 200:270].astype(np.float32)
    result = dasksr.upscale(plane, scale, tile=21)
    assert np.array_equal(result, dasksr.upscale(dasksr.upscale(plane, 2), second))
    dasksr.load_model("general", scale).save(tmp_path / "m.zarr")
    assert np.array_equal(result, dasksr.upscale(plane, model=tmp_path / "m.zarr"))


def test_arrays_that_do_not_fit_are_refused():
    model = random_model(2)
    for name, array in model.arrays["pass1"].items():
        for cut in (array[:, 1:], array[..., 1:]):
            weights = model.arrays["pass1"] | {name: cut}
            with pytest.raises(ValueError, match=r"fit|reshape"):
                Model("conv", model.degradation, {}, {"pass1": weights}, {})


@pytest.mark.parametrize(("psf", "scale"), [("bicubic", 2), ("area", 3), (MEASURED_PSF, 4)])
def test_examples_are_degraded_as_everywhere_else(psf, scale, torch):
    from dasksr.methods.conv.examples import Examples, Plane

    degradation, plane = Degradation.from_psf(psf, scale), data.camera().astype(np.float32)
    examples = Examples(
        [Plane(plane, False, variance=(0, 0))],
        Conv(degradation, ConvSettings()),
        torch.device("cpu"),
    )
    for recorded, sharp in zip(*examples.draw(4, 16), strict=True):
        expected = degradation(sharp.numpy())
        np.testing.assert_allclose(recorded[3:-3, 3:-3], expected[3:-3, 3:-3], atol=1e-3)


@pytest.mark.parametrize("quality", [60, 90])
def test_simulated_jpeg_is_close_to_libjpeg(quality, torch, tmp_path):
    from dasksr.methods.conv.examples import Examples, Plane

    plane = data.grass()[3:99, 5:101] // 2 + 64
    Image.fromarray(plane).save(tmp_path / "real.jpg", quality=quality)
    real = np.asarray(Image.open(tmp_path / "real.jpg"))
    examples = Examples(
        [Plane(plane, True)],
        Conv(Degradation.from_psf("area", 2), ConvSettings()),
        torch.device("cpu"),
    )
    ours = examples._as_jpeg(torch.tensor(plane[None]).float(), torch.tensor([[[quality]]]))[0]
    assert psnr(real, ours.numpy()) > psnr(real, plane) + 10


def test_training_from_scratch_beats_lanczos(examples, photo, torch):
    model = dasksr.train(examples, "conv", 2, "gaussian:1.5", steps=150, **TINY)
    scores = dasksr.evaluate(photo, model, ibp_iterations=0)["mean"]
    assert scores["model"]["psnr"] > scores["lanczos"]["psnr"] + 0.8


def test_tuning_learns_a_new_psf_from_16_bit_images_with_gaps(examples, photo, torch):
    gappy = examples[1].astype(np.float32) * 1e-3
    gappy[:30] = np.nan
    images = [examples[0] * np.uint16(12) + 900, gappy]
    model = dasksr.train(images, "conv", 2, "gaussian:1.6", noise=0, steps=80, workers=1)
    assert model.training["started_from"] == dasksr.load_model("clean", 2).identity
    tuned, shipped = (
        dasksr.evaluate(photo, m, psf="gaussian:1.6")["mean"]["model"] for m in (model, "clean")
    )
    assert tuned["psnr"] > shipped["psnr"] + 2


def test_ibp_is_the_default_where_it_helps(examples, torch):
    barely = dasksr.train(examples, "conv", 2, "gaussian:1.5", noise=0, steps=2, **TINY)
    noisy = dasksr.train(examples, "conv", 2, steps=2, mixed=True, workers=1)
    assert (barely.ibp_iterations, noisy.ibp_iterations) == (20, 0)


@pytest.mark.parametrize(("scale", "depth"), [(5, 1), (2, 5)])
def test_a_start_may_have_another_scale_or_depth(scale, depth, examples, torch):
    model = dasksr.train(
        examples, "conv", scale, start_from="fast", depth=depth, steps=1, workers=1
    )
    assert len(model.arrays["pass1"]["expand"]) == depth
    assert model(examples[0][:9, :9]).shape == (9 * scale,) * 2


def test_a_seed_fixes_the_model_and_leaves_pytorch_alone(examples, torch):
    before = torch.get_rng_state(), torch.get_num_threads()
    hashes = [dasksr.train(examples, "conv", seed=seed, steps=6, **TINY).hash for seed in (1, 1, 2)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_the_time_budget_ends_training_and_a_checkpoint_resumes_it(
    examples, torch, tmp_path, monkeypatch
):
    from dasksr.methods.conv import fitting

    options = TINY | {"checkpoint": tmp_path / "state.npz"}
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    first = dasksr.train(examples, "conv", minutes=0.003, **options)
    resumed = dasksr.train(examples, "conv", steps=first.training["steps"], **options)
    for name, weights in first.arrays["pass1"].items():
        assert np.array_equal(resumed.arrays["pass1"][name], weights)
    with pytest.raises(DasksrError, match=r"state\.npz: .* other images or settings"):
        dasksr.train(examples, "conv", psf="area", **options)
    released = dict(np.load(options["checkpoint"])) | {"format": 1, "fingerprint": "of old weights"}
    np.savez(options["checkpoint"], **released)
    resumed = dasksr.train(examples, "conv", steps=first.training["steps"], **options)
    assert np.array_equal(resumed.arrays["pass1"]["first"], first.arrays["pass1"]["first"])
    options["checkpoint"].write_text("something else")
    with pytest.raises(DasksrError, match=r"state\.npz: is not a training checkpoint"):
        dasksr.train(examples, "conv", **options)


@pytest.mark.slow
def test_the_command_resumes_after_sigterm(examples, torch, cli, tmp_path):
    tifffile.imwrite(tmp_path / "sharp.tif", examples[0])
    arguments = "train", "sharp.tif", "--out", "m.zarr", "--method", "conv", "--workers", 1
    checkpoint = tmp_path / "m.zarr.checkpoint.npz"
    with subprocess.Popen(command(*arguments), cwd=tmp_path) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.1)
        time.sleep(0.5)
        process.send_signal(signal.SIGTERM)
    steps = int(np.load(checkpoint)["steps"])
    assert steps > 1
    assert cli(*arguments, "--steps", 1).returncode == 0
    assert dasksr.load_model(tmp_path / "m.zarr").training["steps"] == steps
    assert not checkpoint.exists()


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.full((99, 99), 7, np.uint8), {}, "flat"),
        (np.full((99, 99), np.nan), {}, "no valid pixels"),
        (data.coins(), {"minutes": 0}, "minutes must be"),
        (data.coins(), {"codes": 24}, "multiple of 16"),
        (data.coins(), {"start_from": "sparse"}, "only a conv model"),
        (data.coins(), {"start_from": "clean", "width": 32}, "cannot be changed"),
        (data.coins(), {"client": "tcp://127.0.0.1:1"}, "not a cluster"),
    ],
)
def test_bad_training_is_refused(images, options, message, torch):
    with pytest.raises(DasksrError, match=message):
        dasksr.train(images, "conv", **options)


def test_without_pytorch_upscaling_works_and_training_names_the_extra():
    script = (
        "import sys; sys.modules['torch'] = None; import dasksr, numpy as np;"
        "print(dasksr.upscale(np.eye(20)).shape); dasksr.train(np.eye(99), 'conv')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "(40, 40)" in result.stdout
    assert 'pip install ".[train]"' in result.stderr
