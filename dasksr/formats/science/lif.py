"""Leica's LIF. Each image of the project, and each tile of a scan, is a series."""

from typing import Any
from xml.etree.ElementTree import Element

from liffile import LifFile

from dasksr.core.errors import InputError
from dasksr.core.image import Image
from dasksr.core.location import Location
from dasksr.core.metadata.record import Axis, Channel, Metadata
from dasksr.core.options import Options
from dasksr.formats.science.acquisition import described, pick_series
from dasksr.formats.science.raw import Raw, RawFile

#: By Leica's numbers. M counts the tiles.
_AXES = {"1": "X", "2": "Y", "3": "Z", "4": "T", "5": "emission", "9": "excitation", "10": "M"}
_COLORS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF", "cyan": "00FFFF"}
_COLORS |= {"magenta": "FF00FF", "yellow": "FFFF00", "gray": "FFFFFF", "grey": "FFFFFF"}
#: For Leica's units: dasksr's, and how many of them make one.
_UNITS = {"m": ("micrometer", 1e6), "s": ("second", 1)}


def read(location: Location, options: Options) -> Image:
    with location.open("rb") as file, LifFile(file) as lif:
        series = [
            (image, tile)
            for image in lif.images
            for tile in range(_lengths(_dimensions(image)).get("M", 1))
        ]
        number, unread = pick_series(location, [each.path for each, _ in series], options.series)
        image, tile = series[number]
        if image.is_flim:
            raise InputError(f"{location}: LIF's photon counts are not read; export them as TIFF")
        block = image.memory_block
    dimensions = _dimensions(image)
    if "Y" not in dimensions and "Z" in dimensions:  # A vertical section.
        dimensions["Y"] = dimensions.pop("Z")
    if not {"X", "Y"} <= {*dimensions}:
        raise InputError(f"{location}: series {number} is a line scan; pick another with --series")
    lengths = _lengths(dimensions)
    steps = {name: int(each.attrib["BytesInc"]) for name, each in dimensions.items()}
    places = {name: range(0, lengths[name] * step, step) for name, step in steps.items()}
    start = block.offset + places.pop("M", [0])[tile]
    del places["X"], places["Y"]

    channels = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    offsets = [int(each.attrib["BytesInc"]) for each in channels]
    colors = [each.get("ChannelTag", "") for each in channels[:3]]
    is_rgb = sorted(colors) == ["1", "2", "3"] and max(offsets[:3]) < steps["X"]
    samples = [offsets[colors.index(tag)] for tag in "123"] if is_rgb else offsets[:1]
    planes = [offset - offsets[0] for offset in offsets[:: len(samples)]]
    frames: dict[str, Any] = dict(reversed(places.items())) | {"C": planes}
    frames = {name: frames[name] for name in ("T", "C", *frames) if len(frames.get(name, ())) > 1}

    said = Metadata(
        name=image.name,
        grid=_grid(dimensions),
        channels=() if is_rgb else _channels(image.xml_element, channels),
        bits=max(int(each.attrib["Resolution"]) for each in channels),
        unread=unread,
    )
    size = lengths["Y"], lengths["X"]
    raw = Raw(image.dtype, start, steps["Y"], steps["X"], [*frames.values()], samples)
    if raw.end(*size) > block.offset + block.size:
        raise ValueError("it has fewer pixels than it declares")
    counts = {name: len(each) for name, each in frames.items()}
    return RawFile(location, "LIF", *described(counts, size, image.dtype, is_rgb, said), raw)


def _dimensions(image: Any) -> dict[str, Element]:
    found = image.xml_element.iterfind("Data/Image/ImageDescription/Dimensions/*")
    return {
        _AXES.get(each.get("DimID"), f"axis {each.get('DimID')}"): each
        for each in found
        if int(each.attrib["NumberOfElements"]) > 1
    }


def _lengths(dimensions: dict[str, Element]) -> dict[str, int]:
    return {name: int(each.attrib["NumberOfElements"]) for name, each in dimensions.items()}


def _grid(dimensions: dict[str, Element]) -> dict[str, Axis]:
    """A length runs from the centre of the first sample to that of the last."""
    grid = {}
    for name, count in _lengths(dimensions).items():
        stated = dimensions[name].attrib
        if name in "TZYX" and stated["Unit"] in _UNITS:
            unit, factor = _UNITS[stated["Unit"]]
            grid[name] = Axis(abs(float(stated["Length"])) * factor / (count - 1), unit)
    return grid


def _channels(image: Element, channels: list[Element]) -> tuple[Channel, ...]:
    """A channel is named by its dye, its camera's filter, or else its colour."""
    filters = image.findall(
        "Data/Image/Attachment/ATLCameraSettingDefinition/*/WideFieldChannelInfo"
    )
    named = []
    for number, each in enumerate(channels):
        dye = each.findtext("ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/")
        cube = filters[number].get("UserDefName") if len(filters) == len(channels) else None
        color = each.get("LUTName", "")
        named.append(Channel(dye or cube or color or None, _COLORS.get(color.lower())))
    return tuple(named)
