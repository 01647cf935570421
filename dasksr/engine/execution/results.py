"""How a task's result gets from a cluster's worker to the process that asked for it.

A small one comes with the news that the task has ended. A large one is fetched from its worker,
beside those of other workers, or through the scheduler where the worker is out of reach.
"""

import asyncio
import pickle
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from dasksr.engine.execution import dask_internals

_SMALL_BYTES = 256 * 1024
#: For a worker to answer at all, and to hand over a result.
_GREETING_SECONDS, _FETCH_SECONDS = 2, 60


@dataclass
class Notice:
    """Filled in when the task ends."""

    worker: str | None = None
    data: bytes | None = None


_expected: WeakValueDictionary[tuple[str, int], Notice] = WeakValueDictionary()


def expect(key: str, number: int) -> Notice:
    return _expected.setdefault((key, number), Notice())


def handed_back(result: Any, client: str, key: str, number: int) -> bytes:
    """In a task, which returns this."""
    data = cloudpickle.dumps(result)
    small = data if len(data) <= _SMALL_BYTES else None
    dask_internals.announce(client, key=key, number=number, data=small)
    return data


def _receive(worker: str, key: str, number: int, data: bytes | None) -> None:
    if notice := _expected.get((key, number)):
        notice.worker, notice.data = worker, data


class Collector:
    """Runs on the client's loop."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._greetings: dict[str, asyncio.Future[bool]] = {}
        dask_internals.listen(client, _receive)

    async def collect(self, future: Any, notice: Notice) -> Any:
        data = None
        if await dask_internals.has_result(future):
            data = notice.data or await self._fetch(notice.worker, future.key)
        # This also raises a task's error, and waits for a result that is being made again.
        return pickle.loads(data or await self._client.gather(future, asynchronous=True))

    async def _fetch(self, worker: str | None, key: Any) -> Any:
        if worker is None or self._client.direct_to_workers is False:
            return None
        if worker not in self._greetings:
            self._greetings[worker] = asyncio.ensure_future(self._answers(worker))
        greeting = self._greetings[worker]
        if greeting.done() and greeting.result():  # No result waits to find that out.
            try:
                fetching = dask_internals.fetch_from(self._client, worker, key)
                return await asyncio.wait_for(fetching, _FETCH_SECONDS)
            except OSError:
                self._greetings.pop(worker, None)
        return None

    async def _answers(self, worker: str) -> bool:
        with suppress(Exception):
            await asyncio.wait_for(dask_internals.greet(self._client, worker), _GREETING_SECONDS)
            return True
        return False
