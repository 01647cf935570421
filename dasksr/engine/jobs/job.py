"""One file in, one file out: begin or resume, upscale, finish, add checksums and publish."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path

from dasksr.core.destination import UNFINISHED, Draft, check_destination, publish
from dasksr.core.digest import digest
from dasksr.core.errors import DasksrError, InputError, blaming
from dasksr.core.image import Image, dimensions_in_words
from dasksr.core.location import Location
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.engine import estimate
from dasksr.engine.execution.flight import RunLost, WorkersDied, causes
from dasksr.engine.execution.workers import Inline, Workers
from dasksr.engine.jobs.checksums import add_checksums, signature
from dasksr.engine.jobs.fingerprint import Fingerprint, SourceChanged, output_stamp
from dasksr.engine.jobs.ledger import DamagedRecord, Entry
from dasksr.engine.jobs.request import differences, is_outdated, job_record
from dasksr.engine.jobs.strays import stray_side_cars
from dasksr.engine.jobs.unfinished import Unfinished, locked
from dasksr.engine.tile_run import TileRun
from dasksr.engine.tiling import Tiling
from dasksr.formats.writer import Writer
from dasksr.models import Model
from dasksr.stages import opening
from dasksr.stages.mosaic import Mosaic
from dasksr.stages.upscaled import Report, Upscaled

#: If bad input fails a job within this time, its tiles are deleted and not kept for resuming.
_WORTH_KEEPING_SECONDS = 10

log = logging.getLogger(__name__)


def _check_reach(image: Image | None, store: Location | None, name: Location) -> None:
    if image:
        with image.open() as read:
            read((0,) * len(image.layout.frames), Window(0, 0, 1, 1))
    if store:
        with blaming(name, "cannot be reached"):
            if not (store / UNFINISHED).is_file():
                raise InputError(f"{name}: its folder is not shared with the workers")
            (store / UNFINISHED).write_bytes(b"")


class Job:
    def __init__(
        self,
        source: Location,
        target: Location,
        model: Model,
        options: Options,
        mosaic: Mosaic | None = None,
    ) -> None:
        """Read the source's header, and refuse a format that cannot hold its image."""
        self._model, self.options, self.target = model, options, target
        with blaming(source, "cannot be read"):
            # Take the fingerprint before reading the header. Otherwise a file that is replaced in
            # between would be read with its old header, and the change would go unnoticed.
            self._fingerprint = Fingerprint([source.absolute()] if source.is_file() else [])
        original = mosaic.around(source) if mosaic else opening.open_source(source, options)
        spectra = mosaic.spectra if mosaic else None
        self.image = Upscaled(opening.fitted(original, target), model, options, spectra=spectra)
        self._place = digest(mosaic.record(source)) if mosaic else ""
        self.unfinished = Unfinished(target)
        output = opening.plan_output(target, self.image, options)
        self.output = replace(output, is_deep=self.image.depth_axis is not None)
        #: An archive sets these: what it keeps with the checksums, the image's share of its
        #: progress and name there, and the stamp of its own earlier output, which may be replaced.
        self.notes: Entry = {}
        self.work, self.label = 1.0, ""
        self.refreshes: int | None = None
        self._strays: list[str] = []

    @cached_property
    def fingerprint(self) -> Fingerprint:
        self._fingerprint.add(self.image.files)
        return self._fingerprint

    @property
    def overwrite(self) -> bool:
        if self.options.overwrite or self.refreshes is None:
            return self.options.overwrite
        return self.target.exists() and output_stamp(self.target) == self.refreshes

    def check_destination(self, may_lie_beside: Callable[[str], bool] = bool) -> None:
        """A listing can tell which names may lie beside it, and so save a request for each."""
        with blaming(self.target, "cannot be written"):
            # A run that died just after publishing left its ledger. That is settled under the lock.
            may_exist = self.overwrite or self.is_begun
        read = [*self.image.files, *self._model.files, *self.options.files]
        check_destination(self.target, may_exist, read)
        self._strays = self._find_strays(may_lie_beside)

    def _find_strays(self, may_exist: Callable[[str], bool] = bool) -> list[str]:
        sources = [*self.image.files, *self._fingerprint.stamps]
        return stray_side_cars(self.output, sources, self.options.overwrite, may_exist)

    @property
    def is_begun(self) -> bool:
        return self.unfinished.ledger.path.exists()

    def run_unrecorded(self, folder: Path | None) -> Report:
        """On this thread and with no ledger, for a file that is quicker to redo than to resume."""
        with (
            blaming(self.target, "was not written"),
            tempfile.TemporaryDirectory(dir=folder) as scratch,
        ):
            draft, workers = Draft(Path(scratch, "new"), Path(scratch)), Inline()
            with closing(self.output.open(draft)) as writer:
                tiling = Tiling.of(self.image, writer, workers)
                report = TileRun(tiling, writer, workers).run()
                report = self._finish(draft, writer, workers, report)
            publish(draft.path, self.target, self.overwrite, self._strays)
        return report

    def run(self, workers: Workers, restart: bool = False) -> Report:
        """``restart`` drops an unfinished job that differs, as ``overwrite`` does."""
        unfinished, begun = self.unfinished, time.monotonic()
        with locked(unfinished.folder, self.target), blaming(self.target, "was not written"):
            unfinished.destination.recover()
            job = job_record(self._model, self.options, self.fingerprint.digest + self._place)
            earlier = self._earlier(job, restart or self.overwrite)
            try:
                report = self._resume(earlier, workers) if earlier else None
                report = report or self._complete(self._begin(job), workers)
            except BaseException as error:
                is_worth_keeping = earlier or time.monotonic() - begun > _WORTH_KEEPING_SECONDS
                keep = bool(is_worth_keeping) or not _is_bad_input(error)
                with suppress(Exception):
                    self._stop(keep and not isinstance(error, SourceChanged))
                raise
            unfinished.discard()
        return report

    def _earlier(self, job: Entry, restart: bool) -> Entry | None:
        """The header of an unfinished run of this same job."""
        ledger = self.unfinished.ledger
        try:
            if not (header := ledger.header()):
                return None
            if is_outdated(header["job"]):  # Nothing is lost, since its tiles can never be used.
                problem = f"{self.target}: was begun by an older dasksr, whose pixels differ"
            elif not sum(map(_is_task, ledger.entries())):  # This reads, and so checks, every line.
                return None
            elif changes := differences(header["job"], job):
                problem = f"{self.target}: differs from the unfinished job there ({changes})"
                if not restart:
                    advice = "undo that to resume, or use --overwrite to restart"
                    raise InputError(f"{problem}; {advice}")
            else:
                return header
        except DamagedRecord:
            if not restart:
                raise
            problem = f"{self.target}: the record of its unfinished job is damaged"
        self.unfinished.check_free(self.overwrite)
        log.warning("%s; starting again", problem)
        self.unfinished.discard()
        return None

    def _begin(self, job: Entry) -> Entry:
        return self.unfinished.begin(job, self.output.is_store, self.overwrite)

    def _resume(self, header: Entry, workers: Workers) -> Report | None:
        """None if the work has to start again."""
        unfinished = self.unfinished
        last = unfinished.ledger.mend()
        if "finished" in last:  # It only remains to publish, or not even that.
            if unfinished.is_whole(header):
                unfinished.publish(header, self.overwrite, self._find_strays())
            elif self._is_published(last["signature"]):
                unfinished.drop_copied_draft(header)
            else:
                log.warning("%s: the unfinished output is damaged; starting again", self.target)
                return None
            return Report.from_json(last["finished"])
        unfinished.check_free(self.overwrite)
        if not unfinished.owns(header):
            log.warning("%s: the unfinished output is gone; starting again", self.target)
            return None
        return self._complete(header, workers)

    def _is_published(self, expected: str) -> bool:
        with suppress(DasksrError):
            return signature(self.target) == expected
        return False

    def _complete(self, header: Entry, workers: Workers) -> Report:
        unfinished, ledger = self.unfinished, self.unfinished.ledger
        draft = unfinished.draft(header)
        with closing(self.output.open(draft)) as writer:
            run = self._prepare(draft, writer, workers)
            run.encode = unfinished.guarded(header, writer.encode)
            with ledger.recording(writer.sync) as record:
                report = run.run(record)
            if not unfinished.owns(header):
                raise InputError(f"{self.target}: another dasksr run has taken it over")
            report = self._finish(draft, writer, workers, report)
        ledger.append([{"finished": asdict(report), "signature": signature(draft.path)}])
        unfinished.publish(header, self.overwrite, self._find_strays())
        return report

    def _prepare(self, draft: Draft, writer: Writer, workers: Workers) -> TileRun:
        """Plan the tiles, take in those that are done, and check that the rest can be."""
        image, ledger = self.image, self.unfinished.ledger
        with closing(ledger.entries()) as entries:
            grid = next(entries, {})
            tiling = Tiling.of(image, writer, workers, grid.get("side"))
            run = TileRun(tiling, writer, workers, self.work, self.label)
            for entry in entries:
                run.restore(entry)
        if not grid:
            ledger.append([{"side": tiling.side, "tiles": len(tiling), "source": image.name}])
        if grid:
            done = run.tiles_done
            log.info("Resuming %s, with %s of %s tiles done", self.target, done, len(tiling))
        read = image.original if image.random_access else None
        written = draft.path if writer.shared else None
        if read or written:  # By the workers themselves.
            workers.check_each(partial(_check_reach, read, written, self.target))
        if isinstance(draft.path, Path) and not grid:
            estimate.check_disk(tiling, self.output, workers, draft.scratch)
        return run

    def _finish(self, draft: Draft, writer: Writer, workers: Workers, report: Report) -> Report:
        self.fingerprint.check(self.image.name)
        writer.map = workers.local.map
        writer.finish()
        if writer.shared:
            writer.sync()
        output, size = self.output, dimensions_in_words(self.image, self.output.keeps_orientation)
        report = replace(report, shape=output.shape, dropped=output.dropped, dimensions=size)
        notes = self.notes and self.notes | {"report": asdict(report)}
        mapping = partial((workers if writer.shared else workers.local).map, name="checksum")
        add_checksums(draft.path, notes, mapping, writer.checksums)
        return report

    def _stop(self, keep: bool) -> None:
        facts = self.unfinished.describe()
        if keep and facts and (facts["tiles_done"] or facts["tiles_surveyed"]):
            done = f"{facts['tiles_done']:,} of {facts['tiles']:,} tiles"
            log.warning("%s: %s are kept. Run the same command again to resume.", self.target, done)
        else:
            self.unfinished.discard()


def _is_task(entry: Entry) -> bool:
    return "tile" in entry or "survey" in entry


def _is_bad_input(error: BaseException) -> bool:
    """Whether the input is at fault, and not a signal, the storage or the cluster."""
    passing = RunLost | WorkersDied | MemoryError | ConnectionError | TimeoutError
    return isinstance(error, Exception) and not any(
        isinstance(cause, passing) or getattr(cause, "errno", None) for cause in causes(error)
    )
