"""SIGKILL a worker, the scheduler or the client at a seeded random moment, and run the job again.

Each trial checks that the destination did not appear early, that its pixels are those of an
undisturbed run, and that only tasks in flight were computed again. Workers log each one.
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from trials import (
    DASK,
    DASKSR,
    corrected_models,
    picture,
    read_output,
    run,
    started,
    tasks_done,
    wait_for,
)

import dasksr

VICTIMS = ("worker", "scheduler", "client")
SETTINGS = {"boundary_iterations": 1, "ibp_iterations": 4, "ibp_tolerance": 0.5}
#: Narrow, so that it has many tiles for its pixels.
IMAGE = picture(4096)[:24]
#: Of each of two passes.
TILES = 16
#: Six that are handed to two cores, and as many whose records are on their way to the disk.
IN_FLIGHT = 12
LOGGING = """
import time, zlib
from dasksr.stages import enlarging, tile

def logged(recipe, pixels, *arguments):
    name = "survey_block" if len(recipe.counts) > 1 else "upscale_block"
    with open("computed.log", "a") as log:
        print(name, zlib.crc32(pixels.tobytes()), file=log)
    time.sleep(0.25)  # As long as a real tile. Dozens of these tiny ones end between two records.
    return tile.upscale_block(recipe, pixels, *arguments)

enlarging.upscale_block = logged
"""


@cache
def undisturbed(model):
    return dasksr.upscale(IMAGE, model=model, **SETTINGS)


class Cluster:
    """A scheduler and two workers, each a process of its own. Trials share what survives."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self.scheduler, self.workers = stack, folder, None, []
        (folder / "log_tasks.py").write_text(LOGGING)

    def _start(self, *arguments):
        command = [*DASK, *arguments, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        command += ["--no-dashboard", "--scheduler-file=scheduler.json"]
        return self._stack.enter_context(started(command, self._folder / "log", cwd=self._folder))

    def mend(self):
        """Replace what was killed, and return the scheduler's address."""
        facts = self._folder / "scheduler.json"
        if not self.scheduler or self.scheduler.poll() is not None:
            for worker in self.workers:
                worker.kill()
                worker.wait()
            facts.unlink(missing_ok=True)
            self.scheduler = self._start("scheduler", "--port=0")
            wait_for(lambda: facts.exists() and facts.read_text().endswith("}"))
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            options = ["--no-nanny", "--nthreads=1", "--preload=log_tasks.py"]
            self.workers.append(self._start("worker", *options))
        return json.loads(facts.read_text())["address"]


def trial(seed, cluster, models, folder):
    chance, victim = random.Random(seed), VICTIMS[seed % 3]
    model, suffix = ("sparse", "neighbor")[seed // 2 % 2], (".zarr", ".tif")[seed % 2]
    destination, computed = folder / f"out-{seed}{suffix}", folder / "computed.log"
    computed.write_text("")

    def command():
        options = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
        options += [f"--model={models[model]}", "--tile=256", f"--scheduler={cluster.mend()}"]
        return [*DASKSR, "upscale", folder / "in.tif", destination, *options]

    # Counted in tasks, so that it falls within the job on a machine of any speed.
    moment = chance.randint(1, 2 * TILES)
    with started(command(), folder / "job.log") as job:
        wait_for(lambda: computed.read_text().count("\n") >= moment or job.poll(), pause=0.005)
        time.sleep(chance.uniform(0, 0.3))
        targets = {"worker": chance.choice(cluster.workers), "scheduler": cluster.scheduler}
        (target := targets.get(victim, job)).send_signal(signal.SIGKILL)
        target.wait()
        code = job.wait(120)
    assert code == 0 or victim != "worker", (folder / "job.log").read_text()
    recorded = tasks_done(destination)
    if os.path.lexists(destination):
        recorded = 2 * TILES
        run(*DASKSR, "verify", destination)
    else:
        assert code != 0
        run(*command())
    assert np.array_equal(read_output(destination), undisturbed(models[model]))
    counts = Counter(computed.read_text().splitlines())
    again = counts.total() - len(counts)
    print(
        f"| {seed} | {victim} | {model} | {suffix} | {moment} | {recorded} | {again} |", flush=True
    )
    assert len(counts) == 2 * TILES and again <= IN_FLIGHT
    assert "Traceback" not in (folder / "job.log").read_text()


def main(seeds):
    print("| Seed | Killed | Model | Output | At task | Recorded | Computed again |")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        tifffile.imwrite((folder := Path(name)) / "in.tif", IMAGE, tile=(32, 256))
        cluster = Cluster(stack, folder)
        models = corrected_models(folder)
        for seed in seeds:
            trial(seed, cluster, models, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    main(range(arguments.first_seed, arguments.first_seed + arguments.trials))
