"""FITS images and cubes. Each extension that holds one is a series."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from dasksr.core.errors import InputError
from dasksr.core.gaps import as_marker, find_invalid
from dasksr.core.image import Index, Layout, Reader
from dasksr.core.location import Location
from dasksr.core.metadata import wcs
from dasksr.core.metadata.record import Axis, Metadata
from dasksr.core.metadata.units import UNIT_NAMES, UNITS
from dasksr.core.options import Options
from dasksr.core.window import Window
from dasksr.formats.science import FITS_BLOCK
from dasksr.formats.science.acquisition import pick_series
from dasksr.formats.science.raw import ROWS_UPWARDS, Raw, RawFile, size_of, unzipped
from dasksr.formats.spooled_writer import SpooledWriter

_STORED = {8: ">u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
#: The integers that FITS lacks, by the BITPIX and BZERO that stand for them.
_SHIFTED = {(8, -(2**7)): "i1", (16, 2**15): "u2", (32, 2**31): "u4", (64, 2**63): "u8"}
#: How the source's pixels are stored, and what is true of those pixels only.
_STORAGE = r"""(?x) SIMPLE | XTENSION | BITPIX | NAXIS\d* | EXTEND | NEXTEND | [PG]COUNT | GROUPS
    | INHERIT | BSCALE | BZERO | BLANK | CHECKSUM | DATASUM | DATAMIN | DATAMAX | ROWORDER"""
#: What pipelines call their extensions of flags and of numbered objects.
_NAMES_OF_MASKS = r"MASK|FLAG|SEG|QUAL|BPM|DQ|^(CON|CTX)\b"


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with unzipped(location) as file:
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            hdus = fits.open(file, memmap=False, lazy_load_hdus=False, do_not_scale_image_data=True)
        with hdus:
            yield hdus


class FitsImage(RawFile):
    def __init__(self, location: Location, options: Options) -> None:
        with _opened(location) as hdus, warnings.catch_warnings(action="ignore"):
            images = [n for n, hdu in enumerate(hdus) if _is_image(hdu)]
            if not images and size_of(location) % FITS_BLOCK:
                raise ValueError("it is cut short")
            # A name that several extensions share is told apart as "SCI,2".
            names = [hdus[n].name + f",{hdus[n].ver}" * (hdus[n].ver > 1) for n in images]
            number, unread = pick_series(location, names, options.series)
            self._extension = images[number]
            hdu = hdus[self._extension]
            if any(not each.is_image for each in hdus):
                unread += ("the file's tables",)
            header, shape, place = hdu.header, hdu.shape, hdu.fileinfo()
            self._is_tiled = isinstance(hdu, fits.CompImageHDU)
            tile = hdu.tile_shape if self._is_tiled else (1, 1)
            inherits = self._extension and not hdus[0].size and header.get("INHERIT", True)
            kept, broken = _sound_cards(header, hdus[0].header if inherits else fits.Header())
        if len(shape) == 2 and re.fullmatch("[RGB]{4,}", str(kept.get("BAYERPAT")).strip()):
            raise InputError(f"{location}: is a raw colour mosaic (BAYERPAT); debayer it first")

        stored = np.dtype(_STORED[header["BITPIX"]])
        self._gain, self._zero = header.get("BSCALE", 1), header.get("BZERO", 0)
        self._blank = header.get("BLANK") if stored.kind != "f" else None
        dtype, nodata = self._physical(stored, header["BITPIX"])
        layout = Layout(shape, dtype, nodata=nodata)
        if options.channel_axis is not None or options.alpha:
            told = Layout.of_array(layout, str(location), options.channel_axis, options.alpha)
            if (len(shape), told.channel_axis) != (3, 0):
                raise InputError(f"{location}: in FITS, only axis 0 of a cube can hold channels")
            layout = replace(told, nodata=nodata)
        metadata = Metadata(
            orientation=1 if header.get("ROWORDER") == "TOP-DOWN" else ROWS_UPWARDS,
            grid=_grid(kept, len(shape)),
            fits=kept.tostring(),
            unread=unread + broken,
        )
        raw = Raw.packed(stored, place["datLoc"], layout)
        # astropy knows where compressed tiles end, and counts the padding that some writers omit.
        end = place["datLoc"] + place["datSpan"] - FITS_BLOCK if self._is_tiled else None
        super().__init__(location, "FITS", layout, metadata, raw, end)
        self.wide_means_classes = bool(re.search(_NAMES_OF_MASKS, names[number], re.IGNORECASE))
        if self._is_tiled:
            # Most tiles are whole rows, which every window would decode again.
            self.random_access &= max(tile) <= 1024
            self.held, self.band_rows = ("a tile", 3 * math.prod(tile) * dtype.itemsize), tile[-2]

    def _physical(self, stored: np.dtype, bitpix: int) -> tuple[np.dtype, int | None]:
        """The dtype of the values once they are scaled, and the one that stands for none."""
        shifted = _SHIFTED.get((bitpix, self._zero))
        if self._gain == 1 and (shifted or not self._zero):
            nodata = None if self._blank is None else int(self._blank) + int(self._zero)
            return np.dtype(shifted or stored.newbyteorder("=")), nodata
        return np.result_type(stored, np.float32), None

    def decoder(self, closing: ExitStack) -> Reader:
        if self._is_tiled:
            section = closing.enter_context(_opened(self.location))[self._extension].section
        else:
            read_raw = super().decoder(closing)

        def read(index: Index, window: Window) -> np.ndarray:
            if self._is_tiled:
                return self._scaled(self.layout.read(section, index, window))
            return self._scaled(read_raw(index, window))

        return read

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        dtype = self.layout.dtype
        if dtype.kind != "f":
            return stored.astype(dtype) + dtype.type(self._zero)  # It wraps round, as is meant.
        values = (stored * np.float64(self._gain) + self._zero).astype(dtype)
        return values if self._blank is None else np.where(stored == self._blank, np.nan, values)


def _is_image(hdu: Any) -> bool:
    return hdu.is_image and len(getattr(hdu, "shape", ())) >= 2 and all(hdu.shape)


def _sound_cards(own: Any, primary: Any) -> tuple[Any, tuple[str, ...]]:
    """An image's cards, with what the primary header says of all, and a note of any bad ones."""
    has_wcs = any(key in own for key in ("CTYPE1", "CRPIX1"))  # Then two must not be mixed.
    is_of_axis = re.compile(r"\d").search
    shared = [
        card
        for card in primary.cards
        if (card.keyword not in own or card.keyword in ("COMMENT", "HISTORY"))
        and not (has_wcs and is_of_axis(card.keyword) and wcs.places_pixels(card.rawkeyword))
    ]
    kept, broken = fits.Header(), []
    for card in (*shared, *own.cards):
        try:
            card.verify("silentfix+exception")
            if not re.fullmatch(_STORAGE, card.keyword):
                kept.append(fits.Card.fromstring(card.image), end=True)
        except fits.VerifyError, ValueError:
            broken.append(card.keyword)
    return kept, (f"the FITS cards that break the standard ({', '.join(broken)})",) * bool(broken)


def _grid(header: Any, axes: int) -> dict[str, Axis]:
    """Where the coordinates are plain lengths, as `_length_cards` writes them."""
    grid = {}
    for number, letter in enumerate("XYZ"[:axes], 1):
        if header.get(f"CTYPE{number}") == letter:
            with suppress(KeyError):
                unit, step = UNIT_NAMES[header[f"CUNIT{number}"]], header[f"CDELT{number}"]
                centre = header[f"CRVAL{number}"] + (1 - header[f"CRPIX{number}"]) * step
                grid[letter] = Axis(step, unit, centre, centre - step / 2)
    return grid


def _length_cards(grid: dict[str, Axis], letters: str) -> Iterator[tuple[str, Any]]:
    for number, letter in enumerate(letters, 1):
        if (axis := grid.get(letter)) and axis.unit in UNITS:
            microns = UNITS[axis.unit][1] * 1e6
            values = (letter, "um", 1.0, axis.centre * microns, axis.step * microns)
            names = ("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT")
            yield from zip((f"{name}{number}" for name in names), values, strict=True)


class FitsWriter(SpooledWriter):
    """Channels become planes, since FITS has its columns and rows as its first two axes."""

    def write(self, file: IO[bytes]) -> None:
        layout = self.output.layout
        dtype = layout.dtype
        bitpix = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
        zero = next((zero for (_, zero), kind in _SHIFTED.items() if dtype == kind), 0)
        start = file.write(self._header(bitpix, zero).tostring().encode())
        height, width = layout.bounds.shape
        row_bytes, done = width * dtype.itemsize, 0
        for strip in self.strips():
            if dtype.kind == "f":  # NaN is the only mark that it has for missing floats.
                strip = np.where(
                    find_invalid(strip, layout.nodata) & ~np.isinf(strip), np.nan, strip
                )
            stored = (strip - dtype.type(zero)).astype(_STORED[bitpix])
            frame, row = divmod(done, height)
            for channel in range(layout.channels):
                file.seek(start + ((frame * layout.channels + channel) * height + row) * row_bytes)
                file.write(stored[..., channel].tobytes())
            done += len(strip)
        file.write(bytes(-layout.nbytes % FITS_BLOCK))

    def _header(self, bitpix: int, zero: int) -> Any:
        layout, metadata = self.output.layout, self.output.metadata
        channels = [layout.channels] * (layout.channel_axis is not None)
        lengths = [*layout.frames, *channels, *layout.bounds.shape][::-1]
        header = fits.Header([("SIMPLE", True), ("BITPIX", bitpix), ("NAXIS", len(lengths))])
        header.update({f"NAXIS{number}": int(n) for number, n in enumerate(lengths, 1)})
        header["EXTEND"] = True
        if zero:
            header.update(BSCALE=1, BZERO=zero)
        if bitpix > 0 and (blank := as_marker(layout.nodata, layout.dtype)) is not None:
            header["BLANK"] = int(blank) - zero
        if metadata.orientation == 1:
            header["ROWORDER"] = "TOP-DOWN"
        if metadata.fits:
            header.extend(wcs.parsed(metadata.fits), strip=False, end=True)
        else:
            has_depth = not channels and layout.frame_names(metadata.axes)[-1:] in (["Z"], ["z"])
            header.update(dict(_length_cards(metadata.grid, "XYZ" if has_depth else "XY")))
        header.add_history(metadata.software)
        return header
