"""One file of an archive: whether it needs doing, and whether its output may be replaced."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dasksr.core.digest import digest
from dasksr.core.errors import DasksrError, InputError, blaming, in_words
from dasksr.core.listing import size_of
from dasksr.core.options import Options
from dasksr.engine.archives.manifest import FileReport
from dasksr.engine.archives.names import Names
from dasksr.engine.jobs import checksums
from dasksr.engine.jobs.fingerprint import Fingerprint, output_stamp
from dasksr.engine.jobs.job import Job
from dasksr.engine.jobs.request import job_record
from dasksr.formats import registry
from dasksr.models import Model
from dasksr.stages.upscaled import Report

#: A source and its output, as relative paths.
Pair = tuple[str, str]


def _check_own(output: Path, is_from_source: bool) -> None:
    """Without leave to overwrite, a rerun deletes nothing that it did not write."""
    if not is_from_source:
        problem = "already exists, and is not an untouched output of this source"
    elif output.is_dir() and (added := next(checksums.unlisted_files(output), None)):
        problem = f"holds {added.relative_to(output)}, which dasksr did not write"
    else:
        return
    raise InputError(f"{output}: {problem} (use --overwrite to replace it)")


@dataclass(frozen=True)
class Archive:
    """A worker is sent this once."""

    root: Path
    folder: Path
    model: Model
    options: Options
    #: The sources that may be in sets. Each file of a set opens the whole set, so only one is done.
    ome_files: frozenset[Path]

    @classmethod
    def of(cls, names: Names, model: Model, options: Options) -> "Archive":
        ome = (name for name in names.outputs if name.lower().endswith(registry.set_suffixes()))
        return cls(
            names.root, names.folder, model, options, frozenset(names.root / name for name in ome)
        )

    @cached_property
    def settings(self) -> str:
        return digest(job_record(self.model, self.options))

    def is_part_of_another(self, pair: Pair, job: Job) -> bool:
        source = self.root / pair[0]
        members = self.ome_files.intersection(job.image.files)
        return source in members and source != min(members)

    def fingerprint(self, pair: Pair, source: Fingerprint) -> str:
        return digest([self.settings, source.digest, output_stamp(self.folder / pair[1])])

    def is_unchanged(self, pair: Pair, earlier: FileReport | None) -> bool:
        if earlier is None or not earlier.fingerprint:
            return False
        try:
            source = Fingerprint([self.root / pair[0], *map(Path, earlier.other_files or ())])
            return earlier.fingerprint == self.fingerprint(pair, source)
        except DasksrError:
            return False

    def open(self, pair: Pair) -> Job:
        return Job(self.root / pair[0], self.folder / pair[1], self.model, self.options)

    def upscale(self, pair: Pair, run: Callable[[Job], Report | None]) -> FileReport | None:
        """None if ``run`` declines the job."""
        start, job = time.perf_counter(), self.open(pair)
        if self.is_part_of_another(pair, job):
            return FileReport(pair[0], "skipped")
        source, target = self.root / pair[0], self.folder / pair[1]
        # The output itself says what it was made from. So none is orphaned by a crash before its
        # line reached the manifest, and none from another source is taken for this one's.
        made_by = digest([self.settings, job.fingerprint.digest])
        job.notes = {"from": digest(str(source)), "job": made_by}
        with blaming(target, "cannot be written"):
            job.unfinished.destination.recover()
        notes = self._notes_of(job)
        if notes.get("job") == made_by:
            report, seconds = Report.from_json(notes["report"]), None
        else:
            if os.path.lexists(target) and not self.options.overwrite:
                _check_own(target, notes.get("from") == job.notes["from"])
                job.refreshes = output_stamp(target)
            with blaming(target, "cannot be written"):
                target.parent.mkdir(parents=True, exist_ok=True)
            job.check_destination()
            if (result := run(job)) is None:
                return None
            report, seconds = result, round(time.perf_counter() - start, 3)
        others = [str(file) for file in job.image.files if file != source]
        return FileReport(
            source=pair[0],
            status="unchanged" if seconds is None else "done",
            output=pair[1],
            source_bytes=size_of(source),
            output_bytes=size_of(target),
            source_shape=list(job.image.original.layout.shape),
            output_shape=list(report.shape),
            output_pixels=job.output.layout.pixels,
            seconds=seconds,
            back_projection_error=report.back_projection_error,
            ibp_iterations=report.ibp_iterations,
            dropped=list(report.dropped) or None,
            labels=report.labels or None,
            class_bands=list(report.class_bands) or None,
            other_files=others or None,
            fingerprint=self.fingerprint(pair, job.fingerprint),
        )

    def _notes_of(self, job: Job) -> dict[str, Any]:
        """Those of the output that is there, if it is as dasksr wrote it."""
        try:
            return checksums.check(job.target) if job.target.exists() else {}
        except DasksrError:
            return {}

    def failure(self, pair: Pair, error: BaseException) -> FileReport:
        source, message = self.root / pair[0], in_words(error)
        if not message.startswith((str(self.root), str(self.folder))):
            message = f"{source}: {message}"
        return FileReport(pair[0], "failed", pair[1], size_of(source), error=message)
