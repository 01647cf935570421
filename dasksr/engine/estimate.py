"""What a job will cost, from a few of its tiles, really computed and really encoded."""

import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dasksr.core.destination import Draft
from dasksr.core.errors import StorageError
from dasksr.core.listing import size_of
from dasksr.core.metadata.record import Metadata
from dasksr.core.pieces import Piece, cut_pieces
from dasksr.core.window import Window
from dasksr.core.words import size_in_words
from dasksr.engine.execution.workers import Workers
from dasksr.engine.plan import Plan, Running
from dasksr.formats.output import Output
from dasksr.formats.writer import Writer
from dasksr.stages.tile import Recipe, survey_block, upscale_block

SAMPLES = 7
_SAMPLE_SIDE = 512


@dataclass(frozen=True)
class Estimate:
    """What a run would do. Sizes are in bytes."""

    #: Of the output, if there is just one.
    shape: tuple[int, ...] | None
    files: int
    megapixels: float
    tiles: int
    output_bytes: int
    #: At the peak, with temporary files.
    disk_bytes: int
    #: For one worker process with all its threads.
    memory_bytes: int
    cores: int
    seconds: float


class _Cost(NamedTuple):
    """For one pixel of the output."""

    stored_bytes: float
    worker_seconds: float
    #: What the one process that owns the output must do alone.
    owner_seconds: float


def _measure(recipe: Recipe, options: Running, output: Output, piece: Piece) -> _Cost:
    most, (top, left, _, _) = options.most_iterations, piece.core
    corner = Window(top, left, top + 1, left + 1)
    pixels, _ = upscale_block(recipe, piece.read(), corner, most)  # This loads the kernels.
    shape = (*piece.block.scaled(recipe.model.scale).shape, pixels.shape[2])
    layout = replace(output.layout, shape=shape, channel_axis=2)
    sample = replace(output, layout=layout, metadata=Metadata(software="sample"))
    with tempfile.TemporaryDirectory() as folder:
        draft = Draft(Path(folder, "new"), Path(folder))
        with closing(sample.open(draft)) as writer:
            start, source = time.perf_counter(), piece.read()
            if options.ibp_tolerance is not None:
                survey_block(recipe, source, piece.core, most)
            pixels, _ = upscale_block(recipe, source, piece.core, most)
            encoded = writer.encode((), layout.bounds, pixels)
            handed = time.perf_counter()
            writer.place((), layout.bounds, encoded)
            placed = time.perf_counter()
            writer.finish()
        # A tiled format only adds its headers at the end. The others are encoded there.
        owner = (placed if writer.chunk > 1 else time.perf_counter()) - handed
        stored = size_of(Path(folder, "new"))
    return _Cost(*np.divide([stored, handed - start, owner], math.prod(shape[:2])))


def sample_pieces(plan: Plan, count: int = SAMPLES) -> Iterator[Piece]:
    # Steps of the golden ratio spread over rows, columns and frames alike.
    numbers = sorted({int((0.5 + 0.618034 * n) % 1 * len(plan)) for n in range(count)})
    side = min(max(plan.recipe.tile, 256), _SAMPLE_SIDE)
    blocks = [(index, next(block.split(side))) for index, block in map(plan.block, numbers)]
    image, halo = plan.image, plan.recipe.halo(plan.options.counts)
    return cut_pieces(image, blocks, halo, image.layout.bounds)


def _costs(plan: Plan, output: Output, workers: Workers, pieces: Iterable[Piece]) -> list[_Cost]:
    # Without its metadata, which may hold whole images, or be slow to send.
    task = partial(_measure, plan.recipe, plan.options, replace(output, metadata=Metadata()))
    return list(workers.map(task, pieces, "sample"))


def writer_like(output: Output) -> Writer:
    """One that is closed already, and only tells how the real one would take its blocks."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(output.open(Draft(Path(folder, "new"), Path(folder)))) as writer,
    ):
        return writer


def predict(plan: Plan, output: Output, workers: Workers, samples: Iterable[Piece]) -> Estimate:
    pixels = math.prod(output.layout.shape) // output.layout.channels
    stored, shared, alone = np.mean(_costs(plan, output, workers, samples), axis=0) * pixels
    return Estimate(
        shape=output.shape,
        files=1,
        megapixels=pixels / 1e6,
        tiles=len(plan),
        output_bytes=round(stored),
        disk_bytes=output.disk_bytes(stored),
        memory_bytes=plan.memory(workers.memory[1]),
        cores=workers.cores,
        seconds=float(shared / min(workers.cores, len(plan)) + alone),
    )


def check_disk(plan: Plan, output: Output, workers: Workers, folder: Path) -> None:
    """Refuse an output that will not fit. It is sampled only if it might not."""
    free, layout = shutil.disk_usage(folder).free, output.layout
    if output.disk_bytes(layout.nbytes * 1.4) > free:
        # The median, so that a few busy tiles of an empty image do not get it refused.
        costs = _costs(plan, output, workers, sample_pieces(plan))
        each = statistics.median(cost.stored_bytes for cost in costs)
        needed = output.disk_bytes(each * math.prod(layout.shape) / layout.channels)
        if needed > free:
            raise StorageError(
                f"{output.location}: needs about {size_in_words(needed)} of disk space, "
                f"and {size_in_words(free)} is free"
            )
