"""Where tasks run: on threads of this process, or on the workers of a Dask cluster."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from dasksr.errors import DasksrError, check_range

#: Starts the task for one item, and returns its future.
Submit = Callable[[Any], Any]


class Workers(ABC):
    def __init__(self, progress: bool) -> None:
        self.progress = progress

    @property
    @abstractmethod
    def cores(self) -> int: ...

    @abstractmethod
    def _submitting(
        self, task: Callable[[Any], Any], pending: deque[Any]
    ) -> AbstractContextManager[Submit]:
        """Hand ``task`` to the workers. On the way out, let nothing in ``pending`` run on."""

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield results in order. Few tasks are in flight, so memory does not grow with the job.

        ``function`` and all that it holds reach each worker once.
        """
        pending: deque[Any] = deque()
        with self._submitting(function, pending) as submit:
            for item in items:
                pending.append(submit(item))
                while len(pending) > 2 * self.cores + 1:
                    yield self._take_result(pending)
            while pending:
                yield self._take_result(pending)

    def _take_result(self, pending: deque[Any]) -> Any:
        result = pending[0].result()  # If this is interrupted, the task is still pending.
        pending.popleft()
        return result

    def track(self, steps: Iterable[Any], total: int, title: str) -> Iterator[Any]:
        """Show a bar with an estimate, once the steps have taken a second."""
        if not self.progress:
            return iter(steps)
        from tqdm import tqdm

        interval = 0.2 if sys.stderr.isatty() else 10  # A job's log needs few lines.
        return iter(
            tqdm(steps, title, total, unit="step", delay=1, mininterval=interval, smoothing=0)
        )

    @contextmanager
    def running(
        self, function: Callable[[Any], Any], items: Iterable[Any], total: int, title: str
    ) -> Iterator[Iterator[Any]]:
        """:meth:`map` with a progress bar. When the block ends, no task is left running."""
        with closing(self.map(function, items)) as results:  # type: ignore[type-var]
            yield self.track(results, total, title)


class Threads(Workers):
    """Kernels release the GIL, so threads use every core and cost nothing to start."""

    def __init__(self, count: int, progress: bool = False) -> None:
        super().__init__(progress)
        self._count = count

    @property
    def cores(self) -> int:
        return self._count

    @contextmanager
    def _submitting(self, task: Callable[[Any], Any], pending: deque[Any]) -> Iterator[Submit]:
        pool = ThreadPoolExecutor(self._count, "dasksr")
        try:
            yield lambda item: pool.submit(task, item)
        finally:
            pool.shutdown(cancel_futures=True)


def local_cores(workers: int | None) -> int:
    """``workers``, or else the cores that this process may use under affinity and cgroup limits."""
    if workers is None:
        from dask.system import CPU_COUNT

        return CPU_COUNT
    check_range("workers", workers, 1, 1024)
    return workers


@contextmanager
def choose_workers(
    workers: int | None, client: Any, progress: bool, processes: bool = False
) -> Iterator[Workers]:
    """``client`` is a Dask client or an address. ``processes`` starts a local cluster."""
    if client is not None and workers is not None:
        raise DasksrError("give either a number of workers or a scheduler, not both")
    if client is None and not (processes and local_cores(workers) > 1):
        yield Threads(local_cores(workers), progress)
        return
    from dasksr.engine import cluster

    connecting = (
        cluster.start_local(local_cores(workers)) if client is None else cluster.connect(client)
    )
    with connecting as connected:
        yield cluster.ClusterWorkers(connected, progress)
