"""Scoring several models, the report, the plots of models, and the examples in the help."""

import json
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import typer
from PIL import Image
from skimage import data
from test_onnx import network
from typer.testing import CliRunner

import dasksr
from dasksr import DasksrError
from dasksr.cli.app import app
from dasksr.core.image import ArrayImage
from dasksr.core.options import Options
from dasksr.engine.execution.workers import Inline
from dasksr.learning import evaluation
from dasksr.learning.sources import Sensor
from dasksr.models import builtin_path
from dasksr.reports import report


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def test_each_model_scores_as_it_does_alone(photo, caplog):
    trained = dasksr.load_model("sparse")
    scores = dasksr.evaluate_models(photo, ["general", trained], boundary_iterations=0)
    alone = dasksr.evaluate(photo), dasksr.evaluate(photo, trained, boundary_iterations=0)
    assert list(scores) == ["general", repr(trained)]
    assert tuple(scores.values()) == alone and not caplog.text
    with pytest.raises(DasksrError, match="has no setting weights"):
        dasksr.evaluate_models(photo, ["general", "fast"], weights="lle")


def test_models_of_one_name_stay_apart(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    for path in (paths := ["a/m.zarr", "b/m.zarr", "c/other.zarr"]):
        shutil.copytree(builtin_path("fast", 2), path)
    assert list(dasksr.evaluate_models(photo[:30], paths)) == [*paths[:2], "other.zarr"]


def test_a_trained_model_sets_the_scale_and_the_first_sets_the_psf(photo, caplog):
    built_in = dasksr.load_model("clean", 3)
    blur = dasksr.Degradation.from_psf("gaussian:2", 3)
    trained = dasksr.Model("conv", blur, built_in.settings, built_in.arrays, {})
    for models, psf in [([trained, "fast"], "gaussian:2"), (["fast", trained], "bicubic")]:
        tables = dasksr.evaluate_models(photo, models).values()
        assert [(table["scale"], table["psf"]) for table in tables] == [(3, psf)] * 2
        assert f"scored under {psf}" in caplog.text


def test_error_maps_are_put_together_from_blocks(monkeypatch):
    monkeypatch.setattr(evaluation, "_BLOCK_SIDE", 100)  # Cells of 3 then straddle the blocks.
    sharp = np.tile(data.camera()[100:220], (1, 2))[:, :900].astype("f4")
    sharp[30:60, 300:360] = np.nan
    model = dasksr.load_model("general")
    found = evaluation.score_models(
        [ArrayImage(sharp)], [model], Options(), None, Inline(), Sensor(), True
    )
    errors = (dasksr.upscale(model.degradation(sharp)) - sharp).reshape(40, 3, 300, 3)
    expected = np.sqrt(np.mean(errors**2, axis=(1, 3)))
    (mapped,), whole = found.maps, ~np.isnan(expected)
    assert np.allclose(mapped.errors[2][whole], expected[whole], atol=1e-3)
    assert np.allclose(mapped.picture[whole], sharp.reshape(40, 3, 300, 3).mean((1, 3))[whole])
    assert np.isnan(mapped.errors[:, 10:20, 100:120]).all()
    assert 0 < found.costs[0] < found.costs[2]


@pytest.mark.slow
def test_a_report_from_a_cluster(client, photo, tmp_path):
    models, path = ["general", "fast"], tmp_path / "a.svg"
    scores = dasksr.evaluate_models(photo, models, report=path, client=client)
    assert scores == dasksr.evaluate_models(photo, models) and "RMS error" in texts(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_the_report_keeps_names_as_text_and_its_size_bounded(tmp_path, monkeypatch, photo):
    monkeypatch.setattr(report, "MOST_ROWS", 6)
    (folder := tmp_path / "sharp").mkdir()
    names = ["$x^$.png", "<b>[red]x.png", "_\\frac 照片.png", "d.png", "e.png"]
    for number, name in enumerate(names):
        Image.fromarray(photo[15 * number :][:40]).save(folder / name)
    Image.new("L", (30, 30), 9).save(folder / "flat.png")
    dasksr.load_model("fast").save(odd := tmp_path / "_$a$.zarr")
    monkeypatch.chdir(tmp_path)
    run("evaluate", folder, "--model", "general", "--model", odd.name, "--report", "a.svg")
    shown = texts(tmp_path / "a.svg")
    assert {*names, "flat.png", odd.name, "Quality against cost, without the 1 exact"} <= {*shown}
    assert shown.count("RMS error") == 4

    arrays = [photo[10 * number :][:30] for number in range(9)]
    table = dasksr.evaluate_models(arrays, report="a.svg", overwrite=True)["general"]
    gains = [row["model"]["psnr"] - row["lanczos"]["psnr"] for row in table["images"]]
    ranked = [f"array ({number + 1})" for number in np.argsort(gains)]
    rows_then_maps = ranked[:3] + ranked[-3:] + ranked[:2] + ranked[-2:]
    assert [text for text in texts(tmp_path / "a.svg") if text in ranked] == rows_then_maps


def test_what_evaluate_prints(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo).save("in.png")
    alone, both = dasksr.evaluate("in.png"), ["--model", "general", "--model", "fast"]
    cells = "".join(f"{s['psnr']:8.2f} / {s['ssim']:.4f}" for s in alone["mean"].values())
    assert run("evaluate", "in.png").splitlines() == [
        f"{alone['model']}, PSF bicubic: PSNR in dB / SSIM",
        "                bicubic          lanczos            model",
        f"in.png{cells}",
        f"mean  {cells}",
    ]
    assert json.loads(run("evaluate", "in.png", "--json", "--report", "a.png")) == alone
    assert Image.open("a.png").width > 1000
    assert run("evaluate", "in.png", *both).splitlines()[1].split()[2:] == ["general", "fast"]
    tables = json.loads(run("evaluate", "in.png", *both, "--json"))
    assert tables == [alone, dasksr.evaluate("in.png", "fast")]


def test_a_plot_replaces_nothing_unasked(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo).save("in.png")
    (tmp_path / "old.png").write_text("someone's work")
    for line, cause in [
        ("evaluate in.png --report old.png", "already exists"),
        ("evaluate in.png --report in.png --overwrite", "is the source"),
        ("evaluate in.png --report a.html", "must end in .png, .pdf or .svg"),
        ("info general --plot old.png", "already exists"),
        ("info in.png --plot a.png", "is not a model"),
    ]:
        with pytest.raises(DasksrError, match=cause):
            run(*line.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "old.png"]
    assert "Wrote a.pdf" in run("info", "general", "--plot", "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def first_patch(figure, panel, side):
    """As it is drawn, from -1 to 1."""
    zoom, mosaic = -(-20 // side), np.asarray(figure.axes[panel].images[0].get_array())
    return 2 * mosaic[2 : 2 + zoom * side : zoom, 2 : 2 + zoom * side : zoom] - 1


def scaled(patch):
    return patch / np.abs(patch).max()


@pytest.mark.parametrize(("name", "window", "side"), [("neighbor", 5, 5), ("sparse", 10, 6)])
def test_atoms_are_drawn(name, window, side):
    figure, dictionaries = dasksr.plot_model(name), dasksr.load_model(name).dictionaries
    assert len(figure.axes) == 2 * len(dictionaries)
    arrays = dictionaries["plain"]
    features = first_patch(figure, 0, window)[..., 0].ravel() @ arrays["analysis"]
    assert np.allclose(scaled(features), scaled(arrays["atoms"][0]), atol=1e-3)
    detail = first_patch(figure, 1, side)[..., 0].ravel()
    assert np.allclose(detail, scaled(arrays["details"][0]), atol=1e-5)


def test_filters_are_drawn(tmp_path):
    model = dasksr.load_model("fast", 6)
    figure, window = dasksr.plot_model(model), np.random.default_rng(0).random(25)
    for panel, name in enumerate(("pass1", "pass2")):
        weights = model.arrays[name]["first"][0, 0]
        response = weights @ np.delete(window - window[12], 12)
        peak = max(np.abs(weights).max(), abs(weights.sum()))
        drawn = first_patch(figure, panel, 5)[..., 0].ravel()
        assert drawn @ window * peak == pytest.approx(response, abs=1e-4)

    path = network(tmp_path / "colour.onnx", channels=3)
    weights = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])[0]
    drawn = first_patch(dasksr.plot_model(path), 0, 3)
    assert np.allclose(drawn, scaled(np.moveaxis(weights, 0, -1)), atol=1e-6)


def test_every_help_has_examples_that_parse():
    group = typer.main.get_command(app)
    for name in ["", *group.commands]:
        _, title, lines = run(*name.split(), "--help").rpartition("Example")
        examples = [shlex.split(line) for line in lines.splitlines()[1:]]
        assert title and examples
        for program, command, *arguments in examples:
            assert (program, command) == ("dasksr", name or command)
            group.commands[command].make_context(command, arguments)


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_draw(tmp_path, photo):
    Image.fromarray(photo).save(tmp_path / "in.png")
    program = """if True:
        import sys, dasksr, dasksr.cli.app
        dasksr.compare("in.png"), dasksr.evaluate_models("in.png")
        assert "matplotlib" not in sys.modules
        dasksr.plot_model("general", "a.png"), dasksr.evaluate_models("in.png", report="b.png")
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
