"""Steps on a cluster whose failure must not stop a job, and must not be hidden either."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache

log = logging.getLogger(__name__)
_warn_once = lru_cache(log.warning)


@contextmanager
def going_on_without(what: str) -> Iterator[None]:
    try:
        yield
    except OSError, CancelledError:
        return  # If the scheduler is lost, the job itself says so.
    except Exception as error:
        _warn_once("The job goes on without %s (%s)", what, str(error))
