"""How work reaches threads and worker processes."""

import errno
import os
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import zarr
from conftest import read_pixels
from dask.utils import key_split
from distributed import get_task_stream, get_worker

import dasksr
from dasksr.core import machine
from dasksr.core.errors import blaming
from dasksr.engine.execution import cluster, flight
from dasksr.engine.execution.workers import choose_workers
from dasksr.engine.jobs.job import Job
from dasksr.formats import bands


def test_each_worker_receives_the_function_once(client):
    class Counted:
        def __init__(self):
            self.calls = 0

        def __call__(self, item):
            self.calls += 1
            return item, os.getpid(), self.calls

    with choose_workers(None, client, progress=False) as workers:
        results = list(workers.map(Counted(), range(40)))
    assert [item for item, _, _ in results] == list(range(40))
    # A copy sent with each task would start counting again.
    assert len({(process, calls) for _, process, calls in results}) == 40
    assert client.get_metadata("dasksr") == {}


def test_a_job_outlives_all_its_workers(client):
    with choose_workers(None, client, progress=False) as workers:
        results = workers.map(abs, range(-30, 0))
        first = next(results)
        client.restart_workers(list(client.nthreads()))
        assert [first, *results] == list(range(30, 0, -1))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_small_planes_share_a_task_and_a_bad_one_is_named(on_cluster, client, photo, tmp_path):
    stack = np.stack([photo[n : n + 20, :24, 0] for n in range(60)])
    stored = zarr.create_array(source := tmp_path / "in.zarr", data=stack, chunks=(1, 20, 24))
    where = {"client": client} if on_cluster else {"workers": 2}
    with get_task_stream(client) as stream:
        dasksr.upscale_file(source, tmp_path / "out.tif", **where)
    assert (0 < len(stream.data) < 12) == on_cluster
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), [*map(dasksr.upscale, stack)])
    (source / stored.metadata.encode_chunk_key((38, 0, 0))).write_bytes(b"rot")
    with pytest.raises(dasksr.DasksrError, match=r"damaged .* x=0, y=0 of frame 38$"):
        dasksr.upscale_file(source, tmp_path / "bad.tif", **where)


def test_few_tasks_are_in_flight():
    started = []
    with choose_workers(2, None, progress=False) as workers:
        for done in workers.map(abs, (started.append(i) or i for i in range(100))):
            assert len(started) - done <= 6


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback(photo, tmp_path, monkeypatch):
    run, seen = Job.run, {}

    def watched(job, workers):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [s for process in processes for s in process.net_connections("inet")]
        seen["hosts"] = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
        seen["workers"] = set(workers.map(lambda _: os.getpid(), range(9)))
        return run(job, workers)

    monkeypatch.setattr(Job, "run", watched)
    tifffile.imwrite(tmp_path / "in.tif", photo)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", workers=2, processes=True)
    assert seen["hosts"] == {"127.0.0.1"}
    assert os.getpid() not in seen["workers"]
    monkeypatch.undo()
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), dasksr.upscale(photo))


@pytest.mark.parametrize(("layout", "target"), [({"tile": (256, 256)}, "out.tif"), ({}, "out.png")])
def test_memory_follows_the_tile_and_not_the_image(layout, target, tmp_path, monkeypatch):
    monkeypatch.setattr(bands, "_BAND_BYTES", 100_000)  # Or such an image would simply be held.
    monkeypatch.setattr("dasksr.formats.recent._MOST_BYTES", 1_000_000)
    options = {
        "model": "sparse",
        "labels": True,  # The model's memory is the tile's alone, and it would take a minute.
        "tile": 256 if layout else 128,  # A band holds several.
        "workers": 1,
        "overwrite": True,
    }
    peaks = []
    for side in (64, 768, 2560):  # The first run loads the model and the kernels.
        image = np.random.default_rng(0).integers(0, 65535, (side, side), np.uint16)
        tifffile.imwrite(tmp_path / "in.tif", image, **layout)
        tracemalloc.start()
        dasksr.upscale_file(tmp_path / "in.tif", tmp_path / target, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + image.nbytes / 2


def test_a_failed_job_waits_for_the_tasks_that_could_still_write(client, tmp_path):
    def task(number):
        time.sleep(1.5 * number)
        (tmp_path / str(number)).touch()
        raise ValueError(number)

    with choose_workers(None, client, False) as workers, pytest.raises(ValueError, match="0"):
        list(workers.map(task, range(2)))
    assert (tmp_path / "1").exists()


def test_results_come_as_they_end_and_tasks_have_names(client):
    def task(seconds):
        time.sleep(seconds)
        return get_worker().get_current_task()

    with choose_workers(None, client, False) as workers:
        ended = [(item, f.result()) for item, f in workers.completed(task, [1, 0], "naps")]
    assert [item for item, _ in ended] == [0, 1]
    assert {key_split(key) for _, key in ended} == {"naps"}


@pytest.mark.parametrize("on_cluster", [False, True])
def test_only_storage_errors_that_may_pass_are_retried(on_cluster, client, tmp_path, monkeypatch):
    monkeypatch.setattr(flight, "PAUSES", (0.01, 0.01, 0.01))

    def task(case):
        name, error, failures = case
        with (tmp_path / name).open("a") as tries, blaming(name, "cannot be read"):
            if tries.write("x") and tries.tell() <= failures:
                raise error

    cases = [
        ("stale", OSError(errno.ESTALE, "Stale file handle"), 2),
        ("reset", ConnectionResetError(), 1),
        ("busy", OSError("HTTP response code: 503"), 1),
        ("dead", OSError(errno.EIO, "Input/output error"), 99),
        ("full", OSError(errno.ENOSPC, "No space left on device"), 99),
        ("corrupt", ValueError("bad checksum"), 99),
    ]
    with choose_workers(None, client if on_cluster else None, False) as workers:
        failed = {case[0] for case, f in workers.completed(task, cases, "t") if f.exception()}
    assert failed == {"dead", "full", "corrupt"}
    tries = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert tries == {"stale": 3, "reset": 2, "busy": 2, "dead": 4, "full": 1, "corrupt": 1}


@pytest.mark.slow
def test_a_task_that_kills_its_workers_fails_alone(client, monkeypatch):
    def allow(failures, dask_scheduler):
        dask_scheduler.allowed_failures = failures

    def task(number):
        time.sleep(0.1)
        return os.kill(os.getpid(), signal.SIGKILL) if number == 1 else number

    monkeypatch.setattr(flight, "MOST_KILLINGS", 2)
    client.run_on_scheduler(allow, 0)  # So the tasks queued beside it are blamed too.
    try:
        with choose_workers(None, client, False) as workers:
            ended = dict(workers.completed(task, range(8), "deadly"))
    finally:
        client.run_on_scheduler(allow, 3)
        client.wait_for_workers(2)
    assert "every worker that ran it died" in str(ended.pop(1).exception())
    assert all(future.result() == number for number, future in ended.items())


def test_another_version_on_the_cluster_is_refused(client, photo, monkeypatch):
    with choose_workers(None, client, False) as workers:
        monkeypatch.setattr(cluster, "__version__", "9.9")
        with pytest.raises(dasksr.DasksrError, match=r"worker tcp.* install dasksr 9\.9"):
            list(workers.map(abs, [1]))  # As for a worker that joins late.
    with pytest.raises(dasksr.DasksrError, match=r"scheduler has dasksr .* install dasksr 9\.9"):
        dasksr.upscale(photo, client=client)


@pytest.mark.parametrize("wrong", [8786, ["tcp://127.0.0.1:1"], True])
def test_a_client_of_the_wrong_type_is_refused(wrong, photo):
    with pytest.raises(dasksr.DasksrError, match="client must be"):
        dasksr.upscale(photo, client=wrong)


def test_control_groups_limit_cores_and_memory(tmp_path, monkeypatch):
    if not Path("/proc/self/cgroup").exists():
        pytest.skip("this system has no control groups")
    files = {"cpu.max": "50000 100000", "memory.max": "123456789"}
    files |= {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}
    files |= {"memory/memory.limit_in_bytes": "123456789"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_cgroup_limits", machine._cgroup_limits.__wrapped__)
    assert (machine.local_cores(None), machine.local_memory.__wrapped__()) == (1, 123456789)


def test_the_scheduler_keeps_nothing_for_each_task(client, monkeypatch):
    def notes(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return sum(
            (s.metadata or {}).get("collections", []).count({"type": "Future"}) for s in spans
        )

    monkeypatch.setattr(cluster, "_TIDY_TASKS", 10)
    with choose_workers(None, client, False) as workers:
        list(workers.map(abs, range(55)))
    assert client.run_on_scheduler(notes) < 20
