"""Letting GDAL read a URL. An exception cannot pass through it, so faults wait for it to return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import RawIOBase
from typing import IO, Any

from rasterio.abc import FileContainer

from dasksr.core.errors import blaming
from dasksr.core.location import Location, Url


@contextmanager
def opener_for(location: Location) -> Iterator[tuple[Any, FileContainer | None]]:
    """The path and the opener for `rasterio.open`."""
    if not isinstance(location, Url):
        yield location, None
        return
    opener = _Opener(*location.locate())
    try:
        yield opener.path, opener
    finally:
        if opener.faults:
            with blaming(location, "cannot be read"):
                raise opener.faults[0]


class _Opener(FileContainer):
    def __init__(self, system: Any, path: str) -> None:
        self._system, self.path = system, path
        self.faults: list[Exception] = []

    def _call(self, function: Callable[[str], Any], path: str) -> Any:
        try:
            return function(path)
        except Exception as error:
            # GDAL also tries the names of side-cars, which a signature does not cover.
            if path == self.path or isinstance(error.__cause__, ConnectionError):
                self.faults.append(error)
            raise FileNotFoundError(path) from None

    def open(self, path: str, mode: str = "rb", **_options: Any) -> Any:
        return _File(self._call(self._system.open, path), self.faults)

    def size(self, path: str) -> int:
        return self._call(self._system.size, path) or 0

    def isfile(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return self._call(self._system.info, path)["type"] == "file"
        return False

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        raise FileNotFoundError(path)  # GDAL then asks for each name.

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


class _File(RawIOBase):
    def __init__(self, file: IO[bytes], faults: list[Exception]) -> None:
        self._file, self._faults = file, faults

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self._faults else self._file.read(size)
        except Exception as error:
            self._faults.append(error)
            return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
