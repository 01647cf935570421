"""Ctrl-C, a closed terminal or a batch system signals every process of a job at once.

Only the process that started a local cluster acts on the signal, and it then stops the others.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from unittest import mock


@contextmanager
def kept_from_children() -> Iterator[None]:
    """Threads and processes that are started in this block never receive those signals."""
    if os.name != "posix":
        yield
        return
    endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    try:
        # After a sudden end, Python's tracker removes the workers' semaphores, and would warn.
        with mock.patch.dict(os.environ, PYTHONWARNINGS="ignore:resource_tracker"):
            resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, endings)  # Starting it unblocks two of them.
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_interrupts() -> None:
    """For a worker on Windows, where signals cannot be blocked."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
