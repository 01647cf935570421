"""OME's five axes, and OME-XML."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from dasksr.core.axes import letter_of
from dasksr.core.grid import Span
from dasksr.core.image import Layout
from dasksr.core.metadata.record import Axis, Channel, Metadata
from dasksr.core.metadata.units import UNIT_NAMES, UNITS

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_SCHEMA_LOCATION = "{http://www.w3.org/2001/XMLSchema-instance}schemaLocation"
#: For each axis, the attribute of Pixels that holds its step, and that attribute's default unit.
_STEPS = {letter: (f"PhysicalSize{letter}", "\u00b5m") for letter in "XYZ"}
_STEPS["T"] = ("TimeIncrement", "s")
#: These refer to the file's other images, or to positions in the old pixels.
_STALE = ("Plate", "Screen", "Dataset", "Project", "Folder", "ROI", "ROIRef")
#: What stripping keeps: these elements, with these attributes and their units. They are numbers,
#: choices from the schema's lists, and the names of channels and dyes.
_HARMLESS = {
    "OME": "",
    "Image": "ID",
    "Pixels": "ID DimensionOrder Type SignificantBits SizeX SizeY SizeZ SizeC SizeT "
    "PhysicalSizeX PhysicalSizeY PhysicalSizeZ TimeIncrement",
    "Channel": "ID Name Fluor Color SamplesPerPixel IlluminationType AcquisitionMode "
    "ContrastMethod PinholeSize ExcitationWavelength EmissionWavelength NDFilter",
    "Plane": "TheZ TheT TheC DeltaT ExposureTime PositionX PositionY PositionZ",
    "ImagingEnvironment": "Temperature AirPressure Humidity CO2Percent",
    "Instrument": "ID",
    "InstrumentRef": "ID",
    "Microscope": "Type",
    "Objective": "ID Correction Immersion LensNA NominalMagnification CalibratedMagnification "
    "WorkingDistance Iris",
    "ObjectiveSettings": "ID CorrectionCollar Medium RefractiveIndex",
    "Detector": "ID Type Gain Voltage Offset Zoom AmplificationGain",
    "DetectorSettings": "ID Gain Voltage Offset Zoom ReadOutRate Binning Integration",
    "LightSourceSettings": "ID Attenuation Wavelength",
    "Filter": "ID Type",
    "TransmittanceRange": "CutIn CutOut CutInTolerance CutOutTolerance Transmittance",
    "LightPath": "",
}
_LIGHTS = ("Laser", "Arc", "Filament", "LightEmittingDiode", "GenericExcitationSource")
_HARMLESS |= dict.fromkeys((*_LIGHTS, "LightSource"), "ID Type Power Wavelength LaserMedium")
_HARMLESS |= dict.fromkeys(("FilterSet", "FilterSetRef", "Dichroic", "DichroicRef"), "ID")
_HARMLESS |= dict.fromkeys(("ExcitationFilterRef", "EmissionFilterRef"), "ID")
#: What XML cannot hold, and references such as &#10;, which Bio-Formats turns into text.
_UNWRITABLE = r"[\0-\x08\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]|&#\d+;"
PIXEL_TYPES = {name: name for name in ("uint8", "uint16", "uint32", "int8", "int16", "int32")}
PIXEL_TYPES |= {"float32": "float", "float64": "double"}


def frame_letters(layout: Layout, metadata: Metadata) -> list[str | None]:
    """T, C or Z for each axis of frames. Unnamed ones take what is free, or else get None."""
    letters: list[str | None] = []
    for name in layout.frame_names(metadata.axes):
        letter = letter_of(name, "TCZ")
        letters.append(None if letter in letters else letter)
    free = [letter for letter in ("ZT" if layout.channels > 1 else "ZTC") if letter not in letters]
    for axis in reversed(range(len(letters))):
        if letters[axis] is None and layout.frames[axis] > 1 and free:
            letters[axis] = free.pop(0)
    return letters


def _parse(xml: str) -> Element:
    """With OME's namespace taken off every tag."""
    root = ElementTree.fromstring(xml)
    namespace = root.tag.removesuffix("OME")
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}") or _NAMESPACE)
    return root


def _metres(element: Element, name: str, default: str) -> float:
    """The size of an attribute's unit. One that is not a length is taken for ``default``."""
    return UNITS[UNIT_NAMES.get(element.get(f"{name}Unit", ""), default)][1]


def read_xml(xml: str, number: int = 0) -> tuple[Metadata, dict[str, int]]:
    """What is said of one image, and the lengths of its T, C and Z axes, the slowest first."""
    root = _parse(xml)
    image = root.findall("Image")[number]
    pixels = image.findall("Pixels")[0]
    unread = ("OME's regions of interest",) if image.find("ROIRef") is not None else ()
    for parent in (root, image):
        parent[:] = [e for e in parent if e.tag not in _STALE and (e.tag != "Image" or e is image)]
    pixels[:] = [e for e in pixels if e.tag not in ("TiffData", "BinData", "MetadataOnly")]

    grid, plane = {}, pixels.find("Plane")
    for letter, (name, symbol) in _STEPS.items():
        if (step := float(pixels.get(name, 0))) > 0:
            unit = UNIT_NAMES.get(pixels.get(f"{name}Unit", symbol))
            grid[letter] = Axis(step, unit)
            if unit and plane is not None and (position := plane.get(f"Position{letter}")):
                # OME does not say which point of a plane this is. It is taken for the corner.
                edge = float(position) * _metres(plane, f"Position{letter}", unit) / UNITS[unit][1]
                grid[letter] = Axis(step, unit, edge + step / 2 * (letter != "Z"), edge)
    channels = tuple(
        Channel(e.get("Name"), e.get("Color") and f"{int(e.attrib['Color']) >> 8 & 0xFFFFFF:06X}")
        for e in pixels.iterfind("Channel")
    )
    sizes = {
        letter: int(pixels.attrib[f"Size{letter}"])
        for letter in pixels.attrib["DimensionOrder"][:1:-1]
    }
    kept = ElementTree.tostring(root, "unicode")
    metadata = Metadata(grid=grid, channels=channels, name=image.get("Name"), ome_xml=kept)
    return replace(metadata, unread=unread, bits=_significant_bits(pixels)), sizes


def _significant_bits(pixels: Element) -> int | None:
    """Of unsigned values, if they do not fill their type."""
    size = {"uint8": 8, "uint16": 16, "uint32": 32}.get(pixels.get("Type", ""), 0)
    stated = pixels.get("SignificantBits", "")
    return int(stated) if stated.isdecimal() and 0 < int(stated) < size else None


def without_depth(xml: str) -> str:
    return re.sub(r' SignificantBits="\d*"', "", xml)


def with_channels(xml: str, picked: Sequence[int]) -> str:
    """For an image that is made of these channels, in this order."""
    root = _parse(xml)
    pixels = root.findall("Image/Pixels")[0]
    channels, planes = pixels.findall("Channel"), pixels.findall("Plane")
    kept: list[Element] = []
    if max(picked) < len(channels):  # Otherwise they are the samples of one channel.
        kept = [deepcopy(channels[old]) for old in picked]
        for new, element in enumerate(kept):
            element.set("ID", f"Channel:0:{new}")
        planes = [
            Element("Plane", plane.attrib, TheC=str(new))
            for new, old in enumerate(picked)
            for plane in planes
            if plane.get("TheC") == str(old)
        ]
    pixels[:] = [*kept, *planes]
    return ElementTree.tostring(root, "unicode")


def with_depth(xml: str, span: Span) -> str:
    """Each new plane is described as the nearest old one was, but for its position."""
    root = _parse(xml)
    pixels = root.findall("Image/Pixels")[0]
    by_depth: dict[int, list[Element]] = defaultdict(list)
    for plane in pixels.findall("Plane"):
        by_depth[int(plane.get("TheZ", 0))].append(plane)
    pixels[:] = [element for element in pixels if element.tag != "Plane"]
    step = float(pixels.get("PhysicalSizeZ", 0)) * _metres(pixels, "PhysicalSizeZ", "micrometer")
    heights = [float(by_depth[z][0].get("PositionZ", 0)) for z in (0, 1) if by_depth[z]]
    step *= -1 if heights[-1:] < heights[:1] else 1  # A stage may scan downwards.
    for new, (old, centre) in enumerate(zip(span.nearest(), span.centres(), strict=True)):
        for plane in by_depth[old]:
            made = SubElement(pixels, "Plane", plane.attrib, TheZ=str(new))
            if position := plane.get("PositionZ"):
                moved = (centre - old - 0.5) * step / _metres(plane, "PositionZ", "micrometer")
                made.set("PositionZ", f"{float(position) + moved:.12g}")
    return ElementTree.tostring(root, "unicode")


def stripped(xml: str) -> str:
    """With only what is known to be harmless."""
    if not xml:
        return xml
    root, numbers = _parse(xml), dict[str, int]()
    namespace = root.attrib["xmlns"]
    for parent in list(root.iter()):
        parent[:] = [element for element in parent if element.tag in _HARMLESS]
    for element in root.iter():
        names = _HARMLESS[element.tag].split()
        element.attrib = {k: v for k, v in element.items() if k.removesuffix("Unit") in names}
        element.text = element.tail = None
        if old := element.get("ID"):  # It can name a server, a user or a serial number.
            kind = re.sub("(Ref|Settings)$|^(Excitation|Emission)", "", element.tag)
            kind = "LightSource" if kind in _LIGHTS else kind
            element.set("ID", f"{kind}:{numbers.setdefault(old, len(numbers))}")
    root.set("xmlns", namespace)
    return ElementTree.tostring(root, "unicode")


def write_xml(layout: Layout, metadata: Metadata, page_per_channel: bool, notes: str | None) -> str:
    """The source's own OME-XML if it has any, for pages in the order of the frames."""
    blank = '<OME><Image ID="Image:0"><Pixels ID="Pixels:0"/></Image></OME>'
    root = _parse(metadata.ome_xml or blank)
    root.attrib.pop("UUID", None)
    root.set("Creator", metadata.software)
    namespace = root.attrib["xmlns"]
    root.attrib.setdefault(_SCHEMA_LOCATION, f"{namespace} {namespace}/ome.xsd")
    image = root.findall("Image")[0]
    pixels = image.findall("Pixels")[0]
    if metadata.name:
        image.set("Name", metadata.name)
    if notes and not metadata.ome_xml:
        image.insert(0, Element("Description"))
        image[0].text = notes

    pairs = zip(frame_letters(layout, metadata), layout.frames, strict=True)
    sizes = {letter: length for letter, length in pairs if letter}
    if page_per_channel:
        sizes["C"] = layout.channels
    samples = 1 if page_per_channel else layout.channels
    order = [*reversed(sizes), *(letter for letter in "CZT" if letter not in sizes)]
    sizes = dict.fromkeys("CZT", 1) | sizes
    attributes: dict[str, Any] = {f"Size{letter}": length for letter, length in sizes.items()}
    attributes |= {
        "SizeC": sizes["C"] * samples,
        "SizeY": layout.bounds.bottom,
        "SizeX": layout.bounds.right,
        "DimensionOrder": "".join(["XY", *order]),
        "Type": PIXEL_TYPES[layout.dtype.name],
        "BigEndian": "false",
        "Interleaved": str(samples > 1).lower(),
    }
    for letter, axis in metadata.grid.items():
        name, _ = _STEPS[letter]
        if axis.unit in UNITS:
            attributes[f"{name}Unit"] = UNITS[axis.unit][0]
        if axis.unit in UNITS or name in pixels.attrib:
            attributes[name] = abs(axis.step)
    if pixels.get("Type") != attributes["Type"] or _significant_bits(pixels):
        pixels.attrib.pop("SignificantBits", None)
    if metadata.bits:
        attributes["SignificantBits"] = metadata.bits
    pixels.attrib |= {name: str(value) for name, value in attributes.items()}

    _add_channels(pixels, metadata.channels, sizes["C"], samples)
    count = sizes["C"] * sizes["Z"] * sizes["T"]
    pixels.insert(sizes["C"], Element("TiffData", IFD="0", PlaneCount=str(count)))
    _move_planes(pixels, metadata.grid)
    xml = re.sub(_UNWRITABLE, " ", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>{xml}'


def _add_channels(pixels: Element, channels: tuple[Channel, ...], count: int, samples: int) -> None:
    if len(pixels.findall("Channel")) == count:
        return
    pixels[:] = [element for element in pixels if element.tag != "Channel"]
    if len(channels) != count:
        channels = (Channel(),) * count
    for number, (name, color) in enumerate(channels):
        element = Element("Channel", ID=f"Channel:0:{number}", SamplesPerPixel=str(samples))
        if name:
            element.set("Name", name)
        if color:
            element.set("Color", str(int.from_bytes(bytes.fromhex(f"{color}FF"), signed=True)))
        pixels.insert(number, element)


def _move_planes(pixels: Element, grid: dict[str, Axis]) -> None:
    """Put the first plane's corner where the grid starts, and move the others with it."""
    for letter in "XYZ":
        _, unit, _, edge = grid.get(letter, Axis())
        if edge is None or unit not in UNITS:
            continue
        name, (symbol, metres) = f"Position{letter}", UNITS[unit]
        if pixels.find("Plane") is None:
            SubElement(pixels, "Plane", TheC="0", TheT="0", TheZ="0")
        planes = pixels.findall("Plane")
        if name not in planes[0].attrib:
            planes[0].attrib |= {name: "0", f"{name}Unit": symbol}
        shift = edge * metres - float(planes[0].attrib[name]) * _metres(planes[0], name, unit)
        for plane in planes:
            if name in plane.attrib:
                position = float(plane.attrib[name]) + shift / _metres(plane, name, unit)
                plane.set(name, f"{position:.12g}")
