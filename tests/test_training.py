import numpy as np
import pytest
import tifffile
import zarr
from conftest import MEASURED_PSF, SMALL_NEIGHBOR, SMALL_SPARSE
from distributed import get_task_stream
from PIL import Image
from skimage import data

import dasksr
from dasksr import DasksrError
from dasksr.imaging import metrics
from dasksr.imaging.color import luma
from dasksr.learning import evaluation
from dasksr.learning.sources import read_degradation
from dasksr.methods.patches import sampling
from dasksr.methods.patches.method import PatchMethod

SETTINGS = {"neighbor": SMALL_NEIGHBOR, "sparse": SMALL_SPARSE}
both_methods = pytest.mark.parametrize("method", SETTINGS)


@both_methods
def test_the_seed_alone_decides_the_model(method, examples, client, tmp_path):
    for number, image in enumerate(examples):
        tifffile.imwrite(tmp_path / f"{number}.tif", image, tile=(64, 64) if number else None)
    (tmp_path / "Thumbs.db").write_text("not an image")

    def train(images, **options):
        return dasksr.train(images, method, **SETTINGS[method] | {"pairs": 30_000}, **options).hash

    expected = train(examples, workers=1)
    assert train(tmp_path, workers=3) == expected
    with get_task_stream(client) as stream:
        assert train(tmp_path, client=client) == expected
    assert len({task["worker"] for task in stream.data}) == 2
    assert train(examples, seed=1) != expected


@both_methods
@pytest.mark.parametrize(
    ("psf", "scale"), [("area", 2), ("gaussian:2+bicubic", 4), (MEASURED_PSF, 3), ("bicubic", 8)]
)
def test_a_model_for_any_psf_and_scale_beats_lanczos(method, psf, scale, examples):
    model = dasksr.train(examples, method, scale, psf, **SETTINGS[method])
    scores = dasksr.evaluate(data.astronaut()[:256, 100:356], model)["mean"]
    assert scores["model"]["psnr"] > scores["lanczos"]["psnr"] + 0.15


def test_an_image_larger_than_memory_is_sampled(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_BLOCKS", 12)
    huge = zarr.create_array(
        tmp_path / "huge.zarr", shape=(384_000, 384_000), dtype="u1", chunks=(384, 384)
    )
    huge[:384, :384] = data.camera()[:384, :384]
    # Every chunk is the same file, so 147 GB take one chunk of disk.
    monkeypatch.setattr("dasksr.formats.zarr.chunks.Chunks.name", lambda *_: "c/0/0")
    assert dasksr.train(tmp_path / "huge.zarr", "sparse", **SMALL_SPARSE).training["pairs"] == 6000


@both_methods
def test_gaps_and_tiny_images_are_passed_over(method, examples, photo):
    holed = examples[0] * np.float32(1e-6)
    holed[100:150, 100:150] = holed[7, 200] = np.nan
    model = dasksr.train([holed, np.ones((1, 1)), np.eye(5)], method, **SETTINGS[method])
    scores = dasksr.evaluate(photo, model)["mean"]
    assert scores["model"]["psnr"] > scores["lanczos"]["psnr"] + 0.5


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (np.full((99, 99), 7, np.uint8), {}, "flat"),
        (np.full((99, 99, 3), 0.3), {"method": "sparse"}, "flat"),
        (data.camera()[:40, :40], {"method": "sparse"}, "too few usable patches"),
        (data.camera()[:12, :12], {}, "too few usable patches"),
        (np.ones((1, 1)), {}, "too few usable patches"),
        ([], {}, "no images"),
        (data.camera(), {"method": "sparse", "pairs": 500}, "more atoms"),
        (data.camera(), {"pairs": 100}, "more clusters"),
        (data.camera(), {"psf": "taps:1,-1"}, "sums to zero"),
        (data.camera(), {"method": "magic"}, "method must be one of"),
        (data.camera(), {"atoms": 5}, "atoms is a setting of sparse"),
        (data.camera(), {"magic": 1}, "setting of neighbor must be one of"),
        (data.camera(), {"boundary_iterations": 1, "patch_size": 5}, "aligned to the input grid"),
        (data.camera(), {"boundary_iterations": 1, "scheme": 1}, "scheme 3"),
        (data.camera(), {"stride": 3}, "must divide"),
    ],
)
def test_hopeless_training_is_refused_before_it_starts(images, options, cause, monkeypatch):
    monkeypatch.setattr(PatchMethod, "learn", lambda *_: pytest.fail("the long work started"))
    with pytest.raises(DasksrError, match=cause):
        dasksr.train(images, **options)


def test_a_psf_file_gives_the_same_kernel_however_it_was_saved(tmp_path):
    rows = [[f"{value:g}" for value in row] for row in MEASURED_PSF]
    np.save(tmp_path / "a+b.npy", MEASURED_PSF)
    np.savetxt(tmp_path / "k.txt", MEASURED_PSF, header="a bead, averaged")
    (tmp_path / "k.csv").write_text("\r\n".join(map(",".join, rows)) + "\r\n,,,,\r\n", "utf-8-sig")
    (tmp_path / "semicolons.csv").write_text("\n".join(map(";".join, rows)))
    for name, gap in [("spaces.txt", " "), ("tabs.tsv", "\t"), ("excel.csv", ";")]:
        (tmp_path / name).write_text("\n".join(gap.join(f"{v},0" for v in row) for row in rows))
    (tmp_path / "spaced.csv").write_text("\n".join(map(", ".join, rows)))
    quoted = (",".join(f'"{v},0"' for v in row) for row in rows)
    (tmp_path / "quoted.csv").write_text("sep=,\n" + "\n".join(quoted))
    tifffile.imwrite(tmp_path / "k.tif", MEASURED_PSF.astype(np.float32))
    Image.fromarray(MEASURED_PSF.astype(np.uint8)).convert("RGB").save(tmp_path / "k.png")
    for path in tmp_path.iterdir():
        degradation = read_degradation(path, 3)
        assert degradation.psf == path.name
        np.testing.assert_allclose(degradation.kernel, MEASURED_PSF / MEASURED_PSF.sum())


def test_scores_are_those_of_the_whole_image_whatever_the_blocks(monkeypatch):
    truth, model = data.astronaut()[:301, :200], dasksr.load_model("sparse", 3)
    cropped = truth[:300, :198]
    # Scoring rounds each value to the nearest, even in the shadows.
    monkeypatch.setattr("dasksr.imaging.flux.steer_rounding", lambda *_: None)
    small = np.dstack([model.degradation(cropped[..., band]) for band in range(3)])
    result = dasksr.upscale(small.round().clip(0, 255).astype(np.uint8), model=model)
    planes = [luma(image)[3:-3, 3:-3] * 219 / 255 + 16 for image in (cropped, result)]
    expected = {"psnr": metrics.psnr(*planes), "ssim": metrics.ssim(*planes)}
    for side in (512, 33):
        monkeypatch.setattr(evaluation, "_BLOCK_SIDE", side)
        assert dasksr.evaluate(truth, model)["mean"]["model"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("text", ["5\t1,200\t5", '5,"1,200",5'])
def test_a_psf_whose_commas_may_mark_thousands_is_refused(text, examples, tmp_path):
    (tmp_path / "k.csv").write_text(text)
    with pytest.raises(dasksr.DasksrError, match=r"k\.csv: .*1,200 may mark thousands"):
        dasksr.train(examples, "sparse", psf=tmp_path / "k.csv")


def test_neighbor_says_that_its_last_step_is_silent(examples, caplog, monkeypatch):
    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr(PatchMethod, "learn", stop)
    with caplog.at_level("INFO", "dasksr"), pytest.raises(InterruptedError):
        dasksr.train(examples, pairs=3000, clusters=20)
    assert "Fitting 3,000 pairs. The last step shows no progress" in caplog.text


@pytest.mark.slow
def test_the_command_takes_any_setting_by_name(examples, cli, tmp_path):
    tifffile.imwrite(tmp_path / "sharp.tif", examples[0])
    arguments = "train", "sharp.tif", "--out=m.zarr", "--method=sparse", "--pairs=500"
    for wrong, cause in (
        ("seed=1", "a setting of sparse must be"),
        ("atoms=x", "must be a number"),
    ):
        assert cause in cli(*arguments, "--set", wrong).stderr
    assert cli(*arguments, "--set=atoms=8", "--set=taper=False").returncode == 0
    settings = dasksr.load_model(tmp_path / "m.zarr").settings
    assert (settings["atoms"], settings["taper"]) == (8, False)
