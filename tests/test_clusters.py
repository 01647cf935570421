"""Real schedulers and workers: the recipes in cluster/, kills and object stores."""

import argparse
import json
import os
import re
import runpy
import shutil
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import jsonpatch
import jsonschema
import numpy as np
import pytest
import tifffile
import yaml
import zarr
from conftest import read_pixels
from test_jobs import IMAGE, QUICK, expected, interrupt, source, tiles  # noqa: F401

import dasksr
from dasksr import DasksrError
from dasksr.engine.jobs import job

ROOT = Path(__file__).parents[1]
ON_CLUSTER = {name: value for name, value in QUICK.items() if name != "workers"}
#: Where .ci/run unpacks the Dask operator, for its schemas.
OPERATOR = Path(sys.prefix, "share", "dask-operator")


@pytest.mark.slow
def test_killing_a_worker_the_scheduler_or_the_client():
    trials = [sys.executable, ROOT / "scripts/trial_kills.py", "--trials=3", "--first-seed=3"]
    result = subprocess.run(trials, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"\| \d \| (\w+)", result.stdout) == ["worker", "scheduler", "client"]


@pytest.mark.slow
def test_the_tls_recipe_admits_only_its_own_certificate(start, cli, photo, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    keys = tmp_path / "someone's keys"
    subprocess.run(["bash", ROOT / "cluster/make-certificates.sh", keys], check=True)
    monkeypatch.setenv("DASK_CONFIG", str(keys / "dask.yaml"))
    local = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--scheduler-file=facts"]
    start([sys.executable, "-m", "dask", "scheduler", "--port=0", "--no-dashboard", *local])
    start([sys.executable, "-m", "dask", "worker", "--no-nanny", "--no-dashboard", *local])
    facts, deadline = tmp_path / "facts", time.monotonic() + 60
    while not (facts.exists() and facts.read_text().endswith("}")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    address = json.loads(facts.read_text())["address"]
    tifffile.imwrite(tmp_path / "in.tif", photo[:30])
    assert address.startswith("tls://")
    assert cli("upscale", "in.tif", "o.tif", "--scheduler", address).returncode == 0
    assert np.array_equal(read_pixels(tmp_path / "o.tif"), dasksr.upscale(photo[:30]))

    monkeypatch.delenv("DASK_CONFIG")
    assert "no TLS certificate" in cli("upscale", "in.tif", "p.tif", "--scheduler", address).stderr
    stranger = ssl.create_default_context(cafile=keys / "ca.pem")
    stranger.check_hostname = False
    with (
        socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 30) as plain,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        stranger.wrap_socket(plain).recv(1)


def test_the_slurm_recipe_retires_workers_before_the_walltime(monkeypatch):
    recipe, made = runpy.run_path(ROOT / "cluster/slurm.py"), {}
    monkeypatch.setitem(recipe["make_cluster"].__globals__, "SLURMCluster", made.update)
    sizes = {"cores": 8, "memory": "6GiB", "minutes": 30, "gpus": "h100:2"}
    recipe["make_cluster"](argparse.Namespace(queue="short", interface=None, **sizes))
    from dask_jobqueue.slurm import SLURMJob

    assert made.pop("scheduler_options")["dashboard_address"].startswith("127.0.0.1:")
    script = SLURMJob("tls://127.0.0.1:1", name="w", **made).job_script()
    for part in ("#SBATCH -t 30\n", "#SBATCH -p short\n", "--cpus-per-task=8", "--nthreads 8"):
        assert part in script
    assert "#SBATCH --gres=gpu:h100:2\n" in script
    assert sum(map(int, re.findall(r"--lifetime(?:-stagger)?=(\d+)s", script))) in range(900, 1750)


def closed(schema):
    """Kubernetes drops unknown fields in silence, so a misspelt one must fail here."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


def test_the_kubernetes_manifests_match_their_schemas():
    import kubernetes_validate

    dask_job, policy = yaml.safe_load_all((ROOT / "cluster/kubernetes/job.yaml").read_text())
    kubernetes_validate.validate(policy, "1.32", strict=True)
    if not OPERATOR.is_dir():
        pytest.skip("the Dask operator's schemas are absent; .ci/run fetches them")
    definition = yaml.safe_load(next(OPERATOR.rglob("crds/daskjob.yaml")).read_text())["spec"]
    [version] = definition["versions"]
    assert dask_job["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(dask_job["spec"], schema, jsonschema.Draft4Validator)
    (patch,) = yaml.safe_load((ROOT / "cluster/kubernetes/kustomization.yaml").read_text())[
        "patches"
    ]
    with_gpus = jsonpatch.apply_patch(dask_job, yaml.safe_load(patch["patch"]))["spec"]
    jsonschema.validate(with_gpus, schema, jsonschema.Draft4Validator)
    assert with_gpus["job"]["spec"]["containers"][0]["args"][-1] == "--device=cuda"
    dask_job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"][0]["imagen"] = "misspelt"
    with pytest.raises(jsonschema.ValidationError, match="imagen"):
        jsonschema.validate(dask_job["spec"], schema, jsonschema.Draft4Validator)


@pytest.mark.parametrize(("name", "hidden"), [("o.tif", "in.tif"), ("o.zarr", ".dasksr-partial")])
def test_workers_that_cannot_reach_a_file_are_found_first(name, hidden, source, client):  # noqa: F811
    def hide(part):
        import pathlib

        def hiding(real):
            return lambda path, *a, **k: real(path / "gone" if part in str(path) else path, *a, **k)

        pathlib.kept = {name: getattr(pathlib.Path, name) for name in ("open", "is_file")}
        for name, real in pathlib.kept.items():
            setattr(pathlib.Path, name, hiding(real))

    def show():
        import pathlib

        for name, real in pathlib.kept.items():
            setattr(pathlib.Path, name, real)

    [blind, _] = client.nthreads()
    client.run(hide, hidden, workers=[blind])
    try:
        with pytest.raises(DasksrError, match=f"{name if 'zarr' in name else hidden}: .*{blind}"):
            dasksr.upscale_file(source, source.with_name(name), client=client, **ON_CLUSTER)
    finally:
        client.run(show, workers=[blind])
    assert list(source.parent.iterdir()) == [source]


def test_a_worker_with_too_little_memory_is_refused(source, client):  # noqa: F811
    def limit(size, dask_scheduler):
        worker = next(iter(dask_scheduler.workers.values()))
        before, worker.memory_limit = worker.memory_limit, size
        return before

    before = client.run_on_scheduler(limit, 100_000_000)
    try:
        with pytest.raises(DasksrError, match=r"worker of 1 thread, which can use 80\.0 MB"):
            dasksr.upscale_file(source, source.with_name("o.tif"), client=client)
    finally:
        client.run_on_scheduler(limit, before)


@pytest.mark.parametrize("name", ["o.zarr", "o.cog.tif"])
def test_a_job_for_an_object_store_resumes(name, s3, source, tiles, expected):  # noqa: F811
    import fsspec

    for overwrite in (False, True):  # A new store is built in place, and a replacement beside it.
        facts = interrupt(tiles, source, url := f"{s3}/{name}", overwrite=overwrite)
        assert facts["tiles_done"] == 3 and (dasksr.verify(url)[url] is None) == overwrite
        dasksr.upscale_file(source, url, overwrite=overwrite, **QUICK)
        assert tiles.count == facts["tiles"] - 3 and dasksr.verify(url) == {url: None}
    if name == "o.zarr":
        assert np.array_equal(zarr.open_array(url, mode="r"), expected)
    else:
        with fsspec.open(url) as file:
            assert np.array_equal(tifffile.imread(file), expected)
    assert len(fsspec.filesystem("s3").ls(s3, refresh=True)) == 1
    assert not list(Path(os.environ["XDG_CACHE_HOME"], "dasksr").iterdir())


def test_two_machines_cannot_mix_their_tiles_in_one_store(s3, source, tiles, tmp_path, monkeypatch):  # noqa: F811
    url, other, real = f"{s3}/o.zarr", QUICK | {"ibp_iterations": 0}, job.TileRun.run

    def meanwhile(*arguments):
        monkeypatch.setattr(job.TileRun, "run", real)
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("XDG_CACHE_HOME", str(tmp_path))
            with pytest.raises(DasksrError, match="begun on another machine"):
                dasksr.upscale_file(source, url, **other)
            interrupt(tiles, source, url, overwrite=True, **other)
        return real(*arguments)

    monkeypatch.setattr(job.TileRun, "run", meanwhile)
    with pytest.raises(DasksrError, match="taken it over"):
        dasksr.upscale_file(source, url, **QUICK)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    dasksr.upscale_file(source, url, **other)
    assert np.array_equal(zarr.open_array(url, mode="r"), dasksr.upscale(IMAGE, **other))
