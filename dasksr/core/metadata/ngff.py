"""OME-Zarr's metadata, in versions 0.4 and 0.5."""

import re
from copy import deepcopy
from typing import Any

from dasksr.core.errors import InputError
from dasksr.core.image import Layout
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Axis, Channel, Metadata
from dasksr.core.metadata.units import NOT_IN_NGFF, UNIT_NAMES, UNITS

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_PRIMARIES = (Channel("Red", "FF0000"), Channel("Green", "00FF00"), Channel("Blue", "0000FF"))
#: Version 0.4 keeps these among a group's other attributes.
_KEYS = ("multiscales", "omero", "image-label", "labels", "plate", "well", "bioformats2raw.layout")
_NUMBER = (int, float, type(None))
#: What stripping keeps, and the type of each value. `describe` makes the rest from the grid.
_HARMLESS = {
    "omero": {
        "channels": [
            {"label": str, "color": str, "family": str, "active": bool, "inverted": bool}
            | {"coefficient": _NUMBER}
            | {"window": dict.fromkeys(("min", "max", "start", "end"), _NUMBER)}
        ],
        "rdefs": {"defaultT": int, "defaultZ": int, "model": str},
    },
    "image-label": {"colors": [{"label-value": _NUMBER, "rgba": [int]}]},
}


def stripped(own: dict[str, Any]) -> dict[str, Any]:
    """OME's attributes of an image or a label image, with only what is known to be harmless."""
    return _only(own, _HARMLESS)


def _only(value: Any, pattern: Any) -> Any:
    if isinstance(pattern, dict):
        fitting = (key for key in pattern if key in value and _fits(value[key], pattern[key]))
        return {key: _only(value[key], pattern[key]) for key in fitting}
    if isinstance(pattern, list):
        return [_only(each, pattern[0]) for each in value if _fits(each, pattern[0])]
    return value


def _fits(value: Any, pattern: Any) -> bool:
    return isinstance(value, type(pattern) if isinstance(pattern, dict | list) else pattern)


def split_attributes(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """OME's, and the others."""
    own = attributes.get("ome") or {key: attributes[key] for key in _KEYS if key in attributes}
    return own, {key: value for key, value in attributes.items() if key not in ("ome", *_KEYS)}


def wrapped(own: dict[str, Any], version: str) -> dict[str, Any]:
    return {"ome": own | {"version": version}} if version == "0.5" else own


def read_image(name: object, own: dict[str, Any]) -> tuple[str, Metadata]:
    """The path of the largest level, and what is said of it."""
    image = own["multiscales"][0]
    version = own.get("version") or image.get("version") or "0.4"
    if version not in ("0.4", "0.5"):
        raise InputError(
            f"{name}: is OME-Zarr {version}; only 0.4 and 0.5 are supported, "
            "so name the array of its largest level, such as 0, inside it"
        )
    axes, level = image["axes"], image["datasets"][0]
    letters = [{"time": "T", "channel": "C"}.get(a.get("type"), a["name"].upper()) for a in axes]
    if letters[-2:] != ["Y", "X"]:
        raise InputError(f"{name}: the last axes must be y and x, not {', '.join(letters[-2:])}")
    steps, centres, is_placed = [1.0] * len(axes), [0.0] * len(axes), False
    for move in level["coordinateTransformations"] + image.get("coordinateTransformations", []):
        for axis, value in enumerate(move[move["type"]]):
            if move["type"] == "scale":
                steps[axis], centres[axis] = steps[axis] * value, centres[axis] * value
            else:
                centres[axis], is_placed = centres[axis] + value, True
    grid = {}
    for letter, axis, step, centre in zip(letters, axes, steps, centres, strict=True):
        edge = centre - step / 2 * (letter in "YX") if is_placed else None
        if letter in ("Y", "X") or (
            letter in ("T", "Z") and (step != 1 or centre or "unit" in axis)
        ):
            unit = axis.get("unit")
            grid[letter] = Axis(step, UNIT_NAMES.get(unit, unit), centre, edge)
    shown = own.get("omero", {}).get("channels", [])
    channels = tuple(Channel(each.get("label"), _color(each.get("color"))) for each in shown)
    metadata = Metadata(
        axes=tuple(letters), grid=grid, channels=channels, name=image.get("name"), ngff=own
    )
    return level["path"], metadata


def _color(text: object) -> str | None:
    found = re.fullmatch(r"#?([0-9A-F]{6})", str(text).upper())
    return found[1] if found else None


def is_rgb(metadata: Metadata) -> bool:
    """Three fluorescence channels are often shown in these colours too, so names must agree."""
    found = [(str(name).lower()[:1], color) for name, color in metadata.channels]
    names = {str(name).lower() for name, _ in metadata.channels}
    is_plain = names <= {"r", "g", "b", "red", "green", "blue"}
    return is_plain and found == [("r", "FF0000"), ("g", "00FF00"), ("b", "0000FF")]


def arrange(layout: Layout, metadata: Metadata) -> tuple[Layout, tuple[int, ...], str]:
    """The layout in OME's order of axes, where its frame axes come from, and their letters."""
    letters = ome.frame_letters(layout, metadata)
    lengths: dict[Any, int] = dict(zip(letters, layout.frames, strict=True))
    has_samples = layout.channel_axis is not None and "C" not in letters
    lengths |= {"C": layout.channels} if has_samples else {}
    lengths |= dict(zip("YX", layout.bounds.shape, strict=True))
    order = "".join(letter for letter in "TCZYX" if letter in lengths)
    channel_axis = order.index("C") if has_samples else None
    stored = Layout(tuple(lengths[letter] for letter in order), layout.dtype, channel_axis)
    return stored, tuple(letters.index(letter) for letter in order if letter in letters), order


def describe(layout: Layout, metadata: Metadata, levels: int, version: str) -> dict[str, Any]:
    """A group's attributes."""
    stored, _, letters = arrange(layout, metadata)
    grid = [_in_listed_unit(metadata.grid.get(letter, Axis())) for letter in letters]
    axes = [
        {"name": letter.lower(), "type": _TYPES[letter]}
        | ({"unit": axis.unit} if axis.unit else {})
        for letter, axis in zip(letters, grid, strict=True)
    ]
    datasets = []
    for level in range(levels):
        reduced = [*grid[:-2], *(axis.resampled(0.5**level) for axis in grid[-2:])]
        moves = [
            {"type": "scale", "scale": [axis.step for axis in reduced]},
            {"type": "translation", "translation": [axis.centre for axis in reduced]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": moves})
    image: dict[str, Any] = {"axes": axes, "datasets": datasets}
    image |= {"type": "nearest" if layout.labels else "mean"}
    image |= {"name": metadata.name} if metadata.name else {}
    own = {
        key: deepcopy(metadata.ngff[key])
        for key in ("omero", "image-label")
        if key in metadata.ngff
    }
    count = stored.shape[letters.index("C")] if "C" in letters else 1
    channels = _PRIMARIES if layout.color == "rgb" else metadata.channels
    if "omero" in own:
        for channel in own["omero"].get("channels", []):
            window = channel.get("window", {})
            window |= {key: value and value * metadata.value_gain for key, value in window.items()}
    elif any(map(any, channels)):
        padded = [*channels, *[Channel()] * count][:count]
        own["omero"] = {"channels": [_shown(channel, layout) for channel in padded]}
    for part in (image, *own.values()):
        part.pop("version", None)
        if version == "0.4":
            part["version"] = version
    return wrapped(own | {"multiscales": [image]}, version)


def _in_listed_unit(axis: Axis) -> Axis:
    if axis.unit not in NOT_IN_NGFF:
        return axis
    unit = NOT_IN_NGFF[axis.unit]
    factor = UNITS[axis.unit][1] / UNITS[unit][1]
    return Axis(axis.step * factor, unit, axis.centre * factor)


def _shown(channel: Channel, layout: Layout) -> dict[str, Any]:
    window = {"min": 0, "start": 0, "max": layout.opaque, "end": layout.opaque}
    label = {"label": channel.name} if channel.name else {}
    return label | {"color": channel.color or "FFFFFF", "window": window, "active": True}
