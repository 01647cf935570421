#!/usr/bin/env python
"""Run `dasksr upscale` on SLURM jobs that come and go, with TLS between them.

    python cluster/slurm.py --jobs 20 --queue short -- scene.tif large.ome.zarr --scale 4

Start it where it can last as long as the work, such as in tmux or in a small job of its own, from
a folder that the nodes share. If it is stopped, the same command resumes. Other settings, such as
an account, go in dask-jobqueue's own configuration file.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=10, help="the most jobs at once (10)")
    parser.add_argument("--cores", type=int, default=4, help="of each job (4)")
    parser.add_argument("--gpus", help="of each job, as N or TYPE:N; it adds --device cuda")
    parser.add_argument("--memory", default="4GiB", help="of each job (4GiB)")
    parser.add_argument("--minutes", type=int, default=60, help="the walltime of each job (60)")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    parser.add_argument("upscale", nargs="+", help="after --, the arguments of `dasksr upscale`")
    return parser.parse_args()


def make_cluster(arguments: argparse.Namespace) -> SLURMCluster:
    # Workers retire, at different moments, before SLURM would kill them. A kill is survived too.
    lifetime, stagger = arguments.minutes * 54, arguments.minutes * 3
    directives = dask.config.get("jobqueue.slurm.job-extra-directives", None) or []  # The user's.
    return SLURMCluster(
        job_name="dasksr",
        queue=arguments.queue,
        cores=arguments.cores,
        processes=1,  # The kernels release the GIL, and threads share one copy of the model.
        memory=arguments.memory,
        walltime=str(arguments.minutes),
        interface=arguments.interface,
        job_extra_directives=directives + [f"--gres=gpu:{arguments.gpus}"] * bool(arguments.gpus),
        security=Security(),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=[
            f"--lifetime={lifetime}s",
            f"--lifetime-stagger={stagger}s",
            "--dashboard-address=127.0.0.1:0",
        ],
    )


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the jobs are cancelled.
    # In the home folder, since the nodes share it and dask-jobqueue does not quote these paths.
    with tempfile.TemporaryDirectory(prefix=".dasksr-tls-", dir=Path.home()) as folder:
        maker = Path(__file__).with_name("make-certificates.sh")
        subprocess.run(["bash", maker, f"{folder}/keys"], check=True, capture_output=True)
        os.environ["DASK_CONFIG"] = f"{folder}/keys/dask.yaml"  # Jobs inherit it.
        dask.config.refresh(paths=[*dask.config.paths, os.environ["DASK_CONFIG"]])
        with make_cluster(arguments) as cluster:
            # dasksr keeps two short tasks a core in flight. Dask's usual target, of five seconds
            # of waiting work, would never ask for a second job.
            cluster.adapt(minimum_jobs=1, maximum_jobs=arguments.jobs, target_duration="20ms")
            device = ["--device=cuda"] * bool(arguments.gpus)
            command = [sys.executable, "-m", "dasksr", "upscale", *device, *arguments.upscale]
            with subprocess.Popen([*command, "--scheduler", cluster.scheduler_address]) as job:
                try:
                    return job.wait()
                except KeyboardInterrupt:
                    job.terminate()
                    return job.wait()


if __name__ == "__main__":
    sys.exit(main())
