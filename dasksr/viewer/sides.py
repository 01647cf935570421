"""The enlargements that the slider sets against each other, and computing windows of them."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from dasksr.core.image import Fetch, Image
from dasksr.core.layout import Index
from dasksr.core.options import Options
from dasksr.core.pieces import Supplies
from dasksr.core.window import Window
from dasksr.engine.execution.devices import each_on_device, pixels_shown
from dasksr.engine.execution.pool import Function, Workers
from dasksr.engine.tile_run import settled
from dasksr.learning.contenders import baseline
from dasksr.models import Model
from dasksr.reports.crops import narrowed
from dasksr.stages.bands import PickedImage
from dasksr.stages.upscaled import Upscaled

BASELINE = "Lanczos"
#: Up to so many bands are all enlarged, so that showing others costs nothing.
_FEW_BANDS = 3


def _pull(image: Upscaled, task: tuple[Index, Window, Supplies]) -> np.ndarray:
    return image.pull(*task)


class Sides:
    def __init__(
        self, source: Image, models: dict[str, Model], options: Options, workers: Workers
    ) -> None:
        self._workers, self._lock, self.closing = workers, threading.Lock(), ExitStack()
        self._calls: dict[tuple[int, tuple[int, ...]], tuple[Upscaled, Function]] = {}
        self.names, pixels = list(models), pixels_shown(source.layout)
        self.models = each_on_device([*models.values()], options.device, pixels, workers)
        self.images = [settled(Upscaled(source, model, options), workers) for model in self.models]
        self.first = first = self.images[0]
        is_same_size = max(span.scale for span in first.grid if span) == 1
        #: Whether it only shows the file, with nothing to compare.
        self.is_plain = is_same_size and first.grid.is_whole and not (options.psf or options.guide)
        if not self.is_plain:
            self.names.append(BASELINE)
            self.images.append(baseline(source, options, self.models[0].scale))

    def computed_for(self, channels: list[int]) -> tuple[int, ...]:
        """The channels to enlarge for showing these. Bands have no effect on each other."""
        layout = self.first.layout
        options = self.first.options
        is_apart = layout.color == "bands" and options.ibp_tolerance is None and not options.guide
        if is_apart and layout.color_channels > _FEW_BANDS:
            return tuple(sorted({*channels}))
        return tuple(range(layout.channels))

    def _narrowed(self, side: int, channels: tuple[int, ...]) -> Upscaled:
        image = self.images[side]
        layout = image.original.layout
        if layout.channel_axis is None or len(channels) == layout.channels:
            return image
        bands = [*channels[: len(channels) - (layout.alpha == "mask")]]
        picked = PickedImage(image.original, layout.channel_axis, bands)
        picked.layout = replace(picked.layout, class_bands=narrowed(layout, bands).class_bands)
        if side == len(self.models):
            return baseline(picked, image.options, self.models[0].scale)
        return Upscaled(picked, self.models[side], image.options)

    def pull(
        self, side: int, channels: tuple[int, ...], index: Index, window: Window, fetch: Fetch
    ) -> np.ndarray:
        """On the workers. ``fetch`` reads here what they cannot."""
        with self._lock:
            if (side, channels) not in self._calls:
                image = self._narrowed(side, channels)
                calling = self._workers.calling(partial(_pull, image), "view_tile")
                self._calls[side, channels] = image, self.closing.enter_context(calling)
        image, call = self._calls[side, channels]
        return call((index, window, Supplies(image.leaves(index, window), fetch)))
