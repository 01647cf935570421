"""MRC2014 and its forerunners: maps, tomograms and stacks of micrographs."""

import math
import warnings
from collections.abc import Iterable
from io import BytesIO
from typing import IO, Any

import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE
from mrcfile.mrcinterpreter import MrcInterpreter

from dasksr.core.errors import InputError
from dasksr.core.image import Image, Layout
from dasksr.core.location import Location
from dasksr.core.metadata.record import Axis, Metadata
from dasksr.core.metadata.units import UNITS
from dasksr.core.options import Options
from dasksr.formats.science import MRC_ROOM
from dasksr.formats.science.raw import ROWS_UPWARDS, Raw, RawFile, unzipped
from dasksr.formats.spooled_writer import SpooledWriter

_MODES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2"}
_OTHER_MODES = {3: "complex", 4: "complex", 16: "RGB", 101: "4-bit"}
_IMOD_STAMP = 1146047817
#: The space groups that say what the sections are.
_IMAGES, _VOLUME, _VOLUMES = 0, 1, 401


def read(location: Location, _options: Options) -> Image:
    with unzipped(location) as file, warnings.catch_warnings(action="ignore"):
        start = BytesIO(file.read(HEADER_DTYPE.itemsize))  # mrcfile writes to what it is given.
        header = MrcInterpreter(start, permissive=True, header_only=True).header
    if kind := _OTHER_MODES.get(int(header.mode)):
        raise InputError(f"{location}: {kind} MRC is not read; convert it to mode 2, or to TIFF")
    stored = np.dtype(_MODES[int(header.mode)]).newbyteorder(header.mode.dtype.byteorder)
    stamp, flags = np.frombuffer(header.extra2.tobytes(), header.mode.dtype)[10:12]
    if header.mode == 0 and (not flags & 1 if stamp == _IMOD_STAMP else header.dmax > 127):
        stored = np.dtype("u1")  # Bytes were unsigned before the standard.
    layout = Layout(utils.data_shape_from_header(header), stored.newbyteorder("="))
    raw = Raw.packed(stored, header.nbytes + int(header.nsymbt), layout)
    return RawFile(location, "MRC", layout, _metadata(header, len(layout.shape)), raw)


def _metadata(header: Any, axes: int) -> Metadata:
    order = [int(header[name]) for name in ("mapc", "mapr", "maps")]
    order = order if sorted(order) == [1, 2, 3] else [1, 2, 3]
    angles = [angle if 0 < angle < 180 else 90.0 for angle in header.cellb.item()]
    origin = np.linalg.solve(_directions(angles), header.origin.item())
    starts = (header.nxstart, header.nystart, header.nzstart)
    grid = {}
    for letter, along, start in zip("XYZ", order, starts, strict=True):
        samples = int(header[f"m{'xyz'[along - 1]}"])
        if samples > 0 and (step := header.cella.item()[along - 1] / samples) > 0:
            centre = float(origin[along - 1]) if origin.any() else int(start) * step
            grid[letter] = Axis(step, "angstrom", centre, centre - step / 2)
    labels = [label.decode("latin-1").rstrip() for label in header.label[: header.nlabl]]
    is_crystal = header.ispg not in (_IMAGES, _VOLUME, _VOLUMES)
    # If dasksr wrote the source, its extended header holds only checksums, which are no loss.
    has_more = header.nsymbt and (header.exttyp, header.nsymbt) != (b"MRCO", len(MRC_ROOM))
    unread = ("the crystal's cell and symmetry",) * is_crystal
    own = {"order": order, "angles": angles, "is_volume": bool(header.ispg)}
    if axes == 2 and "Z" in grid:
        own["section"] = grid.pop("Z")
    return Metadata(
        orientation=ROWS_UPWARDS,
        axes=("I", "Z", "Y", "X")[-axes:],
        grid=grid,
        mrc=own | {"labels": [label for label in labels if label]},
        unread=unread + ("MRC's extended header",) * bool(has_more),
    )


def _directions(angles: list[float]) -> np.ndarray:
    """As columns, the unit vectors along the edges of a cell."""
    alpha, beta, gamma = np.cos(np.radians(angles)).round(12)
    sine = math.sqrt(1 - gamma**2)
    lean = (alpha - beta * gamma) / sine
    return np.array([[1, gamma, beta], [0, sine, lean], [0, 0, math.sqrt(1 - beta**2 - lean**2)]])


class MrcWriter(SpooledWriter):
    def write(self, file: IO[bytes]) -> None:
        header = self._header()
        stored = utils.dtype_from_mode(header.mode)
        file.write(header.tobytes() + b" " * len(MRC_ROOM))
        for strip in self.strips():
            file.write(strip.astype(stored).tobytes())

    def _header(self) -> Any:
        layout, metadata = self.output.layout, self.output.metadata
        own, grid = metadata.mrc, metadata.grid
        frames = [length for length in layout.frames if length > 1]
        header: Any = np.zeros((), HEADER_DTYPE).view(np.recarray)
        header.map, header.nversion = b"MAP ", 20141
        header.machst = utils.machine_stamp_from_byte_order("=")
        header.mode = utils.mode_from_dtype(layout.dtype)
        header.nsymbt, header.exttyp = len(MRC_ROOM), b"MRCO"
        header.ny, header.nx = layout.bounds.shape
        header.nz = math.prod(frames)
        is_volume = own.get("is_volume", bool(frames) and "Z" in grid)
        header.ispg = _VOLUMES if len(frames) > 1 else _VOLUME if is_volume else _IMAGES
        counts = (*layout.bounds.shape[::-1], frames[-1] if frames and header.ispg else 1)

        header.mapc, header.mapr, header.maps = order = own.get("order", [1, 2, 3])
        header.cellb = angles = tuple(own.get("angles", [90.0] * 3))
        axes = [grid.get("X"), grid.get("Y"), grid.get("Z", own.get("section"))]
        origin = np.zeros(3)
        for axis, along, count in zip(axes, order, counts, strict=True):
            letter = "xyz"[along - 1]
            header[f"m{letter}"] = count
            if axis and axis.unit in UNITS:
                angstroms = UNITS[axis.unit][1] * 1e10
                header.cella[letter] = abs(axis.step) * angstroms * count
                origin[along - 1] = axis.centre * angstroms
        header.origin = tuple(_directions(list(angles)) @ origin)

        header.dmin, header.dmax, header.dmean, header.rms = _statistics(self.strips())
        labels = [text for text in (*own.get("labels", ())[:9], metadata.software) if text]
        header.nlabl = len(labels)
        header.label[: len(labels)] = [text.encode("latin-1", "replace")[:80] for text in labels]
        return header


def _statistics(strips: Iterable[np.ndarray]) -> tuple[float, float, float, float]:
    """The least, greatest, mean and deviation, or MRC's marks for unknown ones if there is NaN."""
    parts = []
    for strip in strips:
        if not np.isfinite(strip).all():
            return 0, -1, -2, -1
        values = strip.astype(np.float64)
        parts.append((values.size, values.min(), values.max(), values.mean(), values.var()))
    sizes, lows, highs, means, variances = np.array(parts).T
    mean = np.average(means, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, weights=sizes)
    return lows.min(), highs.max(), float(mean), math.sqrt(variance)
