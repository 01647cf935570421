"""Small models and images that the tests share. None needs the optional data folder."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import dasksr

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests import ONNX Runtime themselves, too.

SHARED = Path(os.environ.get("DASKSR_DATA", Path(__file__).parents[2] / "shared" / "data"))

#: Lopsided and of rank 3, like a measured kernel.
MEASURED_PSF = np.array(
    [[0, 1, 2, 0, 0], [1, 4, 7, 2, 0], [1, 6, 12, 6, 1], [0, 1, 6, 5, 3], [0, 0, 1, 3, 1]], float
)
SMALL_NEIGHBOR = {"hold_out": False, "pairs": 12_000, "clusters": 120, "prototypes": 3}
SMALL_SPARSE = {"hold_out": False, "pairs": 6000, "atoms": 96, "ksvd_iterations": 5}


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the benchmark images are absent; set DASKSR_DATA to their folder")
    return SHARED


@pytest.fixture(scope="session")
def examples():
    return [data.camera()[40:340, 120:420], data.coins()[:240, :300]]


@pytest.fixture(scope="session")
def photo():
    """8-bit RGB that no test trains on."""
    return data.astronaut()[30:150, 160:292]


@pytest.fixture(scope="session")
def models(examples):
    """One model for each path through the code."""
    corrected = SMALL_NEIGHBOR | {"boundary_iterations": 2, "noise": 0}
    return {
        "neighbor": dasksr.load_model("neighbor", 2),
        "sparse": dasksr.load_model("sparse", 3).with_settings(boundary_iterations=0),
        "sparse corrected": dasksr.load_model("sparse", 2).with_settings(boundary_iterations=2),
        "sparse measured": dasksr.train(
            examples, "sparse", 3, MEASURED_PSF, noise=0, **SMALL_SPARSE
        ),
        "neighbor corrected": dasksr.train(examples, "neighbor", 2, "gaussian:1", **corrected),
        "neighbor scheme 1": dasksr.train(examples, "neighbor", 5, noise=2, **SMALL_NEIGHBOR),
        "general": dasksr.load_model("general", 2),
        "best": dasksr.load_model("best", 2),
        "clean": dasksr.load_model("clean", 3),
        "fast in two passes": dasksr.load_model("fast", 6),
    }


MODEL_NAMES = [
    "neighbor",
    "sparse",
    "sparse corrected",
    "sparse measured",
    "neighbor corrected",
    "neighbor scheme 1",
    "general",
    "best",
    "clean",
    "fast in two passes",
]


@pytest.fixture(scope="session")
def client():
    """Two real worker processes, on loopback."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def command(*arguments):
    return [sys.executable, "-m", "dasksr", *map(str, arguments)]


@pytest.fixture
def cli(tmp_path):
    """Run the real command in the test's own folder."""

    def run(*arguments):
        return subprocess.run(
            command(*arguments), cwd=tmp_path, capture_output=True, text=True, timeout=600
        )

    return run


@pytest.fixture
def start(tmp_path):
    """Start a process in the test's folder. It is killed when the test ends."""
    with ExitStack() as stack:

        def started(arguments, **options):
            process = stack.enter_context(subprocess.Popen(arguments, cwd=tmp_path, **options))
            stack.callback(process.kill)
            return process

        yield started


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=quiet) as launched,
    ):
        yield launched


def read_pixels(path):
    """Read an output with a library other than the one that wrote it, where there is one."""
    import imagecodecs
    import tifffile
    import zarr

    if path.suffix == ".zarr":
        return zarr.open_array(path, mode="r")[...]
    return tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.imread(path)


def textured(shape, low, high, seed=0):
    """Floats that no rule takes for flat, for classes or for a slope."""
    return np.random.default_rng(seed).uniform(low, high, shape)


def beads(fwhm, peak=300, side=256, seed=0):
    """Gaussian spots at random places, under shot noise and read noise."""
    rng, pixels = np.random.default_rng(seed), np.arange(side)
    places, sigmas = rng.uniform(0, side, (2, 40, 1)), np.broadcast_to(fwhm, 2) / 2.3548
    down, across = np.exp(-(((pixels - places) / sigmas[:, None, None]) ** 2) / 2)
    light = (down * rng.uniform(0.4 * peak, peak, (40, 1))).T @ across
    return np.rint(rng.poisson(light + 20) + rng.normal(80, 3, light.shape)).astype(np.uint16)


def geotiff(path, bands, **options):
    import rasterio

    count, height, width = bands.shape
    place = {"crs": "EPSG:32610", "transform": rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place | options
    ) as file:
        file.write(bands)


def exiftool(path, *options):
    """Every field that exiftool finds, as numbers where it can, under "Group:Name"."""
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not installed")
    return json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-G", *options, path]))[0]


@pytest.fixture(scope="session")
def s3_server():
    """moto's S3 server, in a process of its own on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(
        arguments, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path_factory):
    """The URL of an empty bucket. Processes that the test starts can reach it too."""
    import s3fs

    settings = {
        "AWS_ENDPOINT_URL": s3_server,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "a-secret-for-testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem().mkdir(bucket := f"bucket-{uuid.uuid4().hex}")
    return f"s3://{bucket}"
