"""Sources on a web server that fails, refuses, lists folders or wants a signature."""

import base64
import logging
import re
import threading
import traceback
import zipfile
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import dasksr
from dasksr import DasksrError, upscale, upscale_file
from dasksr.core import web as web_module
from dasksr.core.location import as_location

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SIGNATURE = "sig=hunter2%2F+a::b@c/d&e=1"


class Handler(SimpleHTTPRequestHandler):
    """Python's own server, which lists folders, with ranges and faults added."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        with suppress(ConnectionError):
            self.answer(self.server, Path(self.translate_path(self.path)))

    def answer(self, server, path):
        span = re.match(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        server.logins.add(self.headers["Authorization"])
        fault = server.fault(path, int(span[1] or 0) if span else 0)
        if urlsplit(self.path).query != server.query:
            return self.send_error(403)
        if isinstance(fault, int):
            return self.send_error(fault)
        if not path.is_file() or not (server.has_ranges or fault):
            return super().do_GET()
        body = whole = path.read_bytes()
        self.send_response(206 if span else 200)
        if span:
            first = int(span[1]) if span[1] else len(whole) - int(span[2])
            body = whole[first : int(span[2]) + 1 if span[1] and span[2] else None]
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
        if fault != "cut, of no stated length" or not span:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault else body)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr(web_module, "RETRY", web_module.RETRY.new(backoff_factor=0))
    monkeypatch.setattr("dasksr.engine.execution.flight.PAUSES", (0,))
    (folder := tmp_path / "www").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.host = folder, f"127.0.0.1:{server.server_port}"
        server.fault, server.query, server.has_ranges = lambda path, start: None, SIGNATURE, True
        server.logins = set()
        server.url = lambda name: f"http://ada:hunter2@{server.host}/{name}?{SIGNATURE}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def noise():
    """As a file, it is longer than one request."""
    return np.random.default_rng(0).integers(0, 256, (560, 600), np.uint8)


def save(path, pixels):
    if path.name.endswith(".ome.zarr"):
        group = zarr.create_group(path, zarr_format=2 if "v2" in path.name else 3)
        group.create_array("0", data=pixels, chunks=(300, 300))
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}
        axes = [{"name": name, "type": "space"} for name in "yx"]
        image = {"multiscales": [{"axes": axes, "datasets": [level], "version": "0.4"}]}
        group.attrs.update(image if "v2" in path.name else {"ome": image | {"version": "0.5"}})
    elif path.suffix == ".zarr":
        options = {"v2": {"zarr_format": 2}, "sharded": {"shards": (300, 600)}}.get(path.stem, {})
        zarr.create_array(path, data=pixels, chunks=(300, 300), **options)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, pixels, tile=(128, 128))
    else:
        Image.fromarray(pixels).save(path)


def read_through(url, tmp_path):
    """Nearest neighbour gives the source's own pixels back."""
    upscale_file(url, tmp_path / "out.tif", labels=True, overwrite=True)
    return tifffile.imread(tmp_path / "out.tif")[..., ::2, ::2]


def is_pixels(path, start):
    return start > 200_000 or (path.name in ("0", "1", "1.1") and path.is_file())


STORES = ["v2.zarr", "v3.zarr", "sharded.zarr", "v2.ome.zarr", "v3.ome.zarr"]
SOURCES = ["my scan.tif", "in.png", "in.jp2", *STORES]


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", SOURCES)
def test_a_signed_source_on_a_server_with_listings(name, has_ranges, web, noise, tmp_path):
    noise = np.where(np.arange(560)[:, None] < 300, noise, 0)  # Zarr stores no empty chunk.
    save(web.folder / name, noise)
    web.has_ranges = has_ranges
    assert np.array_equal(read_through(web.url(name), tmp_path), noise)
    assert web.logins == {"Basic " + base64.b64encode(b"ada:hunter2").decode()}


@pytest.mark.parametrize("name", STORES)
def test_a_store_whose_folder_and_other_headers_are_forbidden(name, web, noise, tmp_path):
    save(web.folder / name, noise)
    needless = (".z",) if "v2" not in name else ("zarr.json", ".zmetadata")
    web.fault = lambda path, _: 403 if path.is_dir() or path.name.startswith(needless) else None
    assert np.array_equal(read_through(web.url(f"{name}/"), tmp_path), noise)


@pytest.mark.parametrize("fault", [503, 429, "cut", "cut, of no stated length"])
@pytest.mark.parametrize("name", ["in.tif", "in.jp2", "v2.zarr", "sharded.zarr"])
def test_passing_faults_are_tried_again(name, fault, web, noise, tmp_path):
    save(web.folder / name, noise)
    asked = []

    def twice_at_each_place(*place):
        asked.append(place)
        return fault if asked.count(place) <= 2 else None

    web.fault = twice_at_each_place
    assert np.array_equal(read_through(web.url(name), tmp_path), noise)


@pytest.mark.parametrize(("fault", "words"), [(403, "403"), (500, "500"), ("cut", "cut off")])
@pytest.mark.parametrize("name", ["in.tif", "in.png", "in.jp2", "v2.zarr", "sharded.zarr"])
def test_a_lasting_fault_among_the_pixels_is_named(name, fault, words, web, noise, tmp_path, capfd):
    save(web.folder / name, noise)
    web.fault = lambda path, start: fault if is_pixels(path, start) else None
    with pytest.raises(DasksrError, match=rf"{name}.*: the server .*{words}"):
        read_through(web.url(name), tmp_path)
    assert not (tmp_path / "out.tif").exists() and "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("status", [401, 403, 502])
@pytest.mark.parametrize("hidden", ["", ".zattrs"])
def test_a_fault_in_a_header_is_no_missing_file(hidden, status, web, noise, tmp_path):
    save(web.folder / "v2.zarr", noise)
    web.fault = lambda path, _: status if path.name.endswith(hidden) else None
    with pytest.raises(DasksrError, match=f"the server .*HTTP {status}"):
        read_through(web.url("v2.zarr"), tmp_path)


def test_a_fault_between_pages_does_not_shorten_a_stack(web, noise, tmp_path):
    for page in (noise, noise, noise):
        tifffile.imwrite(web.folder / "in.tif", page, append=True, metadata=None)
    web.fault = lambda _, start: 403 if start > 600_000 else None
    with pytest.raises(DasksrError, match="HTTP 403"):
        read_through(web.url("in.tif"), tmp_path)


def test_a_large_file_needs_ranges(web, noise, tmp_path, monkeypatch):
    save(web.folder / "in.tif", noise)
    web.has_ranges = False
    monkeypatch.setattr(web_module, "MOST_WITHOUT_RANGES", 1000)
    with pytest.raises(DasksrError, match="does not answer range requests"):
        read_through(web.url("in.tif"), tmp_path)


@pytest.mark.parametrize("name", ["in.tif", "v3.zarr"])
def test_a_member_of_a_signed_archive(name, web, noise, tmp_path):
    save(tmp_path / name, noise)
    with zipfile.ZipFile(web.folder / "a.zip", "w") as archive:
        for path in [tmp_path / name, *(tmp_path / name).glob("**/*")]:
            archive.write(path, path.relative_to(tmp_path))
    assert np.array_equal(read_through(f"zip://{name}::{web.url('a.zip')}", tmp_path), noise)


def test_a_store_is_verified_through_its_listing(web, photo, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", photo)
    upscale_file(tmp_path / "in.tif", web.folder / "my out.zarr")
    assert not any(dasksr.verify(web.url("my out.zarr")).values())
    web.fault = lambda path, _: 404 if path.is_dir() else None
    assert "does not list" in str(dasksr.verify(web.url("my out.zarr")))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a:b@c d@host:80/my x.tif?sig=1 2\n3", "https://host:80/my x.tif"),
        ("HTTP://token@[::1]:80/x.tif#key", "http://[::1]:80/x.tif"),
        ("http://host:80/me@2x.png", "http://host:80/me@2x.png"),
        ("https://a:b::c://d@host/x.tif", None),
        ("https://a:b/c@host/x.tif", None),
        ("https://a:12/c@host/x.tif", None),
        ("https://a:b@c?d@host/x.tif", None),
        ("sftp://a:b#c@host/x.tif", None),
        ("s3://key:a/b@bucket/x.tif", None),
        ("az://box/x.tif?sig=1", None),
        ("zip://x.tif::s3://key:b@bucket/a.zip", None),
        ("s3://bucket/what?.zarr", "s3://bucket/what?.zarr"),
        (
            "zip://x.tif::simplecache::ftp://a:[b]@h/a.zip",
            "zip://x.tif::simplecache::ftp://h/a.zip",
        ),
    ],
)
def test_a_url_prints_without_secrets_or_is_refused(url, shown):
    if shown:
        assert str(as_location(url)) == shown
    else:
        with pytest.raises(DasksrError, match=r"^\w+://\.\.\.: "):
            as_location(url)


def test_any_password_arrives_whole_and_is_never_shown(web):
    rng = np.random.default_rng(0)
    (web.folder / "a").write_bytes(b"content")
    for _ in range(30):
        password = "".join(rng.choice(list("é :@[]'\"%&=+/?#\\"), 6))
        typed = re.sub("[%/?#]", lambda found: quote(found[0], ""), password)
        url = as_location(f"http://ada:{typed}@{web.host}/a?{SIGNATURE}")
        web.logins.clear()
        assert url.is_file() and str(url) == f"http://{web.host}/a"
        assert web.logins == {"Basic " + base64.b64encode(f"ada:{password}".encode()).decode()}


def test_an_ftp_login_reaches_its_file_system(monkeypatch):
    monkeypatch.setattr("fsspec.implementations.ftp.FTP", client := Mock())
    assert as_location("ftp://ada:[a]::%2F@127.0.0.1:2121/a.tif").locate()[1] == "/a.tif"
    assert client().connect.call_args.args == ("127.0.0.1", 2121)
    assert client().login.call_args.args[:2] == ("ada", "[a]::/")


def test_no_secret_reaches_a_traceback_or_a_log(web, noise, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "urllib3"), caplog.set_level(logging.DEBUG, "fsspec")
    save(good := web.folder / "in.png", noise[:20])
    (web.folder / "bad.png").write_bytes(good.read_bytes()[:60])
    faults = {"cut.png": "cut", "busy.png": 503, "closed.png": 401}
    (web.folder / "cut.png").write_bytes(good.read_bytes())
    web.fault = lambda path, _: faults.get(path.name)
    out, url = tmp_path / "out.tif", web.url("in.png") + "x" * 300
    calls = [
        *(partial(upscale_file, web.url(name), out) for name in ["no ne.png", "bad.png", *faults]),
        partial(upscale_file, f"zip://a.tif::{web.url('in.png')}", out),
        partial(upscale_file, good, web.url("out.tif")),
        partial(upscale_file, Path(url), out),
        partial(upscale_file, good, out, model=url),
        partial(dasksr.upscale_files, [url, url], tmp_path),
        partial(dasksr.compare, good, out=url),
        partial(dasksr.train, url),
        partial(dasksr.train, good, psf=url),
        partial(dasksr.evaluate, good, report=url),
        partial(dasksr.plot_model, "sparse", url),
        partial(dasksr.load_model().save, url),
    ]
    for call in calls:
        with pytest.raises(DasksrError) as caught:
            call()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value)), call
    assert "hunter2" not in caplog.text


@pytest.mark.slow
def test_no_secret_reaches_the_terminal_or_a_file(cli, web, photo, tmp_path):
    web.query = f"{SIGNATURE}&policy={'x' * 300}"  # Too long for a file's name.
    url, faults = f"http://ada:hunter2@{web.host}/my scan.tif?{web.query}", [503, "cut"]
    tifffile.imwrite(web.folder / "my scan.tif", photo)
    web.fault = lambda *_: faults.pop() if faults else None
    runs = [cli("upscale", url, "out.zarr"), cli("compare", url), cli("info", url)]
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr")[...], upscale(photo))
    web.query = "expired"
    runs += [cli("info", url), cli("evaluate", url), cli("train", url, "--out", "m.zarr")]
    assert [run.returncode for run in runs[3:]] == [1, 1, 1] and "HTTP 403" in runs[3].stderr
    stored = [bytes(path) + path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert b"hunter2" not in b"".join(stored) and (tmp_path / "my scan-compare.html").exists()
    assert not [run for run in runs if re.search("hunter2|Traceback", run.stdout + run.stderr)]


@pytest.mark.slow
def test_a_cluster_keeps_secrets_and_resumes_with_a_new_signature(web, noise, client, tmp_path):
    save(web.folder / "v2.zarr", noise)
    web.fault = lambda path, _: 403 if path.name == "1.1" else None
    job = partial(upscale_file, dst=tmp_path / "out.tif", labels=True, client=client, tile=128)
    with pytest.raises(DasksrError, match="HTTP 403"):
        job(web.url("v2.zarr"))
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    logs = str((client.get_worker_logs(), client.get_scheduler_logs()))
    assert b"hunter2" not in stored and "hunter2" not in logs and "HTTP 403" in logs
    web.fault, web.query = lambda *_: None, "sig=new"
    job(f"http://{web.host}/v2.zarr?sig=new")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif")[::2, ::2], noise)
