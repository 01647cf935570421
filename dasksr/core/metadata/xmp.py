"""Bringing XMP up to date: its fields that count pixels, and those that speak of other pictures."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

from dasksr.core.grid import Grid
from dasksr.core.metadata.budget import Budget
from dasksr.core.metadata.ifd import decode_text

#: The patterns below use the usual prefixes. A packet is free to choose others.
_PREFIXES = {
    "ns.adobe.com/tiff/": "tiff",
    "ns.adobe.com/exif/": "exif",
    "ns.adobe.com/xap/1.0/g/img/": "xmpGImg",
    "ns.adobe.com/camera-raw-settings/": "crs",
    "ns.adobe.com/hdr-gain-map/": "hdrgm",
    "ns.apple.com/HDRGainMap/": "hdrgm",
    "ns.apple.com/pixeldatainfo/": "apdi",
    "ns.apple.com/adjustment-settings/": "aas",
    "ns.google.com/photos/1.0/container/": "Container",
    "ns.google.com/photos/1.0/depthmap/": "GDepth",
    "ns.google.com/photos/1.0/image/": "GImage",
    "ns.google.com/photos/1.0/audio/": "GAudio",
    "ns.google.com/photos/dd/": "Device",
}
#: Previews, announcements of what follows a photograph in its file, and what cannot be scaled.
_DROPPED = re.compile(
    r"""(?x) (xmpGImg | hdrgm | apdi | Container | GDepth | GImage | GAudio | Device | LImage):.*
    | .*:(Thumbnails | PageInfo | HasExtendedXMP | (MotionPhoto | MicroVideo | OLivePhoto).*
        | VideoLength | .*HMatrix | ReflectArea | Image(Offset|Valid).*
        | .*(Pixels | Image(Width|Height|Length)))
    | crs:Crop(Width|Height) | exif:(CFAPattern | SpatialFrequencyResponse)"""
)
#: Places in the whole picture. They are wrong for a part of it.
_PLACES = re.compile(
    r"""(?x) .*:(Regions | RegionInfo | ImageRegion | DataOnScreen | Subject(Area|Location)
        | LargestValidInteriorRect.* | PrincipalPoint | DewarpData | RelativeOpticalCenter.
        | VignettingPolynomial2D.* | RadiometricCalibration)
    | (crs|aas):(HasCrop | Crop.* | .*Corrections | Retouch.* | RedEyeInfo)"""
)
#: What describes a lens in square pixels.
_LENS = re.compile(r".*:(.*(Calibrated|Perspective)FocalLength|Vignetting.*|FisheyeAffineMatrix)")
#: The coordinates of a region or a size, whose unit stands beside them.
_COORDINATES = re.compile(r".*:([xywhd]|rb([XYWH]|Rx))")
#: A JPEG, a PNG or any other picture, in Base64.
_PICTURE = re.compile(r"\s*(/9j/|iVBORw0KGgo|data:image/)")
_NUMBER = re.compile(r"(?<![\w/.])([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)(/\d{1,18})?")
_VIDEO = rb"""Camera:(MotionPhoto|MicroVideo)(=["']|>)1|Semantic(=["']|>)MotionPhoto"""
#: Of a drone's camera: any longer focal length is in pixels, and not in millimetres.
_LONGEST_LENS = 400

#: The new value of a field's number, from the old one and its position among the others.
Rule = Callable[[float, int], float]


def unread_video(packet: bytes) -> tuple[str, ...]:
    """For `Metadata.unread`: the video that Android phones put after a photograph."""
    return ("the motion photo's video",) if re.search(_VIDEO, packet) else ()


def check_size(packet: bytes) -> None:
    Budget().spend(
        len(packet), fields=packet.count(b"<") - packet.count(b"</") + packet.count(b"=")
    )


def enlarged(packet: bytes, grid: Grid, keeps_places: bool) -> tuple[bytes, tuple[str, ...]]:
    """The packet for the output, and what it loses, in words."""
    # What lies between the wrapper's first line, and its padding.
    found = re.match(rb"(?s)(?>.*?(?=<[^?!]))(.*[^?-]>)", packet)
    if not found:
        return packet, ()
    try:
        root = _parse(decode_text(found[1]).replace("\0", ""))
        before = tostring(root, "unicode")
        editor = _Editor(root, grid, keeps_places)
        editor.edit(root)
    except expat.ExpatError, RecursionError:
        return b"", ("damaged XMP",)
    if tostring(root, "unicode") == before:
        return packet, ()
    _drop_unused_prefixes(root)
    new = packet[: found.start(1)] + tostring(root, "unicode").encode() + packet[found.end() :]
    return new, ("XMP's regions and other places in the picture",) * editor.lost_places


def _parse(text: str) -> Element:
    """Names keep their prefixes, which some readers look for, and some cameras never declare."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(text, True)
    return builder.close()


def _drop_unused_prefixes(root: Element) -> None:
    """Viewers take a namespace alone for the sign of a gain map."""
    used = {name.partition(":")[0] for e in root.iter() for name in (e.tag, *e.keys())}
    for element in root.iter():
        element.attrib = {
            k: v for k, v in element.items() if not k.startswith("xmlns:") or k[6:] in used
        }


def _fields(element: Element) -> Iterator[tuple[str, str]]:
    """The name, with no prefix, and the text of each field. XMP has two ways to write one."""
    for name, text in (*element.items(), *((child.tag, child.text) for child in element)):
        yield name.rpartition(":")[2], (text or "").strip()


def _rules(root: Element, grid: Grid) -> dict[str, Rule]:
    y, x, scale = grid.rows, grid.columns, grid.even_scale or 1
    stated = {
        name[len("CroppedAreaImage")]: float(text)
        for element in root.iter()
        for name, text in _fields(element)
        if name.startswith("CroppedAreaImage") and name.endswith("Pixels") and text.isdecimal()
    }
    # A panorama that was resized may still count in the pixels that it had.
    across = stated.get("W", x.source_length) / x.source_length
    down = stated.get("H", y.source_length) / y.source_length
    return {
        "tiff:ImageWidth|exif:PixelXDimension": lambda *_: x.length,
        "tiff:Image(Length|Height)|exif:PixelYDimension": lambda *_: y.length,
        "(tiff:|exif:FocalPlane)XResolution|.*:RelativeOpticalCenterX": lambda n, _: n * x.scale,
        "(tiff:|exif:FocalPlane)YResolution|.*:RelativeOpticalCenterY": lambda n, _: n * y.scale,
        "aas:Crop[XW]|.*:(FullPanoWidthPixels|LargestValidInteriorRect(Left|Width))": _whole(
            x.scale
        ),
        "aas:Crop[YH]|.*:(FullPanoHeightPixels|LargestValidInteriorRect(Top|Height))": _whole(
            y.scale
        ),
        ".*:Subject(Area|Location)": lambda n, i: round(n * (x, y)[i % 2].scale, 0),
        ".*:(CalibratedFocalLength|FisheyeAffineMatrix)": lambda n, _: n * scale,
        ".*:CroppedAreaImageWidthPixels": lambda *_: round(x.length * across, 0),
        ".*:CroppedAreaImageHeightPixels": lambda *_: round(y.length * down, 0),
        ".*:CroppedAreaLeftPixels": lambda n, _: round((n + x.start * across) * x.scale, 0),
        ".*:CroppedAreaTopPixels": lambda n, _: round((n + y.start * down) * y.scale, 0),
        ".*:CalibratedOpticalCenterY": lambda n, _: y.to_output(n),
        ".*:(CalibratedOpticalCenterX?|VignettingCenter)": lambda n, i: (x, y)[i % 2].to_output(n),
        ".*:PerspectiveFocalLength": lambda n, _: n * scale if n > _LONGEST_LENS else n,
        # The coefficients of the first, second and further powers of a distance in pixels.
        ".*:Vignetting(Polynomial|Data)": lambda n, i: n * (1 / scale) ** (i + 1),
        # A gain, and then two factors of the row's number.
        ".*:RadiometricCalibration": lambda n, i: n / y.scale if i else n,
    }


def _whole(scale: float) -> Rule:
    return lambda n, _: round(n * scale, 0)


def _applied(rule: Rule, text: str, positions: Iterator[int]) -> str:
    """A fraction stays one of whole numbers."""

    def changed(found: re.Match[str]) -> str:
        new, below = rule(float(found[1]), next(positions)), found[2] or ""
        if below and new % 1:
            return f"{new * 1000:.0f}{below}000"
        return found[0] if new == float(found[1]) else f"{new:.15g}{below}"

    return _NUMBER.sub(changed, text)


class _Editor:
    def __init__(self, root: Element, grid: Grid, keeps_places: bool) -> None:
        self._grid, self._keeps_places, self.lost_places = grid, keeps_places, False
        self._rules = {re.compile(k): v for k, v in _rules(root, grid).items()}
        self._prefixes = {
            name.removeprefix("xmlns:"): usual
            for element in root.iter()
            for name, address in element.items()
            for part, usual in _PREFIXES.items()
            if name.startswith("xmlns:") and part in address
        }

    def edit(self, element: Element, in_pixels: bool = False) -> None:
        units = [text for name, text in _fields(element) if name in ("unit", "rbUnit")]
        in_pixels |= element.tag.endswith(":AppliedToDimensions")
        in_pixels = units[0].lower().startswith("pixel") if units else in_pixels
        for name, text in list(element.items()):
            field = Element(name)
            field.text = text
            if name.startswith("xmlns") or self._update(field, in_pixels):
                element.set(name, field.text or "")
            else:
                del element.attrib[name]
        element[:] = [child for child in element if self._update(child, in_pixels)]

    def _update(self, field: Element, in_pixels: bool) -> bool:
        """Return whether it stays."""
        prefix, _, own = field.tag.rpartition(":")
        name, grid = f"{self._prefixes.get(prefix, prefix)}:{own}", self._grid
        scales = grid.columns.scale, grid.rows.scale
        is_untrue = not grid.even_scale and _LENS.fullmatch(name)
        if is_untrue or (not self._keeps_places and _PLACES.fullmatch(name)):
            self.lost_places = True
            return False
        rule = next((rule for names, rule in self._rules.items() if names.fullmatch(name)), None)
        if in_pixels and _COORDINATES.fullmatch(name):
            rule = lambda n, _: n * scales[own[-1] in "yhYH"]  # noqa: E731
        if rule:
            positions = count()
            for part in field.iter():
                for key, text in part.items():
                    if not key.startswith(("xml", "rdf:")):
                        part.set(key, _applied(rule, text, positions))
                part.text = part.text and _applied(rule, part.text, positions)
        elif own == "DewarpData" and ";" in (field.text or ""):
            # DJI's: a date, two focal lengths, the centre's offset, and then the distortion.
            date, _, values = (field.text or "").partition(";")
            values = _applied(lambda n, i: n * scales[i % 2] if i < 4 else n, values, count())
            field.text = f"{date};{values}"
        elif _DROPPED.fullmatch(name) or _PICTURE.match(field.text or ""):
            return False
        else:
            self.edit(field, in_pixels)
        return True
