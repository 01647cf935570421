"""The dasksr page of the Dask dashboard, in a real browser."""

import os
import re
import signal
import subprocess

import numpy as np
import psutil
import pytest
from conftest import command
from distributed import Client, LocalCluster
from PIL import Image
from playwright.sync_api import expect

import dasksr
from dasksr.engine.execution import dashboard
from dasksr.engine.execution.progress import FAILURES_LISTED, Progress, TileMap

PATIENCE = {"timeout": 90_000}


def test_a_map_of_a_million_tiles_stays_small():
    tiles_map = TileMap("image", 1, 1000, 1000)
    for number in range(16_000):
        tiles_map.mark(number, 0.5, 10, failed=number == 20)
    shown = tiles_map.snapshot()
    assert (shown["rows"], shown["columns"], shown["done"]) == (63, 63, 15_999)
    assert shown["cells"][:2] == [[0, 0, 1, 0, 0.5], [0, 1, 0.996, 1, 0.5]]


def test_a_job_goes_on_without_its_page(client, photo, monkeypatch, caplog):
    monkeypatch.setattr(dashboard, "_add_page", lambda: 1 / 0)
    large = dasksr.upscale(photo[:20], client=client)
    assert np.array_equal(large, dasksr.upscale(photo[:20]))
    assert "without its dashboard page" in caplog.text


@pytest.mark.slow
def test_the_page_follows_a_real_job(browser, client, start, photo, tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(np.tile(photo[..., 0], (50, 45))).save(folder / "<b>[red]x.png")
    (folder / "<img src=x onerror=alert(1)>.png").write_text("not an image")
    options = ["--model=neighbor", "--tile=128", "--scheduler", client.scheduler.address]
    page = browser.new_page()
    run = start(command("upscale", "in", "out", *options), stderr=subprocess.PIPE, text=True)
    link = run.stderr.readline().removeprefix("Dashboard: ").strip()
    assert 'href="dasksr"' in page.request.get(link.replace("dasksr", "status")).text()
    page.goto(link)
    latest = page.locator("section").first
    expect(count := latest.locator(".tiles")).to_have_text(re.compile("^[1-9]"), **PATIENCE)
    expect(count).not_to_have_text(count.inner_text(), **PATIENCE)
    expect(latest.locator(".left")).to_have_text(re.compile(r"\d:\d\d:\d\d"))
    expect(latest.locator(".name")).to_have_text("<b>[red]x.png")
    expect(latest.locator("li")).to_contain_text("<img src=x onerror=alert(1)>.png: is not")
    expect(latest.locator(".failed")).to_have_text("1")
    assert float(latest.locator(".speed").inner_text()) > 0
    assert page.locator("main img, .name *").count() == 0
    corner = "[...document.querySelector('canvas').getContext('2d').getImageData(1,1,1,1).data]"
    red, _, blue, _ = page.evaluate(corner)
    assert blue > red + 50  # Done, and not the grey of waiting.
    shown = next(line for line in run.stderr if line.startswith("Upscaling"))
    run.kill()  # It cannot say so itself.
    expect(latest.locator(".state")).to_have_text("stopped", **PATIENCE)
    assert shown.startswith("Upscaling <b>[red]x.png: ")


@pytest.mark.slow
@pytest.mark.parametrize("end", ["finished", "failed", "stopped"])
def test_every_open_page_shows_the_end_of_a_local_job(end, browser, start, photo, tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(photo[:20]).save(folder / "old.png")
    dasksr.upscale_files(folder, tmp_path / "out")
    Image.fromarray(np.tile(photo[..., 0], (4, 4))).save(folder / "new.png")
    if end == "failed":
        (folder / "bad.png").write_text("not an image")
    pages = [browser.new_page() for _ in range(3)]
    arguments = command("upscale", "in", "out", "--dashboard", "--workers=1")
    run = start(arguments, stderr=subprocess.PIPE, text=True, process_group=0)
    link = run.stderr.readline().removeprefix("Dashboard: ").strip()
    # The job waits for the pages, however quick or slow this machine is.
    workers = psutil.Process(run.pid).children()
    for worker in workers:
        worker.suspend()
    try:
        for page in pages:
            page.goto(link)
            expect(page.locator(".state")).to_have_text("running", **PATIENCE)
            page.wait_for_timeout(333)
        if end == "stopped":
            os.killpg(run.pid, signal.SIGTERM)
    finally:
        for worker in workers:
            worker.resume()
    assert not re.search("Traceback|Warning", run.communicate(timeout=90)[1])
    status, done, failed = {
        "finished": (0, "2 of 2", "0"),
        "failed": (1, "2 of 3", "1"),
        "stopped": (143, "1 of 2", "0"),
    }[end]
    assert run.returncode == status
    for page in pages:
        expect(page.locator("#notice")).to_contain_text("The job has ended")
        expect(page.locator(".state, .files, .unchanged, .failed")).to_have_text(
            [end, done, "1", failed]
        )


@pytest.mark.slow
def test_no_workers_and_many_failures(browser):
    progress, page = Progress(), browser.new_page()
    progress.expect(files=2000)
    for number in range(FAILURES_LISTED + 1200):
        progress.end_file("failed", f"{number}.png: is damaged")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
        dashboard.showing(client, progress),
    ):
        page.goto(client.dashboard_link.replace("status", "dasksr"))
        expect(page.locator(".state")).to_have_text("waiting for workers")
        expect(page.locator("li")).to_have_count(FAILURES_LISTED)
        expect(page.locator(".more")).to_contain_text("And 1,200 more")
        page.locator("li").first.select_text()
        progress.end_file("done")
        expect(page.locator(".files")).to_have_text("1 of 2,000")
        assert page.evaluate("String(getSelection())") == "0.png: is damaged"
        client.close()
        expect(page.locator(".state")).to_have_text("stopped")


@pytest.mark.slow
def test_a_slow_job_and_a_lost_scheduler(browser, start, tmp_path, photo):
    Image.fromarray(np.tile(photo[..., 0], (50, 45))).save(tmp_path / "in.png")
    options = ["--model=neighbor", "--tile=64", "--dashboard", "--workers=1"]
    page = browser.new_page()
    run = start(command("upscale", "in.png", "o.tif", *options), stderr=subprocess.PIPE, text=True)
    page.goto(run.stderr.readline().removeprefix("Dashboard: ").strip())
    expect(page.locator(".speed")).to_have_text(re.compile(r"[1-9]\.?\d\.?\d$"), **PATIENCE)
    run.kill()
    expect(page.locator(".state, .left")).to_have_text(["scheduler lost", "–"])  # noqa: RUF001
