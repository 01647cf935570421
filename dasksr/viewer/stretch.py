"""Choosing a stretch, from a sample of the whole plane or of what is on screen."""

from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from dasksr.core.errors import DasksrError
from dasksr.core.window import Window
from dasksr.viewer.overview import PATIENCE, NotYet, Overview
from dasksr.viewer.selection import Selection

_SIDE = 128


def fitted(overview: Overview, selection: Selection, view: Window | None) -> dict[str, Any]:
    """What the page needs to know of a selection. With ``view``, it is stretched to that."""
    look, geometry, progress = selection.look, selection.geometry, 1.0
    crops = [np.zeros((0, 1, len(look.channels)), look.layout.dtype)]
    for level, window, seconds in _sample(selection, view) if view or look.needs_fit else ():
        try:
            with suppress(DasksrError):  # The tiles there will show the cause.
                patches = [overview.patch(i, level, window, seconds) for i in selection.frames]
                patch = selection.joined(patches, range(patches[0].pixels.shape[2]))
                progress = min(progress, patch.progress)
                crops.append(
                    patch.pixels if patch.known is None else patch.pixels[patch.known, None]
                )
        except NotYet as waiting:
            progress = min(progress, waiting.progress)
    look.fit(crops, always=bool(view))
    values = (np.unique(crop[..., 0]) for crop in crops)
    return {
        "size": geometry.bounds.shape[::-1],
        "levels": 1 + geometry.level_holding(geometry.bounds, overview.side),
        "bands": [band + 1 for band in look.bands],
        "colors": [*look.colors.values()],
        "ranges": look.ranges.T.tolist() if look.takes_stretch else [],
        "takesClasses": selection.takes_classes,
        "byClass": selection.takes_classes and len({*np.concatenate([*values])}) > 2,
        "isTransparent": bool(look.layout.alpha or look.layout.may_have_gaps or look.palette),
        "sampled": progress,
        "notes": look.color_notes,
    }


def _sample(selection: Selection, view: Window | None) -> list[tuple[int, Window, float]]:
    """All of the area, and since reducing it evens out peaks, nine windows in full detail."""
    geometry = selection.geometry
    area, fine = view or geometry.bounds, geometry.source_level
    coarse = max(fine, geometry.level_holding(area, 2 * _SIDE))
    sample = [(coarse, area.snapped(2**coarse).reduced(2**coarse), PATIENCE)]
    if coarse > fine:
        inner = area.reduced(2**fine)
        rows, columns = (
            np.linspace(part.start, part.stop, 7, dtype=int)[1::2].tolist() for part in inner.slices
        )
        middles = (Window(y, x, y, x).grown(_SIDE // 2, inner) for y, x in product(rows, columns))
        sample += [(fine, window, 0) for window in middles if min(window.shape) > 0]
    return sample
