"""The formats of microscopes and telescopes."""

import re
from dataclasses import replace
from functools import partial
from typing import NoReturn

from dasksr.core.errors import InputError
from dasksr.core.location import Location
from dasksr.formats.output import Output
from dasksr.formats.record import START, Format, Limits, Seal, extra
from dasksr.formats.science.raw import GZIP, ROWS_UPWARDS, unzipped

_HERE = "dasksr.formats.science"
#: An MRC file must end with its pixels, so its checksums are its extended header.
MRC_ROOM = range(1024, 32_768)
FITS_BLOCK = 2880


def _fits_ending(record: bytes) -> bytes:
    """An extension of its own, which holds a row of bytes."""
    numbers = {"BITPIX": 8, "NAXIS": 1, "NAXIS1": len(record), "PCOUNT": 0, "GCOUNT": 1}
    cards = [f"{key:8}= {value:20}" for key, value in numbers.items()]
    cards = ["XTENSION= 'IMAGE   '", *cards, "EXTNAME = 'DASKSR  '", "END"]
    header = "".join(card.ljust(80) for card in cards).ljust(FITS_BLOCK)
    return header.encode() + record + bytes(-len(record) % FITS_BLOCK)


def _fit_mrc(output: Output) -> Output:
    layout, metadata = output.layout, output.metadata
    if sum(length > 1 for length in layout.frames) > 2:
        raise output.cannot_hold(f"shape {layout.shape}, which has over four axes")
    if "T" in metadata.grid:
        output = output.dropping("the interval between time points")
    return output.keeping(orientation=metadata.orientation == ROWS_UPWARDS)


def _fit_fits(output: Output) -> Output:
    layout, metadata = output.layout, output.metadata
    is_next = layout.frame_names(metadata.axes)[-1:] in (["Z"], ["z"]) and layout.channels == 1
    has_spacing = "Z" in metadata.grid and metadata.grid["Z"].unit
    if "T" in metadata.grid or (has_spacing and not (is_next or metadata.fits)):
        output = output.dropping("the spacing of planes")
    return output.keeping(orientation=metadata.orientation in (1, ROWS_UPWARDS))


def _is_named_nd2(location: Location) -> bool:
    return location.suffix.lower() == ".nd2"


def _refuse_old_nd2(location: Location, _options: object) -> NoReturn:
    raise InputError(f"{location}: ND2 of version 1 is not read; export it as OME-TIFF")


def _unzips_to(signature: bytes, location: Location) -> bool:
    with unzipped(location) as file:
        return bool(re.match(signature, file.read(START), re.DOTALL))


def _gzipped(plain: Format) -> Format:
    holds_it = partial(_unzips_to, plain.signature)
    return replace(
        plain, suffixes=(), other_suffixes=(), signature=GZIP, recognizes=holds_it, writer=None
    )


MRC = Format(
    "MRC",
    (".mrc", ".mrcs"),
    # Older files lack the mark "MAP", and are recognised by the order of their axes. DeltaVision
    # files look the same, but have a mark of their own.
    rb".{208}MAP[ \0]|.{64}\x01\0\0\0\x02\0\0\0\x03\0\0\0.{20}(?!\xa0\xc0)",
    reader=f"{_HERE}.mrc:read",
    writer=f"{_HERE}.mrc:MrcWriter",
    limits=Limits(
        dtypes=("float32", "float16", "int8", "uint8", "int16", "uint16"),
        colors=("grey",),
        stacks=True,
        keeps=("grid", "mrc"),
    ),
    fit=_fit_mrc,
    seal=Seal(room=MRC_ROOM),
    other_suffixes=(".rec", ".st", ".ali", ".ccp4"),
    becomes=".mrc",
)
GZIPPED_MRC = _gzipped(MRC)
FITS = Format(
    "FITS",
    (".fits", ".fit", ".fts"),
    rb"SIMPLE  =",
    reader=f"{_HERE}.fits:FitsImage",
    reader_options=("series", "series_name", "channel_axis"),
    writer=f"{_HERE}.fits:FitsWriter",
    limits=Limits(
        dtypes=("float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))),
        colors=("bands", "rgb"),
        stacks=True,
        keeps=("fits", "grid", "nodata"),
    ),
    fit=_fit_fits,
    seal=Seal(_fits_ending),
    other_suffixes=(".fz",),
    becomes=".fits",
    needs="astropy",
    install=extra("fits"),
)
GZIPPED_FITS = _gzipped(FITS)
ND2 = Format(
    "ND2",
    (".nd2",),
    rb"\xda\xce\xbe\x0a",
    reader=f"{_HERE}.nd2:Nd2Image",
    reader_options=("series", "series_name"),
    becomes=".ome.tif",
    needs="nd2",
    install=extra("nd2"),
)
#: It starts as JPEG 2000 does, and would be taken for its first frame.
OLD_ND2 = replace(
    ND2,
    suffixes=(),
    signature=rb"\0\0\0\x0cjP  ",
    recognizes=_is_named_nd2,
    reader=_refuse_old_nd2,
    needs="",
)
CZI = Format(
    "CZI",
    (".czi",),
    rb"ZISRAWFILE",
    reader=f"{_HERE}.czi:CziImage",
    reader_options=("series", "series_name"),
    becomes=".ome.tif",
    needs="pylibCZIrw",
    install=extra("czi"),
)
LIF = Format(
    "LIF",
    (".lif",),
    rb"p\0\0\0.{4}\*.{4}<\0",
    reader=f"{_HERE}.lif:read",
    reader_options=("series", "series_name"),
    becomes=".ome.tif",
)
