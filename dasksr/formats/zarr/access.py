"""Opening a Zarr store with Zarr itself."""

import asyncio
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from dasksr.core.location import Location


def store_at(location: Location) -> Any:
    if isinstance(location, Path):
        return LocalStore(location, read_only=True)
    system, path = location.locate()
    if system.async_impl:
        return FsspecStore.from_url(*location.for_fsspec(), read_only=True)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    # Each thread has a connection of its own, which serves one request at a time, as in FTP.
    in_turn = AsyncFileSystemWrapper(system, asynchronous=True, semaphore=asyncio.Semaphore(1))
    return FsspecStore(in_turn, read_only=True, path=path)


def array_at(location: Location, header: Any) -> Any:
    """To read an array whose metadata is known, so that no request is spent on it."""
    return zarr.Array(zarr.AsyncArray(header, StorePath(store_at(location))))
