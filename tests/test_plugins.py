"""An outside package, really installed, extends dasksr."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage import data

import dasksr
from dasksr.imaging.metrics import psnr
from dasksr.imaging.resampling import lanczos

PACKAGE = Path(__file__).with_name("plugin")
ON_A_WORKER = """
import dasksr
from distributed import Client

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=1, **options) as client:
        reports = dasksr.upscale_files(["in"], "out", client=client)
        assert [report.status for report in reports] == ["done"], reports
        assert client.submit(lambda: "dasksr_example" in __import__("sys").modules).result()
"""
METHOD_ON_A_WORKER = """
import sys
import dasksr
from distributed import Client

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=1, **options) as client:
        run = {"model": "m.zarr", "tile": 32, "client": client}
        path = client.submit(lambda: __import__("sys").path).result()
        lacking = [folder for folder in path if folder != sys.argv[1]]
        client.run(lambda: setattr(__import__("sys"), "path", lacking))
        try:
            dasksr.upscale_file("small.tif", "never.tif", **run)
        except dasksr.ClusterError as error:
            print(error)
        client.run(lambda: setattr(__import__("sys"), "path", path))
        dasksr.upscale_file("small.tif", "by_worker.tif", **run)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder of its own, so that no other test sees the package."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(PACKAGE, folder / "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *flags, source], check=True)
    return folder / "site"


def show(folder, monkeypatch):
    """To the processes that the test starts."""
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


@pytest.fixture
def plugin(installed, monkeypatch):
    show(installed, monkeypatch)


@pytest.mark.slow
def test_its_format_works_from_the_command_line(plugin, cli, photo, tmp_path):
    np.save(tmp_path / "in.npy", photo)
    assert cli("upscale", "in.npy", "out.npy").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), dasksr.upscale(photo))
    assert cli("verify", "out.npy").returncode == 0
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((2, 20, 20), np.uint8))
    assert "NPY cannot hold a stack" in cli("upscale", "stack.tif", "stack.npy").stderr


@pytest.mark.slow
def test_its_format_works_on_a_worker(plugin, photo, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", photo)
    (tmp_path / "run.py").write_text(ON_A_WORKER)
    subprocess.run([sys.executable, "run.py"], cwd=tmp_path, check=True, timeout=300)
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), dasksr.upscale(photo))


@pytest.mark.slow
def test_its_method_trains_and_runs_here_and_on_a_worker(installed, cli, tmp_path, monkeypatch):
    truth = data.camera()[100:228, 200:328]
    small = dasksr.Degradation.from_psf("bicubic", 2)(truth).round().clip(0, 255).astype(np.uint8)
    tifffile.imwrite(tmp_path / "small.tif", small)
    tifffile.imwrite(tmp_path / "sharp.tif", data.astronaut())
    with monkeypatch.context() as patch:
        show(installed, patch)
        trained = cli("train", "sharp.tif", "--out=m.zarr", "--method=linear", "--set=radius=2")
        assert "Wrote m.zarr: linear x2" in trained.stdout, trained.stderr
        assert json.loads(cli("info", "m.zarr", "--json").stdout)["halo"] == 2
        assert cli("upscale", "small.tif", "large.tif", "--model=m.zarr").returncode == 0
        (tmp_path / "run.py").write_text(METHOD_ON_A_WORKER)
        said = subprocess.check_output(
            [sys.executable, "run.py", installed], cwd=tmp_path, text=True, timeout=300
        )
    assert "'linear', whose package is not installed, on worker tcp://127.0.0.1" in said
    large = tifffile.imread(tmp_path / "large.tif")
    assert psnr(truth, large) > psnr(truth, lanczos(2)(small)) + 0.2
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "by_worker.tif"), large)
    refused = cli("upscale", "small.tif", "again.tif", "--model=m.zarr")
    assert refused.returncode != 0
    assert refused.stderr == (
        "error: m.zarr: the model needs the method 'linear', whose package is not installed\n"
    )


def test_a_broken_one_is_named_and_spares_the_built_in_formats(cli, photo, tmp_path, monkeypatch):
    (record := tmp_path / "site/broken-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[dasksr.formats]\nodd = not_there:ODD\n")
    show(record.parent, monkeypatch)
    np.save(tmp_path / "in.npy", photo)
    tifffile.imwrite(tmp_path / "in.tif", photo)
    result = cli("info", "in.npy")
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: the plug-in odd (not_there:ODD): cannot be loaded")
    assert cli("upscale", "in.tif", "out.png").returncode == 0


def test_the_manual_shows_the_package_as_it_is():
    manual = (PACKAGE.parents[1] / "docs/extending.md").read_text()
    assert (PACKAGE / "dasksr_example/npy.py").read_text() in manual
