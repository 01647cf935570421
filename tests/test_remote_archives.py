"""Archives whose sources or outputs are at URLs, against moto's S3 server on loopback."""

import json
import os
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import fsspec
import imagecodecs
import numpy as np
import pytest
import s3fs
import tifffile
import zarr
from conftest import read_pixels
from fsspec.implementations.memory import MemoryFileSystem

import dasksr
from dasksr import DasksrError
from dasksr.core.location import as_location
from dasksr.engine.archives import archive, manifest
from dasksr.formats.zarr.writer import ChunkEncoder

MANIFEST = "dasksr-manifest.jsonl"
IMAGES = ["a.png", "a[1].png", "deep/er/古 b.tif", "img.php?id=3.png", "s.zarr"]


def pixels(seed, shape=(12, 14, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, "u1")


def png(seed, shape=(12, 14, 3)):
    return bytes(imagecodecs.png_encode(pixels(seed, shape)))


def expected(seed, shape=(12, 14, 3)):
    return dasksr.upscale(pixels(seed, shape), model="fast")


@pytest.fixture
def system(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def tree(system, s3):
    """The same files in the folder "in" and in the bucket."""
    for seed, name in enumerate(IMAGES):
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".zarr"):
            zarr.create_array(path, data=pixels(seed))
        else:
            imagecodecs.imwrite(path, pixels(seed))
    Path("in/notes.txt").write_text("not an image")
    for path in filter(Path.is_file, Path("in").rglob("*")):
        system.pipe_file(f"{s3}/{path}", path.read_bytes())


@pytest.fixture
def requests(monkeypatch):
    """The operations that this process asks of S3."""
    real, calls = s3fs.S3FileSystem._call_s3, []

    async def counted(self, method, *arguments, **options):
        calls.append((method, options.get("Key", "")))
        return await real(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return calls


def run(sources, folder, **options):
    reports = dasksr.upscale_files(sources, folder, model="fast", **options)
    return {r.source: r.error or r.status for r in reports if r.status != "skipped"}


def stored(url):
    system, top = fsspec.url_to_fs(url, use_listings_cache=False)
    return {key.removeprefix(f"{top}/"): system.cat_file(key) for key in system.find(top)}


def fetched(folder):
    if "://" not in folder:
        return Path(folder)
    copy = Path(uuid.uuid4().hex)
    for name, data in stored(folder).items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(data)
    return copy


def faults(folder):
    return {name: fault for name, fault in dasksr.verify(folder).items() if fault}


@pytest.mark.parametrize(
    ("source", "folder"), [("in", "{}/out/"), ("{}/in/", "out"), ("{}/in", "{}/in/large")]
)
def test_either_side_may_be_a_url(source, folder, tree, s3, requests):
    source, folder = source.format(s3), folder.format(s3)
    assert run(source, folder) == dict.fromkeys(IMAGES, "done")
    copy = fetched(folder)
    for seed, name in enumerate(IMAGES):
        assert np.array_equal(read_pixels(copy / name), expected(seed))
    lines = list(map(json.loads, (copy / MANIFEST).read_text().splitlines()))
    assert [line["source"] for line in lines] == sorted([*IMAGES, "notes.txt"])
    assert lines[0]["source_bytes"] == Path("in/a.png").stat().st_size
    assert lines[0]["output_bytes"] == (copy / "a.png").stat().st_size
    assert list(dasksr.verify(folder).values()) == [None] * len(IMAGES)
    requests.clear()
    assert run(source, folder) == dict.fromkeys(IMAGES, "unchanged")
    assert not [key for _, key in requests if any(name in key for name in IMAGES)]
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).glob("dasksr/*"))


def test_a_rerun_does_only_what_is_missing_or_changed(tree, s3, system):
    source, folder = f"{s3}/in", f"{s3}/out"
    run(source, folder)
    system.pipe_file(f"{source}/a.png", png(77))
    zarr.open_array("in/s.zarr")[...] = pixels(78)
    system.put_file("in/s.zarr/c/0/0/0", f"{source}/s.zarr/c/0/0/0")
    system.rm_file(f"{folder}/a[1].png")
    before, estimate = stored(s3), dasksr.estimate(source, folder, model="fast")
    assert (estimate.files, estimate.megapixels) == (3, 3 * 24 * 28 / 1e6) and stored(s3) == before
    again = {"a.png": "done", "a[1].png": "done", "s.zarr": "done"}
    assert run(source, folder) == dict.fromkeys(IMAGES, "unchanged") | again
    copy = fetched(folder)
    assert np.array_equal(read_pixels(copy / "a.png"), expected(77))
    assert np.array_equal(read_pixels(copy / "s.zarr"), expected(78))
    system.rm_file(f"{folder}/{MANIFEST}")  # The outputs say what they were made from.
    assert run(source, folder) == dict.fromkeys(IMAGES, "unchanged")


def test_a_rerun_asks_nothing_about_pyramids(tree, s3, requests):
    run(f"{s3}/in/a.png", f"{s3}/once/", format="ome.zarr")
    assert run(f"{s3}/once", f"{s3}/twice") == {"a.ome.zarr": "done"}
    requests.clear()
    assert run(f"{s3}/once", f"{s3}/twice") == {"a.ome.zarr": "unchanged"}
    assert not [key for _, key in requests if "a.ome.zarr" in key]


@pytest.mark.parametrize(
    ("foreign", "source"),
    [("a.png", "a.png"), ("a.pgw", "a.png"), ("s.zarr/.notes", "s.zarr"), ("s.zarr/x", "s.zarr")],
)
def test_nothing_foreign_is_replaced_or_deleted(foreign, source, tree, s3, system):
    run(f"in/{source}", folder := f"{s3}/out")
    system.pipe_file(f"{folder}/{foreign}", b"mine")
    before = stored(folder)
    assert "--overwrite" in run(f"in/{source}", folder, scale=3)[source]
    assert stored(folder) | {MANIFEST: 0} == before | {MANIFEST: 0}
    assert run(f"in/{source}", folder, scale=3, overwrite=True) == {source: "done"}
    assert b"mine" not in stored(folder).values() and not faults(folder)


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        (["in/a*.png"], ["a.png", "a[1].png"]),
        (["in/**/*.tif"], ["deep/er/古 b.tif"]),
        (["i?/*.zarr"], ["in/s.zarr"]),
        (["in/a[1].png"], ["a[1].png"]),
        (["in/a.png", "in/deep/er"], ["a.png", "deep/er/古 b.tif"]),
    ],
)
def test_patterns_and_lists_mean_what_they_do_on_a_disk(sources, names, tree, s3, system):
    system.pipe_file(f"{s3}/in/.hidden/c.tif", b"")
    assert run(sources, "one") == dict.fromkeys(names, "done")
    assert run([f"{s3}/{source}" for source in sources], "two") == dict.fromkeys(names, "done")
    for name in names:
        assert np.array_equal(read_pixels(Path("one", name)), read_pixels(Path("two", name)))


def test_odd_keys_stop_nothing_and_lead_nowhere(system, s3):
    for key in ("a.png", "../up.png", "/abs.png", "b/../../up.png", "c::d.png", "empty/"):
        system.call_s3("put_object", Bucket=s3[5:], Key=f"in/{key}", Body=png(0))
    done = run([f"{s3}/in"], "deep/out")
    assert done.pop("a.png") == "done" and "::" in done.pop("c::d.png") and not done
    assert {str(path) for path in Path().rglob("*.png")} == {"deep/out/a.png"}


@pytest.mark.parametrize(
    ("sources", "folder", "cause"),
    [
        (["{}/in"], "{}/in/", "a folder other than that of the sources"),
        (["{}/in"], "{}/in/a.png", "is not a folder"),
        (["{}/in/*.bmp"], "out", "no file matches"),
        (["{}/in/notes.txt"], "out", "no images were found"),
        (["{}/in/a.png", "in/s.zarr"], "out", "share no folder"),
        (["{}/in//a.png"], "out", "a run of its own"),
        (["in"], "s3://no-such-bucket/out", "cannot be written.*bucket"),
        (["http://ada:hunter2@127.0.0.1:1/in/?sig=hunter2"], "out", "lists its folders"),
    ],
)
def test_bad_places_are_refused_before_any_work(sources, folder, cause, tree, s3, system):
    before = stored(s3)
    with pytest.raises(DasksrError, match=cause) as raised:
        run([source.format(s3) for source in sources], folder.format(s3))
    assert stored(s3) == before and not Path("out").exists()
    assert "hunter2" not in str(raised.value) and not system.exists("no-such-bucket")


def test_a_mistyped_name_fails_alone(tree, s3):
    done = run([f"{s3}/in/a.png", f"{s3}/in/b.png"], "out")
    assert done["a.png"] == "done" and "b.png: cannot be read (No such file" in done["b.png"]


def test_verify_finds_what_is_damaged_gone_or_not_listed(tree, s3, system):
    run("in", folder := f"{s3}/out")
    system.pipe_file(f"{folder}/a.png", system.cat_file(f"{folder}/a.png")[:-9])
    system.rm_file(f"{folder}/a[1].png"), system.rm_file(f"{folder}/s.zarr/c/0/0/0")
    damaged = {f"{folder}/{name}" for name in ("a.png", "a[1].png", "s.zarr")}
    assert set(faults(f"{folder}/")) == damaged
    lines = system.cat_file(f"{folder}/{MANIFEST}").splitlines(True)
    system.pipe_file(f"{folder}/{MANIFEST}", b"".join(n for n in lines if b"deep" not in n))
    assert "does not list" in faults(folder)[f"{folder}/{MANIFEST}"]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_large_store_resumes_where_it_was_begun(elsewhere, system, s3, monkeypatch, caplog):
    shape, real, calls = (8, 2048), ChunkEncoder.store, []

    def filling(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    tifffile.imwrite(file := BytesIO(), pixels(0, shape))
    system.pipe_file(f"{s3}/in/a.tif", file.getvalue())
    options = {"format": "zarr", "tile": 128, "workers": 1}
    with monkeypatch.context() as patch, pytest.raises(DasksrError, match="No space left"):
        patch.setattr(archive, "LARGE_PIXELS", 1000)
        patch.setattr(ChunkEncoder, "store", filling)
        run(f"{s3}/in", folder := f"{s3}/out", **options)
    first = system.info(chunk := f"{folder}/a.zarr/c/0/0")
    if elsewhere:
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another").absolute()))
        assert "begun on another machine" in run(f"{s3}/in", folder, **options)["a.tif"]
        assert system.info(chunk) == first
    with caplog.at_level("INFO", "dasksr"):
        assert run(f"{s3}/in", folder, **options, overwrite=elsewhere) == {"a.tif": "done"}
    assert ("Resuming" in caplog.text) != elsewhere
    assert np.array_equal(read_pixels(fetched(folder) / "a.zarr"), expected(0, shape))
    assert not faults(folder)


def test_an_upload_that_was_cut_short_is_done_again(tree, s3, monkeypatch):
    real = s3fs.S3FileSystem._put_file

    async def failing(self, path, key, **options):
        if key.endswith("zarr.json"):
            raise PermissionError("Access Denied")
        return await real(self, path, key, **options)

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_put_file", failing)
        s3fs.S3FileSystem.clear_instance_cache()
        assert "Access Denied" in run("in/s.zarr", folder := f"{s3}/out")["s.zarr"]
    s3fs.S3FileSystem.clear_instance_cache()
    assert faults(folder) and run("in/s.zarr", folder) == {"s.zarr": "done"}
    assert np.array_equal(read_pixels(fetched(folder) / "s.zarr"), expected(4))


def test_the_manifest_is_sent_while_the_run_goes_on(system, s3, monkeypatch):
    monkeypatch.setattr(manifest, "UPLOAD_SECONDS", -1e9)
    with manifest.writing_manifest(as_location(s3), Path(), {}) as add:
        add(manifest.FileReport("a.txt", "skipped"))
        assert json.loads(stored(s3)[MANIFEST])["source"] == "a.txt"


def test_other_stores_serve_and_no_login_is_recorded(tree, monkeypatch):
    logins = set()

    class WithLogin(MemoryFileSystem):
        """It stands for a server with real folders."""

        protocol = "smb"

        def __init__(self, username=None, password=None, **options):
            super().__init__(**options)
            logins.add((username, password))

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("smb://"))

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "smb", WithLogin)
    with zipfile.ZipFile("in.zip", "w") as packed:
        for name in IMAGES[:3]:
            packed.write(f"in/{name}", f"scans/{name}")
    server = f"smb://ada:hunter2@{(host := uuid.uuid4().hex)}"
    for source, folder in [("zip://scans::file://in.zip", "a"), (f"{server}/a", "b")]:
        assert run(source, f"{server}/{folder}") == dict.fromkeys(IMAGES[:3], "done")
        assert run(source, f"{server}/{folder}") == dict.fromkeys(IMAGES[:3], "unchanged")
    assert np.array_equal(read_pixels(fetched(f"memory://{host}/a") / "a.png"), expected(0))
    assert logins == {("ada", "hunter2")}
    assert "hunter2" not in f"{stored(f'memory://{host}')} {dasksr.verify(server)}"


def test_a_large_store_is_replaced_on_a_server_that_cannot_copy(tree, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "cp_file", fsspec.AbstractFileSystem.cp_file)
    monkeypatch.setattr(archive, "LARGE_PIXELS", 10)
    folder = f"memory://{uuid.uuid4().hex}"
    for scale in (4, 3, 2):
        assert run("in/s.zarr", folder, scale=scale) == {"s.zarr": "done"}
    assert np.array_equal(read_pixels(fetched(folder) / "s.zarr"), expected(4))
    assert {url.name for url in as_location(folder).iterdir()} == {MANIFEST, "s.zarr"}


@pytest.mark.slow
def test_the_command_runs_on_a_cluster(tree, s3, cli):
    from distributed import LocalCluster

    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", **loopback) as cluster:
        where = "--scheduler", cluster.scheduler_address
        result = cli("upscale", f"{s3}/in", f"{s3}/out", "--model", "fast", *where)
    assert result.stdout.startswith("5 done, 0 unchanged, 0 failed and 1 skipped"), result.stderr
    assert f"Manifest: {s3}/out/{MANIFEST}" in result.stdout
    copy = fetched(f"{s3}/out")
    for seed, name in enumerate(IMAGES):
        assert np.array_equal(read_pixels(copy / name), expected(seed))


@pytest.mark.slow
def test_3000_files_go_from_one_prefix_to_another(system, s3, requests):
    shape, names = (6, 7), [f"{seed % 3}/{seed}.png" for seed in range(3000)]
    system.pipe({f"{s3}/in/{name}": png(seed, shape) for seed, name in enumerate(names)})
    assert run(f"{s3}/in", f"{s3}/out") == dict.fromkeys(names, "done")
    with ThreadPoolExecutor(4) as pool:
        for seed, data in enumerate(pool.map(system.cat_file, (f"{s3}/out/{n}" for n in names))):
            assert np.array_equal(imagecodecs.png_decode(data), expected(seed, shape))
    requests.clear()
    assert run(f"{s3}/in", f"{s3}/out") == dict.fromkeys(names, "unchanged")
    assert len(requests) < 50
    assert {key for method, key in requests if method == "put_object"} == {f"out/{MANIFEST}"}
