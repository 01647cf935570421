"""Long jobs: resuming, two runs at once, failures, checksums, memory limits and dry runs."""

import errno
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from conftest import command, read_pixels
from PIL import Image

import dasksr
from dasksr import DasksrError, formats
from dasksr.core.options import Options
from dasksr.engine.execution import flight, pool, workers
from dasksr.engine.jobs import job, unfinished
from dasksr.engine.tiling import Tiling
from dasksr.formats.zarr.writer import ZarrWriter
from dasksr.reports.describe import describe
from dasksr.stages import enlarging, upscaled

QUICK = {"model": "sparse", "boundary_iterations": 0, "tile": 128, "workers": 1}
#: Eight tiles or more in every format.
IMAGE = np.random.default_rng(0).integers(0, 255, (12, 4096, 3), np.uint8)
WRITER = SimpleNamespace(chunk=256, shared=True, is_banded=False)


@pytest.fixture(scope="module")
def expected():
    return dasksr.upscale(IMAGE, **QUICK)


@pytest.fixture
def source(tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", IMAGE, tile=(16, 256))
    return path


@pytest.fixture
def tiles(monkeypatch):
    """Counts the tiles that are computed, and raises ``error`` from the ``limit``-th on."""

    class Tiles:
        count, limit, error = 0, None, KeyboardInterrupt()

    def counted(function):
        def call(*arguments):
            if Tiles.limit is not None and Tiles.count >= Tiles.limit:
                raise Tiles.error
            Tiles.count += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(enlarging, "upscale_block", counted(enlarging.upscale_block))
    monkeypatch.setattr(flight, "PAUSES", (0.01,))
    return Tiles


def interrupt(tiles, source, target, after=3, **options):
    tiles.count, tiles.limit = 0, after
    with pytest.raises(KeyboardInterrupt):
        dasksr.upscale_file(source, target, **QUICK | options)
    tiles.count, tiles.limit = 0, None
    return describe(str(target))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def level(path):
    return (
        read_pixels(path) if ".ome" not in path.name else np.moveaxis(zarr.open(path)["0"], 0, -1)
    )


@pytest.mark.parametrize("name", ["o.tif", "o.cog.tif", "o.zarr", "o.ome.zarr"])
def test_a_rerun_does_only_what_is_left(name, source, tiles, expected, tmp_path):
    facts = interrupt(tiles, source, target := tmp_path / name)
    assert (facts["kind"], facts["tiles_done"]) == ("unfinished job", 3)
    assert facts["state"].startswith("stopped") and not target.exists()
    with pytest.raises(DasksrError, match="is unfinished"):
        raise DasksrError(dasksr.verify(target)[str(target)])
    # Another tile size and other workers change no pixel, and so they may differ.
    dasksr.upscale_file(source, target, **QUICK | {"tile": 512, "workers": 2})
    assert tiles.count == facts["tiles"] - 3
    assert np.array_equal(level(target), expected)
    assert dasksr.verify(target) == {str(target): None}
    assert names(tmp_path) == ["in.tif", name]


@pytest.mark.parametrize("seed", range(3))
def test_any_interruptions_give_the_same_pixels_and_report(seed, source, tiles, tmp_path):
    chance, options = np.random.default_rng(seed), {"ibp_tolerance": 9, "ibp_iterations": 3}
    options |= {"region": (100, 2, 1000, 9)}
    report = dasksr.upscale_file(source, tmp_path / "whole.tif", **QUICK | options)
    for _ in range(3):
        interrupt(tiles, source, tmp_path / "o.tif", chance.integers(1, 6), **options)
        ledger = unfinished.Unfinished(tmp_path / "o.tif").ledger.path
        os.truncate(ledger, ledger.stat().st_size - chance.integers(0, 20))  # A torn line.
    assert dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK | options) == report
    assert np.array_equal(read_pixels(tmp_path / "o.tif"), read_pixels(tmp_path / "whole.tif"))


@pytest.mark.parametrize("name", ["o.tif", "o.zarr"])
@pytest.mark.parametrize("step", ["add_checksums", "publish", "discard"])
def test_a_crash_after_the_last_tile_costs_no_tile(
    step, name, source, tiles, expected, monkeypatch
):
    target, owner = (
        source.with_name(name),
        job if step == "add_checksums" else unfinished.Unfinished,
    )
    real = getattr(owner, step)

    def crash(*arguments):
        if tiles.count:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, step, crash)
    interrupt(tiles, source, target, after=None)
    assert target.exists() == (step == "discard")
    assert dasksr.upscale_file(source, target, **QUICK).shape == expected.shape
    assert tiles.count == 0 and np.array_equal(read_pixels(target), expected)
    assert names(source.parent) == ["in.tif", name] and not any(dasksr.verify(target).values())


def test_a_tile_is_recorded_only_after_its_pixels_are_synced(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksr.engine.jobs.ledger.COMMIT_SECONDS", 0.01)
    ledger, placed, synced = unfinished.Unfinished(tmp_path / "o").ledger, [], []
    ledger.path.parent.mkdir()
    ledger.path.touch()

    def recorded():
        return ledger.path.read_text().count("tile")

    def sync():
        assert recorded() <= len(synced)
        if len(placed) > 20:
            raise OSError(errno.EIO, "lost")
        synced[:] = placed

    with pytest.raises(OSError, match="lost"), ledger.recording(sync) as record:
        for number in range(40):
            placed.append(number)
            record({"tile": number})
            time.sleep(0.01)
    assert 0 < recorded() <= len(synced) <= 20


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ibp_iterations": 3}, "ibp_iterations was 20"),
        ({"compression": "zstd"}, "compression was not set"),
        ({"scale": 3}, "the model, with its settings, was sparse x2"),
        ({"boundary_iterations": 1}, "the model, with its settings, was sparse x2"),
        ({}, "the source has changed"),
    ],
)
def test_a_changed_job_is_not_mixed_with_the_old(change, cause, source, tiles, tmp_path):
    total = interrupt(tiles, source, target := tmp_path / "o.tif")["tiles"]
    if not change:  # Even with its size and time put back.
        before = source.stat()
        tifffile.imwrite(source, IMAGE[::-1], tile=(16, 256))
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DasksrError, match=f"differs from the unfinished job there .{cause}"):
        dasksr.upscale_file(source, target, **QUICK | change)
    assert describe(str(target))["tiles_done"] == 3
    dasksr.upscale_file(source, target, overwrite=True, **QUICK | change)
    assert tiles.count == total * (0.75 if "scale" in change else 1)  # Blocks lie on the output.


def test_a_changed_chunk_of_a_store_is_noticed(tiles, tmp_path):
    array = zarr.create_array(tmp_path / "in.zarr", data=IMAGE, chunks=(12, 256, 3))
    interrupt(tiles, tmp_path / "in.zarr", tmp_path / "o.tif")
    array[0, 0] = 7
    with pytest.raises(DasksrError, match="the source has changed"):
        dasksr.upscale_file(tmp_path / "in.zarr", tmp_path / "o.tif", **QUICK)


@pytest.mark.parametrize("name", ["o.tif", "o.zarr", "o.webp"])
def test_a_draft_that_lost_tiles_is_made_again(name, source, tiles, expected, tmp_path):
    folder = Path(interrupt(tiles, source, tmp_path / name)["kept_in"])
    largest = max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    largest.unlink() if name == "o.zarr" else os.truncate(largest, 100)
    dasksr.upscale_file(source, tmp_path / name, **QUICK)
    assert np.array_equal(read_pixels(tmp_path / name), expected)


def test_an_old_output_stays_until_its_replacement_is_whole(source, tiles, expected, tmp_path):
    (target := tmp_path / "o.tif").write_text("someone's work")
    interrupt(tiles, source, target, overwrite=True)
    with pytest.raises(DasksrError, match="already exists"):
        dasksr.upscale_file(source, target, **QUICK)
    assert target.read_text() == "someone's work" and describe(str(target))["tiles_done"] == 3
    dasksr.upscale_file(source, target, overwrite=True, **QUICK)
    assert np.array_equal(read_pixels(target), expected)


def test_a_second_run_is_turned_away(source, expected, cli, monkeypatch, tmp_path):
    real, seen = job.add_checksums, []

    def meanwhile(*arguments):
        seen.extend([cli("upscale", "in.tif", "o.tif", "--overwrite"), cli("info", "o.tif")])
        real(*arguments)

    monkeypatch.setattr(job, "add_checksums", meanwhile)
    dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK)
    assert seen[0].stderr == "error: o.tif: another dasksr run is writing it\n"
    assert re.search(r"state +running\n.*percent done +100", seen[1].stdout, re.DOTALL)
    assert np.array_equal(read_pixels(tmp_path / "o.tif"), expected)


def test_a_source_that_changes_during_the_job_fails_it(source, monkeypatch, tmp_path):
    real = enlarging.upscale_block
    monkeypatch.setattr(enlarging, "upscale_block", lambda *given: source.touch() or real(*given))
    with pytest.raises(DasksrError, match="changed while it was being upscaled"):
        dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK)
    assert names(tmp_path) == ["in.tif"]


def test_a_tile_that_keeps_failing_is_named_and_the_rest_is_kept(source, tiles, tmp_path):
    tiles.limit, tiles.error = 31, OSError(errno.EIO, "Input/output error")
    with pytest.raises(DasksrError, match=r"in\.tif: .*Input/output error.* tile at x=3968, y=0"):
        dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK)
    assert not (tmp_path / "o.tif").exists() and describe(f"{tmp_path}/o.tif")["tiles_done"] == 31


def test_a_full_disk_leaves_a_job_that_resumes(source, expected, tmp_path):
    def limit():  # Writes past this size fail, as they do on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    words = [
        "upscale",
        "in.tif",
        "o.tif",
        "--model=sparse",
        "--boundary-iterations=0",
        "--tile=128",
    ]
    result = subprocess.run(command(*words), cwd=tmp_path, preexec_fn=limit, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.endswith(b"to resume.\nerror: o.tif: was not written (File too large)\n")
    dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK)
    assert np.array_equal(read_pixels(tmp_path / "o.tif"), expected)


def test_an_output_too_large_for_the_disk_is_refused_first(source, tiles, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    with pytest.raises(DasksrError, match=r"o\.tif: needs about .* of disk space, and 200 kB"):
        dasksr.upscale_file(source, tmp_path / "o.tif", **QUICK)
    assert tiles.count <= 2 * 7 and names(tmp_path) == ["in.tif"]  # Only the samples were made.
    tifffile.imwrite(source, np.zeros((600, 600, 3), np.uint8))  # This one compresses to fit.
    dasksr.upscale_file(source, tmp_path / "o.tif", labels=True)


@pytest.mark.parametrize("name", ["o.tif", "o.cog.tif", "o.ome.tif", "o.png", "o.jpg", "o.webp"])
def test_verify_finds_any_damage_to_a_file(name, photo, tmp_path):
    Image.fromarray(photo[:40, :40]).save(tmp_path / "in.png")
    dasksr.upscale_file(tmp_path / "in.png", path := tmp_path / name, **QUICK)
    with Image.open(path) as opened:  # The record disturbs no reader.
        assert np.asarray(opened).shape == imagecodecs.imread(path).shape == (80, 80, 3)
    whole, copy = path.read_bytes(), tmp_path / "copy"
    copy.write_bytes(whole)
    assert dasksr.verify(copy) == {str(copy): None}
    places = [0, 5, len(whole) - 1, *np.random.default_rng(0).integers(0, len(whole), 30)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (*flipped, whole[:-1], whole[:-200], whole + b"\0", b""):
        copy.write_bytes(damaged)
        assert dasksr.verify(copy)[str(copy)].startswith(f"{copy}: ")


@pytest.mark.filterwarnings("error")
def test_verify_names_the_damaged_files_of_a_store(source, cli, tmp_path):
    dasksr.upscale_file(source, store := tmp_path / "o.ome.zarr", **QUICK)
    assert len(list(zarr.open_group(store).members())) > 1
    (store / ".DS_Store").touch()
    assert cli("verify", store.name).stdout == "o.ome.zarr: intact\n"
    (store / "0/c/0/0/1").rename(store / "0/c/0/0/99")
    (store / "1/c/0/0/0").write_bytes(b"")
    result = cli("verify", store.name)
    assert result.returncode == 1
    for fault in ("0/c/0/0/1 is missing", "0/c/0/0/99 was added", "1/c/0/0/0 has changed"):
        assert fault in result.stderr


def test_a_newer_ledger_is_left_alone(source, tiles, tmp_path):
    ledger = Path(interrupt(tiles, source, tmp_path / "o.tif")["kept_in"], "ledger.jsonl")
    ledger.write_text(text := ledger.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(DasksrError, match="needs a newer dasksr"):
        dasksr.upscale_file(source, tmp_path / "o.tif", overwrite=True, **QUICK)
    assert ledger.read_text() == text


def enlarged(path, model, scale=2, **options):
    model = dasksr.load_model(model, scale)
    return upscaled.Upscaled(formats.open_image(path), model, Options(**options))


def test_the_tile_follows_the_memory_limit(tmp_path, monkeypatch):
    zarr.create_array(path := tmp_path / "in.zarr", shape=(9000, 9000, 3), dtype="u1")
    image, chosen = enlarged(path, "sparse", 4), []
    for limit in (4e9, 0.8e9, 0.4e9):
        monkeypatch.setattr(pool, "local_memory", lambda limit=limit: limit)
        chosen.append(Tiling.of(image, WRITER, workers.Threads(4)).image.tile)
    assert chosen == [512, 256, 128]
    with pytest.raises(DasksrError, match=r"tiles of 4096 need .* GB.*400\.0 MB.*smaller --tile"):
        dasksr.upscale_file(path, tmp_path / "o.tif", tile=4096)
    assert names(tmp_path) == ["in.zarr"]


def test_a_cluster_gets_longer_tasks_while_each_core_has_many(tmp_path):
    zarr.create_array(path := tmp_path / "in.zarr", shape=(32768, 32768, 3), dtype="u1")
    image, sides = enlarged(path, "sparse"), []
    for cores, memory in ((8, 8e9), (32, 8e9), (128, 8e9), (8, 1e9)):
        cluster = SimpleNamespace(is_remote=True, cores=cores, memory=(memory, 4))
        sides.append(Tiling.of(image, WRITER, cluster).side)
    assert sides == [4096, 2048, 1024, 2048]


def test_the_first_format_of_records_still_opens(tiles, tmp_path, caplog):
    data = Path(__file__).parent / "data"
    shutil.copytree(data / "format1-job", tmp_path, dirs_exist_ok=True)
    (tmp_path / "unfinished").rename(tmp_path / ".o.tif.dasksr-partial")
    facts = describe(str(tmp_path / "o.tif"))
    assert facts["tiles_done"] == 1 and "from an older dasksr" in facts["state"]
    options = {"model": data / "format1-sparse.zarr", "labels": True}
    scale = dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "o.tif", **options).shape[0] // 2
    source = read_pixels(tmp_path / "in.tif")
    assert np.array_equal(read_pixels(tmp_path / "o.tif"), source.repeat(scale, 0).repeat(scale, 1))
    assert "older dasksr, whose pixels differ; starting again" in caplog.text
    assert dasksr.verify(tmp_path / "archive") == {str(tmp_path / "archive/in.png"): None}


def test_the_stated_memory_covers_a_real_tile(tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", np.tile(IMAGE[:, :300], (25, 1, 1)))
    model = dasksr.load_model(scale=4)
    dasksr.upscale(IMAGE[:, :12], model=model)
    plan = Tiling.of(enlarged(path, model, 4), WRITER, workers.Threads(1))
    tracemalloc.start()
    dasksr.upscale_file(path, tmp_path / "o.tif", model=model, workers=1)
    assert tracemalloc.get_traced_memory()[1] < plan.memory(1) - plan.memory(0)
    tracemalloc.stop()


def test_a_small_region_of_a_stack_holds_few_of_its_planes(tmp_path):
    stack = np.zeros((80, 1000, 1000), np.uint8)
    tifffile.imwrite(source := tmp_path / "in.tif", stack, compression="zlib")
    options = {"model": "fast", "region": (9, 9, 8, 8), "workers": 1}
    dasksr.upscale_file(source, tmp_path / "warm.tif", **options)
    tracemalloc.start()
    dasksr.upscale_file(source, tmp_path / "out.tif", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 4


def test_a_tiff_whose_table_of_tiles_cannot_fit_is_refused(tmp_path):
    zarr.create_array(source := tmp_path / "in.zarr", shape=(990_000, 990_000), dtype="u1")
    result = subprocess.run(
        command("upscale", source, tmp_path / "o.tif", "--scale", 8, "--workers", 1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (7 * 10**9,) * 2),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert re.search(r"o\.tif: the table of its tiles needs 11\.5 GB .*\.zarr", result.stderr)
    assert names(tmp_path) == ["in.zarr"]


def test_any_of_a_million_tasks_follows_from_its_number(tmp_path):
    zarr.create_array(path := tmp_path / "in.zarr", shape=(2, 2, 63_999, 64_000), dtype="u1")
    image = enlarged(path, "sparse", tile=128)
    tracemalloc.start()
    plan = Tiling.of(image, WRITER, workers.Threads(1))
    assert len(plan) == 10**6 and tracemalloc.get_traced_memory()[1] < 10**7
    tracemalloc.stop()
    assert plan.block(10**6 - 1) == ((1, 1), (127_744, 127_744, 127_998, 128_000))
    for number in np.random.default_rng(0).integers(0, 10**6, 100):
        assert plan.number(*plan.block(number)) == number


@pytest.mark.parametrize("name", ["o.tif", "o.jpg", "o.ome.zarr"])
def test_a_dry_run_predicts_the_size_and_writes_nothing(name, photo, tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", np.tile(photo, (4, 4, 1)))
    options = QUICK | {"tile": 512}
    estimate = dasksr.estimate(source, tmp_path / name, **options)
    assert names(tmp_path) == ["in.tif"]
    assert estimate.shape == dasksr.upscale_file(source, tmp_path / name, **options).shape
    size = sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file() and p != source)
    assert 0.6 < estimate.output_bytes / size < 1.7 and estimate.disk_bytes >= estimate.output_bytes


def test_the_command_prints_a_dry_run(source, cli):
    shown = cli("upscale", "in.tif", "o.tif", "--dry-run", "--tile", 256, "--workers", 1).stdout
    assert re.match(
        r"output +8192 x 24 pixels, 3 channels .*disk needed.*memory.*tiles +16\ntime", shown, re.S
    )


@pytest.mark.parametrize("wrong", ["1", [1], -1, float("nan")])
def test_a_wrong_tolerance_is_refused(wrong, photo):
    with pytest.raises(DasksrError, match="ibp_tolerance must be"):
        dasksr.upscale(photo, ibp_tolerance=wrong)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "where"),
    [
        (signal.SIGTERM, "--workers=1"),
        (signal.SIGHUP, "--workers=1"),
        (signal.SIGINT, "--dashboard"),
        (signal.SIGHUP, "--dashboard"),
    ],
)
def test_a_signal_stops_a_job_promptly_and_says_how_to_resume(ending, where, cli, tmp_path):
    """The dashboard starts worker processes, which the signal reaches too."""
    tifffile.imwrite(tmp_path / "in.tif", np.tile(IMAGE[..., 0], (500, 1)))
    arguments = command("upscale", "in.tif", "o.zarr", "--model=neighbor", "--tile=256", where)
    with subprocess.Popen(
        arguments,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        process_group=0,
        # Under nohup or in the background, the job would inherit an order to ignore the signal.
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    ) as run:
        shown = next(line for line in run.stderr if b"Upscaling" in line)
        os.killpg(run.pid, ending)
        rest = run.communicate(timeout=15)[1]
    assert re.fullmatch(rb"Upscaling: +\d+% \d+/384 \[\d\d:\d\d<[\d:]+, [^\r\x1b]*\]\n", shown)
    assert re.search(rb"same command.* resume", rest) and not re.search(b"Traceback|Warning", rest)
    assert run.returncode == 128 + ending and not (tmp_path / "o.zarr").exists()
    assert json.loads(cli("info", "o.zarr", "--json").stdout)["tiles_done"] > 0


def test_a_chunk_that_changes_before_the_job_ends_is_found(source, tmp_path, monkeypatch):
    finish = ZarrWriter.finish

    def spoiling(writer):
        (writer.draft.path / "c/0/3/0").write_bytes(b"rot")
        finish(writer)

    monkeypatch.setattr(ZarrWriter, "finish", spoiling)
    dasksr.upscale_file(source, target := tmp_path / "o.zarr", **QUICK)
    assert dasksr.verify(target)[str(target)].endswith("is damaged: c/0/3/0 has changed")
