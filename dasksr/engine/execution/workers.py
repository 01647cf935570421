"""Where tasks run: on threads of this process, or on the workers of a Dask cluster."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from dasksr.core.errors import InputError
from dasksr.core.machine import local_cores, local_memory
from dasksr.engine.execution.flight import Flight, RunLost
from dasksr.engine.execution.progress import Progress, show_steps

Function = Callable[[Any], Any]


class Workers(ABC):
    """One pool. Several threads may feed it at once, each with its own function."""

    #: Whether tasks, and all that they hold, are pickled and sent to other processes.
    is_remote = False

    def __init__(self, progress: bool) -> None:
        self.shows_progress = progress
        self.progress = Progress()
        #: Set this, and every thread that feeds the pool gets `RunLost`.
        self.stopping = threading.Event()

    @property
    @abstractmethod
    def cores(self) -> int: ...

    @property
    def memory(self) -> tuple[int, int]:
        """The bytes and the threads of the process that has the least memory to a thread."""
        return local_memory(), self.cores

    @abstractmethod
    def _flight(self, function: Function, name: str) -> AbstractContextManager[Flight]:
        """Hand ``function`` to the workers. On the way out, let none of its tasks run on."""

    def _check(self) -> None:
        if self.stopping.is_set():
            raise RunLost("the run was stopped")

    def check_each(self, check: Callable[[], None]) -> None:
        """Run ``check`` in every worker process, and pass on the `DasksrError` of any."""
        return  # Threads see what the caller sees.

    def showing(self) -> AbstractContextManager[None]:
        """Keep :attr:`progress` on the dashboard, if there is one."""
        return nullcontext()

    @contextmanager
    def watching(self, title: str) -> Iterator[None]:
        """:meth:`showing`, for a run of one image."""
        self.progress.title = title
        self.progress.expect(files=1, work=1)
        with self.showing():
            try:
                yield
            except Exception as error:
                self.progress.end_file(str(error) or repr(error))
                raise
            self.progress.end_file()

    def completed(
        self, function: Function, items: Iterable[Any], name: str, in_order: bool = False
    ) -> Generator[tuple[Any, Future[Any]], None, None]:
        """Yield each item with its future, once that has succeeded or has failed for good.

        Few tasks are in flight, so memory does not grow with the job. ``function`` and all that
        it holds reach each worker once. Dask shows the tasks under ``name``.
        """
        with self._flight(function, name) as flight:
            for item in items:
                flight.add(item)
                while len(flight) > 2 * self.cores + 1:
                    yield (task := flight.take(in_order)).item, task.future
            while flight:
                yield (task := flight.take(in_order)).item, task.future

    def map(
        self, function: Function, items: Iterable[Any], name: str = "dasksr"
    ) -> Generator[Any, None, None]:
        """Yield results in order."""
        with closing(self.completed(function, items, name, in_order=True)) as ended:
            yield from (future.result() for _, future in ended)

    def track(
        self, steps: Iterable[Any], total: int, title: str, unit: str = "step", done: int = 0
    ) -> Iterator[Any]:
        """Show progress with an estimate, once the steps have taken a second."""
        return show_steps(steps, total, title, unit, done) if self.shows_progress else iter(steps)

    @contextmanager
    def running(
        self, function: Function, items: Iterable[Any], total: int, title: str
    ) -> Iterator[Iterator[Any]]:
        """:meth:`map` with a progress bar. When the block ends, no task is left running."""
        with closing(self.map(function, items, title.lower().replace(" ", "_"))) as results:
            yield self.track(results, total, title)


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
    with connecting as connected:
        yield cluster.ClusterWorkers(connected, progress)
