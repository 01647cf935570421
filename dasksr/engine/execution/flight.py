"""The tasks that are under way, and when one that failed is tried again."""

import errno
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from dasksr.core.errors import ClusterError

#: Seconds to wait before each further try, after a storage error that may pass.
PAUSES = (0.5, 2.0, 8.0, 20.0)
#: How often Dask may give up on a task because its workers died. After the first time, the task
#: runs with no other beside it.
MOST_KILLINGS = 3
FULL_DISK = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_LASTING = {None, errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL, errno.ENAMETOOLONG}
#: GDAL and the S3 client report the network's faults in words alone.
_NETWORK_FAULT = re.compile(r"HTTP (response|error) code.{0,60}\b(5\d\d|429|0)\b|CURL error")


class WorkersDied(ClusterError):
    """A task's workers kept dying. The task may have killed them, or a batch system may have."""


class RunLost(ClusterError):
    """No task can run any more, whichever image it belongs to."""


def causes(error: BaseException | None) -> list[BaseException]:
    chain = []
    while error is not None and error not in chain:  # GDAL's errors can form a loop.
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def is_full_disk(error: BaseException) -> bool:
    return any(getattr(cause, "errno", None) in FULL_DISK for cause in causes(error))


def may_pass(error: BaseException) -> bool:
    """Whether storage or the network is at fault, and not what is stored."""
    return not is_full_disk(error) and any(
        isinstance(cause, ConnectionError | TimeoutError)
        or (isinstance(cause, OSError) and cause.errno not in _LASTING)
        or _NETWORK_FAULT.search(str(cause))
        for cause in causes(error)
    )


@dataclass(eq=False)
class Task:
    item: Any
    #: Its latest try.
    future: Future[Any] = field(default_factory=Future)
    is_settled: bool = False
    failures: int = 0
    killings: int = 0
    not_before: float = 0.0


class Flight:
    def __init__(self, start: Callable[[Any], Future[Any]], check: Callable[[], None]) -> None:
        """``check`` is called several times a second, and raises if the run must end."""
        self._start, self._check = start, check
        self._untaken: dict[Task, None] = {}
        self._waiting: list[Task] = []
        self._ended: SimpleQueue[Future[Any]] = SimpleQueue()
        self._suspects: set[Task] = set()
        self.running: dict[Future[Any], Task] = {}

    def alone(self, item: Any) -> Any:
        """The result for one item, apart from the other tasks. Any thread may call this."""
        flight = Flight(self._start, self._check)
        flight.add(item)
        return flight.take(in_order=True).future.result()

    def __len__(self) -> int:
        return len(self._untaken)

    def add(self, item: Any) -> None:
        self._untaken[task := Task(item)] = None
        self._waiting.append(task)
        self._start_due()

    def take(self, in_order: bool) -> Task:
        """The oldest task or else the next to end, once it has succeeded or failed for good."""
        task = next(iter(self._untaken))
        while not task.is_settled:
            self._check()
            self._start_due()
            try:
                ended = self.running.pop(self._ended.get(timeout=0.2))
            except Empty:
                continue
            self._judge(ended)
            task = task if in_order else ended
        del self._untaken[task]
        return task

    def _start_due(self) -> None:
        now = time.monotonic()
        due = [task for task in self._waiting if task.not_before <= now]
        if self._suspects:  # Only by running alone can a task show whether it kills workers.
            due = [] if self.running else [task for task in due if task.killings][:1]
        for task in due:
            self._launch(task)

    def _launch(self, task: Task) -> None:
        task.future = self._start(task.item)
        self._waiting.remove(task)
        self.running[task.future] = task
        # A callback that held the task would make a cycle, and keep its pixels in memory.
        task.future.add_done_callback(self._ended.put)

    def _judge(self, task: Task) -> None:
        error = task.future.exception()
        if isinstance(error, RunLost):
            raise error
        if isinstance(error, WorkersDied) and task.killings + 1 < MOST_KILLINGS:
            task.killings += 1
            self._suspects.add(task)
            self._waiting.append(task)
        elif error and may_pass(error) and task.failures < len(PAUSES):
            task.not_before = time.monotonic() + PAUSES[task.failures]
            task.failures += 1
            self._waiting.append(task)
        else:
            self._suspects.discard(task)
            task.is_settled = True
