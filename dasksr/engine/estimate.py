"""What a job will cost, from a few of its tiles, really computed and really encoded."""

import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dasksr.core.destination import Draft
from dasksr.core.errors import StorageError
from dasksr.core.image import Block, dimensions_in_words
from dasksr.core.listing import size_of
from dasksr.core.metadata.record import Metadata
from dasksr.core.pieces import Piece, cut_pieces
from dasksr.core.residual import Residual, Tally
from dasksr.core.words import size_in_words
from dasksr.engine.execution.workers import Workers
from dasksr.engine.tiling import Tiling
from dasksr.formats.output import Output
from dasksr.formats.writer import Writer
from dasksr.stages.upscaled import Upscaled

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
    #: The size of that one output in words: as displayed, and width first.
    dimensions: str = ""


class _Cost(NamedTuple):
    """For one pixel of the output."""

    stored_bytes: float
    worker_seconds: float
    #: What the one process that owns the output must do alone.
    owner_seconds: float


def _measure(image: Upscaled, output: Output, piece: Piece) -> _Cost:
    piece = replace(piece, image=image)
    shape = piece.read(Tally(piece.block)).shape  # This loads the kernels.
    layout = replace(output.layout, shape=shape, channel_axis=2, band_axis=None, class_bands=())
    sample = replace(output, layout=layout, metadata=Metadata(software="sample"))
    with _trial_writer(sample) as (writer, path):
        pixels, making = _timed_read(piece, image)
        if image.needs_survey:  # That was the survey.
            making += _timed_read(piece, image.settled([Residual()]))[1]
        start = time.perf_counter()
        encoded = writer.encode((), layout.bounds, pixels)
        handed = time.perf_counter()
        writer.place((), layout.bounds, encoded)
        placed = time.perf_counter()
        writer.finish()
        # A spooled format is encoded at the end. The others only add their headers there.
        owner = (time.perf_counter() if output.format.limits.spools else placed) - handed
        writer.close()
        return _Cost(*np.divide([size_of(path), making + handed - start, owner], layout.pixels))


def _timed_read(piece: Piece, image: Upscaled) -> tuple[np.ndarray, float]:
    """A plane of a brick costs its own time, and its share of the brick's."""
    piece = replace(piece, image=image, supplies=copy(piece.supplies))  # These keep a brick.
    start = time.perf_counter()
    pixels = piece.read(Tally(piece.block))
    whole = time.perf_counter() - start
    if (planes := image.planes_made_with(piece.index)) == 1:
        return pixels, whole
    piece.read()
    own = time.perf_counter() - start - whole
    return pixels, own + max(whole - own, 0) / planes


@contextmanager
def _trial_writer(output: Output) -> Iterator[tuple[Writer, Path]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(output.open(Draft(path := Path(folder, "new"), Path(folder)))) as writer,
    ):
        yield writer, path


def sample_blocks(tiling: Tiling, count: int = SAMPLES) -> list[Block]:
    # Steps of the golden ratio spread over rows, columns and frames alike.
    numbers = sorted({int((0.5 + 0.618034 * n) % 1 * len(tiling)) for n in range(count)})
    side = math.ceil(min(max(tiling.image.tile, 256), _SAMPLE_SIDE) * tiling.image.scale)
    blocks = []
    for turn, number in enumerate(numbers):
        parts = tiling.parts([tiling.block(number)])
        index, part = parts[int(0.618034 * turn % 1 * len(parts))]
        blocks.append((index, next(part.split(side))))
    return blocks


def _costs(image: Upscaled, output: Output, workers: Workers, blocks: list[Block]) -> list[_Cost]:
    pieces = (replace(piece, image=None) for piece in cut_pieces(image, blocks))
    return list(workers.map(partial(_measure, image, output), pieces, "sample"))


def predict(
    image: Upscaled, output: Output, workers: Workers, samples: int | list[Block] = SAMPLES
) -> Estimate:
    """From a number of blocks that are spread over the image, or from these blocks."""
    with _trial_writer(output) as (writer, _):
        tiling, pixels = Tiling.of(image, writer, workers), output.layout.pixels
    blocks = sample_blocks(tiling, samples) if isinstance(samples, int) else samples
    stored, shared, alone = np.mean(_costs(tiling.image, output, workers, blocks), axis=0) * pixels
    return Estimate(
        shape=output.shape,
        files=1,
        megapixels=pixels / 1e6,
        tiles=len(tiling),
        output_bytes=round(stored),
        disk_bytes=output.disk_bytes(stored),
        memory_bytes=tiling.memory(workers.memory[1]),
        cores=workers.cores,
        seconds=float(shared / min(workers.cores, len(tiling)) + alone),
        dimensions=dimensions_in_words(image, output.keeps_orientation),
    )


def check_disk(tiling: Tiling, output: Output, workers: Workers, folder: Path) -> None:
    """Refuse an output that will not fit. It is sampled only if it might not."""
    free, layout = shutil.disk_usage(folder).free, output.layout
    if output.disk_bytes(layout.nbytes * 1.4) > free:
        # The median, so that a few busy tiles of an empty image do not get it refused.
        costs = _costs(tiling.image, output, workers, sample_blocks(tiling))
        each = statistics.median(cost.stored_bytes for cost in costs)
        needed = output.disk_bytes(each * layout.pixels)
        if needed > free:
            raise StorageError(
                f"{output.location}: needs about {size_in_words(needed)} of disk space, "
                f"and {size_in_words(free)} is free"
            )
