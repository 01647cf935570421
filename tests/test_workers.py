"""How work reaches threads and worker processes."""

import os
import time
import tracemalloc

import numpy as np
import psutil
import pytest
import tifffile
from conftest import read_pixels

import dasksr
from dasksr.engine import upscaling
from dasksr.engine.workers import choose_workers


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
    held = client.run(lambda dask_worker: [n for n in dask_worker.plugins if "dasksr" in n])
    assert not any(held.values())


def test_a_job_outlives_all_its_workers(client):
    with choose_workers(None, client, progress=False) as workers:
        results = workers.map(abs, range(-30, 0))
        first = next(results)
        client.restart_workers(list(client.nthreads()))
        assert [first, *results] == list(range(30, 0, -1))


def test_few_tasks_are_in_flight():
    started = []
    with choose_workers(2, None, progress=False) as workers:
        for done in workers.map(abs, (started.append(i) or i for i in range(100))):
            assert len(started) - done <= 6


def test_a_large_job_runs_in_processes_that_listen_on_loopback(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(upscaling, "LARGE_JOB_PIXELS", 1)
    run, seen = upscaling.run, {}

    def watched(image, options, writer, workers):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [s for process in processes for s in process.net_connections("inet")]
        seen["hosts"] = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
        seen["workers"] = set(workers.map(lambda _: os.getpid(), range(9)))
        return run(image, options, writer, workers)

    monkeypatch.setattr(upscaling, "run", watched)
    tifffile.imwrite(tmp_path / "in.tif", photo)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.tif", workers=2, processes=True)
    assert seen["hosts"] == {"127.0.0.1"}
    assert os.getpid() not in seen["workers"]
    monkeypatch.undo()
    assert np.array_equal(read_pixels(tmp_path / "out.tif"), dasksr.upscale(photo))


@pytest.mark.parametrize(("layout", "target"), [({"tile": (256, 256)}, "out.tif"), ({}, "out.png")])
def test_memory_follows_the_tile_and_not_the_image(layout, target, tmp_path):
    options = {
        "model": "sparse",
        "boundary_iterations": 0,
        "tile": 256,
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
