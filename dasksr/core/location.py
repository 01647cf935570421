"""Where an image is: a local path, or a URL that fsspec can open."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from dasksr.core.errors import InputError, blaming
from dasksr.core.url_parts import UrlParts, is_url

_READ_AHEAD = 256 * 1024


@dataclass(frozen=True, repr=False)
class Url:
    """The few methods of `Path` that images need. It prints without its login and query."""

    text: str

    def __repr__(self) -> str:
        return UrlParts.of(self.text).public

    def __truediv__(self, name: str) -> Url:
        return Url(UrlParts.of(self.text).joined(name))

    @property
    def name(self) -> str:
        return PurePosixPath(UrlParts.of(self.text).innermost_path).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Url:
        return Url(UrlParts.of(self.text).parent)

    @property
    def is_web_page(self) -> bool:
        """A web server need not list its folders, nor tell truly when a file has changed."""
        return UrlParts.of(self.text).is_web_page

    def absolute(self) -> Url:
        return self

    def resolve(self) -> Url:
        return Url(UrlParts.of(self.text).trimmed)

    def for_fsspec(self) -> tuple[str, dict[str, Any]]:
        """A URL without secrets, which libraries may quote, and options that hold them."""
        import fsspec

        parts, address = UrlParts.of(self.text), str(self)
        # Workers write files that this process knows nothing of, so listings must not be cached.
        options: dict[str, Any] = {"use_listings_cache": False}
        if parts.is_web:
            fsspec.register_implementation(
                "dasksrweb", "dasksr.core.web.WebFileSystem", clobber=True
            )
            address = f"{parts.chain}dasksrweb://{parts.path.replace('::', '%3A%3A') or '/'}"
            origin = f"{parts.scheme}://{parts.host}"
            options["dasksrweb"] = {"origin": origin, "login": parts.login, "query": parts.query}
        elif "::" in parts.path:
            raise InputError(f"{self}: a name with :: cannot be used, as fsspec chains URLs by it")
        elif parts.login:
            user, _, password = parts.login.partition(":")
            options[parts.scheme] = {
                "username": unquote(user),
                "password": unquote(password) or None,
            }
        return address, options

    def locate(self) -> tuple[Any, str]:
        """The fsspec file system, and the path in it."""
        with blaming(self, "cannot be reached"):
            import fsspec

            address, options = self.for_fsspec()
            try:
                return fsspec.url_to_fs(address, **options)
            except ImportError as error:
                raise InputError(f"{self}: {error} (for S3, install dasksr[s3])") from None

    def kind(self) -> str | None:
        """In fsspec's words, such as "file" or "directory". None if nothing is there."""
        system, path = self.locate()
        with suppress(FileNotFoundError):  # fsspec's own tests would hide a dead server too.
            return system.info(path)["type"]
        return None

    def exists(self) -> bool:
        return self.kind() is not None

    def is_file(self) -> bool:
        return self.kind() == "file"

    def is_dir(self) -> bool:
        return not self.is_web_page and self.kind() == "directory"

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        system, path = self.locate()
        if not system.async_impl:  # An object store has no folders, and would make the bucket.
            system.makedirs(path, exist_ok=exist_ok)

    def iterdir(self) -> list[Url]:
        system, path = self.locate()
        return [self / PurePosixPath(entry).name for entry in system.ls(path, detail=False)]

    def open(self, mode: str = "rb") -> IO[bytes]:
        system, path = self.locate()
        file = system.open(path, mode, block_size=_READ_AHEAD if mode == "rb" else None)
        # Keep the file system alive, since a zip file closes when that is collected.
        file._its_system = system
        return file

    def read_bytes(self) -> bytes:
        system, path = self.locate()
        return system.cat_file(path)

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
    if not isinstance(where, str) or not is_url(where) or where.startswith("file://"):
        return local_path(where)
    UrlParts.of(where, is_typed=True)
    return Url(where)


def is_there(location: Location) -> bool:
    """Even if it is a broken link."""
    return location.exists() if isinstance(location, Url) else os.path.lexists(location)


def name_in(folder: Location, location: Location) -> str | None:
    """The name that leads down from ``folder`` to ``location``, if one does."""
    parts: list[str] = []
    while location != folder:
        parent, name = location.parent, location.name
        if name in ("", "..") or parent / name != location:
            return None
        location, parts = parent, [name, *parts]
    return "/".join(parts)


def address_of(location: Location) -> str:
    """To tell whether one place lies in another. s3:// and s3a://, say, give the same."""
    if isinstance(location, Path):
        return f"{location.as_posix().rstrip('/')}/"
    system, path = location.locate()
    return f"{system.protocol}{path.rstrip('/')}/"


def local_path(where: str | os.PathLike[str]) -> Path:
    """Refuse a URL where only a local path will do. As a path, errors would quote its secrets."""
    path = Path(os.fspath(where).removeprefix("file://"))
    text = str(path).replace(f":{os.sep}", "://", 1)  # A path keeps one slash of the two.
    if is_url(text) and not os.path.lexists(path.parts[0]):
        scheme = text.partition("://")[0]
        raise InputError(f"{scheme}://...: a local path is needed here, and not a URL")
    return path
