"""An archive's manifest: JSON Lines, with a line for each file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path

from dasksr.engine.archives.names import MANIFEST
from dasksr.engine.jobs.ledger import read_lines
from dasksr.errors import DasksrError

FORMAT = 1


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
    error: str | None = None
    #: What lets a rerun pass the file by unopened: the source's other files, such as a world file,
    #: and a digest of their sizes and times, the output's, the model and the settings.
    other_files: list[str] | None = None
    fingerprint: str | None = None

    def line(self) -> str:
        facts = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps(facts | {"format": FORMAT}) + "\n"


def read_manifest(folder: Path) -> dict[str, FileReport]:
    """The latest line for each output, or for each source that has none."""
    reports, names = {}, {field.name for field in fields(FileReport)}
    for facts, _ in read_lines(folder / MANIFEST):
        if facts.get("format", FORMAT) > FORMAT:
            raise DasksrError(f"{folder / MANIFEST}: needs a newer dasksr")
        report = FileReport(**{name: facts[name] for name in names & facts.keys()})
        reports[report.output or report.source] = report
    return reports


@contextmanager
def writing_manifest(
    folder: Path, scratch: Path, earlier: dict[str, FileReport]
) -> Iterator[Callable[[FileReport], None]]:
    """Yield a function that adds a line. At the end, lines that it outdated are dropped."""
    reports = {name: report for name, report in earlier.items() if report.fingerprint}

    def rewrite() -> None:
        (scratch / MANIFEST).write_text("".join(reports[name].line() for name in sorted(reports)))
        (scratch / MANIFEST).replace(folder / MANIFEST)

    def add(report: FileReport) -> None:
        reports[report.output or report.source] = report
        file.write(report.line())

    rewrite()  # A crash may have torn its last line.
    try:
        with (folder / MANIFEST).open("a", buffering=1) as file:
            yield add
    finally:
        with suppress(OSError):  # On a full disk, the lines that were added will do.
            rewrite()
