"""The libjxl that imagecodecs comes with, whose own functions know no header and no ICC profile.

The names and numbers are those of libjxl's decode.h and encode.h, from version 0.9 on.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import Structure, byref, c_double, c_float, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np
from imagecodecs import _jpegxl, cms_transform

from dasksr.imaging.validity import to_dtype

# Looking a name up in a module also searches the libraries that it is linked to.
_LIBRARY = ctypes.CDLL(_jpegxl.__file__)
for _name in ["DecoderCreate", "EncoderCreate", "EncoderFrameSettingsCreate"]:
    getattr(_LIBRARY, f"Jxl{_name}").restype = c_void_p
_LIBRARY.JxlThreadParallelRunnerCreate.restype = c_void_p
_LIBRARY.JxlEncoderDistanceFromQuality.restype = c_float

_NEEDS_MORE, _NEEDS_BUFFER, _COLOR_EVENT, _IMAGE_EVENT = 2, 5, 0x100, 0x1000
_AS_ORIGINAL, _AS_DECODED, _EFFORT, _RELATIVE = 0, 1, 0, 1
_TYPES = {"float32": 0, "uint8": 2, "uint16": 3}
_INFO = """have_container xsize ysize bits_per_sample exponent_bits_per_sample intensity_target
    min_nits relative_to_max_display linear_below uses_original_profile have_preview have_animation
    orientation num_color_channels num_extra_channels alpha_bits alpha_exponent_bits
    alpha_premultiplied"""


class BasicInfo(Structure):
    """Its three floats are not used, and pass as integers."""

    _fields_ = (*((name, c_uint32) for name in _INFO.split()), ("rest", c_uint32 * 64))


class _PixelFormat(Structure):
    _fields_ = (*((name, c_uint32) for name in ("channels", "type", "order")), ("align", c_size_t))


class _Color(Structure):
    _fields_ = (
        *(("space", c_uint32), ("white", c_uint32), ("white_xy", c_double * 2)),
        *(("primaries", c_uint32), ("primaries_xy", c_double * 6)),
        *(("curve", c_uint32), ("gamma", c_double), ("intent", c_uint32)),
    )


def _call(name: str, *arguments: Any) -> None:
    if getattr(_LIBRARY, f"Jxl{name}")(*arguments):
        raise ValueError(f"libjxl's {name} failed")


def _buffer(pixels: np.ndarray) -> tuple[Any, ...]:
    form = _PixelFormat(pixels.shape[2], _TYPES[pixels.dtype.name])
    return byref(form), c_void_p(pixels.ctypes.data), c_size_t(pixels.nbytes)


@contextmanager
def _coder(kind: str, threads: int) -> Iterator[c_void_p]:
    with ExitStack() as closing:
        runner = c_void_p(_LIBRARY.JxlThreadParallelRunnerCreate(None, c_size_t(threads)))
        closing.callback(_LIBRARY.JxlThreadParallelRunnerDestroy, runner)
        coder = c_void_p(getattr(_LIBRARY, f"Jxl{kind}Create")(None))
        closing.callback(getattr(_LIBRARY, f"Jxl{kind}Destroy"), coder)
        _call(f"{kind}SetParallelRunner", coder, _LIBRARY.JxlThreadParallelRunner, runner)
        yield coder


def _go_on(decoder: c_void_p, expected: int) -> None:
    if _LIBRARY.JxlDecoderProcessInput(decoder) != expected:
        raise ValueError("libjxl cannot decode it")


def _profile(decoder: c_void_p, target: int) -> bytes:
    size = c_size_t()
    _call("DecoderGetICCProfileSize", decoder, target, byref(size))
    profile = ctypes.create_string_buffer(size.value)
    _call("DecoderGetColorAsICCProfile", decoder, target, profile, size)
    return profile.raw


def decode(data: bytes, pixels: np.ndarray | None = None) -> tuple[BasicInfo, bytes | None]:
    """The header, and a profile unless it is sRGB. The first frame goes into any ``pixels``."""
    with _coder("Decoder", 0 if pixels is None else os.cpu_count() or 1) as decoder:
        _call("DecoderSubscribeEvents", decoder, _COLOR_EVENT | _IMAGE_EVENT)
        _call("DecoderSetKeepOrientation", decoder, 1)
        _call("DecoderSetInput", decoder, data, c_size_t(len(data)))
        _go_on(decoder, _COLOR_EVENT)
        info, color = BasicInfo(), _Color()
        _call("DecoderGetBasicInfo", decoder, byref(info))
        has_profile = _LIBRARY.JxlDecoderGetColorAsEncodedProfile(
            decoder, _AS_ORIGINAL, byref(color)
        )
        is_srgb = (color.white, color.curve) == (1, 13) and (color.space or color.primaries) == 1
        is_linear = has_profile and not info.uses_original_profile  # Lossy, so decoded as that.
        target = _AS_ORIGINAL if is_linear else _AS_DECODED
        profile = None if is_srgb and not has_profile else _profile(decoder, target)
        if pixels is not None:
            decoded = np.empty(pixels.shape, np.float32) if is_linear else pixels
            _go_on(decoder, _NEEDS_BUFFER)
            _call("DecoderSetImageOutBuffer", decoder, *_buffer(decoded))
            _go_on(decoder, _IMAGE_EVENT)
            if is_linear:
                _convert(decoded, _profile(decoder, _AS_DECODED), pixels, profile)
    return info, profile


def _convert(linear: np.ndarray, source: bytes, pixels: np.ndarray, target: bytes | None) -> None:
    """libjxl 0.13 fails to do this itself. Floats keep the colours that lie outside sRGB."""
    bands, space = (3, "rgb") if pixels.shape[2] > 2 else (1, "gray")
    for top in range(0, len(pixels), 256):
        rows = linear[top : top + 256]
        colors = np.ascontiguousarray(rows[..., :3] if bands == 3 else rows[..., 0])
        colors = cms_transform(colors, source, target, colorspace=space, intent=_RELATIVE)
        rows[..., :bands] = np.atleast_3d(colors)
        if pixels.dtype.kind != "f":
            rows = to_dtype(rows * np.iinfo(pixels.dtype).max, pixels.dtype)
        pixels[top : top + 256] = rows


def encode(
    pixels: np.ndarray, quality: int | None, profile: bytes | None, orientation: int
) -> bytes:
    """A file of boxes, from (rows, columns, channels). It is lossless without a ``quality``."""
    info, color = BasicInfo(), _Color()
    _LIBRARY.JxlEncoderInitBasicInfo(byref(info))
    info.ysize, info.xsize, bands = pixels.shape
    info.num_color_channels, info.num_extra_channels = 3 if bands > 2 else 1, 1 - bands % 2
    depth = 8 * pixels.itemsize, 8 * (pixels.dtype.kind == "f")
    info.bits_per_sample, info.exponent_bits_per_sample = depth
    info.alpha_bits, info.alpha_exponent_bits = (0, 0) if bands % 2 else depth
    is_lossless = quality in (None, 100)
    info.orientation, info.uses_original_profile = orientation, is_lossless
    with _coder("Encoder", os.cpu_count() or 1) as encoder:
        _call("EncoderUseContainer", encoder, 1)
        _call("EncoderSetBasicInfo", encoder, byref(info))
        if profile:
            _call("EncoderSetICCProfile", encoder, profile, c_size_t(len(profile)))
        else:
            _LIBRARY.JxlColorEncodingSetToSRGB(byref(color), bands < 3)
            _call("EncoderSetColorEncoding", encoder, byref(color))
        settings = c_void_p(_LIBRARY.JxlEncoderFrameSettingsCreate(encoder, None))
        _call("EncoderFrameSettingsSetOption", settings, _EFFORT, ctypes.c_int64(3))
        distance = _LIBRARY.JxlEncoderDistanceFromQuality(c_float(quality or 100))
        _call("EncoderSetFrameDistance", settings, c_float(distance))
        _call("EncoderSetFrameLossless", settings, is_lossless)
        _call("EncoderAddImageFrame", settings, *_buffer(pixels))
        _LIBRARY.JxlEncoderCloseInput(encoder)
        parts, status, part = [], _NEEDS_MORE, ctypes.create_string_buffer(1024**2)
        while status == _NEEDS_MORE:
            at, left = c_void_p(ctypes.addressof(part)), c_size_t(len(part))
            status = _LIBRARY.JxlEncoderProcessOutput(encoder, byref(at), byref(left))
            parts.append(part.raw[: len(part) - left.value])
    if status:
        raise ValueError("libjxl cannot encode it")
    return b"".join(parts)
