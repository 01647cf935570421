"""Running a plan: a survey of every tile if IBP has a tolerance, and then the upscaling."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from dasksr.core.errors import DasksrError, in_words
from dasksr.core.image import Image, place_in_words
from dasksr.core.pieces import Piece, cut_pieces
from dasksr.core.window import Window
from dasksr.engine.execution.flight import RunLost, WorkersDied
from dasksr.engine.execution.progress import TileMap
from dasksr.engine.execution.workers import Function, Workers
from dasksr.engine.jobs.ledger import Entry
from dasksr.engine.plan import Plan, Report
from dasksr.formats.writer import Encoder, Writer
from dasksr.stages.tile import Recipe, Residual, survey_block, upscale_block

log = logging.getLogger(__name__)


def _pack(residual: Residual) -> list[int]:
    return [*residual.squares.as_integer_ratio(), int(residual.count)]


def _unpack(numbers: list[int]) -> Residual:
    return Residual(Fraction(*numbers[:2]), numbers[2])


def _each_piece(task: Function, name: str, image: Image | None, pieces: list[Piece]) -> list[Any]:
    """``image`` is the source of pieces that come without their pixels."""
    results = []
    for piece in pieces:
        try:
            results.append(task(replace(piece, source=image) if image else piece))
        except RunLost:
            raise
        except Exception as error:
            raise _located(error, name, piece) from error
    return results


def _survey_piece(recipe: Recipe, most: int, piece: Piece) -> np.ndarray:
    return survey_block(recipe, piece.read(), piece.core, most, piece.window[:2], piece.index)


def _upscale_piece(
    recipe: Recipe, iterations: int, measure: bool, encode: Encoder, area: Window, piece: Piece
) -> tuple[Any, Residual]:
    pixels, residual = upscale_block(
        recipe, piece.read(), piece.core, iterations, measure, piece.window[:2], piece.index
    )
    window = piece.block.within(area).scaled(recipe.model.scale)
    return encode(piece.index, window, pixels), residual


class Passes:
    """Sums are exact, so neither the order of the tasks nor an interruption changes a result."""

    def __init__(
        self, plan: Plan, writer: Writer, workers: Workers, work: float = 1, label: str = ""
    ) -> None:
        """In a run of several images, ``work`` is this one's share and ``label`` is its name."""
        self._plan, self._writer, self._workers = plan, writer, workers
        self._surveyed, self._placed = bytearray(len(plan)), bytearray(len(plan))
        #: Tiles that the ledger lists, and that the draft no longer holds.
        self._damaged: set[int] = set()
        self._surveys: Any = Residual()
        self._residual = Residual()
        self._map = TileMap(label or plan.image.name, *plan.grid)
        self._work = work / len(plan) / (1 if plan.options.ibp_tolerance is None else 2)
        self._label = label
        self.encode = writer.encode

    @property
    def tiles_done(self) -> int:
        return self._placed.count(True)

    def restore(self, entry: Entry) -> None:
        """Take a task from the ledger of an earlier run. A tile counts if intact, and once."""
        if (number := entry.get("tile")) is not None:
            if self._placed[number]:
                return
            if not self._writer.restore(*self._plan.target(number), entry["receipt"]):
                self._damaged.add(number)
                return
            self._damaged.discard(number)
        self._count(entry)
        self._workers.progress.expect(work=-self._work)

    def _count(self, entry: Entry) -> None:
        if "survey" in entry:
            self._surveyed[entry["survey"]] = True
            self._surveys = np.array(list(map(_unpack, entry["residuals"]))) + self._surveys
        else:
            self._placed[entry["tile"]] = True
            self._residual += (residual := _unpack(entry["residual"]))
            self._map.mark(entry["tile"], residual.rms, residual.count)

    def run(self, record: Callable[[Entry], None] = lambda _: None, measure: bool = True) -> Report:
        """Do what is left. ``record`` takes an entry for each task, after its pixels are placed."""
        plan, options, progress = self._plan, self._plan.options, self._workers.progress
        progress.maps.append(self._map)
        if self._damaged:
            name, count = plan.image.name, len(self._damaged)
            log.warning("%s: damaged tiles of the unfinished output are redone (%s)", name, count)
        iterations = options.most_iterations
        if options.ibp_tolerance is not None:
            task: Function = partial(_survey_piece, plan.recipe, iterations)
            halo, names = plan.recipe.halo(options.counts), ("survey", "Choosing IBP iterations")
            with closing(self._pass(task, halo, self._surveyed, *names)) as results:
                for number, survey in results:
                    entry = {"survey": number, "residuals": list(map(_pack, survey))}
                    self._count(entry)
                    record(entry)
                    progress.advance(self._work)
            iterations = options.pick_iterations(self._surveys)

        encode, halo = self.encode, plan.recipe.halo([iterations])
        task = partial(_upscale_piece, plan.recipe, iterations, measure, encode, plan.image.area)
        with closing(self._pass(task, halo, self._placed, "upscale", "Upscaling")) as results:
            for number, (encoded, residual) in results:
                index, window = plan.target(number)
                receipt = self._writer.place(index, window, encoded)
                entry = {"tile": number, "residual": _pack(residual), "receipt": receipt}
                entry |= {"again": True} if number in self._damaged else {}
                self._count(entry)
                record(entry)
                progress.advance(self._work, math.prod(window.shape))
        return Report.of(plan.recipe, iterations, self._residual)

    def _pass(self, task: Function, halo: int, done: bytearray, name: str, title: str) -> Any:
        """Yield the number and the result of each block that is not ``done``, as they end."""
        plan, image, before = self._plan, self._plan.image, done.count(True)
        blocks = (plan.block(number) for number in range(len(plan)) if not done[number])
        pieces: Any = cut_pieces(image, blocks, halo, image.layout.bounds)
        if image.random_access:  # Its tables and metadata go to each worker once.
            pieces = (replace(piece, source=None) for piece in pieces)
        task = partial(_each_piece, task, image.name, image if image.random_access else None)
        count = plan.blocks_per_task(self._workers.cores)
        groups = iter(lambda: list(islice(pieces, count)), [])
        with (
            closing(pieces),
            closing(self._workers.completed(task, groups, f"{name}_tile")) as ended,
        ):
            title = f"{title} {self._label}".strip()
            yield from self._workers.track(self._results(ended), len(plan), title, "tile", before)

    def _results(self, ended: Iterator[tuple[list[Piece], Future[Any]]]) -> Iterator[Any]:
        for pieces, future in ended:
            numbers = [self._plan.number(piece.index, piece.block) for piece in pieces]
            if isinstance(error := future.exception(), Exception):
                self._map.mark(numbers[0], failed=True)
                if not isinstance(error, _TileFailed):  # The pool gave up on the task.
                    raise _located(error, self._plan.image.name, pieces[0]) from error
            yield from zip(numbers, future.result(), strict=True)


class _TileFailed(DasksrError):
    """It names the image, the position and the cause."""


def _located(error: BaseException, name: str, piece: Piece) -> _TileFailed:
    is_named = isinstance(error, DasksrError) and not isinstance(error, WorkersDied)
    cause = str(error) if is_named else f"{name}: {in_words(error)}"
    return _TileFailed(f"{cause}, {place_in_words(piece.index, piece.block)}")
