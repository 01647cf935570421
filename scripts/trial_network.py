"""Run jobs on four hosts made of network namespaces, with TLS and S3, and cut one worker off.

It needs root, iproute2, openssl and moto's server. One host has the scheduler, two have a worker
each, and the fourth has the client and S3. None can reach any other network.
"""

import argparse
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from trials import (
    DASK,
    DASKSR,
    DUMMY_AWS,
    ROOT,
    corrected_models,
    picture,
    run,
    started,
    tasks_done,
    wait_for,
)

CLIENT, HOSTS = "10.77.0.1", {"scheduler": "10.77.0.2", "one": "10.77.0.3", "two": "10.77.0.4"}
SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"
SETTINGS = {"boundary_iterations": 1, "ibp_iterations": 4, "ibp_tolerance": 0.5}


def answers(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def start_hosts(stack, folder):
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    run("ip", "address", "add", f"{CLIENT}/24", "dev", "switch")
    s3 = [sys.executable, "-m", "moto.server", "--host", CLIENT, "--port", 9000]
    stack.enter_context(started(s3, folder / "s3.log"))
    for name, address in HOSTS.items():
        run("ip", "netns", "add", space := f"dasksr-{os.getpid()}-{name}")
        stack.callback(run, "ip", "netns", "delete", space)
        run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", space)
        run("ip", "link", "set", name, "master", "switch", "up")
        run("ip", "-n", space, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            run("ip", "-n", space, "link", "set", link, "up")
        role = ["scheduler"] if name == "scheduler" else ["worker", SCHEDULER, "--nthreads=1"]
        options = ["--host", address, "--dashboard-address", "127.0.0.1:8787"]
        command = ["ip", "netns", "exec", space, *DASK, *role, *options]
        stack.enter_context(started(command, folder / f"{name}.log"))
    wait_for(lambda: answers(CLIENT, 9000) and answers(HOSTS["scheduler"], 8786))


def refuse_strangers(folder):
    """One has no certificate, and the other has one from another authority."""
    stranger = ssl.create_default_context(cafile=folder / "keys/ca.pem")
    stranger.check_hostname = False
    try:
        with socket.create_connection((HOSTS["scheduler"], 8786), 30) as plain:
            stranger.wrap_socket(plain).recv(1)
    except ssl.SSLError as error:
        print(f"Without a certificate: {error.reason}")
    else:
        raise AssertionError("a client without a certificate was let in")
    run("bash", ROOT / "cluster/make-certificates.sh", folder / "other")
    foreign = os.environ | {
        "DASK_CONFIG": str(folder / "other/dask.yaml"),
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(folder / "keys/ca.pem"),
    }
    command = [*DASKSR, "upscale", "s3://trial/in.zarr", "s3://trial/no.zarr", "--scheduler"]
    result = subprocess.run([*command, SCHEDULER], env=foreign, capture_output=True, text=True)
    assert result.returncode == 1 and "refused this certificate" in result.stderr, result
    print(f"With another certificate: {result.stderr.strip()}", flush=True)


def trial(stack, folder, side):
    run("bash", ROOT / "cluster/make-certificates.sh", folder / "keys")
    os.environ.update(DUMMY_AWS, AWS_ENDPOINT_URL=f"http://{CLIENT}:9000")
    os.environ.update(DASK_CONFIG=str(folder / "keys/dask.yaml"), XDG_CACHE_HOME=str(folder))
    start_hosts(stack, folder)
    # These read the environment as they are imported.
    import dask
    import dask.array as da
    import s3fs
    import zarr
    from distributed import Client

    import dasksr

    client = stack.enter_context(Client(SCHEDULER))
    client.wait_for_workers(2, 120)
    s3fs.S3FileSystem().mkdir("trial")
    zarr.create_array("s3://trial/in.zarr", data=(image := picture(side)), chunks=(512, 512, 3))
    refuse_strangers(folder)

    corner = image[:384, :384]  # Its top left does not see where it was cut.
    for name, model in corrected_models(folder).items():
        start, lazy = time.monotonic(), da.from_zarr("s3://trial/in.zarr")
        large, report = dasksr.upscale(lazy, model=model, return_report=True, **SETTINGS)
        url = f"s3://trial/{name}.zarr"
        _, report = dask.compute(large.to_zarr(url, compute=False), report)
        fixed = {"boundary_iterations": 1, "ibp_iterations": report.ibp_iterations}
        expected = dasksr.upscale(corner, model=model, **fixed)[:512, :512]
        assert np.array_equal(zarr.open_array(url, mode="r")[:512, :512], expected)
        print(f"Lazily, in {time.monotonic() - start:.0f} s: {report}", flush=True)

    command = [*DASKSR, "upscale", "s3://trial/in.zarr", url := "s3://trial/job.zarr"]
    command += ["--model=sparse", "--tile=256", "--boundary-iterations=1", "--scheduler", SCHEDULER]
    job = stack.enter_context(
        started([*command, f"--ibp-iterations={report.ibp_iterations}"], folder / "job.log")
    )
    wait_for(lambda: tasks_done(url) >= 2 or job.poll() is not None)
    run("ip", "link", "set", "two", "down")
    print(f"Cut off a worker after {tasks_done(url)} tiles", flush=True)
    code = job.wait(900)
    print((folder / "job.log").read_text())
    assert code == 0 and len(client.nthreads()) == 1
    assert (da.from_zarr(url) == da.from_zarr("s3://trial/sparse.zarr")).all().compute()
    print(run(*DASKSR, "verify", url), "Its pixels are those of the lazy run.", sep="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    if not (arguments := parser.parse_args()).isolated:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--isolated"])
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        trial(stack, Path(name), arguments.side)
