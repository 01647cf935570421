"""The dasksr page of the Dask dashboard. The client posts snapshots, and the scheduler serves them.

The page is added to a running scheduler, so it needs no preload and no option there.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from tornado.web import RequestHandler

from dasksr.engine.execution import dask_internals
from dasksr.engine.execution.extras import going_on_without
from dasksr.engine.execution.progress import Progress

POST_SECONDS = 1.0
_RUNS_KEPT = 5

log = logging.getLogger(__name__)


class _Page(RequestHandler):
    def get(self) -> None:
        self.write(Path(__file__).with_suffix(".html").read_bytes())


class _Runs(RequestHandler):
    def initialize(self, runs: dict[str, tuple[float, str]]) -> None:
        self._runs = runs

    def get(self) -> None:
        now, runs = time.monotonic(), reversed(self._runs.values())
        self.write({"runs": [json.loads(text) | {"age": now - posted} for posted, text in runs]})


def _add_page(dask_scheduler: Any) -> None:
    runs: dict[str, tuple[float, str]] = {}

    def post(run: str, text: str) -> None:
        runs[run] = time.monotonic(), text
        if len(runs) > _RUNS_KEPT:
            del runs[min(runs, key=lambda name: runs[name][0])]

    # The leading part is the dashboard's prefix, if it has one.
    routes = [(r".*/dasksr", _Page), (r".*/dasksr\.json", _Runs, {"runs": runs})]
    dask_internals.serve_page(dask_scheduler, routes, post)


@contextmanager
def showing(client: Any, progress: Progress) -> Iterator[None]:
    """Log the page's address and keep it up to date. Nothing that goes wrong here stops a job."""
    run, ended, state = uuid.uuid4().hex, threading.Event(), "stopped"

    def post(state: str) -> None:
        with going_on_without("updates to its dashboard page"):
            text = json.dumps(progress.snapshot() | {"state": state})
            dask_internals.post(client, run=run, text=text)

    def keep_posting() -> None:
        while not ended.wait(POST_SECONDS):
            post("running")
        post(state)

    try:
        client.run_on_scheduler(_add_page)
        log.info("Dashboard: %s", urljoin(client.dashboard_link, "dasksr"))
    except Exception as error:
        log.warning("The job goes on without its dashboard page (%s)", error)
        yield
        return
    with going_on_without("its entry in the dashboard's menu"):
        client.run_on_scheduler(dask_internals.list_page)
    post("running")
    poster = threading.Thread(target=keep_posting, name="dasksr-dashboard", daemon=True)
    poster.start()
    try:
        yield
        state = "finished"
    finally:
        ended.set()
        poster.join(1)
