"""Where an image is: a local path, or a URL that fsspec can open."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from dasksr.errors import DasksrError, blaming, redacted

_TAKE_PASSWORDS = ("http", "https", "ftp", "sftp", "ssh", "smb")
_READ_AHEAD = 256 * 1024


@dataclass(frozen=True, repr=False)
class Url:
    """The few methods of `Path` that images need. It prints without its password and query."""

    text: str

    def __repr__(self) -> str:
        return redacted(self.text)

    def __truediv__(self, name: str) -> "Url":
        start, mark, query = self.text.partition("?")
        return Url(f"{start.rstrip('/')}/{name}{mark}{query}")

    @property
    def name(self) -> str:
        return PurePosixPath(str(self)).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(str(self)).suffix

    def absolute(self) -> "Url":
        return self

    def locate(self) -> tuple[Any, str]:
        """The fsspec file system, and the path in it."""
        with blaming(self, "cannot be reached"):
            import fsspec

            try:
                # Workers write behind this process's back, so no listing may be remembered.
                return fsspec.url_to_fs(self.text, use_listings_cache=False)
            except ImportError as error:
                raise DasksrError(f"{self}: {error} (for S3, install dasksr[s3])") from None

    def exists(self) -> bool:
        system, path = self.locate()
        return system.exists(path)

    def is_file(self) -> bool:
        system, path = self.locate()
        try:
            return system.info(path)["type"] == "file"
        except FileNotFoundError:  # fsspec's own isfile would hide a refusal or a dead server.
            return False

    def open(self, mode: str = "rb") -> IO[bytes]:
        system, path = self.locate()
        return system.open(path, mode, block_size=_READ_AHEAD if mode == "rb" else None)

    def write_bytes(self, data: bytes) -> None:
        system, path = self.locate()
        system.pipe_file(path, data)

    def unlink(self, missing_ok: bool = False) -> None:
        system, path = self.locate()
        if not missing_ok or self.is_file():
            system.rm_file(path)


Location = Path | Url


def as_location(where: str | os.PathLike[str] | Url) -> Location:
    if isinstance(where, Url):
        return where
    if not isinstance(where, str) or not (found := re.match(r"(\w+::)*(\w{2,})://", where)):
        return Path(where)
    if where.startswith("file://"):
        return Path(where.removeprefix("file://"))
    if found[2] not in _TAKE_PASSWORDS and re.match(r"[^/]*:.*@", where[found.end() :]):
        raise DasksrError(
            f"{redacted(where)}: give credentials in the environment or the service's "
            "configuration files, not in the URL"
        )
    return Url(where)


def list_files(store: Location) -> Iterator[str]:
    """The names in a store, without hidden files that are not Zarr's, such as ``.DS_Store``."""
    if isinstance(store, Path):
        root = str(store)
        paths: Iterable[str] = (f"{at}/{name}" for at, _, names in os.walk(root) for name in names)
    else:
        system, root = store.locate()
        paths = system.find(root)
    for path in paths:
        if not (last := path.rpartition("/")[2]).startswith(".") or last.startswith(".z"):
            yield path.removeprefix(root).replace(os.sep, "/").lstrip("/")


def size_of(path: Path) -> int:
    """Of a file or a store. One that cannot be reached fails later, with its cause."""
    try:
        parts = [path / name for name in list_files(path)] if path.is_dir() else [path]
        return sum(part.stat().st_size for part in parts)
    except OSError:
        return 0
