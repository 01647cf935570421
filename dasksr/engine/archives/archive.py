"""Upscaling many files in one pool: small ones several to a task, and large ones tile by tile."""

import logging
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from dasksr.core.destination import destination_at
from dasksr.core.errors import DasksrError, InputError, blaming
from dasksr.core.listing import Listing, listing_of, size_of
from dasksr.core.location import Location
from dasksr.core.machine import local_cores, local_memory
from dasksr.core.options import Options
from dasksr.engine.archives.files import Archive, Pair
from dasksr.engine.archives.manifest import FileReport, read_manifest, writing_manifest
from dasksr.engine.archives.names import Names, plan_names
from dasksr.engine.estimate import SAMPLES, Estimate
from dasksr.engine.estimate import predict as predict_job
from dasksr.engine.execution.flight import RunLost, is_full_disk, may_pass
from dasksr.engine.execution.workers import Inline, Workers, choose_workers
from dasksr.engine.jobs.job import Job
from dasksr.engine.jobs.unfinished import empty, locked
from dasksr.formats.folders import MANIFEST
from dasksr.methods.devices.device import CPU
from dasksr.models import Model
from dasksr.stages.upscaled import Report

#: A file with more output pixels than this is split into tiles, and can be resumed.
LARGE_PIXELS = 8_000_000
#: So is one with more than this, if it is more than one core's share of the whole run.
_LOPSIDED_PIXELS = 500_000
#: The most files and bytes in one task.
_GROUP_FILES, _GROUP_BYTES = 16, 1_000_000
#: While one large file is being opened or finished, the tiles of others keep the workers busy.
_LEAST_FEEDERS, _MOST_FEEDERS = 2, 8
#: Worker processes are worth starting for this many files, if each can have this much memory.
_MANY_FILES, _PROCESS_BYTES = 2000, 700_000_000
_LARGE, _AGAIN = "large", "again"
#: Gives the model, on the device for a job of so many pixels.
Placer = Callable[[float], Model]

log = logging.getLogger(__name__)


def _upscale_group(
    archive: Archive, lopsided: set[Pair], group: list[Pair]
) -> list[FileReport | str]:
    """Upscale each file of a group. A group of one raises its error, so that the pool can retry."""

    def work(pair: Pair, job: Job) -> Report | None:
        # An earlier run may have split it, with other files or cores.
        pixels = job.output.layout.pixels
        is_split = pixels > _LOPSIDED_PIXELS and (pair in lopsided or job.is_begun)
        if is_split or pixels > LARGE_PIXELS or (job.output.is_store and job.unfinished.is_claimed):
            return None
        return job.run_unrecorded(archive.scratch)

    outcomes: list[FileReport | str] = []
    for pair in group:
        try:
            outcomes.append(archive.upscale(pair, partial(work, pair)) or _LARGE)
        except Exception as error:
            if is_full_disk(error) or (len(group) == 1 and (archive.root / pair[0]).exists()):
                raise
            is_passing = may_pass(error) and len(group) > 1
            outcomes.append(_AGAIN if is_passing else archive.failure(pair, error))
    return outcomes


def _check_reach(root: Location, folder: Location, scratch: Path | None) -> None:
    for place in (root, scratch or folder / MANIFEST):
        with blaming(place, "cannot be reached by the workers"):
            if not place.exists():
                raise InputError(f"{place}: is not shared with the workers")
    if scratch:
        with blaming(folder, "cannot be written"):
            (scratch / "probe").touch()


def _groups(sizes: dict[Pair, int], cores: int) -> Iterator[list[Pair]]:
    """The largest first, so that the run does not end with one worker on a long task."""
    group: list[Pair] = []
    left, size = len(sizes), 0
    for pair in sorted(sizes, key=sizes.__getitem__, reverse=True):
        group.append(pair)
        left, size = left - 1, size + sizes[pair]
        if len(group) >= min(_GROUP_FILES, left / (4 * cores)) or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0


class _Run:
    """Threads feed the pool, and hand each file's report to the one that writes the manifest."""

    def __init__(self, archive: Archive, sizes: dict[Pair, int], workers: Workers) -> None:
        self._archive, self._sizes, self._workers = archive, sizes, workers
        self._reports: SimpleQueue[FileReport | BaseException] = SimpleQueue()
        count = min(max(_LEAST_FEEDERS, workers.cores // 2), _MOST_FEEDERS)
        self._feeders = ThreadPoolExecutor(1 + count, "dasksr-feeder")

    @contextmanager
    def started(self) -> Iterator[Iterator[FileReport]]:
        self._workers.progress.expect(work=sum(self._sizes.values()))
        try:
            self._feed(self._feed_groups)
            yield (self._take() for _ in self._sizes)
        finally:
            self._workers.stopping.set()
            self._feeders.shutdown(cancel_futures=True)

    def _take(self) -> FileReport:
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def _feed(self, function: Any, *arguments: Any) -> None:
        def pass_on(future: Future[None]) -> None:
            if not future.cancelled() and (error := future.exception()):
                self._reports.put(error)

        self._feeders.submit(function, *arguments).add_done_callback(pass_on)

    def _failure(self, pair: Pair, error: BaseException) -> FileReport:
        if isinstance(error, RunLost) or is_full_disk(error):  # The other files would fail too.
            raise error
        return self._archive.failure(pair, error)

    def _feed_groups(self) -> None:
        workers = self._workers
        share = sum(self._sizes.values()) / workers.cores
        lopsided = {pair for pair, size in self._sizes.items() if size > share}
        task = partial(_upscale_group, self._archive, lopsided)
        groups: Any = _groups(self._sizes, workers.cores)
        while groups:
            again = []
            with closing(workers.completed(task, groups, "upscale_files")) as ended:
                for group, future in ended:
                    if error := future.exception():  # One of them may kill its worker.
                        failure = self._failure(group[0], error)
                        outcomes = [failure] if len(group) == 1 else [_AGAIN] * len(group)
                    else:
                        outcomes = future.result()
                    for pair, outcome in zip(group, outcomes, strict=True):
                        if isinstance(outcome, FileReport):
                            pixels = outcome.output_pixels if outcome.status == "done" else 0
                            workers.progress.advance(self._sizes[pair], pixels or 0)
                            self._reports.put(outcome)
                        elif outcome == _LARGE:
                            self._feed(self._feed_tiles, pair)
                        else:
                            again.append([pair])
            groups = again

    def _feed_tiles(self, pair: Pair) -> None:
        def work(job: Job) -> Report:
            job.work, job.label = self._sizes[pair], pair[0]
            return job.run(self._workers, restart=True)

        try:
            report = self._archive.upscale(pair, work)
        except Exception as error:
            report = self._failure(pair, error)
        assert report is not None
        self._reports.put(report)


def _read_earlier(archive: Archive) -> dict[str, FileReport]:
    """What a damaged manifest has lost is found again in the outputs themselves."""
    earlier, damage = read_manifest(archive.folder)
    if damage and not archive.options.overwrite:
        raise InputError(damage)
    return earlier


def _sort_out(
    archive: Archive, names: Names, outputs: Listing, earlier: dict[str, FileReport]
) -> tuple[list[FileReport], dict[Pair, int]]:
    """The reports of the files that need no work, and the sizes of those that do."""
    reports = [FileReport(name, "skipped") for name in names.skipped]
    reports += [FileReport(name, "failed", error=why) for name, why in names.unreadable.items()]
    sizes = {}
    for pair in names.outputs.items():
        if archive.is_unchanged(pair, earlier.get(pair[1]), names.listing, outputs):
            reports.append(replace(earlier[pair[1]], source=pair[0], status="unchanged"))
        else:
            sizes[pair] = size_of(archive.root, names.listing.files(pair[0])) + 1
    return reports, sizes


def _placed(
    archive: Archive, place: Placer, names: Names, outputs: Listing, earlier: dict[str, FileReport]
) -> tuple[Archive, list[FileReport], dict[Pair, int]]:
    """As `_sort_out`, after ``auto`` has chosen. What was begun on the CPU stays there."""
    reports, sizes = _sort_out(archive, names, outputs, earlier)
    is_open = archive.options.device == "auto" and all(r.status != "unchanged" for r in reports)
    # A byte stands for a pixel. Every file counts here, so a rerun chooses as the first run did.
    if is_open and (model := place(sum(sizes.values()))) is not archive.model:
        archive = replace(archive, model=model)
        reports, sizes = _sort_out(archive, names, outputs, earlier)
    return archive, reports, sizes


def choose_pool(
    workers: int | None, client: Any, progress: bool, processes: bool | None, files: int
) -> AbstractContextManager[Workers]:
    """As `choose_workers`. If ``processes`` is None, the number of files and cores decides."""
    if client is None:
        cores = local_cores(workers)
        if processes is None:  # About a fifth of a small file's time is Python's, under the GIL.
            processes = files >= _MANY_FILES and 4 < cores < local_memory() / _PROCESS_BYTES
        if workers is None and not processes:  # Another tenth is spent waiting for the disk.
            workers = min(cores + cores // 2, 1024)
    return choose_workers(workers, client, progress, bool(processes))


def run(
    sources: Sequence[str],
    destination: str,
    suffix: str | None,
    place: Placer,
    options: Options,
    choose: Callable[[int], AbstractContextManager[Workers]],
) -> list[FileReport]:
    """``choose`` gives the workers for a number of files. It is called only if there is work."""
    names = plan_names(sources, destination, suffix)
    folder = names.folder
    archive = Archive.of(names, outputs := listing_of(folder), place(0), options)
    scratch = archive.scratch or destination_at(folder).work_folder
    with locked(scratch, folder), blaming(folder, "cannot be written"):
        earlier = _read_earlier(archive)
        archive, reports, pairs = _placed(archive, place, names, outputs, earlier)
        try:
            with writing_manifest(folder, scratch, earlier) as add:
                for report in reports:
                    add(report)
                if pairs:
                    with (
                        # However many files there are, one process should hold a GPU.
                        choose(len(pairs) if archive.model.device == CPU else 1) as workers,
                        _working(archive, pairs, reports, workers) as ended,
                    ):
                        for report in ended:
                            add(report)
                            reports.append(report)
                            workers.progress.end_file(report.status, report.error)
        except BaseException:
            if any(report.status == "done" for report in reports):
                log.warning("%s: run the same command again to do the rest.", folder)
            raise
        finally:
            empty(scratch)
    return sorted(reports, key=lambda report: report.source)


@contextmanager
def _working(
    archive: Archive, pairs: dict[Pair, int], settled: list[FileReport], workers: Workers
) -> Iterator[Iterator[FileReport]]:
    """The reports of ``pairs``, as they end. The dashboard also counts those already settled."""
    settled = [report for report in settled if report.status != "skipped"]
    workers.progress.title = f"{archive.root} → {archive.folder}"
    workers.progress.expect(files=len(pairs) + len(settled))
    for report in settled:
        workers.progress.end_file(report.status, report.error)
    workers.check_each(partial(_check_reach, archive.root, archive.folder, archive.scratch))
    with workers.showing(), _Run(archive, pairs, workers).started() as reports:
        yield workers.track(reports, len(pairs), "Files", "file")


def predict(
    sources: Sequence[str],
    destination: str,
    suffix: str | None,
    place: Placer,
    options: Options,
    workers: Workers,
) -> Estimate:
    """For the files that need work. Every header is read, and a few of the files are sampled."""
    names = plan_names(sources, destination, suffix)
    archive = Archive.of(names, outputs := listing_of(names.folder), place(0), options)
    archive, _, pairs = _placed(archive, place, names, outputs, _read_earlier(archive))
    pixels = {}
    for pair in workers.track(pairs, len(pairs), "Reading headers", "file"):
        try:
            if not archive.is_part_of_another(pair, job := archive.open(pair)):
                pixels[pair] = job.output.layout.pixels
        except DasksrError as error:
            log.warning("warning: %s", error)
    # Each sample stands for an equal share of the pixels.
    ordered, total = sorted(pixels, key=pixels.__getitem__), sum(pixels.values())
    ends, samples = list(accumulate(map(pixels.__getitem__, ordered))), []
    for share in range(SAMPLES if ordered else 0):
        with suppress(DasksrError):
            job = archive.open(ordered[bisect(ends, total * (share + 0.5) / SAMPLES)])
            runner = Inline() if archive.model.device == CPU else workers  # They have the GPUs.
            one = predict_job(job.image, job.output, runner, samples=1)
            samples.append(replace(one, seconds=one.seconds * min(one.cores, one.tiles)))

    def overall(field: str) -> float:
        rates = [getattr(sample, field) / sample.megapixels for sample in samples]
        return sum(rates) / max(len(rates), 1) * total / 1e6

    scratch = max((sample.disk_bytes - sample.output_bytes for sample in samples), default=0)
    return Estimate(
        shape=None,
        files=len(pixels),
        megapixels=total / 1e6,
        tiles=max(len(pixels), round(overall("tiles"))),
        output_bytes=round(overall("output_bytes")),
        disk_bytes=round(overall("output_bytes")) + _LEAST_FEEDERS * scratch,
        memory_bytes=max((sample.memory_bytes for sample in samples), default=0),
        cores=workers.cores,
        seconds=overall("seconds") / workers.cores,
    )
