"""The cores, memory and disk that this process may use. Dask knows some, but is slow to import."""

import ctypes
import math
import os
import platform
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from dasksr.core.errors import InputError, StorageError, check_range

CGROUPS = Path("/sys/fs/cgroup")
#: This many bytes are taken to fit anywhere.
SMALL = 32 * 1024**2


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
    """The machine's, or a container's or job's cap."""
    import psutil

    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total] + [limit for (limit,) in limits])


def _free_memory() -> int:
    """What is left of `local_memory`, and of any limit that ``ulimit -v`` sets."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    free = min(psutil.virtual_memory().available, local_memory() - used.rss)
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else 0
    return min(free, cap - used.vms) if cap > 0 else free


def check_space(name: object, needed: int, folder: Path | None) -> None:
    """Refuse what will not fit in ``folder``, or else where ``TMPDIR`` says."""
    if needed <= SMALL:
        return
    free, place = shutil.disk_usage(folder or tempfile.gettempdir()).free, folder and "beside it"
    if needed > free:
        raise StorageError(
            f"{name}: needs {needed / 1e9:,.1f} GB of temporary space {place or 'in TMPDIR'}, "
            f"and {free / 1e9:,.1f} GB is free"
        )


def check_memory(name: object, what: str, needed: int) -> None:
    """Refuse something that a codec must hold whole, if it would not fit in memory."""
    if needed > SMALL and needed > (free := _free_memory()):
        raise InputError(
            f"{name}: {what} must be held whole, in {needed / 1e9:,.1f} GB of memory, and "
            f"{max(free, 0) / 1e9:,.1f} GB is free; a tiled TIFF needs little"
        )


def keep_freed_memory() -> None:
    """Stop glibc from unmapping a thread's heaps after each large tile, only to map them again.

    It lasts for the whole process, so only the command asks for it. See mallopt(3).
    """
    if platform.libc_ver()[0] == "glibc":
        top_pad, mmap_threshold, mallopt = -2, -3, ctypes.CDLL(None).mallopt
        mallopt(top_pad, 64 * 1024**2)  # The size of such a heap.
        mallopt(mmap_threshold, 32 * 1024**2)  # The most that it allows.
