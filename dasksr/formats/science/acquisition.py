"""What the readers of instruments' files share: picking a series, and describing it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dasksr.core.errors import InputError
from dasksr.core.image import Layout
from dasksr.core.location import Location
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Metadata


def pick_series(
    location: Location, names: Sequence[str], wanted: int | str | None
) -> tuple[int, tuple[str, ...]]:
    """Its number, and a note for `Metadata.unread` if the user may not know of the others."""
    if not names:
        raise InputError(f"{location}: holds no image")
    number = names.index(wanted) if wanted in names else wanted or 0
    if isinstance(number, str) or number >= len(names):
        listed = ", ".join(f"{n} {name}".strip() for n, name in enumerate(names[:12]))
        more = f", and so on to {len(names) - 1}" * (len(names) > 12)
        raise InputError(f"{location}: has no series {wanted}; it has {listed}{more}")
    others = f"the file's other images ({len(names) - 1}), which --series reads"
    return number, (others,) * (wanted is None and len(names) > 1)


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
