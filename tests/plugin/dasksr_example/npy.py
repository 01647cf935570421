"""NumPy's own files, as a format for dasksr."""

from contextlib import contextmanager

import numpy as np

from dasksr.formats import ArrayFile, Format, Limits, SpooledWriter


@contextmanager
def opening(path):
    yield np.load(path, mmap_mode="r")


def read(path, options):
    return ArrayFile(path, "NPY", opening)


class NpyWriter(SpooledWriter):
    def write(self, file):
        layout = self.output.layout
        shape = layout.bounds.shape + (layout.channels,) * (layout.channels > 1)
        header = {"descr": layout.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for strip in self.strips():
            file.write(strip.tobytes())


NPY = Format(
    "NPY",
    suffixes=(".npy",),
    signature=rb"\x93NUMPY",
    reader=read,
    writer=NpyWriter,
    limits=Limits(colors=("grey", "rgb")),
)
