"""Running tasks on a Dask cluster."""

import asyncio
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any

import cloudpickle
import dask
import distributed
from distributed.comm import CommClosedError

from dasksr.core.errors import ClusterError, DasksrError, InputError, blaming
from dasksr.core.machine import local_memory
from dasksr.engine.execution import dashboard, dask_internals, results, signals
from dasksr.engine.execution.extras import going_on_without
from dasksr.engine.execution.flight import Flight, RunLost, WorkersDied
from dasksr.engine.execution.pool import Function, Workers
from dasksr.version import __version__

CONNECT_SECONDS = 10
#: How long a job that ends early waits for its running tasks, which could still write.
_DRAIN_SECONDS = 3
_TIDY_TASKS = 2000
_LOST = "the scheduler was lost, or it cancelled the job"

log = logging.getLogger(__name__)


@contextmanager
def connect(client: Any) -> Iterator[Any]:
    """Use the caller's client as it is, or open and close one for an address."""
    if isinstance(client, distributed.Client) and not client.asynchronous:
        yield client
        return
    if not isinstance(client, str):
        raise InputError(f"client must be a Dask Client or an address, not {client!r:.80}")
    hint = ", or it refused this certificate" if client.startswith("tls://") else ""
    if hint and not dask.config.get("distributed.comm.tls.client.cert", None):
        raise InputError(f"{client}: no TLS certificate is configured; set DASK_CONFIG to name one")
    with blaming(client, f"cannot reach the scheduler{hint}", ClusterError):
        opened = distributed.Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
    try:
        yield opened
    finally:
        with suppress(TimeoutError, OSError):
            opened.close(timeout=2)


@contextmanager
def start_local(cores: int) -> Iterator[Any]:
    """One worker process to a core, with every listener on loopback."""
    tuning = {
        # By default workers hand freed memory back at once, and fault it in again for each plane.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(tuning), ExitStack() as stack:
        with signals.kept_from_children():
            cluster = distributed.LocalCluster(
                n_workers=cores,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                memory_limit=None,  # Tasks are small, and none keeps data that could be spilled.
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        client.run(signals.ignore_interrupts)
        yield client


_fetching = threading.Lock()


@lru_cache(maxsize=6)
def _fetch(key: str) -> Function:
    try:
        return pickle.loads(dask_internals.fetch_shared(key))
    except InputError as error:  # This worker lacks a package that the caller has.
        raise RunLost(f"{error}, on worker {distributed.get_worker().address}") from None


def run_task(version: str, client: str, key: str, number: int, item: bytes) -> bytes:
    if version != __version__:  # This worker joined after the check.
        raise RunLost(_mismatch(f"worker {distributed.get_worker().address}", __version__, version))
    with _fetching:
        function = _fetch(key)
    return results.handed_back(function(pickle.loads(item)), client, key, number)


def _mismatch(who: str, theirs: str | None, ours: str) -> str:
    found = f"dasksr {theirs}" if theirs else "no dasksr"
    return f"{who} has {found}; install dasksr {ours} there, as it is here"


async def _complaint(check: bytes) -> str | None:
    try:
        await asyncio.to_thread(lambda: pickle.loads(check)())  # Heartbeats go on meanwhile.
    except DasksrError as error:
        return str(error)
    return None


class ClusterWorkers(Workers):
    is_remote = True

    def __init__(self, client: Any, progress: bool, local: Workers) -> None:
        super().__init__(progress)
        self._client, self._local = client, local
        self._threads, self._counted_at = -1, -float("inf")
        self._check_versions()
        self._collector = results.Collector(client)

    def _check_versions(self) -> None:
        def version() -> str | None:  # A local function travels whole, and needs no dasksr there.
            try:
                return __import__("dasksr").__version__
            except ImportError:
                return None

        with self._reaching_scheduler():
            found = {"the scheduler": self._client.run_on_scheduler(version)}
            answers = self._client.run(version, on_error="ignore")
        for who, theirs in (found | {f"worker {at}": v for at, v in answers.items()}).items():
            if theirs != __version__:
                raise ClusterError(_mismatch(who, theirs, __version__))

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self._is_cut_off:
                raise RunLost(_LOST) from error
            raise

    @property
    def _is_cut_off(self) -> bool:
        return self._client.status != "running"

    @property
    def cores(self) -> int:
        return max(1, self._threads if self._threads >= 0 else self._count_threads())

    @property
    def local(self) -> Workers:
        return self._local

    def _count_threads(self) -> int:
        with self._reaching_scheduler():
            self._threads = sum(self._client.nthreads().values())
        return self._threads

    @property
    def memory(self) -> tuple[int, int]:
        with self._reaching_scheduler():
            workers = dask_internals.worker_facts(self._client)
        limited = [worker for worker in workers if worker["memory_limit"]]
        # Dask pauses a worker that passes 80% of its limit.
        limits = [(int(0.8 * worker["memory_limit"]), worker["nthreads"]) for worker in limited]
        return min(limits, key=lambda pair: pair[0] / pair[1], default=(local_memory(), 1))

    def _check(self) -> None:
        super()._check()
        if self._is_cut_off:
            raise RunLost(_LOST)
        if time.monotonic() - self._counted_at > 2:
            had_none = self._threads == 0 and self._counted_at > 0
            self._counted_at = time.monotonic()
            if not self._count_threads() and not had_none:
                log.warning("The scheduler has no workers; waiting for one")

    def check_each(self, check: Callable[[], None]) -> None:
        with self._reaching_scheduler():
            answers = self._client.run(_complaint, cloudpickle.dumps(check), on_error="ignore")
        for address, complaint in answers.items():
            if complaint:
                raise ClusterError(f"{complaint}, on worker {address}")

    def showing(self) -> AbstractContextManager[None]:
        return dashboard.showing(self._client, self.progress)

    async def _outcome(self, future: Any, notice: results.Notice) -> Any:
        try:
            return await self._collector.collect(future, notice)
        except distributed.KilledWorker:
            raise WorkersDied("every worker that ran it died; they may lack memory") from None
        except (CancelledError, CommClosedError) as error:
            raise RunLost(_LOST) from error
        finally:
            future.release()

    @contextmanager
    def _flight(self, function: Function, name: str) -> Iterator[Flight]:
        client, numbers = self._client, count()
        key = f"{name}-{uuid.uuid4().hex}"
        remote: dict[Future[Any], Any] = {}

        def start(item: Any) -> Future[Any]:
            if (number := next(numbers)) % _TIDY_TASKS == _TIDY_TASKS - 1:
                with going_on_without("tidying the scheduler"):
                    dask_internals.forget_submissions(client)
            # The item is sent as bytes, so that the scheduler neither unpickles it nor searches it
            # for the keys of other tasks.
            arguments = __version__, client.id, key, number, cloudpickle.dumps(item)
            notice = results.expect(key, number)
            with self._reaching_scheduler():
                future = client.submit(run_task, *arguments, key=(key, number))
            local = dask_internals.on_client_loop(client, self._outcome(future, notice))
            remote[local] = future
            local.add_done_callback(remote.pop)
            return local

        with self._reaching_scheduler():
            client.run_on_scheduler(
                dask_internals.share, client.id, key, cloudpickle.dumps(function)
            )
        try:
            yield Flight(start, self._check)
        finally:
            # The scheduler may be gone, and the first error is the one to report.
            with going_on_without("tidying the scheduler"):
                if not self._is_cut_off:
                    wait(list(remote), _DRAIN_SECONDS if self._threads else 0)
                    for future in list(remote.values()):
                        future.release()
                    client.run_on_scheduler(dask_internals.share, client.id, key, None)
