"""Reading from a web server.

fsspec's own HTTP file system tries nothing again, calls most errors a missing file, and quotes
whole URLs. This one keeps the login and the query apart from its paths, and adds them to each
request, so no library above it ever sees them.
"""

import errno
import html
import logging
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from http.client import responses
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import urllib3
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from urllib3.exceptions import HTTPError, MaxRetryError, ProtocolError, ReadTimeoutError

from dasksr.core.destination import ZARR_HEADERS
from dasksr.core.errors import DasksrError, InputError, StorageError

RETRY = urllib3.Retry(
    total=None,
    connect=2,
    read=5,
    status=5,
    redirect=10,
    other=0,
    status_forcelist={408, 429, *range(500, 600)} - {501},
    backoff_factor=0.25,
    retry_after_max=60,
    raise_on_status=False,
)
#: Without range requests, each task fetches the whole file.
MOST_WITHOUT_RANGES = 32 * 1024**2
_LEFT_AS_IT_IS = "/%:@!$&'()*+,;="

# urllib3 logs each URL with its query.
_is_asking = ContextVar("is_asking", default=False)
for _module in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_module}").addFilter(lambda _record: not _is_asking.get())


@cache
def _pool(_process: int) -> urllib3.PoolManager:
    """A forked process must not share its parent's connections."""
    return urllib3.PoolManager(maxsize=32, timeout=urllib3.Timeout(connect=15, read=60))


class _Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes


def _get(url: str, headers: dict[str, str], most: int | None) -> _Answer:
    """With up to ``most`` bytes of the body. urllib3 retries by itself only until that begins."""
    retry = RETRY
    while True:
        response = _pool(os.getpid()).request(
            "GET", url, headers=headers, retries=retry, preload_content=False
        )
        try:
            body = response.read(most) if response.status in (200, 206) else b""
            span = re.match(r"bytes (\d+)-(\d+)", response.headers.get("Content-Range", ""))
            if response.status == 206 and span and len(body) <= int(span[2]) - int(span[1]):
                raise ProtocolError("the body is shorter than its range")
            return _Answer(response.status, response.headers, body)
        except (ProtocolError, ReadTimeoutError) as error:
            (retry := retry.increment("GET", error=error)).sleep()
        finally:
            response.close()  # A body that was read to its end has freed its connection already.
            response.release_conn()


class WebFileSystem(AbstractFileSystem):
    protocol = "dasksrweb"
    cachable = False

    def __init__(self, origin: str, login: str, query: str, **options: Any) -> None:
        super().__init__(**options)
        self._origin, self._query = origin, query
        login = login if ":" in login or not login else f"{login}:"
        self._headers = urllib3.make_headers(
            basic_auth=unquote(login) or None, basic_auth_encoding="utf-8"
        )

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix(f"{cls.protocol}://")

    def _ask(self, path: str, span: str = "", most: int | None = None) -> _Answer:
        url = f"{self._origin}/{quote(path.removeprefix('/'), _LEFT_AS_IT_IS)}{self._query}"
        asking = _is_asking.set(True)
        try:
            return _get(url, self._headers | ({"Range": f"bytes={span}"} if span else {}), most)
        except HTTPError as error:
            # urllib3's message quotes the URL with its secrets, so only its reason is kept.
            reason = error.reason if isinstance(error, MaxRetryError) else None
        finally:
            _is_asking.reset(asking)
        if isinstance(reason, ProtocolError):
            raise self._passing(path, "its answer was cut off")
        raise self._passing(path, str(reason or "its answer is not valid").rpartition("): ")[2])

    def _passing(self, path: str, reason: str) -> DasksrError:
        """An error whose cause tells a job to try the task again later."""
        error = StorageError(f"{self._origin}{path}: the server keeps failing ({reason})")
        error.__cause__ = ConnectionError(reason)
        return error

    def _check(self, path: str, answer: _Answer) -> None:
        status = f"HTTP {answer.status} {responses.get(answer.status, '')}".strip()
        if answer.status == 404 or (answer.status == 403 and self._is_needless(path)):
            raise FileNotFoundError(errno.ENOENT, f"{os.strerror(errno.ENOENT)}: {status}")
        if answer.status in RETRY.status_forcelist:
            raise self._passing(path, status)
        if answer.status not in (200, 206):
            # With this cause, a job whose signature has expired keeps its work.
            cause = PermissionError(errno.EACCES, status) if answer.status in (401, 403) else None
            hint = "; check the password or signature" * bool(cause)
            raise StorageError(
                f"{self._origin}{path}: the server answered {status}{hint}"
            ) from cause

    def _is_needless(self, path: str) -> bool:
        """Whether a Zarr header can be taken for absent without asking the server.

        Zarr asks for every kind of header, and some servers answer 403 for hidden or absent names.
        """
        folder, _, name = path.rpartition("/")
        if name == ".zattrs":  # Version 2 does need it.
            return self._is_store(folder, ["zarr.json"])
        others = [other for other in ZARR_HEADERS if other != name]
        return name in (*ZARR_HEADERS, ".zmetadata") and self._is_store(folder, others)

    def _is_store(self, path: str, headers: Iterable[str] = ZARR_HEADERS) -> bool:
        answers = (self._ask(f"{path.rstrip('/')}/{name}", most=64) for name in headers)
        return any(answer.body.lstrip().startswith(b"{") for answer in answers)

    def info(self, path: str, **_options: Any) -> dict[str, Any]:
        # Not with HEAD, which a signature for GET does not allow.
        status, headers, _ = answer = self._ask(path, "0-0", most=2)
        # For a folder, servers send a listing, a refusal or an empty object.
        is_plain = status == 206 and "html" not in headers.get("Content-Type", "")
        is_doubtful = not is_plain and status != 404 and status not in RETRY.status_forcelist
        if is_doubtful and not path.endswith(ZARR_HEADERS) and self._is_store(path):
            return {"name": path, "type": "directory", "size": 0}
        if status == 416:  # There is no first byte.
            return {"name": path, "type": "file", "size": 0, "has_ranges": True}
        self._check(path, answer)
        size = headers.get("Content-Range" if status == 206 else "Content-Length", "")
        size = int(total) if (total := size.rpartition("/")[2]).isdigit() else None
        facts = {name: headers[name] for name in ("ETag", "Last-Modified") if name in headers}
        has_ranges = status == 206 and size is not None
        return {"name": path, "type": "file", "size": size, "has_ranges": has_ranges, **facts}

    def exists(self, path: str, **_options: Any) -> bool:
        try:
            return bool(self.info(path))
        except FileNotFoundError:  # The base class would hide every other error too.
            return False

    def ls(self, path: str, detail: bool = True, **_options: Any) -> list[Any]:
        """What the folder's page links to. A server need not have such a page."""
        folder = f"{path.rstrip('/')}/"
        if (answer := self._ask(folder, most=MOST_WITHOUT_RANGES)).status not in (403, 404):
            self._check(folder, answer)
        links = re.findall(r"""(?i)href=(["'])(.*?)\1""", answer.body.decode(errors="replace"))
        paths = {urlsplit(urljoin(folder, html.unescape(link))).path for _, link in links}
        child = re.compile(re.escape(unquote(folder)) + "([^/]+)(/?)")
        entries = [
            {"name": folder + found[1], "type": "directory" if found[2] else "file", "size": None}
            for found in map(child.fullmatch, sorted(map(unquote, paths)))
            if found
        ]
        return entries if detail else [entry["name"] for entry in entries]

    def find(self, path: str, *details: Any, **options: Any) -> Any:
        if found := super().find(path, *details, **options):
            return found
        raise InputError(f"{self._origin}{path}: the server does not list the files in it")

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_options: Any
    ) -> bytes:
        """A negative ``start`` counts from the end."""
        start = start or 0
        if start == end:
            return b""
        span = f"{start}" if start < 0 else f"{start}-{end - 1 if end else ''}"
        self._check(path, answer := self._ask(path, span if start or end else ""))
        body = answer.body if answer.status == 206 else answer.body[start:end]
        if not body or (end and len(body) != end - start):  # Zarr would take it for an empty shard.
            raise self._passing(path, "its answer was cut off")
        return body

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, **_options: Any) -> Any:
        if mode != "rb":
            raise InputError(f"{self._origin}{path}: a web server can only be read from")
        if (facts := self.info(path)).get("has_ranges"):
            return _File(
                self, path, mode, block_size or 2**20, cache_type="bytes", size=facts["size"]
            )
        if (facts["size"] or 0) <= MOST_WITHOUT_RANGES:
            self._check(path, answer := self._ask(path, most=MOST_WITHOUT_RANGES + 1))
            if len(answer.body) <= MOST_WITHOUT_RANGES:
                return BytesIO(answer.body)
        raise InputError(
            f"{self._origin}{path}: the server does not answer range requests, which a file over "
            f"{MOST_WITHOUT_RANGES // 1024**2} MiB needs; download it first"
        )


class _File(AbstractBufferedFile):
    """Raises a failed read again when its block ends, as tifffile takes one for the file's end."""

    _error: Exception | None = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        try:
            return self.fs.cat_file(self.path, min(start, self.size), min(end, self.size))
        except Exception as error:
            self._error = error
            raise

    def __exit__(self, *_details: object) -> None:
        self.close()
        if self._error:
            raise self._error
