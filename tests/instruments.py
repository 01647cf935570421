"""Small ND2 and LIF files, which no library writes. Pixels are given as (P, T, Z, C, Y, X)."""

import struct
import zlib
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pytest

NAMES, COLORS = ["DAPI", "β-actin <é>"], ["0000FF", "00FF00"]


def _variant(name, value):
    """Nikon's tagged values."""
    kind = {bool: 1, int: 3, float: 6, str: 8, dict: 11}[type(value)]
    head = bytes([kind, len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if kind == 8:
        return head + f"{value}\0".encode("utf-16-le")
    if kind != 11:
        return head + struct.pack({1: "<?", 3: "<I", 6: "<d"}[kind], value)
    body = b"".join(_variant(*item) for item in value.items())
    lengths = struct.pack("<IQ", len(value), len(head) + 12 + len(body))
    return head + lengths + body + bytes(8 * len(value))


def write_nd2(path, pixels, rgb=False, compressed=False):
    positions, times, planes, channels, height, width = pixels.shape
    frames = np.moveaxis(pixels, 3, -1).reshape(-1, height, width, channels)
    rows = frames[..., :: -1 if rgb else 1].reshape(len(frames), height, -1).view("u1")
    rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % 4)]) if rows.shape[2] % 4 else rows
    stored = {"uiWidth": width, "uiWidthBytes": rows.shape[2], "uiHeight": height}
    stored |= {"uiComp": channels, "uiBpcInMemory": 8 * pixels.itemsize}
    stored |= {"uiBpcSignificant": min(12, 8 * pixels.itemsize), "uiSequenceCount": len(frames)}
    stored |= {"eCompression": 0 if compressed else 2, "uiVirtualComponents": channels}
    points = {f"i{n}": {"dPosX": 1.0 * n, "dPosName": f"well {n}"} for n in range(positions)}
    loops = {}
    for kind, said in [
        (4, {"uiCount": planes, "dZStep": 2.0}),
        (2, {"uiCount": positions, "Points": points}),
        (1, {"uiCount": times, "dStart": 0.0, "dPeriod": 1500.0, "dDuration": 0.0}),
    ]:
        loops = {"eType": kind, "uLoopPars": said} | (
            {"ppNextLevelEx": {"": loops}} if loops else {}
        )
    described = {
        f"a{n}": {
            "sDescription": NAMES[n],
            "uiColor": (0xFF0000, 0xFF00)[n],
            "uiCompCount": 1 + 2 * rgb,
        }
        for n in range(1 if rgb else channels)
    }
    for plane in described.values():
        plane["pFluorescentProbe"] = {"m_ExcitationSpectrum": {"uiCount": 0}}
    picture = {"bCalibrated": True, "dCalibration": 0.5, "dXPos": 0.0, "dYPos": 0.0, "dZPos": 0.0}
    picture |= {"dTimeAbsolute": 2.46e6, "dTimeMSec": 0.0}
    picture["sPicturePlanes"] = {"uiCount": len(described), "sPlaneNew": described}
    chunks = {
        "ImageAttributesLV!": _variant("SLxImageAttributes", stored),
        "ImageMetadataLV!": _variant("SLxExperiment", loops),
        "ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
    }
    order = np.arange(len(frames)).reshape(positions, times, planes).swapaxes(0, 1).ravel()
    for number, frame in enumerate(order):
        data = rows[frame].tobytes()
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + (zlib.compress(data) if compressed else data)
    with path.open("wb") as file:

        def put(name, data, room=4072):
            start = file.tell()
            file.write(struct.pack("<IIQ", 0x0ABECEDA, room, len(data)))
            file.write(name.encode().ljust(room, b"\0") + data)
            return name.encode() + struct.pack("<QQ", start, len(data))

        put("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
        listed = b"".join(put(*chunk) for chunk in chunks.items())
        end = b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        put("ND2 FILEMAP SIGNATURE NAME 0001!", listed + end, 32)


def write_lif(path, pixels, rgb=False):
    """The positions are the tiles of a scan."""
    pixels = np.moveaxis(pixels[:, :, :, ::-1], 3, -1).copy() if rgb else pixels
    letters = "PTZYXC" if rgb else "PTZCYX"
    lengths, steps = (
        dict(zip(letters, each, strict=True)) for each in (pixels.shape, pixels.strides)
    )

    def add(parent, tag, **said):
        return SubElement(parent, tag, {name: str(value) for name, value in said.items()})

    root = Element("LMSDataContainerHeader", Version="2")
    element = add(add(add(root, "Element", Name="project"), "Children"), "Element", Name="scan")
    described = add(add(add(element, "Data"), "Image"), "ImageDescription")
    add(element, "Memory", Size=pixels.nbytes, MemoryBlockID="MemBlock_1")
    channels, dimensions = add(described, "Channels"), add(described, "Dimensions")
    for n in range(lengths["C"]):
        said = {"DataType": 0, "Resolution": min(12, 8 * pixels.itemsize), "Min": 0, "Max": 1}
        said |= {"NameOfMeasuredQuantity": "", "Unit": "", "IsLUTInverted": 0, "BitInc": 0}
        said |= {"LUTName": ["Blue", "Green", "Red"][n], "BytesInc": n * steps["C"]}
        channel = add(channels, "ChannelDescription", ChannelTag=(3 - n) * rgb, **said)
        dye = add(channel, "ChannelProperty")
        add(dye, "Key").text, add(dye, "Value").text = "DyeName", f"Leica/{NAMES[n % 2]}"
    axes = [("X", 1, 5e-7, "m"), ("Y", 2, 5e-7, "m"), ("Z", 3, 2e-6, "m"), ("T", 4, 1.5, "s")]
    for letter, number, step, unit in [*axes, ("P", 10, 1, "")]:
        if (count := lengths[letter]) > 1:
            said = {"Origin": 0, "Length": step * (count - 1), "Unit": unit, "BitInc": 0}
            said |= {"DimID": number, "NumberOfElements": count, "BytesInc": steps[letter]}
            add(dimensions, "DimensionDescription", **said)
    xml, name = tostring(root, "unicode").encode("utf-16-le"), "MemBlock_1".encode("utf-16-le")
    with path.open("wb") as file:
        file.write(struct.pack("<IIBI", 0x70, len(xml) + 5, 0x2A, len(xml) // 2) + xml)
        file.write(
            struct.pack("<IIBQBI", 0x70, 14 + len(name), 0x2A, pixels.nbytes, 0x2A, 10) + name
        )
        pixels.tofile(file)


def write_czi(path, pixels, rgb=False, side=16, compression=None):
    """By Zeiss's own library, as scenes of tiles that lie far from the origin."""
    czi = pytest.importorskip("pylibCZIrw.czi", reason="the czi extra is not installed")

    height, width = pixels.shape[-2:]
    planes = np.moveaxis(pixels[:, :, :, ::-1], 3, -1)[:, :, :, None] if rgb else pixels[..., None]
    with czi.create_czi(str(path), compression_options=compression) as file:
        for scene, t, z, c in np.ndindex(planes.shape[:4]):
            for top in range(0, height, side):
                for left in range(0, width, side):
                    tile = planes[scene, t, z, c, top : top + side, left : left + side].copy()
                    corner = (left - 70 + scene * 2 * width, top + 300)
                    file.write(tile, corner, {"T": t, "Z": z, "C": c}, scene=scene)
        shown = {
            n: czi.ChannelDisplaySettingsDataClass(
                True, czi.TintingMode.Color, czi.Rgb8Color(*bytes.fromhex(COLORS[n])), 0.0, 1.0
            )
            for n in range(planes.shape[3])
        }
        sizes = {"scale_x": 5e-7, "scale_y": 5e-7, "scale_z": 2e-6}
        file.write_metadata(
            channel_names={n: NAMES[n] for n in shown}, display_settings=shown, **sizes
        )
