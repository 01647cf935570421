"""A FITS header, as text, and what enlarging does to its world coordinates and other cards."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from dasksr.core.grid import Grid, Span

#: A header, and what it has lost, in words.
Changed = tuple[str, tuple[str, ...]]

#: The cards of one axis of a WCS: its name, the axis, and the letter of an alternate WCS.
_AXIS = r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CNAME|CRDER|CSYER)(\d)([A-Z]?)"
#: A matrix, in the standard's spelling or in that of its draft.
_MATRIX = r"(PC|CD|LTM)0*(\d)(?:_|00)0*(\d)([A-Z]?)"
_SIP = r"([AB])P?_(\d+)_(\d+)"
#: The rest of what places pixels, with the plate solutions of the Digitized Sky Survey.
_PLACES = rf"""(?x) {_AXIS} | {_MATRIX} | {_SIP} | [AB]P?_(ORDER|DMAX) | P[VS]\d_\d+[A-Z]? | LTV\d
    | (WCSAXES|LONPOLE|LATPOLE|RADESYS|EQUINOX|SPECSYS|SSYSOBS|RESTFRQ|RESTWAV|VELOSYS)[A-Z]?
    | RADECSYS | EPOCH | RESTFREQ | VELREF | WCSDIM | WAT\d_\d+ | PROJP\d | TIMESYS | MJDREF[IF]?
    | PLT(RA[HMS]|DEC(SN|[DMS])|SCALE) | PPO\d | AMD[XY]\d+ | CNPIX\d | [XY]PIXELSZ"""
#: What says what the values are.
_VALUES = r"BUNIT|BMAJ|BMIN|BPA|PIXAR_(SR|A2)"
#: Distortions that lie in other extensions, or that are given in the source's pixels.
_DISTORTIONS = r"(C[PQ](DIS|ERR)\d|D[PQ]\d|DVERR)[A-Z]?|D2IM.*|AXISCORR|NPOL(EXT|FILE)"
#: A pixel's size, with the axis that it is along if its name says so.
_PIXEL_SIZE = r"([XY]?)(?:PIXSZ|PIXELSZ|PIXSIZE|PIXSCALE?|PIXELSCL|SECPIX|PIXSC)([12]?)"
#: Binning, subframes, and HST's linear solution.
_IN_PIXELS = r"""(?x) [XY]BINNING | BINNING | BINAXIS\d | BIN[XY] | CCD[XY]?BIN\d? | CCDSUM
    | [XY]ORGSUBF | [XY]BAYROFF | BAYERPAT | OC[XY]\d+ | IDC(SCALE|[XY]REF) | IMAGE[WH] | DT[VM]\d.*
    | FWHM | [XY]REF_SCI"""
_SAYS_PIXELS = r"(?i)\bpixels\b|(\bin |\bper |[\[(/] ?)pix|pixel (scale|size|coord|pos)"
_SECTION = r"\[ *\d+:\d+ *, *\d+:\d+.*\]"


def parsed(text: str) -> Any:
    from astropy.io.fits import Header

    return Header.fromstring(text)


def places_pixels(keyword: str) -> bool:
    return bool(re.fullmatch(_PLACES, keyword) or re.fullmatch(_DISTORTIONS, keyword))


def stripped(text: str) -> str:
    if not text:
        return text
    kept = parsed("")
    for card in parsed(text).cards:
        if places_pixels(card.rawkeyword) or re.fullmatch(_VALUES, card.keyword):
            kept[card.keyword] = card.value  # Without its comment.
    return kept.tostring()


def enlarged(text: str, grid: Grid) -> Changed:
    if not text:
        return text, ()
    header = parsed(text)
    spans = {1: grid.columns, 2: grid.rows} | ({3: grid.depth} if grid.depth else {})
    lost = _without_tables(header)
    if stale := _scale_others(header, grid):
        lost += (f"the FITS cards that count the source's pixels ({', '.join(stale)})",)
    _move(header, spans)
    area = grid.rows.scale * grid.columns.scale
    header.add_history(f"Enlarged by dasksr, with {area:.6g} pixels for each of the source's.")
    header.add_history("Values keep their surface brightness: divide a sum by that for a flux.")
    return header.tostring(), lost


def with_planes(text: str, axis: int, picked: Sequence[int]) -> Changed:
    """For a cube that is made of these planes, along an axis as FITS numbers it."""
    header = parsed(text)
    steps = {after - before for before, after in pairwise(picked)} or {1}
    if len(steps) == 1 and (step := steps.pop()):
        _move(header, {axis: Span(1 / step, picked[0] + (1 - step) / 2, len(picked), 0)})
    elif _drop_axis(header, axis):
        return header.tostring(), ("the coordinates of planes that are unevenly picked",)
    return header.tostring(), ()


def _drop(header: Any, pattern: str) -> bool:
    found = [n for n, card in enumerate(header.cards) if re.fullmatch(pattern, card.rawkeyword)]
    for number in reversed(found):
        del header[number]
    return bool(found)


def _drop_axis(header: Any, axis: int, letter: str = "[A-Z]?") -> bool:
    names = "C(TYPE|UNIT|RVAL|RPIX|DELT|NAME)"
    return _drop(header, rf"({names}{axis}|(PC|CD|PV|PS){axis}_\d+){letter}")


def _without_tables(header: Any) -> tuple[str, ...]:
    lost = ["the distortions in lookup tables or DP cards"] * _drop(header, _DISTORTIONS)
    for keyword, value in list(header.items()):
        if (found := re.fullmatch(_AXIS, keyword)) and str(value).endswith("-TAB"):
            _drop_axis(header, int(found[2]), found[3])
            lost.append(f"the coordinates in a table ({value})")
    return tuple(lost)


def _scale_others(header: Any, grid: Grid) -> list[str]:
    """Scale the sizes of pixels, and take out and name the other cards that count pixels."""
    down, across = grid.rows.scale, grid.columns.scale
    scales = {"X": across, "1": across, "Y": down, "2": down, "": grid.even_scale}
    stale = []
    for keyword, value, comment in [tuple(card) for card in header.cards]:
        is_number, size = type(value) in (int, float), re.fullmatch(_PIXEL_SIZE, keyword)
        if is_number and size and (scale := scales[size[1] or size[2]]):
            header[keyword] = value / scale
        elif is_number and keyword.startswith("PIXAR_"):
            header[keyword] = value / (down * across)
        elif not places_pixels(keyword) and keyword not in ("COMMENT", "HISTORY", ""):
            counts = (
                re.search(_SAYS_PIXELS, comment) if is_number else re.match(_SECTION, f"{value}")
            )
            if counts or size or re.fullmatch(_IN_PIXELS, keyword):
                stale.append(keyword)
                header.remove(keyword, ignore_missing=True, remove_all=True)
    return stale


def _state_defaults(header: Any, axes: Sequence[int]) -> None:
    """A card that is left out stands for a value, which has to be moved like any other."""
    found = [re.fullmatch(_AXIS, key) or re.fullmatch(_MATRIX, key) for key in header]
    kinds = {(each[1], each.groups()[-1]) for each in found if each}
    for axis in axes:
        for letter in sorted({letter for kind, letter in kinds if kind != "LTM"}):
            header.setdefault(f"CRPIX{axis}{letter}", 0.0)
            if ("CD", letter) not in kinds or ("PC", letter) in kinds:
                header.setdefault(f"CDELT{axis}{letter}", 1.0)
        if ("LTM", "") in kinds or "LTV1" in header or "LTV2" in header:
            header.setdefault(f"LTV{axis}", 0.0)
            header.setdefault(f"LTM{axis}_{axis}", 1.0)


def _move(header: Any, spans: dict[int, Span]) -> None:
    """Make every card that places pixels follow these axes, which FITS numbers from 1."""
    _state_defaults(header, [*spans])
    for card in header.cards:
        if places_pixels(card.keyword) and type(card.value) in (int, float):
            card.value = _moved(card.keyword, card.value, spans)


def _moved(keyword: str, value: float, spans: dict[int, Span]) -> float:
    def along(axis: str | int) -> Span:
        return spans.get(int(axis), Span(1, 0, 1, 1))

    if found := re.fullmatch(r"(?:CRPIX|LTV)(\d)[A-Z]?", keyword):
        return along(found[1]).to_output(value - 0.5) + 0.5  # The first pixel's centre is at 1.
    if found := re.fullmatch(r"CDELT(\d)[A-Z]?", keyword):
        return value / along(found[1]).scale
    if found := re.fullmatch(_MATRIX, keyword):
        row, column = along(found[2]).scale, along(found[3]).scale
        return value * {"CD": 1 / column, "PC": row / column, "LTM": row}[found[1]]
    if found := re.fullmatch(_SIP, keyword):
        powers = along(1).scale ** int(found[2]) * along(2).scale ** int(found[3])
        return value * along(" AB".index(found[1])).scale / powers
    if found := re.fullmatch(r"([AB])_DMAX", keyword):
        return value * along(" AB".index(found[1])).scale
    if found := re.fullmatch(r"CNPIX(\d)", keyword):
        return (value + along(found[1]).start) * along(found[1]).scale
    return value
