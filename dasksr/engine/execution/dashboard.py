"""The dasksr page of the Dask dashboard. The client posts snapshots, and the scheduler serves them.

The page is added to a running scheduler, so it needs no preload and no option there.
"""

import asyncio
import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from tornado.ioloop import PeriodicCallback
from tornado.web import RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from dasksr.engine.execution import dask_internals
from dasksr.engine.execution.extras import going_on_without
from dasksr.engine.execution.progress import Progress, interrupted

POST_SECONDS = 1.0
_SILENT_SECONDS = 15
_RUNS_KEPT = 5

log = logging.getLogger(__name__)


class _Board:
    """On the scheduler: the latest snapshot of each recent run, and the pages that are open."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._runs: dict[str, tuple[float, str, dict[str, Any]]] = {}
        self.feeds: set[_Feed] = set()

    async def post(self, run: str, client: str, text: str) -> None:
        self._runs[run] = time.monotonic(), client, (snapshot := json.loads(text))
        if len(self._runs) > _RUNS_KEPT:
            del self._runs[min(self._runs, key=lambda name: self._runs[name][0])]
        # A local scheduler closes with its job, so the end is sent before the client may go on.
        if snapshot["state"] != "running":
            await asyncio.gather(*(feed.send() for feed in self.feeds))

    def facts(self) -> dict[str, Any]:
        runs = [
            snapshot | {"id": run, "state": self._state(posted, client, snapshot["state"])}
            for run, (posted, client, snapshot) in reversed(self._runs.items())
        ]
        return {"runs": runs}

    def _state(self, posted: float, client: str, state: str) -> str:
        if state != "running":
            return state
        if not dask_internals.has_client(self._scheduler, client):  # It was killed.
            return "stopped"
        if time.monotonic() - posted > _SILENT_SECONDS:
            return "not responding"
        return state if dask_internals.has_workers(self._scheduler) else "waiting for workers"


class _Page(RequestHandler):
    def get(self) -> None:
        self.write(Path(__file__).with_suffix(".html").read_bytes())


class _Runs(RequestHandler):
    def initialize(self, board: _Board) -> None:
        self._board = board

    def get(self) -> None:
        self.write(self._board.facts())


class _Feed(WebSocketHandler):
    """The connection of one open page."""

    def initialize(self, board: _Board) -> None:
        self._board, self._timer = board, PeriodicCallback(self.send, 1000 * POST_SECONDS)

    async def open(self, *_: str, **__: str) -> None:
        self._board.feeds.add(self)
        self._timer.start()
        await self.send()

    async def send(self) -> None:
        with suppress(WebSocketClosedError):
            await self.write_message(self._board.facts())

    def on_close(self) -> None:
        self._board.feeds.discard(self)
        self._timer.stop()


def _add_page(dask_scheduler: Any) -> None:
    board = _Board(dask_scheduler)
    # The leading part is the dashboard's prefix, if it has one.
    routes = [
        (r".*/dasksr", _Page),
        (r".*/dasksr\.json", _Runs, {"board": board}),
        (r".*/dasksr/feed", _Feed, {"board": board}),
    ]
    dask_internals.serve_page(dask_scheduler, routes, board.post)


@contextmanager
def showing(client: Any, progress: Progress) -> Iterator[None]:
    """Log the page's address and keep it up to date. Nothing that goes wrong here stops a job."""
    run, ended, last_state = uuid.uuid4().hex, threading.Event(), "stopped"

    def post(state: str) -> None:
        with going_on_without("updates to its dashboard page"):
            text = json.dumps(progress.snapshot() | {"state": state})
            dask_internals.post(client, run=run, client=client.id, text=text)

    def keep_posting() -> None:
        while not ended.wait(POST_SECONDS):
            post("stopped" if interrupted.is_set() else "running")
        post(last_state)

    try:
        client.run_on_scheduler(_add_page)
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
        log.info("Dashboard: %s", urljoin(client.dashboard_link, "dasksr"))
        yield
        last_state = "failed" if progress.has_failed else "finished"
    except Exception as error:  # Ctrl-C and other signals are not of this class.
        last_state, progress.error = "failed", str(error) or repr(error)
        raise
    finally:
        ended.set()
        poster.join(2 * dask_internals.POST_TIMEOUT)  # One post may be under way.
