"""Zeiss's CZI. Each scene is a series, with its tiles put together."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw.czi import CacheOptions, open_czi

from dasksr.core.errors import InputError
from dasksr.core.image import Index, Reader
from dasksr.core.location import Location
from dasksr.core.metadata.record import Axis, Channel, Metadata
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.reader import FileImage
from dasksr.formats.science.acquisition import described, pick_series

_DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
_DTYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
#: Beyond time, channel and depth: blocks, views, illuminations, rotations and phases.
_AXES = "BVIRHTCZ"
#: A window decodes every tile that it touches, so larger tiles are decoded once and spooled.
_TILE_BYTES = 32 * 1024**2


class CziImage(FileImage):
    def __init__(self, location: Location, options: Options) -> None:
        if not isinstance(location, Path):
            raise InputError(f"{location}: CZI is read only from a disk; download it first")
        scenes: dict[int | None, list[Any]] = {}

        def note(_number: int, tile: Any) -> bool:
            at, box = tile.coordinate.to_dict(), tile.logicalRect
            corners = (box.y, box.x, box.y + box.h, box.x + box.w)
            scenes.setdefault(at.get("S"), []).append((at, corners, tile.pixelType.name))
            return True

        with open_czi(str(location)) as czi:
            czi.enumerate_subblocks_subset(note, only_layer0=True)
            root = ElementTree.fromstring(czi.raw_metadata)
        numbers = sorted(scenes, key=lambda scene: scene or 0)
        stated = {e.get("Index"): e.get("Name", "") for e in root.iterfind(".//S/Scenes/Scene")}
        names = [stated.get(str(scene), "") for scene in numbers]
        number, unread = pick_series(location, names, options.series)
        self._scene = numbers[number]
        places, boxes, kinds = zip(*scenes[self._scene], strict=True)
        if len({*kinds}) > 1 or kinds[0] not in _DTYPES:
            kind = " and ".join(sorted({*kinds}))
            raise InputError(f"{location}: CZI of {kind} pixels is not read; export it as TIFF")
        self._kind, corners = kinds[0], np.array(boxes)
        self._corner = corners[:, :2].min(0).tolist()
        #: The places along each axis at which this scene has pixels.
        self._places = {a: sorted({at[a] for at in places}) for a in _AXES if a in places[0]}
        self._frames = {axis: len(each) for axis, each in self._places.items() if len(each) > 1}
        said = Metadata(
            name=names[number] or None,
            grid=_grid(root),
            channels=tuple(_channel(root, n) for n in self._places.get("C", [0])),
            bits=int(root.findtext("Metadata/Information/Image/ComponentBitCount") or 0),
            unread=unread,
        )
        size = tuple((corners[:, 2:].max(0) - self._corner).tolist())
        dtype, is_rgb = np.dtype(_DTYPES[self._kind]), "Bgr" in self._kind
        super().__init__(location, "CZI", *described(self._frames, size, dtype, is_rgb, said))
        rows, columns = (corners[:, 2:] - corners[:, :2]).max(0).tolist()
        tile_bytes = rows * columns * self.layout.channels * dtype.itemsize
        self.random_access = tile_bytes <= _TILE_BYTES
        self.held, self.band_rows = ("a tile", 3 * tile_bytes), rows

    def decoder(self, closing: ExitStack) -> Reader:
        cache = CacheOptions(max_memory_usage=2 * _TILE_BYTES)
        czi = closing.enter_context(open_czi(str(self.location), cache_options=cache))
        top, left = self._corner

        def read(index: Index, window: Window) -> np.ndarray:
            at = dict(zip(self._frames, index, strict=True))
            plane = {axis: places[at.get(axis, 0)] for axis, places in self._places.items()}
            box = (left + window.left, top + window.top, *window.shape[::-1])
            pixels = czi.read(tuple(map(int, box)), plane, self._scene, pixel_type=self._kind)
            return pixels[..., ::-1].copy()  # Colours are stored from blue to red.

        return read


def _grid(root: ElementTree.Element) -> dict[str, Axis]:
    grid = {
        each.attrib["Id"]: Axis(float(each.findtext("Value") or 0) * 1e6, "micrometer")
        for each in root.iterfind("Metadata/Scaling/Items/Distance")
    }
    interval = root.findtext("Metadata/Information/Image/Dimensions/T/Positions/Interval/Increment")
    return grid | {"T": Axis(float(interval or 0), "second")}


def _channel(root: ElementTree.Element, number: int) -> Channel:
    """The display's colour comes before the one at acquisition. Both are #AARRGGBB."""
    stated, shown = (
        root.find(f"Metadata/{path}/Channels/Channel[{number + 1}]")
        for path in ("Information/Image/Dimensions", "DisplaySetting")
    )
    names = [each.get("Name") for each in (stated, shown) if each is not None]
    colors = [each.findtext("Color", "")[-6:] for each in (shown, stated) if each is not None]
    return Channel(next(filter(None, names), None), next(filter(None, colors), None))
