"""What every stage that makes new values shares: their lower limit, and their error."""

from typing import Any

import numpy as np

from dasksr.core.layout import Layout
from dasksr.core.residual import Residual
from dasksr.imaging.extremes import lowest_around
from dasksr.imaging.metrics import squared_error

#: Output is zero or more wherever the input is so, for this many pixels around.
SIGN_RADIUS = 2
#: In a colour picture, rounding is steered only under this level. Above, it costs little light.
DIM = 16


def lowest_for(layout: Layout, plane: np.ndarray, radius: int, taken: Any) -> Any:
    """Zero where the plane is not negative for ``radius`` around. ``taken`` indexes the plane."""
    low, high = layout.limits
    if low >= 0 or high <= 0:
        return low
    if plane.min() >= 0:
        return 0
    return np.where(lowest_around(plane >= 0, radius)[taken], 0, float(low))


def residual_of(
    layout: Layout,
    pixels: np.ndarray,
    group: range,
    degraded: np.ndarray,
    unseen: np.ndarray | None,
) -> Residual:
    """Of a group of the input's channels, but for its gaps and what alpha hides."""
    recorded = pixels[..., group.start : group.stop]
    if layout.has_alpha and (hidden := pixels[..., -1:] == 0).any():
        unseen = np.broadcast_to(hidden, recorded.shape) | (False if unseen is None else unseen)
    if unseen is not None:
        recorded, degraded = recorded[~unseen], degraded[~unseen]
    return Residual(squared_error(recorded, degraded), recorded.size)
