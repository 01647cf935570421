"""Many files in one run."""

import json
import os
import re

import numpy as np
import pytest
import tifffile
import zarr
from conftest import read_pixels
from PIL import Image

import dasksr
from dasksr import DasksrError
from dasksr.engine.archives import archive
from dasksr.engine.archives import names as archive_names
from dasksr.engine.execution import flight
from dasksr.engine.jobs.job import Job
from dasksr.stages import enlarging

QUICK = {"model": "sparse", "boundary_iterations": 0}
IMAGES = ["a.200.png", "a.300.png", "scans/古い 写真.TIF", "scans/deep/<b>[red]x.png", "s.zarr"]
OTHERS = [".hidden", "Thumbs.db", "scans/._a.png"]


@pytest.fixture
def tree(tmp_path, photo):
    for number, name in enumerate(IMAGES):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = photo[number : number + 20, :24]
        zarr.create_array(path, data=pixels) if "zarr" in name else Image.fromarray(pixels).save(
            path
        )
    for name in OTHERS:
        (tmp_path / "in" / name).write_text("not an image")
    return tmp_path / "in"


def run(sources, folder, **options):
    reports = dasksr.upscale_files(sources, folder, **QUICK | options)
    return {report.source: report.status for report in reports if report.status != "skipped"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_tree_is_mirrored_and_a_bad_file_stops_nothing(on_cluster, tree, photo, client):
    (tree / "cut.png").write_bytes((tree / "a.200.png").read_bytes()[:300])
    (tree / "gone.jpg").symlink_to("nowhere")
    large = np.random.default_rng(0).integers(0, 9, (1200, 1700), np.uint32)  # Classes, so quick.
    tifffile.imwrite(tree / "large.tif", large)
    out, where = tree.parent / "out", {"client": client} if on_cluster else {}
    reports = {r.source: r for r in dasksr.upscale_files(tree, out, **QUICK | where)}
    assert {name: report.status for name, report in reports.items()} == (
        dict.fromkeys([*IMAGES, "large.tif"], "done")
        | dict.fromkeys(OTHERS, "skipped")
        | dict.fromkeys(["cut.png", "gone.jpg"], "failed")
    )
    for number, name in enumerate(IMAGES):
        pixels, report = dasksr.upscale(
            photo[number : number + 20, :24], return_report=True, **QUICK
        )
        assert np.array_equal(read_pixels(out / name), pixels)
        assert reports[name].back_projection_error == report.back_projection_error
    assert np.array_equal(read_pixels(out / "large.tif"), large.repeat(2, 0).repeat(2, 1))
    lines = map(json.loads, (out / "dasksr-manifest.jsonl").read_text().splitlines())
    manifest = {line["source"]: line for line in lines}
    assert manifest.keys() == reports.keys()
    assert "cut.png: damaged or truncated PNG" in manifest["cut.png"]["error"]
    line = manifest["a.200.png"]
    assert (line["source_shape"], line["output_shape"]) == ([20, 24, 3], [40, 48, 3])
    assert line["output_bytes"] == (out / "a.200.png").stat().st_size and line["seconds"] > 0
    assert not list(out.rglob(".*"))
    faults = {name: fault for name, fault in dasksr.verify(out).items() if fault}
    assert faults.keys() == {str(out / "cut.png"), str(out / "gone.jpg")}
    assert faults[str(out / "cut.png")].endswith(f"was not made ({manifest['cut.png']['error']})")


def test_a_rerun_does_only_what_is_missing_or_changed(tree, photo, monkeypatch):
    out = tree / "large"  # Inside the sources, where it must not be taken for more of them.
    run(tree, out)
    with monkeypatch.context() as patch:
        patch.setattr(Job, "__init__", None)  # No file is even opened.
        assert run(tree, out) == dict.fromkeys(IMAGES, "unchanged")
    Image.fromarray(photo[:9, :9]).save(tree / "a.200.png")
    (out / "a.300.png").unlink()
    assert {name for name, status in run(tree, out).items() if status == "done"} == {*IMAGES[:2]}
    assert read_pixels(out / "a.200.png").shape == (18, 18, 3)
    (out / "dasksr-manifest.jsonl").write_text('{"source": "a.2')  # As after a crash.
    assert run(f"{tree}/**/*.png", out) == {n: "unchanged" for n in IMAGES if n.endswith("png")}
    assert run(tree, out, scale=3) == dict.fromkeys(IMAGES, "done")
    assert run(tree, tree / "other") == dict.fromkeys(IMAGES, "done")


def test_only_its_own_untouched_outputs_are_replaced(tree, photo, tmp_path):
    run(tree, out := tmp_path / "out")
    Image.open(out / "a.200.png").rotate(180).save(out / "a.200.png")
    (other := tmp_path / "other").mkdir()
    Image.fromarray(photo[:9, :9]).save(other / "a.300.png")
    kept = {name: (out / name).read_bytes() for name in IMAGES[:2]}
    assert run(other, out) == {"a.300.png": "failed"}
    assert run(tree / "a.2*", out, scale=3) == {"a.200.png": "failed"}
    assert all((out / name).read_bytes() == data for name, data in kept.items())
    assert run(tree, out, overwrite=True) == dict.fromkeys(IMAGES, "unchanged") | {
        IMAGES[0]: "done"
    }


@pytest.mark.parametrize(
    ("sources", "folder", "options", "cause"),
    [
        ("in", "out", {"format": "tif"}, r"a\.200\.jpg and a\.200\.png would both be written"),
        ("in", "out", {"format": "gif"}, "format must be one of"),
        ("in", "in/.", {"overwrite": True}, "a folder other than that of the sources"),
        ("in/*.bmp", "out", {}, "no file matches"),
        ("in/Thumbs.db", "out", {}, "no images were found"),
        (["in/a.200.png", "in/a.200.jpg"], "in/a.300.png", {"overwrite": True}, "is not a folder"),
        ("in/scans", "in", {"overwrite": True}, "would lie among the sources"),
        ("in", "out.png", {}, "is not a folder"),
        ("in", "http://127.0.0.1:1/out", {}, "lists its folders"),
        ([], "out", {}, "the sources must be"),
    ],
)
def test_bad_names_are_refused_before_any_work(sources, folder, options, cause, tree, monkeypatch):
    monkeypatch.chdir(tree.parent)
    (tree / "scans/scans").mkdir()
    for name in ("a.200.jpg", "scans/b.png", "scans/scans/b.png"):
        (tree / name).touch()
    before = contents(tree.parent)
    with pytest.raises(DasksrError, match=cause):
        run(sources, folder, **options)
    assert contents(tree.parent) == before and not (tree.parent / "out").exists()


def test_names_that_differ_in_case_collide_only_where_case_is_ignored(tree, monkeypatch):
    (tree / "A.200.png").write_bytes((tree / "a.200.png").read_bytes())
    assert len(run(tree / "?.200.png", tree.parent / "out")) == 2
    monkeypatch.setattr(archive_names, "_ignores_case", lambda _: True)
    with pytest.raises(DasksrError, match="would both be written"):
        run(tree, tree.parent / "out")


def test_a_passing_error_is_retried_file_by_file(tree, monkeypatch):
    real, tried = Job.run_unrecorded, []

    def flaky(job, folder):
        tried.append(job.target.name)
        if tried.count(job.target.name) < 3 or job.target.name == "a.300.png":
            raise TimeoutError("the server is away")
        return real(job, folder)

    monkeypatch.setattr(Job, "run_unrecorded", flaky)
    monkeypatch.setattr(flight, "PAUSES", (0.01, 0.01))
    assert run(tree, tree.parent / "out", workers=1) == dict.fromkeys(IMAGES, "done") | {
        "a.300.png": "failed"
    }


def test_a_large_file_resumes_within_an_archive(tmp_path, photo, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    tifffile.imwrite(folder / "wide.tif", image := np.tile(photo[:12], (1, 12, 1)))
    real, calls = enlarging.upscale_block, []

    def filling(*arguments):
        calls.append(None)
        if len(calls) == 7:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(archive, "LARGE_PIXELS", 1000)
    monkeypatch.setattr(enlarging, "upscale_block", filling)
    with pytest.raises(DasksrError, match="No space left"):
        run(folder, tmp_path / "out", tile=128, workers=1)
    calls[:] = [None] * 7
    assert run(folder, tmp_path / "out", tile=128) == {"wide.tif": "done"}
    assert len(calls) - 7 == 13 - 6
    assert np.array_equal(read_pixels(tmp_path / "out/wide.tif"), dasksr.upscale(image, **QUICK))


def test_a_dry_run_counts_what_is_left(tree):
    run(tree / "*.png", out := tree.parent / "out")
    before, estimate = contents(tree.parent), dasksr.estimate(tree, out, **QUICK)
    assert (estimate.files, estimate.megapixels) == (3, 3 * 40 * 48 / 1e6)
    assert estimate.seconds > 0 and estimate.output_bytes > 0 and contents(tree.parent) == before


def test_the_command_takes_a_list_and_shows_names_as_text(tree, cli):
    for name in ("<b>[red]x.png", "\x1b[2J.png", os.fsdecode(b"caf\xe9.png")):
        (tree / name).write_text("not an image")
    result = cli("upscale", *tree.glob("*.png"), "out", "--format", "jpg")
    assert result.returncode == 1
    assert re.match(r"2 done, 0 unchanged, 3 failed and 0 skipped", result.stdout)
    for shown in ("/<b>[red]x.png: is not", r"/\x1b[2J.png: is not", r"/caf\udce9.png: is not"):
        assert shown in result.stderr
    assert Image.open(tree.parent / "out/a.200.jpg").size == (48, 40)
    assert cli("upscale", "in/a.300.png", "out", "--format", "jpg").stdout.startswith(
        "0 done, 1 un"
    )


@pytest.mark.parametrize(
    ("cores", "files", "processes", "expected"),
    [(8, 9000, None, True), (8, 90, None, False), (2, 9000, None, False), (8, 9000, False, False)],
)
def test_processes_start_only_for_many_files_on_many_cores(
    cores, files, processes, expected, monkeypatch
):
    monkeypatch.setattr(archive, "local_memory", lambda: 16e9)
    monkeypatch.setattr(archive, "choose_workers", lambda *given: given)
    assert archive.choose_pool(cores, None, False, processes, files) == (
        cores,
        None,
        False,
        expected,
    )


@pytest.mark.parametrize(("copies", "tiled"), [(1, 1), (4, 0)])
def test_a_file_that_would_keep_cores_waiting_is_split(copies, tiled, tree, photo, monkeypatch):
    for number in range(copies):
        Image.fromarray(np.tile(photo, (3, 3, 1))).save(tree / f"middling-{number}.png")
    real, jobs = Job.run, []
    monkeypatch.setattr(Job, "run", lambda job, *a, **k: jobs.append(job) or real(job, *a, **k))
    assert {*run(tree, tree.parent / "out", workers=2).values()} == {"done"}
    assert len(jobs) == tiled


def test_a_split_file_resumes_with_fewer_cores(tmp_path, photo, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(np.tile(photo, (3, 3, 1))).save(folder / "middling.tif")
    real, calls = enlarging.upscale_block, []

    def filling(recipe, pixels, place, *rest):
        if min(place) > 200:
            raise OSError(28, "No space left on device")
        return real(recipe, pixels, place, *rest)

    monkeypatch.setattr(enlarging, "upscale_block", filling)
    with pytest.raises(DasksrError, match="No space left"):
        run(folder, out := tmp_path / "out", tile=128, workers=2)
    monkeypatch.setattr(enlarging, "upscale_block", lambda *a: calls.append(None) or real(*a))
    assert run(folder, out, tile=128, workers=1) == {"middling.tif": "done"}
    assert len(calls) < 12
    assert {path.name for path in out.iterdir()} == {"dasksr-manifest.jsonl", "middling.tif"}
