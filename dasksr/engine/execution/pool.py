"""What threads and clusters have in common: a pool that tasks are fed to."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from dasksr.core.machine import local_memory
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
    def local(self) -> Workers:
        """A pool in this process, for work on files that only it has open."""
        return self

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
                self.progress.end_file("failed", str(error) or repr(error))
                raise
            self.progress.end_file("done")

    def completed(
        self, function: Function, items: Iterable[Any], name: str, in_order: bool = False
    ) -> Generator[tuple[Any, Future[Any]]]:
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

    @contextmanager
    def calling(self, function: Function, name: str) -> Iterator[Function]:
        """``function`` as run by the workers, for items that come one by one from any thread."""
        with self._flight(function, name) as flight:
            yield flight.alone

    def map(self, function: Function, items: Iterable[Any], name: str = "dasksr") -> Generator[Any]:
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
