"""What a rerun trusts: fingerprints, ledgers, manifests, and the work of older releases."""

import json
import os
import shutil
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from conftest import read_pixels
from PIL import Image

import dasksr
from dasksr import DasksrError
from dasksr.engine.jobs import request
from dasksr.stages import enlarging

MANIFEST, LEDGER = Path("out/dasksr-manifest.jsonl"), Path(".o.tif.dasksr-partial/ledger.jsonl")
WORLD = "10\n0\n0\n-10\n500005\n3999995\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(name, value, shape=(16, 16), when=1.7e9):
    """All of one shape have the same size and time."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".zarr"):
        zarr.create_array(name, data=np.full(shape, value, "u1"), compressors=None, overwrite=True)
    else:
        tifffile.imwrite(name, np.full(shape, value, "u1"), tile=(16, 256))
    for path in (name, *Path(name).rglob("*")):
        os.utime(path, (when, when))


def upscale(source, **options):
    return dasksr.upscale_file(source, "o.tif", model="fast", tile=128, workers=1, **options)


def interrupt(source, monkeypatch):
    """Leave a job with three tiles done."""
    real, left = enlarging.upscale_block, [1, 2, 3]

    def call(*arguments):
        if not left:
            raise KeyboardInterrupt
        return left.pop() and real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(enlarging, "upscale_block", call)
        upscale(source)


def run(sources="in", **options):
    reports = dasksr.upscale_files(sources, "out", model="fast", format="tif", **options)
    return [report.status for report in reports if report.status != "skipped"]


def faults(path="out"):
    return {name: fault for name, fault in dasksr.verify(path).items() if fault}


@pytest.mark.parametrize("name", ["in/a.tif", "in/a.zarr"])
def test_a_rerun_notices_other_pixels_of_the_same_size_and_time(name):
    flat(name, 50)
    assert run() + run() == ["done", "unchanged"]
    flat(name, 200)
    assert run() == ["done"] and read_pixels(Path("out/a.tif")).mean() == 200


def test_a_twin_that_differs_only_in_its_middle_is_another_source(monkeypatch):
    pixels = np.zeros((64, 4096), "u1")
    for name in ("one/a.tif", "two/a.tif"):
        flat(name, pixels, pixels.shape)
        pixels[32, 9] = 200
    interrupt("one/a.tif", monkeypatch)
    with pytest.raises(DasksrError, match="the source has changed"):
        upscale("two/a.tif")
    assert run("one") + run("two") + run("two", overwrite=True) == ["done", "failed", "done"]
    assert read_pixels(Path("out/a.tif")).any()


def test_a_rerun_follows_side_cars_that_come_change_and_go():
    def place():
        assert run() + run() == ["done", "unchanged"]
        with rasterio.open("out/a.tif") as file:
            return file.bounds.left, file.crs and file.crs.to_epsg()

    Path("in").mkdir()
    Image.new("L", (16, 16), 9).save("in/a.png")
    run()
    Path("in/a.pgw").write_text(WORLD)
    assert place() == (500_000, None)
    for code in (32633, 32634):
        Path("in/a.prj").write_text(rasterio.CRS.from_epsg(code).to_wkt())
        assert place() == (500_000, code)
    Path("in/a.prj").unlink()
    assert place() == (500_000, None)


def test_a_job_notices_a_new_side_car(monkeypatch):
    flat("a.tif", 50, (16, 2048))
    interrupt("a.tif", monkeypatch)
    Path("a.tfw").write_text(WORLD)
    with pytest.raises(DasksrError, match="the source has changed"):
        upscale("a.tif")


class RangeHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        path = Path(self.translate_path(self.path))
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        data, status = path.read_bytes()[first : last + 1], path.stat()
        self.send_response(206)
        self.send_header("Content-Length", len(data))
        self.send_header("Content-Range", f"bytes {first}-{first + len(data) - 1}/{status.st_size}")
        self.send_header("Last-Modified", self.date_time_string(status.st_mtime))
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = partial(RangeHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_source_is_known_by_its_time_and_not_by_its_signature(web, monkeypatch, caplog):
    flat("a.tif", 50, (16, 2048))
    interrupt(f"{web}/a.tif?sig=1", monkeypatch)
    os.utime("a.tif", (1.8e9, 1.8e9))
    with pytest.raises(DasksrError, match="the source has changed"):
        upscale(f"{web}/a.tif?sig=1")
    os.utime("a.tif", (1.7e9, 1.7e9))
    with caplog.at_level("INFO", "dasksr"):
        upscale(f"{web}/a.tif?sig=2")
    assert "with 3 of" in caplog.text


def test_a_web_source_that_is_replaced_during_the_job_fails_it(web, monkeypatch):
    flat("a.tif", 50, (16, 2048)), flat("b.tif", 200, (16, 2048))
    real = enlarging.upscale_block

    def replacing(*arguments):
        if Path("b.tif").exists():
            Path("b.tif").replace("a.tif")
        return real(*arguments)

    monkeypatch.setattr(enlarging, "upscale_block", replacing)
    with pytest.raises(DasksrError, match=r"a\.tif: changed while it was being upscaled"):
        upscale(f"{web}/a.tif")
    assert [path.name for path in Path().iterdir()] == ["a.tif"]


def test_each_setting_has_a_fingerprint_of_its_own_that_survives_json():
    @dataclass(frozen=True)
    class Reading:
        option: Any = None
        scale: Any = None
        psf: Any = None
        guide: Any = ()
        ibp_iterations: Any = None
        ibp_tolerance: Any = None

    values = [None, False, True, 0, 0.5, np.float32(2), np.nan, -np.inf, 2**64 - 1, 2**64 - 2]
    values += ["auto", (), (1,), (1, 2), (2, 1), (0.0, np.inf), (np.int64(3), None)]
    jobs = [request.job_record(dasksr.load_model("fast"), Reading(value)) for value in values]
    for number, job in enumerate(jobs):
        stored = json.loads(json.dumps(job, allow_nan=False))
        same = [at for at, other in enumerate(jobs) if not request.differences(stored, other)]
        assert same == [number]


def test_the_work_of_an_older_release_is_redone(monkeypatch, caplog):
    flat("in/a.tif", 50, (16, 2048))
    with monkeypatch.context() as older:
        older.setattr(request, "PIXEL_VERSION", request.PIXEL_VERSION - 1)
        run()
        interrupt("in/a.tif", monkeypatch)
    assert run() + run() == ["done", "unchanged"]
    with caplog.at_level("INFO", "dasksr"):
        upscale("in/a.tif")
    assert "older dasksr, whose pixels differ" in caplog.text and "Resuming" not in caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'{"format"', b"garbage"), (b'"token"', b'"other"'), (b'"tile":1', b'"tile":5')],
)
def test_overwrite_gets_past_a_damaged_ledger(old, new, monkeypatch):
    flat("a.tif", 50, (16, 2048))
    interrupt("a.tif", monkeypatch)
    LEDGER.write_bytes(LEDGER.read_bytes().replace(old, new))
    with pytest.raises(DasksrError, match=r"ledger\.jsonl: is damaged .*--overwrite"):
        upscale("a.tif")
    upscale("a.tif", overwrite=True)
    assert np.array_equal(read_pixels(Path("o.tif")), np.full((32, 4096), 50))


@pytest.mark.parametrize(
    "line",
    [b"garbage", b"\xff\xfe", b"[]", b'{"source": 1}', b'{"source":"a","status":"","output":".."}'],
)
def test_a_damaged_manifest_is_reported_and_overwrite_gets_past_it(line):
    flat("in/a.tif", 1), flat("in/b.tif", 2)
    run()
    MANIFEST.write_bytes(line + b"\n" + MANIFEST.read_bytes())
    assert list(faults()) == [str(MANIFEST)]
    with pytest.raises(DasksrError, match=r"is damaged \(at line 1\).*--overwrite"):
        run()
    assert run(overwrite=True) == ["unchanged"] * 2 and not faults()


@pytest.mark.parametrize("kept", ["nothing", "a line", "a line and a half", "no file"])
def test_verify_checks_the_outputs_that_a_manifest_has_lost(kept):
    flat("in/a.tif", 1), flat("in/b.tif", 2), flat("in/deep/c.tif", 3)
    run()
    dasksr.upscale_file("in/a.tif", "out/deep/d.zarr", model="fast")
    assert len(dasksr.verify("out")) == 4 and not faults()
    os.truncate("out/deep/c.tif", 50), Path("out/deep/d.zarr/zarr.json").unlink()
    end = MANIFEST.read_bytes().index(b"\n") + 1
    os.truncate(MANIFEST, {"a line": end, "a line and a half": end + 9}.get(kept, 0))
    expected = {"out/deep/c.tif", "out/deep/d.zarr", str(MANIFEST)}
    if kept == "no file":
        MANIFEST.unlink(), expected.remove(str(MANIFEST))
    assert set(faults()) == expected


def test_verify_misses_no_output_that_is_gone():
    flat("in/a.tif", 1), flat("in/deep/b.tif", 2)
    run()
    shutil.rmtree("out/deep")
    assert list(faults()) == ["out/deep/b.tif"]
