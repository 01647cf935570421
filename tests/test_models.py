import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from conftest import MODEL_NAMES
from skimage import data

import dasksr
from dasksr import DasksrError
from dasksr.models import BUILTIN_FOLDER, BUILTIN_NAMES, CONTROL_NAMES, builtin_path, store

each_builtin = pytest.mark.parametrize("scale", [2, 3, 4])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_saving_and_pickling_change_nothing(name, models, photo, tmp_path):
    model, plane = models[name], photo[:20, :20, 0]
    model.save(tmp_path / "m.zarr")
    (tmp_path / "m.zarr" / ".DS_Store").write_text("left by a file manager")
    for copy in (dasksr.load_model(tmp_path / "m.zarr"), pickle.loads(pickle.dumps(model))):
        assert (copy.hash, copy.settings) == (model.hash, model.settings)
        assert np.array_equal(copy(plane), model(plane))
    with pytest.raises(DasksrError, match="already exists"):
        model.save(tmp_path / "m.zarr")


def test_settings_are_part_of_the_hash():
    model = dasksr.load_model("neighbor")
    assert model.with_settings(weights="lle").hash != model.hash


def test_a_model_whose_hash_is_right_but_whose_graph_is_wrong_is_refused(tmp_path):
    with store.reading(builtin_path("neighbor", 2)) as (header, arrays):
        arrays["plain/graph"][5, 5] = 10**7
        store.write(tmp_path / "m.zarr", header, arrays, overwrite=False)
    with pytest.raises(DasksrError, match=r"damaged.*atoms that do not exist"):
        dasksr.load_model(tmp_path / "m.zarr")


@pytest.mark.parametrize(
    "damage", ["chunk gone", "chunk cut", "array gone", "value", "setting", "json"]
)
def test_damage_is_found(damage, tmp_path):
    path = shutil.copytree(builtin_path("sparse", 2), tmp_path / "m.zarr")
    chunk, header = path / "plain/atoms/c/0/0", json.loads((path / "zarr.json").read_text())
    match damage:
        case "chunk gone":
            chunk.unlink()
        case "chunk cut":
            chunk.write_bytes(chunk.read_bytes()[:999])
        case "array gone":
            shutil.rmtree(path / "mirrored")
        case "value":
            zarr.open_array(path / "plain/details")[3, 3] = 0.5
        case "setting":
            header["attributes"]["dasksr_model"]["scale"] = 3
            (path / "zarr.json").write_text(json.dumps(header))
        case "json":
            (path / "zarr.json").write_text("{")
    with pytest.raises(DasksrError, match=r"m\.zarr: .*damaged"):
        dasksr.load_model(path)


@each_builtin
@pytest.mark.parametrize("name", [name for name in BUILTIN_NAMES if name not in CONTROL_NAMES])
def test_builtin_models_beat_lanczos(name, scale, photo):
    scores = dasksr.evaluate(photo, name, scale)["mean"]
    assert scores["model"]["psnr"] > scores["lanczos"]["psnr"] + 0.5
    assert scores["model"]["ssim"] > scores["lanczos"]["ssim"]


@pytest.mark.parametrize(
    ("name", "scale", "bicubic", "lanczos", "lead"),
    [
        ("neighbor", 2, 33.67, 34.31, 1.3),
        ("neighbor", 3, 30.40, 30.83, 0.8),
        ("clean", 2, 33.67, 34.31, 3.0),
        ("clean", 3, 30.40, 30.83, 2.64),
        ("clean", 4, 28.43, 28.81, 2.49),
        ("sparse", 2, 33.67, 34.31, 1.3),
        ("sparse", 3, 30.40, 30.83, 0.9),
    ],
)
def test_set5(name, scale, bicubic, lanczos, lead, shared):
    scores = {
        k: v["psnr"] for k, v in dasksr.evaluate(shared / "set5", name, scale)["mean"].items()
    }
    assert (scores["bicubic"], scores["lanczos"]) == pytest.approx((bicubic, lanczos), abs=0.03)
    assert scores["model"] >= scores["lanczos"] + lead


def test_builtin_models_leave_room_in_the_package():
    assert sum(path.stat().st_size for path in BUILTIN_FOLDER.rglob("*") if path.is_file()) < 20e6


@pytest.mark.parametrize("stored", ["format1-neighbor", "format1-sparse", "format1-conv"])
def test_models_of_each_released_format_keep_their_meaning(stored):
    """Never remake these files: they stand for the models that users have saved."""
    path = Path(__file__).parent / "data" / stored
    result = dasksr.load_model(path.with_suffix(".zarr"))(data.coins()[40:56, 30:46])
    assert np.abs(result - np.load(path.with_suffix(".npy"))).mean() < 0.05


def test_a_model_keeps_its_identity_under_any_name(tmp_path):
    built_in = dasksr.load_model("sparse", 2)
    built_in.save(tmp_path / "patient 7.zarr")
    saved = dasksr.load_model(tmp_path / "patient 7.zarr")
    assert saved.identity == built_in.identity == repr(saved) == f"sparse x2 [{saved.hash[:12]}]"
    assert saved.with_settings(boundary_iterations=1).path == tmp_path / "patient 7.zarr"
    for scale in (2, 6):
        general = pickle.loads(pickle.dumps(dasksr.load_model("general", scale)))
        assert repr(general) == f"general x{scale} [{general.hash[:12]}]"
        assert general.identity == f"conv x{scale} [{general.hash[:12]}]"
