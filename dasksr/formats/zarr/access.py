"""Getting at the chunks of a Zarr array.

Zarr hands every chunk to one event loop and from there to a pool of threads. Those hand-overs take
longer than the codec, and every worker waits for that one loop. So here the worker's own thread
runs Zarr's coroutines.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

from dasksr.core.location import Location


def store_at(location: Location) -> Any:
    if isinstance(location, Path):
        return LocalStore(location, read_only=True)
    return FsspecStore.from_url(*location.for_fsspec(), read_only=True)


def array_at(location: Location, header: Any) -> Any:
    """To read an array whose metadata is known, so that no request is spent on it."""
    return _array(store_at(location), header)


def array_in(files: dict[str, Any], header: Any) -> Any:
    """To have chunks encoded, and put in ``files`` as Zarr's buffers."""
    return _array(MemoryStore(files), header)


def _array(store: Any, header: Any) -> Any:
    config: Any = {"write_empty_chunks": True}  # The writer has a quicker test for them.
    array = zarr.AsyncArray(header, StorePath(store), config)
    # A remote store's connections belong to Zarr's loop. A notebook's main thread has its own.
    if isinstance(store, FsspecStore) or _has_loop():
        return zarr.Array(array)
    return _OnThisThread(array)


def _has_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


class _LoopWithoutPool(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        (future := self.create_future()).set_result(func(*args))
        return future


class _OnThisThread:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        with asyncio.Runner(loop_factory=_LoopWithoutPool) as runner:
            return runner.run(self._array.getitem(key))

    def __setitem__(self, key: Any, values: Any) -> None:
        with asyncio.Runner(loop_factory=_LoopWithoutPool) as runner:
            runner.run(self._array.setitem(key, values))
