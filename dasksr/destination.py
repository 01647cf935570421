"""Writing a file or a store so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dasksr.errors import DasksrError, blaming

PathLike = str | os.PathLike[str]


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def check_destination(path: Path, overwrite: bool, sources: Iterable[Path] = ()) -> None:
    """Refuse a destination that cannot be written, or whose writing would lose something."""
    with blaming(path, "cannot be written"):
        target = path.resolve()
        for source in map(Path.resolve, sources):
            if source.exists() and target.exists() and target.samefile(source):
                raise DasksrError(f"{path}: the destination is the source")
            if source in target.parents and is_zarr(source):
                raise DasksrError(f"{path}: the destination lies inside the source")
            if target in source.parents:
                raise DasksrError(f"{path}: the destination contains the source")
        if not path.parent.is_dir():
            raise DasksrError(f"{path}: the folder {path.parent} does not exist")
        if not os.access(path.parent, os.W_OK):
            raise DasksrError(f"{path}: the folder {path.parent} is not writable")
        if path.is_dir() and not is_zarr(path):
            raise DasksrError(f"{path}: is a folder, and only a Zarr store is ever replaced")
        if os.path.lexists(path) and not overwrite:
            raise DasksrError(f"{path}: already exists (use --overwrite to replace it)")


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path in a hidden folder beside ``path``. Move it into place if the block succeeds."""
    check_destination(path, overwrite)
    with blaming(path, "cannot be written"):
        folder = Path(tempfile.mkdtemp(".partial", ".dasksr-", path.parent)).absolute()
    try:
        new, old = folder / "new", folder / "old"
        yield new
        check_destination(path, overwrite)  # The job may have taken hours.
        with blaming(path, "cannot be written"):
            if new.is_file():
                with new.open("r+b") as file:
                    os.fsync(file.fileno())
            try:
                if os.path.lexists(path) and (path.is_dir() or new.is_dir()):
                    path.rename(old)  # Only a file can replace a file in one step.
                new.replace(path)
            finally:
                if os.path.lexists(old) and not os.path.lexists(path):
                    old.rename(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
