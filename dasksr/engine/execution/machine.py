"""The cores and memory that this process may use. Dask knows both, but is slow to import."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from dasksr.errors import check_range

CGROUPS = Path("/sys/fs/cgroup")


@cache
def _cgroup_limits(controller: str, name: str) -> list[list[int]]:
    """The numbers in this file, for each control group that holds us, as a SLURM job's does."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                for level in (inner := Path(group.lstrip("/")), *inner.parents):
                    with suppress(OSError, ValueError):  # No such file, or "max".
                        words = (CGROUPS / controller / level / name).read_text().split()
                        limits.append([int(word) for word in words])
    return limits


def local_cores(workers: int | None) -> int:
    """``workers``, or else the cores that this process may use under affinity and cgroup limits."""
    if workers is not None:
        check_range("workers", workers, 1, 1024)
        return workers
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    first_version = (_cgroup_limits("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas = _cgroup_limits("", "cpu.max") + [q + p for q, p in zip(*first_version, strict=False)]
    return min([cores or 1] + [math.ceil(quota / period) for quota, period in quotas if quota > 0])


@cache
def local_memory() -> int:
    import psutil

    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total] + [limit for (limit,) in limits])
