"""An archive's manifest: JSON Lines, with a line for each file."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args, get_origin

from dasksr.core.errors import DasksrError, StorageError, blaming
from dasksr.core.location import Location, Url
from dasksr.core.permissions import copy_permissions
from dasksr.engine.jobs.ledger import FORMAT, DamagedRecord, Entry, read_lines
from dasksr.formats.folders import MANIFEST

#: The least time between two uploads of a manifest, while a run goes on.
UPLOAD_SECONDS = 30


@dataclass(frozen=True)
class FileReport:
    """What an archive run did with one file. Names are relative to the two folders."""

    source: str
    #: done, unchanged (by an earlier run), failed, or skipped (not a format that is read).
    status: str
    output: str | None = None
    source_bytes: int | None = None
    output_bytes: int | None = None
    source_shape: list[int] | None = None
    output_shape: list[int] | None = None
    output_pixels: int | None = None
    seconds: float | None = None
    back_projection_error: float | None = None
    ibp_iterations: int | None = None
    #: Metadata that the output lacks.
    dropped: list[str] | None = None
    #: Whether the values were taken for classes.
    labels: bool | None = None
    class_bands: list[int] | None = None
    error: str | None = None
    #: What lets a rerun pass the file by unopened: the source's other files, such as a world file,
    #: and a digest of its fingerprint, the output's size and time, the model and the settings.
    other_files: list[str] | None = None
    fingerprint: str | None = None

    def line(self) -> str:
        facts = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps(facts | {"format": FORMAT}) + "\n"


#: The type of each field, without its None.
_KINDS: dict[str, Any] = {f.name: (get_args(f.type) or [f.type])[0] for f in fields(FileReport)}
_KINDS = {name: get_origin(kind) or kind for name, kind in _KINDS.items()}


def _is_line(facts: Entry) -> bool:
    for name, value in facts.items():
        kind = _KINDS.get(name, object)
        if not isinstance(value, int | float if kind is float else kind):
            return False
    names = [facts.get("output", ""), *facts.get("other_files", ())]
    return (
        {"source", "status"} <= facts.keys()
        and all(isinstance(name, str) and "\0" not in name for name in names)
        and not names[0].startswith("/")
        and ".." not in names[0].split("/")
    )


def read_manifest(folder: Location) -> tuple[dict[str, FileReport], str | None]:
    """The latest line for each output, or for each source that has none, up to any damage.

    With them comes the damage in words. A line that a crash has torn does not count as that.
    """
    reports = {}
    try:
        for facts, _ in read_lines(folder / MANIFEST, _is_line):
            report = FileReport(**{name: facts[name] for name in _KINDS.keys() & facts.keys()})
            reports[report.output or report.source] = report
    except DamagedRecord as error:
        return reports, str(error)
    return reports, None


Add = Callable[[FileReport], None]


def writing_manifest(
    folder: Location, scratch: Path, earlier: dict[str, FileReport]
) -> AbstractContextManager[Add]:
    """Give a function that adds a line. At the end, lines that it outdated are dropped."""
    reports = {name: report for name, report in earlier.items() if report.fingerprint}
    path = folder / MANIFEST
    return (
        _appending(path, scratch, reports) if isinstance(path, Path) else _uploading(path, reports)
    )


def _text(reports: dict[str, FileReport]) -> bytes:
    return "".join(reports[name].line() for name in sorted(reports)).encode()


@contextmanager
def _appending(path: Path, scratch: Path, reports: dict[str, FileReport]) -> Iterator[Add]:
    def rewrite() -> None:
        (scratch / MANIFEST).write_bytes(_text(reports))
        if path.is_file():
            copy_permissions(path, scratch / MANIFEST, extra=0o600)
        (scratch / MANIFEST).replace(path)

    def add(report: FileReport) -> None:
        reports[report.output or report.source] = report
        file.write(report.line())

    rewrite()  # A crash may have torn its last line.
    try:
        with path.open("a", buffering=1) as file:
            yield add
    finally:
        with suppress(OSError):
            # If the disk is full, the manifest stays valid with its outdated lines still in it.
            rewrite()


@contextmanager
def _uploading(url: Url, reports: dict[str, FileReport]) -> Iterator[Add]:
    """An object cannot grow, so the whole is sent again, in a small share of the run's time."""
    due = 0.0

    def upload() -> None:
        nonlocal due
        start = time.monotonic()
        try:
            with blaming(url, "cannot be written", StorageError):
                url.write_bytes(_text(reports))
        finally:
            due = start + UPLOAD_SECONDS + 50 * (time.monotonic() - start)

    def add(report: FileReport) -> None:
        reports[report.output or report.source] = report
        if time.monotonic() >= due:
            with suppress(DasksrError):  # The next upload has these lines too.
                upload()

    url.parent.mkdir()
    upload()
    try:
        yield add
    except BaseException:
        with suppress(DasksrError):
            upload()
        raise
    upload()
