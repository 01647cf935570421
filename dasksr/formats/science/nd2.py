"""Nikon's ND2. Each position of the stage is a series."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from nd2 import ND2File

from dasksr.core.errors import InputError
from dasksr.core.image import Index, Reader
from dasksr.core.location import Location
from dasksr.core.metadata.record import Axis, Channel, Metadata
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.reader import FileImage
from dasksr.formats.science.acquisition import described, pick_series


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with location.open("rb") as file, ND2File(cast(Any, file)) as nd2:
        yield nd2


class Nd2Image(FileImage):
    def __init__(self, location: Location, options: Options) -> None:
        with _opened(location) as nd2:
            stored, sizes = nd2.attributes, dict(nd2.sizes)
            if stored.compressionType == "lossy":
                raise InputError(f"{location}: lossy ND2 is not read; export it as TIFF")
            loops = {loop.type: loop.parameters for loop in nd2.experiment}
            points = loops["XYPosLoop"].points if "P" in sizes else ()
            names = [point.name or "" for point in points] or [""]
            self._position, unread = pick_series(location, names, options.series)
            channels = nd2.metadata.channels or []
            said = Metadata(
                name=names[self._position] or None,
                grid=_grid(channels, loops),
                channels=tuple(
                    Channel(each.channel.name, each.channel.color.as_hex()[1:].upper())
                    for each in channels
                ),
                bits=stored.bitsPerComponentSignificant,
                unread=unread + ("its binary layers",) * bool(nd2.binary_data),
            )
            dtype, self._is_rgb = nd2.dtype, "S" in sizes
        #: The axes that number the file's frames. Each frame holds all the channels.
        self._loops = {name: length for name, length in sizes.items() if name not in "CYXS"}
        self._frames = {n: sizes[n] for n in ("T", "C", *self._loops) if n in sizes and n != "P"}
        size = stored.heightPx, stored.widthPx
        super().__init__(location, "ND2", *described(self._frames, size, dtype, self._is_rgb, said))
        self.random_access = isinstance(location, Path) and not stored.compressionType
        if not self.random_access:
            self.held = "a frame", 2 * stored.heightPx * stored.widthBytes

    def decoder(self, closing: ExitStack) -> Reader:
        nd2 = closing.enter_context(_opened(self.location))
        frame_of = lru_cache(1)(nd2.read_frame)

        def read(index: Index, window: Window) -> np.ndarray:
            at = dict(zip(self._frames, index, strict=True)) | {"P": self._position}
            places = [at[name] for name in self._loops]
            frame = frame_of(np.ravel_multi_index(places, [*self._loops.values()]) if places else 0)
            plane = frame.reshape(-1, *self.layout.bounds.shape, self.layout.channels)[
                at.get("C", 0)
            ]
            return plane[window.slices][..., ::-1].copy()  # Colours are stored from blue to red.

        return read


def _grid(channels: list[Any], loops: dict[str, Any]) -> dict[str, Axis]:
    grid = {}
    for volume in [each.volume for each in channels[:1]]:
        steps = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        grid = {letter: Axis(step, "micrometer") for letter, step, is_known in steps if is_known}
    periods = loops["NETimeLoop"].periods if "NETimeLoop" in loops else [loops.get("TimeLoop")]
    if len(intervals := {period.periodMs for period in periods if period}) == 1:
        grid["T"] = Axis(intervals.pop() / 1000, "second")
    return grid
