"""What the readers of instruments' files share: picking a series, and describing it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Layout
from dasksr.core.location import Location
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Metadata
from dasksr.formats.series import choose


def pick_series(
    location: Location, names: Sequence[str], wanted: int | str | None
) -> tuple[int, tuple[str, ...]]:
    """Its number, and what is to be said of the others. Names may be blank or shared."""
    if not names:
        raise InputError(f"{location}: holds no image")
    counts = Counter(names)
    labels = [name if name and counts[name] == 1 else str(n) for n, name in enumerate(names)]
    label, others = choose(location, labels, wanted)
    return (labels.index(label) if isinstance(wanted, str) else wanted or 0), others


def described(
    frames: dict[str, int], size: tuple[int, int], dtype: np.dtype, is_rgb: bool, said: Metadata
) -> tuple[Layout, Metadata]:
    """As an OME-TIFF of the same acquisition would be. ``frames`` has lengths by axis."""
    shape = (*frames.values(), *size, *[3] * is_rgb)
    layout = Layout(shape, dtype, *((len(shape) - 1, "rgb") if is_rgb else ()))
    is_shallow = dtype.kind == "u" and 0 < (said.bits or 0) < 8 * dtype.itemsize
    metadata = replace(
        said,
        axes=(*frames, "Y", "X", *"S" * is_rgb),
        grid={
            letter: axis
            for letter, axis in said.grid.items()
            if axis.step and letter in (*frames, "Y", "X")
        },
        bits=said.bits if is_shallow else None,
    )
    if dtype.name in ome.PIXEL_TYPES and all(ome.frame_letters(layout, metadata)):
        as_ome, _ = ome.read_xml(ome.write_xml(layout, metadata, False, None))
        metadata = replace(metadata, ome_xml=as_ome.ome_xml)
    return layout, replace(metadata, unread=(*said.unread, "the instrument's other settings"))
