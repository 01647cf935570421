"""One file of an archive: whether it needs doing, and whether its output may be replaced."""

import posixpath
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dasksr.core.destination import PARTIAL, UNFINISHED
from dasksr.core.digest import digest
from dasksr.core.errors import DasksrError, InputError, blaming, in_words
from dasksr.core.listing import File, Listing, files_of, size_of
from dasksr.core.location import Location, Url, is_there, name_in
from dasksr.core.options import Options
from dasksr.engine.archives.manifest import FileReport
from dasksr.engine.archives.names import Names
from dasksr.engine.execution.flight import may_pass
from dasksr.engine.jobs import checksums
from dasksr.engine.jobs.fingerprint import Fingerprint, output_stamp
from dasksr.engine.jobs.job import Job
from dasksr.engine.jobs.request import job_record
from dasksr.formats import registry
from dasksr.formats.folders import Contents
from dasksr.models import Model
from dasksr.stages.mosaic import Mosaic
from dasksr.stages.upscaled import Report

#: A source and its output, as relative paths.
Pair = tuple[str, str]


def _notes_of(output: Location) -> dict[str, Any]:
    """Those of an output that is as dasksr wrote it."""
    try:
        return checksums.check(output)
    except DasksrError as error:
        if isinstance(output, Url) and may_pass(error):  # Or it would be taken for another's.
            raise
        return {}


def _is_being_built(job: Job) -> bool:
    """A store at a URL is built in its place. Its job decides whether it may go on there."""
    target = job.target
    return isinstance(target, Url) and (
        job.unfinished.is_claimed or (target / UNFINISHED).is_file()
    )


def _check_own(output: Location, is_from_source: bool) -> None:
    """Unless it may overwrite, a rerun deletes nothing that it did not write."""
    if not is_from_source:
        problem = "already exists, and is not an untouched output of this source"
    elif output.is_dir() and (added := next(checksums.unlisted_files(output), None)):
        problem = f"holds {added}, which dasksr did not write"
    else:
        return
    raise InputError(f"{output}: {problem} (use --overwrite to replace it)")


@dataclass(frozen=True)
class Archive:
    """A worker is sent this once."""

    root: Location
    folder: Location
    model: Model
    options: Options
    #: The sources that may be in sets. Each file of a set opens the whole set, so only one is done.
    ome_files: frozenset[Location]
    #: For a folder at a URL: its files that are not images, listed once to save requests. None for
    #: a local folder, where looking for a file is quick.
    non_images: frozenset[str] | None
    mosaic: Mosaic | None

    @classmethod
    def of(cls, names: Names, outputs: Listing, model: Model, options: Options) -> Archive:
        root, suffixes = names.listing.root, registry.set_suffixes()
        ome = frozenset(root / name for name in names.outputs if name.lower().endswith(suffixes))
        is_remote = isinstance(names.folder, Url)
        others = frozenset(Contents(outputs, of_outputs=True).others) if is_remote else None
        tiles = (root / name for name in names.outputs)
        mosaic = Mosaic(tiles, model, options) if options.mosaic else None
        return cls(root, names.folder, model, options, ome, others, mosaic)

    @property
    def scratch(self) -> Path | None:
        """For small files' drafts. With a folder at a URL, each worker uses its own disk."""
        return self.folder / PARTIAL if isinstance(self.folder, Path) else None

    @cached_property
    def _settings(self) -> str:
        return digest(job_record(self.model, self.options))

    def settings(self, pair: Pair) -> object:
        tile = self.mosaic and self.mosaic.record(self.root / pair[0])
        return (self._settings, tile) if tile else self._settings

    def is_part_of_another(self, pair: Pair, job: Job) -> bool:
        source = self.root / pair[0]
        members = self.ome_files.intersection(job.image.files)
        return source in members and source != min(members, key=str)

    def fingerprint(self, pair: Pair, source: Fingerprint, output: Iterable[File]) -> str:
        return digest(
            [self.settings(pair), source.digest, output_stamp(self.folder / pair[1], output)]
        )

    def is_unchanged(
        self, pair: Pair, earlier: FileReport | None, sources: Listing, outputs: Listing
    ) -> bool:
        if earlier is None or not earlier.fingerprint:
            return False
        names = {self.root / name: name for name in (pair[0], *(earlier.other_files or ()))}
        try:
            source = Fingerprint(
                names, lambda file: sources.files(names[file]) if file in names else files_of(file)
            )
            return earlier.fingerprint == self.fingerprint(pair, source, outputs.files(pair[1]))
        except DasksrError:
            return False

    def open(self, pair: Pair) -> Job:
        return Job(
            self.root / pair[0], self.folder / pair[1], self.model, self.options, self.mosaic
        )

    def upscale(self, pair: Pair, run: Callable[[Job], Report | None]) -> FileReport | None:
        """None if ``run`` declines the job."""
        start, job = time.perf_counter(), self.open(pair)
        if self.is_part_of_another(pair, job):
            return FileReport(pair[0], "skipped")
        source, target = self.root / pair[0], self.folder / pair[1]
        # The output itself says what it was made from. So none is orphaned by a crash before its
        # line reached the manifest, and none from another source is taken for this one's.
        made_by = digest([self.settings(pair), job.fingerprint.digest])
        job.notes = {"from": digest(str(source)), "job": made_by}
        with blaming(target, "cannot be written"):
            job.unfinished.destination.recover()
            exists = is_there(target)
        notes = _notes_of(target) if exists else {}
        if notes.get("job") == made_by:
            report, seconds = Report.from_json(notes["report"]), None
        else:
            with blaming(target, "cannot be written"):
                if exists and not self.options.overwrite and not _is_being_built(job):
                    _check_own(target, notes.get("from") == job.notes["from"])
                    job.refreshes = output_stamp(target)
                target.parent.mkdir(parents=True, exist_ok=True)
            job.check_destination(partial(self._may_lie_in, posixpath.dirname(pair[1])))
            if (result := run(job)) is None:
                return None
            report, seconds = result, round(time.perf_counter() - start, 3)
        others = [name_in(self.root, f) or str(f) for f in job.image.files if f != source]
        with blaming(target, "cannot be read"):
            written = list(files_of(target))
        return FileReport(
            source=pair[0],
            status="unchanged" if seconds is None else "done",
            output=pair[1],
            source_bytes=size_of(source),
            output_bytes=size_of(target, written),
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
            fingerprint=self.fingerprint(pair, job.fingerprint, written),
        )

    def _may_lie_in(self, folder: str, name: str) -> bool:
        return self.non_images is None or posixpath.join(folder, name) in self.non_images

    def failure(self, pair: Pair, error: BaseException) -> FileReport:
        source, message = self.root / pair[0], in_words(error)
        if not message.startswith((str(self.root), str(self.folder))):
            message = f"{source}: {message}"
        return FileReport(pair[0], "failed", pair[1], size_of(source), error=message)
