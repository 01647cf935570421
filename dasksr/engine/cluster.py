"""Running tasks on a Dask cluster."""

import logging
import signal
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask
import distributed
from distributed.comm import CommClosedError

from dasksr.engine.workers import Submit, Workers
from dasksr.errors import DasksrError, blaming

CONNECT_SECONDS = 10
#: How long a failed job waits for its running tasks, which could still write to its output.
_DRAIN_SECONDS = 30

log = logging.getLogger(__name__)


@contextmanager
def connect(client: Any) -> Iterator[Any]:
    """Use the caller's client as it is, or open and close one for an address."""
    if not isinstance(client, str):
        yield client
        return
    with blaming(client, "cannot reach the scheduler"):
        opened = distributed.Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
    with opened:
        yield opened


@contextmanager
def start_local(cores: int) -> Iterator[Any]:
    """One worker process to a core, with every listener on loopback."""
    tuning = {
        # By default workers hand freed memory back at once, and fault it in again for each plane.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(tuning),
        distributed.LocalCluster(
            n_workers=cores,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            memory_limit=None,  # Tasks are small, and none keeps data that could be spilled.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        # Ctrl-C reaches every process of the terminal. This one stops the others.
        client.run(_ignore_interrupts)
        log.info("Dashboard: %s", client.dashboard_link)
        yield client


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class _Holder(distributed.WorkerPlugin):
    """Keeps a job's function, with its model, on every worker, including those that join late."""

    def __init__(self, task: Callable[[Any], Any]) -> None:
        self.task = task


def dasksr_task(holder: str, item: Any) -> Any:
    plugin: Any = distributed.get_worker().plugins[holder]
    return plugin.task(item.value)


class _Opaque:
    """Stops Dask from searching an item's tuples and lists for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


class ClusterWorkers(Workers):
    def __init__(self, client: Any, progress: bool) -> None:
        super().__init__(progress)
        self._client = client
        self._cores, self._counted_at = 1, -float("inf")

    @property
    def cores(self) -> int:
        if time.monotonic() - self._counted_at > 5:
            self._cores = max(1, sum(self._client.nthreads().values()))
            self._counted_at = time.monotonic()
        return self._cores

    def _wait(self, futures: list[Any], seconds: float) -> bool:
        """Whether all of them end in time, well or badly."""
        with suppress(TimeoutError), self._client.as_current():
            distributed.wait(futures, seconds)
        return all(future.done() for future in futures)

    def _take_result(self, pending: deque[Any]) -> Any:
        told = False
        while not self._wait([pending[0]], 5):
            if not told and not self._client.nthreads():
                log.warning("The scheduler has no workers; waiting for one")
                told = True
        return super()._take_result(pending)

    @contextmanager
    def _submitting(self, task: Callable[[Any], Any], pending: deque[Any]) -> Iterator[Submit]:
        client, name = self._client, f"dasksr-{uuid.uuid4().hex}"
        with blaming("the cluster", "did not accept the job; it needs the same dasksr installed"):
            client.register_plugin(_Holder(task), name=name)
        try:
            yield lambda item: client.submit(dasksr_task, name, _Opaque(item), pure=False)
        except distributed.KilledWorker as error:
            raise DasksrError("one task killed several workers; they may lack memory") from error
        except (CancelledError, CommClosedError, distributed.client.ClosedClientError) as error:
            raise DasksrError("the scheduler was lost, or it cancelled the job") from error
        finally:
            # The scheduler may be gone, and the first error is the one to report.
            with suppress(Exception):
                if client.status == "running":
                    with suppress(CancelledError):
                        self._wait(list(pending), _DRAIN_SECONDS if client.nthreads() else 0)
                    client.unregister_worker_plugin(name)
