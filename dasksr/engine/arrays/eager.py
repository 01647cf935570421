"""Pulling an image into a NumPy array."""

import numpy as np

from dasksr.engine.execution.workers import Inline, Workers
from dasksr.engine.tile_run import TileRun
from dasksr.engine.tiling import Tiling
from dasksr.formats.writer import ArrayWriter
from dasksr.stages.upscaled import Report, Upscaled


def to_numpy(image: Upscaled, workers: Workers, measure: bool) -> tuple[np.ndarray, Report]:
    writer = ArrayWriter(image.layout, not workers.is_remote)
    tiling = Tiling.of(image, writer, workers)
    is_one_task = len(tiling) == 1 and not workers.is_remote  # Not worth starting a thread for.
    run = TileRun(tiling, writer, Inline() if is_one_task else workers)
    return writer.array, run.run(measure=measure)
