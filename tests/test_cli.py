"""The real command, in a process of its own."""

import json
import re
import shutil
import socket

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from conftest import read_pixels
from PIL import Image

import dasksr
from dasksr.models import builtin_path


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path, photo):
    """Good files, and one bad file of each kind."""
    for suffix in ("png", "jpg", "tif"):
        Image.fromarray(photo).save(good := tmp_path / f"in.{suffix}")
        (tmp_path / f"cut.{suffix}").write_bytes(good.read_bytes()[: good.stat().st_size * 2 // 3])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.tif").write_text("not an image")
    (tmp_path / "old.png").write_text("someone's work")
    (tmp_path / "link.png").symlink_to("in.png")
    for name in ("plain.zarr", "papers"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "thesis.txt").write_text("someone's work")

    tifffile.imwrite(rotten := tmp_path / "rotten.tif", photo, tile=(32, 32), compression="zlib")
    rotten.write_bytes(rotten.read_bytes()[:-60] + bytes(60))
    for name in ("in.zarr", "rotten.zarr"):
        zarr.create_array(tmp_path / name, data=photo, chunks=(64, 64, 3))
    (tmp_path / "rotten.zarr/c/1/1/0").write_bytes(b"\0" * 9)

    for name in ("x2.zarr", "damaged.zarr", "newer.zarr"):
        shutil.copytree(builtin_path("sparse", 2), tmp_path / name)
    (tmp_path / "damaged.zarr/plain/atoms/c/0/0").unlink()
    header = tmp_path / "newer.zarr/zarr.json"
    header.write_text(header.read_text().replace('"format": 1', '"format": 2'))
    return tmp_path


def assert_refused(cli, folder, arguments, cause, notices=""):
    before = snapshot(folder)
    result = cli(*arguments)
    assert result.returncode == 1
    assert re.fullmatch(f"{notices}error: {cause}.*\n", result.stderr), result.stderr
    assert len(result.stderr) < 300
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("upscale gone.png out.png", "gone.png: cannot be read .No such file"),
        ("upscale empty.png out.png", "empty.png: the file is empty"),
        ("upscale text.tif out.png", "text.tif: is not a PNG"),
        ("upscale cut.png out.tif", "cut.png: damaged or truncated PNG"),
        ("upscale cut.jpg out.zarr", "cut.jpg: damaged or truncated JPEG"),
        ("upscale cut.tif out.png", "cut.tif: damaged or truncated TIFF"),
        ("upscale rotten.tif old.png --overwrite", "rotten.tif: damaged or truncated TIFF"),
        ("upscale rotten.zarr out.zarr", "rotten.zarr: damaged"),
        ("upscale in.png out.png --model damaged.zarr", "damaged.zarr: the model is damaged"),
        ("upscale in.png out.png --model newer.zarr", "newer.zarr: .*format version 2.*newer"),
        ("upscale in.png out.png --model in.zarr", "in.zarr: .*no dasksr model"),
        ("upscale in.png out.png --model finest", "finest: no such model"),
        ("upscale in.png out.png --scale 17", "scale .* 16"),
        ("evaluate in.png --model x2.zarr --scale 3", "x2.zarr: the model has no x3"),
        ("upscale in.png old.png", "old.png: already exists"),
        ("upscale in.png in.png --overwrite", "in.png: the destination is the source"),
        ("upscale in.png link.png --overwrite", "link.png: the destination is the source"),
        ("upscale in.zarr in.zarr/x.zarr", "in.zarr/x.zarr: the destination lies inside"),
        ("upscale in.png x2.zarr --model x2.zarr --overwrite", "x2.zarr: the destination is"),
        ("upscale in.png plain.zarr --overwrite", "plain.zarr: is a folder"),
        ("upscale in.png nowhere/out.png", "nowhere/out.png: the folder nowhere does not exist"),
        ("train in.png --out x2.zarr", "x2.zarr: already exists"),
        ("train . --out in.png --overwrite", "in.png: the destination is the source"),
        ("train in.png --out m.zarr --psf empty.png", "empty.png: the file is empty"),
        ("train in.png cut.png --out m.zarr", "cut.png: damaged"),
        ("evaluate plain.zarr", "plain.zarr: is neither an image file nor a Zarr store"),
        ("evaluate papers", "papers: the folder holds no images .*only 1 .txt"),
        ("upscale plain.zarr/* out", "plain.zarr/.: no images were found .*only 1 .txt"),
        ("train in.png --out m.zarr --minutes 1", "minutes is a setting of conv.*--method conv"),
        ("info damaged.zarr", "damaged.zarr: the model is damaged"),
        ("info \x1b[2J.png", r"\\x1b\[2J.png: cannot be read"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, cause, cli, folder):
    assert_refused(cli, folder, arguments.split(), cause)


@pytest.mark.slow
def test_unreachable_scheduler(cli, folder):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        arguments = ["upscale", "in.png", "out.zarr", "--scheduler", address]
        assert_refused(cli, folder, arguments, f"{address}: cannot reach the scheduler")


def test_a_task_that_fails_on_a_worker_fails_the_job(cli, folder, client):
    arguments = ["upscale", "rotten.tif", "out.zarr", "--scheduler", client.scheduler.address]
    assert_refused(cli, folder, arguments, "rotten.tif: damaged", "Dashboard: http.*/dasksr\n")


def test_upscale(cli, folder, photo, client):
    expected, report = dasksr.upscale(photo, 3, ibp_tolerance=0.6, return_report=True)
    for target, where in [
        ("old.png", ["--workers", 2]),
        ("in.zarr", ["--scheduler", client.scheduler.address]),
    ]:
        result = cli(
            "upscale", "in.tif", target, "--scale", 3, "--overwrite", "--ibp-tolerance", 0.6, *where
        )
        assert result.returncode == 0, result.stderr
        assert (
            f"{report.back_projection_error:.4g} RMS after {report.ibp_iterations}" in result.stdout
        )
        assert np.array_equal(read_pixels(folder / target), expected)


def test_train_info_and_evaluate(cli, tmp_path, examples, photo):
    Image.fromarray(examples[0]).save(tmp_path / "sharp.png")
    Image.fromarray(photo).save(tmp_path / "other.png")
    options = "--method sparse --scale 3 --psf gaussian:1.5 --pairs 4000 --atoms 64 --seed 4"
    assert cli("train", "sharp.png", "--out", "m.zarr", *options.split()).returncode == 0
    facts = json.loads(cli("info", "m.zarr", "--json").stdout)
    assert (facts["scale"], facts["psf"], facts["training"]["seed"]) == (3, "gaussian:1.5", 4)
    assert re.search(r"width +132\n", cli("info", "other.png").stdout)
    scores = json.loads(cli("evaluate", "other.png", "--model", "m.zarr", "--json").stdout)
    assert scores["psf"] == "gaussian:1.5"
    assert scores["mean"]["model"]["psnr"] > scores["mean"]["lanczos"]["psnr"] + 1
    table = cli("evaluate", "other.png", "--model", "m.zarr").stdout
    assert f"{scores['mean']['bicubic']['psnr']:.2f}" in table


def test_demo_can_run_twice(cli, tmp_path):
    for name in ("dasksr-demo.png", "dasksr-demo-2.png"):
        ours, lanczos = map(float, re.findall(r"([\d.]+) dB", cli("demo").stdout))
        assert ours > lanczos + 0.5
        assert imagecodecs.imread(tmp_path / name).shape == (510, 4 * 510, 3)


def test_a_folder_s_run_names_what_it_skipped_and_lost(cli, tmp_path, photo):
    (phone := tmp_path / "phone").mkdir()
    picture = Image.fromarray(photo)
    picture.save(phone / "a.JPG", "MPO", save_all=True, append_images=[picture])
    for name in ("b.TXT", "c.txt", "d.csv", "._a.JPG", "notes"):
        (phone / name).touch()
    result = cli("upscale", "phone", "large")
    assert "1 done, 0 unchanged, 0 failed and 5 skipped, in" in result.stdout
    assert "Skipped: 2 .txt, 1 hidden, 1 .csv, 1 with no suffix\n" in result.stdout
    assert "1 of the files lost the other pictures in the file" in result.stderr
    assert "Skipped in phone: 2 .txt, 1 .csv, 1 with no suffix\n" in cli("evaluate", "phone").stderr
