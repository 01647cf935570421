"""Every use of Dask that its public interfaces do not cover. Each has a test of its own.

A function with a ``dask_scheduler`` parameter runs there, through ``Client.run_on_scheduler``.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

import distributed
from dask.utils import key_split
from distributed.worker import get_data_from_worker

_RESULT = "dasksr-result"

POST_TIMEOUT = 2


def share(client: str, key: str, function: bytes | None, dask_scheduler: Any = None) -> None:
    """Keep or drop a job's function on the scheduler, and drop those of clients that died.

    Each worker fetches it when it first needs it. A broadcast would wait for unreachable workers.
    """
    dask_scheduler.stream_handlers[_RESULT] = lambda worker, to, **message: (
        dask_scheduler.client_send(to, {"op": _RESULT, "worker": worker, **message})
    )
    shared = dask_scheduler.task_metadata.setdefault("dasksr", {})
    shared[key] = {"client": client, "function": function}
    for name, entry in list(shared.items()):
        if entry["function"] is None or entry["client"] not in dask_scheduler.clients:
            del shared[name]


def fetch_shared(key: str) -> bytes:
    """Fetch it from within a task. `distributed.get_client` would leave a client open there."""
    worker, keys = distributed.get_worker(), ["dasksr", key, "function"]
    return distributed.sync(worker.loop, worker.scheduler.get_metadata, keys=keys)


def announce(client: str, **message: Any) -> None:
    """In a task, after :func:`share`. The client has this before it hears that the task ended."""
    worker = distributed.get_worker()
    worker.loop.add_callback(worker.batched_send, {"op": _RESULT, "to": client, **message})


def listen(client: Any, receive: Callable[..., None]) -> None:
    """``receive`` gets what a task announces, and the address of its ``worker``."""
    client._stream_handlers[_RESULT] = receive


async def has_result(future: Any) -> bool:
    """Once its task has ended, which takes no request."""
    await future._state.wait()
    return future.status == "finished"


async def greet(client: Any, worker: str) -> None:
    await client.rpc(worker).identity()


async def fetch_from(client: Any, worker: str, key: Any) -> Any:
    """None if it is busy or lacks the result. `Client.gather` has one request out at a time."""
    answer: Any = await get_data_from_worker(client.rpc, [key], worker)
    return answer.get("data", {}).get(key)


def forget_submissions(client: Any) -> None:
    """Dask keeps a note of every submission for good, and a cache of keys: 700 bytes a task."""
    key_split.cache_clear()
    client.run_on_scheduler(_forget_submissions)


def _forget_submissions(dask_scheduler: Any) -> None:
    for span in dask_scheduler.extensions["spans"].spans.values():
        if notes := (span.metadata or {}).get("collections"):
            notes[:] = [note for note in notes if note != {"type": "Future"}]
    key_split.cache_clear()


def worker_facts(client: Any) -> list[dict[str, Any]]:
    """In older Dask, a timer can swap the answer of `Client.scheduler_info` for a shorter one."""
    return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())


def on_client_loop(client: Any, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)


def serve_page(scheduler: Any, routes: list[Any], receive: Callable[..., Any]) -> None:
    """Add a page to a running scheduler, once. ``receive`` gets what :func:`post` sends."""
    if "dasksr_post" in scheduler.handlers:
        return
    scheduler.http_application.add_handlers(".*", routes)
    scheduler.handlers["dasksr_post"] = receive


def has_client(scheduler: Any, client: str) -> bool:
    return client in scheduler.clients


def has_workers(scheduler: Any) -> bool:
    return bool(scheduler.workers)


def list_page(dask_scheduler: Any) -> None:
    """Add the page to the menu of Dask's own pages, if it has any. They all share one list."""
    for bokeh in dask_scheduler.http_application.applications[:1]:
        page = next(iter(bokeh.applications.values())).application.handlers[0]
        if "dasksr" not in (pages := page._func.args[1]["pages"]):
            pages.append("dasksr")


def post(client: Any, /, **message: Any) -> None:
    """`Client.run_on_scheduler` has no time limit, and would log each message."""
    client.sync(client.scheduler.dasksr_post, **message, callback_timeout=POST_TIMEOUT)
