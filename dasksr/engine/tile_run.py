"""Pulling every block of an image into a writer, after a survey if back-projection needs one."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, islice, tee
from typing import Any

import numpy as np

from dasksr.core.errors import DasksrError, in_words, kind_of
from dasksr.core.image import place_in_words
from dasksr.core.pieces import Piece, Supplies, cut_pieces, fetching
from dasksr.core.residual import Residual, Tally, added
from dasksr.engine.execution.flight import RunLost, WorkersDied
from dasksr.engine.execution.progress import TileMap
from dasksr.engine.execution.workers import Workers
from dasksr.engine.jobs.ledger import Entry
from dasksr.engine.tiling import Tiling
from dasksr.formats.kernels import stored_by_pixel
from dasksr.formats.writer import ArrayWriter, Encoder, Writer, keep_pixels
from dasksr.stages.upscaled import Report, Upscaled

Record = Callable[[Entry], None]

log = logging.getLogger(__name__)


def _pack(residual: Residual) -> list[int]:
    return [*residual.squares.as_integer_ratio(), int(residual.count)]


def _unpack(numbers: list[int]) -> Residual:
    return Residual(Fraction(*numbers[:2]), numbers[2])


@contextmanager
def _locating(image: Upscaled, piece: Piece) -> Iterator[None]:
    try:
        yield
    except RunLost:
        raise
    except Exception as error:
        raise _located(error, image, piece) from error


def _pull_pieces(
    image: Upscaled, encode: Encoder | None, measure: bool, pieces: list[Piece]
) -> list[Any]:
    """A task. For each piece: its encoded pixels, unless this is a survey, and its residuals."""
    results = []
    for piece in pieces:
        with _locating(image, piece):
            tally = Tally(piece.block)
            pixels = replace(piece, image=image).read(tally if measure else None)
            results.append((encode and encode(piece.index, piece.block, pixels), tally.residuals))
    return results


def _pull_band(
    image: Upscaled, encode: Encoder | None, measure: bool, pieces: list[Piece]
) -> list[Any]:
    """The same, for the one block whose parts these are."""
    first, layout, residuals = pieces[0], image.layout, [Residual()]
    band = first.block._replace(right=layout.bounds.right)
    pixels = np.empty((*band.shape, layout.channels), layout.dtype)
    for piece in pieces:
        [(part, own)] = _pull_pieces(image, keep_pixels, measure, [piece])
        pixels[piece.block.within(band).slices] = stored_by_pixel(part)
        residuals = added(residuals, own)
    with _locating(image, first):
        return [(encode and encode(first.index, band, pixels), residuals)]


def _packed(image: Upscaled, pieces: list[Piece]) -> list[Piece]:
    """With the pixels that a cluster's worker cannot read, from a reader that threads share."""
    return [
        replace(p, supplies=Supplies(image.leaves(p.index, p.window), p.supplies)) for p in pieces
    ]


def _located(error: BaseException, image: Upscaled, piece: Piece) -> DasksrError:
    is_named = isinstance(error, DasksrError) and not isinstance(error, WorkersDied)
    cause = str(error) if is_named else f"{image.name}: {in_words(error)}"
    return kind_of(error)(f"{cause}, {place_in_words(piece.index, image.grid.under(piece.block))}")


def settled(image: Upscaled, workers: Workers) -> Upscaled:
    """With its number of iterations settled, for whoever pulls only some of its windows."""
    if not image.needs_survey:
        return image
    nowhere = ArrayWriter(image.layout.sized((0, 0)))
    return TileRun(Tiling.of(image, nowhere, workers), nowhere, workers).survey()


class TileRun:
    """Sums are exact, so neither the order of the tasks nor an interruption changes a result."""

    def __init__(
        self, tiling: Tiling, writer: Writer, workers: Workers, work: float = 1, label: str = ""
    ) -> None:
        """In a run of several images, ``work`` is this one's share and ``label`` is its name."""
        self._tiling, self._writer, self._workers, self._label = tiling, writer, workers, label
        self._surveyed, self._placed = bytearray(len(tiling)), bytearray(len(tiling))
        #: Tiles that the ledger lists, and that the draft no longer holds.
        self._damaged: set[int] = set()
        self._survey, self._residual = [Residual()], Residual()
        *frames, rows, columns = tiling.grid
        self._map = TileMap(label or tiling.image.name, math.prod(frames), rows, columns)
        self._work = work / len(tiling) / (1 + tiling.image.needs_survey)
        self.encode, self._pull = writer.encode, _pull_band if tiling.is_banded else _pull_pieces

    @property
    def tiles_done(self) -> int:
        return self._placed.count(True)

    def restore(self, entry: Entry) -> None:
        """Take a task from the ledger of an earlier run. A tile counts if intact, and once."""
        if (number := entry.get("tile")) is not None:
            if self._placed[number]:
                return
            if not self._writer.restore(*self._tiling.block(number), entry["receipt"]):
                self._damaged.add(number)
                return
            self._damaged.discard(number)
        self._count(entry)
        self._workers.progress.expect(work=-self._work)

    def _count(self, entry: Entry) -> None:
        if "survey" in entry:
            self._surveyed[entry["survey"]] = True
            self._survey = added(self._survey, [*map(_unpack, entry["residuals"])])
        else:
            self._placed[entry["tile"]] = True
            self._residual += (residual := _unpack(entry["residual"]))
            self._map.mark(entry["tile"], residual.rms, residual.count)

    def survey(self, record: Record = lambda _: None) -> Upscaled:
        """The image with its number of iterations settled."""
        image = self._tiling.image
        if not image.needs_survey:
            return image
        task = partial(self._pull, image, None, True)
        with closing(
            self._pass(task, image, self._surveyed, "survey", "Choosing IBP iterations")
        ) as results:
            for number, (_, residuals) in results:
                self._count(entry := {"survey": number, "residuals": [*map(_pack, residuals)]})
                record(entry)
                self._workers.progress.advance(self._work)
        return image.settled(self._survey)

    def run(self, record: Record = lambda _: None, measure: bool = True) -> Report:
        """Do what is left. ``record`` takes an entry for each task, after its pixels are placed."""
        self._workers.progress.maps.append(self._map)
        if self._damaged:
            name, count = self._tiling.image.name, len(self._damaged)
            log.warning("%s: damaged tiles of the unfinished output are redone (%s)", name, count)
        image = self.survey(record)
        task = partial(self._pull, image, self.encode, measure)
        with closing(self._pass(task, image, self._placed, "upscale", "Upscaling")) as results:
            for number, (encoded, (residual,)) in results:
                index, window = self._tiling.block(number)
                receipt = self._writer.place(index, window, encoded)
                entry = {"tile": number, "residual": _pack(residual), "receipt": receipt}
                entry |= {"again": True} if number in self._damaged else {}
                self._count(entry)
                record(entry)
                self._workers.progress.advance(self._work, math.prod(window.shape))
        return image.report([self._residual])

    def _pass(self, task: Any, image: Upscaled, done: bytearray, name: str, title: str) -> Any:
        """Yield the number and the result of each block that is not ``done``, as they end."""
        tiling, workers, before = self._tiling, self._workers, done.count(True)
        tasks, again = tee(map(tiling.parts, tiling.tasks(done, workers.cores)))
        with ExitStack() as stack:
            can_share = image.shares_reader or not workers.is_remote
            shared = stack.enter_context(fetching()) if can_share else None
            pieces: Any = cut_pieces(image, chain.from_iterable(again), shared=shared)
            stack.enter_context(closing(pieces))
            # The image goes to each worker once, and not with each piece.
            groups: Any = ([replace(p, image=None) for p in islice(pieces, len(t))] for t in tasks)
            if workers.is_remote and image.shares_reader:
                groups = workers.local.map(partial(_packed, image), groups)
                stack.enter_context(closing(groups))
            ended = workers.completed(task, groups, f"{name}_tile", in_order=tiling.is_banded)
            stack.enter_context(closing(ended))
            title = f"{title} {self._label}".strip()
            yield from workers.track(self._results(ended), len(done), title, "tile", before)

    def _results(self, ended: Iterator[tuple[list[Piece], Future[Any]]]) -> Iterator[Any]:
        for pieces, future in ended:
            numbers = [*dict.fromkeys(self._tiling.number(p.index, p.block) for p in pieces)]
            if isinstance(error := future.exception(), Exception):
                self._map.mark(numbers[0], failed=True)
                if isinstance(error, WorkersDied) or not isinstance(error, DasksrError):
                    raise _located(error, self._tiling.image, pieces[0]) from error
            yield from zip(numbers, future.result(), strict=True)
