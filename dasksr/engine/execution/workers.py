"""Where tasks run: on threads of this process, or on the workers of a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from dasksr.core.errors import InputError
from dasksr.core.machine import local_cores
from dasksr.engine.execution.flight import Flight
from dasksr.engine.execution.pool import Function, Workers

__all__ = ["Inline", "Threads", "Workers", "choose_workers"]

#: The command may run on a login node, which others use too.
_MOST_BESIDE_CLUSTER = 8


class Threads(Workers):
    """Kernels release the GIL, so threads use every core and cost nothing to start."""

    def __init__(self, count: int, progress: bool = False) -> None:
        super().__init__(progress)
        self._count = count
        self.pool = ThreadPoolExecutor(count, "dasksr")

    @property
    def cores(self) -> int:
        return self._count

    @contextmanager
    def _flight(self, function: Function, name: str) -> Iterator[Flight]:
        flight = Flight(lambda item: self.pool.submit(function, item), self._check)
        try:
            yield flight
        finally:
            wait([future for future in flight.running if not future.cancel()])


class Inline(Workers):
    """The calling thread, for a whole job that is itself one task of a pool, and retried as one."""

    cores = 1

    def __init__(self) -> None:
        super().__init__(progress=False)

    def _flight(self, function: Function, name: str) -> AbstractContextManager[Flight]:
        def run(item: Any) -> Future[Any]:
            future: Future[Any] = Future()
            future.set_result(function(item))
            return future

        return nullcontext(Flight(run, self._check))


@contextmanager
def choose_workers(
    workers: int | None, client: Any, progress: bool, processes: bool = False
) -> Iterator[Workers]:
    """``client`` is a Dask client or an address. ``processes`` starts a local cluster."""
    if client is not None and workers is not None:
        raise InputError("give either a number of workers or a scheduler, not both")
    if client is None and not processes:
        threads = Threads(local_cores(workers), progress)
        with threads.pool:
            yield threads
        return
    from dasksr.engine.execution import cluster

    connecting = (
        cluster.start_local(local_cores(workers)) if client is None else cluster.connect(client)
    )
    local = Threads(min(local_cores(workers), _MOST_BESIDE_CLUSTER))
    with connecting as connected, local.pool:
        yield cluster.ClusterWorkers(connected, progress, local)
