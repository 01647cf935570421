"""Writing a TIFF that plain ImageJ opens. It reads strips, and neither tiles nor BigTIFF."""

import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from dasksr.core.image import Index
from dasksr.core.metadata import ifd
from dasksr.core.window import Window
from dasksr.formats.output import Output
from dasksr.formats.spooled_writer import SpooledWriter
from dasksr.formats.tiff import tags as tiff_tags
from dasksr.formats.tiff.codec import compress
from dasksr.formats.tiff.tiles import sample_fields

_STRIP_BYTES = 1024**2


class ImageJWriter(SpooledWriter):
    """Uncompressed planes follow one another with no gap, as ImageJ expects."""

    def write(self, file: IO[bytes]) -> None:
        output, lead_in = self.output, ifd.lead_in(self.output.metadata.exif, 2**20)
        strips, start = _strips(output), len(lead_in)
        sizes = np.zeros((*output.layout.frames, len(strips)), np.int64)
        # ImageJ needs its own tags in the first 2 GB. Their length does not depend on the sizes.
        first = start + len(ifd.pack(list(_directories(output, 0, sizes)), start, placed=start))
        file.seek(first)
        for index in np.ndindex(output.layout.frames):
            for number, strip in enumerate(strips):
                sizes[*index, number] = file.write(self._compressed(index, *strip))
        file.seek(0)
        file.write(ifd.header(start, big=False) + lead_in[8:])
        file.write(ifd.pack(list(_directories(output, first, sizes)), start, placed=start))

    def _compressed(self, index: Index, channels: slice, window: Window) -> bytes:
        pixels = self.read(index, window)[..., channels]
        data = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
        return compress(data, str(self.output.options.compression))


def _is_planar(output: Output) -> bool:
    return output.layout.channel_axis not in (None, len(output.layout.shape) - 1)


def _strips(output: Output) -> list[tuple[slice, Window]]:
    """Of one page: the channels and the rows of each."""
    layout = output.layout
    height, width = layout.bounds.shape
    rows = math.ceil(_STRIP_BYTES / (width * layout.channels * layout.dtype.itemsize))
    planes = [slice(n, n + 1) for n in range(layout.channels)]
    return [
        (channels, Window(top, 0, min(top + rows, height), width))
        for channels in (planes if _is_planar(output) else [slice(None)])
        for top in range(0, height, rows)
    ]


def _directories(output: Output, first: int, sizes: np.ndarray) -> Iterator[ifd.Directory]:
    layout, compression = output.layout, str(output.options.compression)
    offsets = first + sizes.cumsum().reshape(sizes.shape) - sizes
    lengths = {256: layout.bounds.right, 257: layout.bounds.bottom}
    lengths[278] = _strips(output)[0][1].bottom
    shared = sample_fields(layout, layout.color, layout.channels, compression, _is_planar(output))
    shared |= {code: ifd.numbers(ifd.LONG, value) for code, value in lengths.items()}
    first_only = tiff_tags.descriptive_fields(output) | tiff_tags.describe_stack(output)
    for index in np.ndindex(layout.frames):
        tables = {273: ifd.numbers(ifd.LONG, offsets[index])}
        tables[279] = ifd.numbers(ifd.LONG, sizes[index])
        own = tiff_tags.display_fields(output, index, 0) | tables
        yield shared | own | ({} if any(index) else first_only)
