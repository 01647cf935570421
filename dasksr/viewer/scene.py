"""One image on show, and the answers to all that its page can ask."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from dasksr.core.axes import letter_of
from dasksr.core.errors import DasksrError
from dasksr.core.image import band_axis
from dasksr.core.location import Location
from dasksr.core.metadata import geo
from dasksr.core.window import Window
from dasksr.core.words import printable
from dasksr.viewer.command import command_for
from dasksr.viewer.geometry import Geometry
from dasksr.viewer.measures import Measures
from dasksr.viewer.overview import NotYet, Patch
from dasksr.viewer.selection import Selection, as_channels
from dasksr.viewer.tiles import Tile, Tiles


class Scene:
    def __init__(self, source: Location, tiles: Tiles, keywords: list[dict[str, Any]]) -> None:
        """``keywords`` are as the user gave them, for each model."""
        self._source, self._keywords, self.tiles = source, keywords, tiles
        self.sides, self.image = tiles.sides, tiles.sides.first
        self.measures = Measures(self.image.original)

    def facts(self) -> dict[str, Any]:
        """What never changes."""
        image, metadata, layout = self.image, self.image.metadata, self.image.layout
        names = layout.frame_names(metadata.axes)
        notes = []
        if (layout.labels or layout.class_bands) and not self.sides.is_plain:
            what = "The values" if layout.labels else "Some bands"
            notes.append(
                f"{what} were taken for classes, which every side only repeats. "
                "--no-labels sends them through the models."
            )
        return {
            "name": printable(self._source.absolute().name),
            "dtype": layout.dtype.name,
            "scales": metadata.displayed((image.grid.rows.scale, image.grid.columns.scale)),
            "sourceLevel": Geometry(image, (0,) * len(layout.frames)).source_level,
            "tileSide": self.tiles.overview.side,
            "sides": [] if self.sides.is_plain else [*map(printable, self.sides.names)],
            "bands": self._band_names() if layout.color in ("rgb", "bands") else [],
            "axes": [
                {
                    "name": printable(name if len(name) > 1 or letter_of(name, "TZ") else "Frame"),
                    "length": 1 if axis == band_axis(layout, metadata.axes) else length,
                    "start": length // 2 if letter_of(name, "Z") else 0,
                }
                for axis, (name, length) in enumerate(zip(names, layout.frames, strict=True))
            ],
            "notes": notes,
        }

    def _band_names(self) -> list[str]:
        """With the numbers that they have in the file."""
        metadata, count = self.image.metadata, as_channels(self.image).color_channels
        names = dict(
            enumerate(("Red", "Green", "Blue") if self.image.layout.color == "rgb" else ())
        )
        names |= geo.band_names(metadata.geo_tags)
        names |= {n: channel.name for n, channel in enumerate(metadata.channels) if channel.name}
        numbers = self.image.options.bands or range(1, count + 1)
        return [printable(f"{numbers[n]} {names.get(n, '')}".strip()) for n in range(count)]

    def warm_up(self) -> None:
        """Load the kernels, or on the first run compile them, before the user zooms in."""
        selection = Selection(self.image, (0,) * len(self.image.layout.frames))
        channels = self.sides.computed_for(selection.channels)
        corner = Window(0, 0, 64, 64).clipped(self.image.layout.bounds)
        for side in range(len(self.sides.images)):
            self.sides.pull(side, channels, selection.frames[0], corner, self.tiles.overview.fetch)

    async def tile(
        self, selection: Selection, side: int, level: int, row: int, column: int
    ) -> Patch:
        channels = self.sides.computed_for(selection.channels)
        tiles = [Tile(side, frame, channels, level, row, column) for frame in selection.frames]
        return selection.joined(await asyncio.gather(*map(self.tiles.get, tiles)), channels)

    async def point(self, selection: Selection, side: int | None, x: int, y: int) -> dict[str, Any]:
        """The values of one side at a pixel of the page, or with no side those of the source."""
        geometry, layout, size = selection.geometry, selection.look.layout, self.tiles.overview.side
        column, row = geometry.on_source(x, y)
        words = ""
        with suppress(DasksrError, NotYet):
            if side is None:
                patch = await self.tiles.in_pool(self._on_source, selection, column, row)
                pixel = patch.pixels
            else:
                patch = await self.tile(selection, side, 0, y // size, x // size)
                pixel = patch.pixels[y % size, x % size][None, None]
            count = layout.channels - (layout.alpha == "mask")
            values = zip(pixel[0, 0, :count], layout.gaps(pixel)[0, 0], strict=False)
            words = "  ".join("no data" if is_gap else str(value) for value, is_gap in values)
        return {"place": self.measures.place_in_words(column, row), "values": words}

    def _on_source(self, selection: Selection, column: float, row: float) -> Patch:
        at = math.floor(row), math.floor(column)
        patches = [self.tiles.overview.pixel(frame, *at) for frame in selection.frames]
        return selection.joined(patches, range(self.image.layout.channels))

    def ruler(self, selection: Selection, x: int, y: int) -> dict[str, Any]:
        """The width of a pixel of the page, in the source's pixels and if possible in metres."""
        geometry = selection.geometry
        pixels = 1 / (geometry.grid.rows if geometry.is_turned else geometry.grid.columns).scale
        at = geometry.on_source(x, y)
        metres, remark = self.measures.pixel_size(selection.frames[0], *at, geometry.is_turned)
        return {"pixels": pixels, "metres": metres * pixels, "remark": remark}

    def command(self, selection: Selection, side: int, view: Window) -> dict[str, Any]:
        window = selection.geometry.stored(view)
        return command_for(self._source, self._keywords[side], self.sides.images[side], window)
