"""Enlarging values that float32 cannot hold: huge, tiny, or with fine detail on a large offset.

A model's result scales and shifts with its input. So each pixel takes a gain and an offset that
suit its own surroundings, and the model runs once for each pair in use. No choice depends on the
tile.
"""

from collections.abc import Callable

import numpy as np

from dasksr.core.window import Window
from dasksr.imaging.extremes import highest_around, lowest_around
from dasksr.imaging.resampling import repeat_pixels

#: Gains are two to the power of a multiple of this, which leaves float32 room on both sides.
_GAIN_BITS = 128
_ORDINARY = 2.0 ** (_GAIN_BITS // 2 - 1)
#: An offset is taken off where it would cost more than about this many of float32's 24 bits.
_OFFSET_BITS = 8


def enlarge_any_range(
    enlarge: Callable[[np.ndarray, Window], np.ndarray],
    plane: np.ndarray,
    wanted: Window,
    halo: int,
    keeps_float64: bool,
) -> np.ndarray:
    """``enlarge(plane, wanted)``, in the plane's dtype, which is float32 or float64.

    ``keeps_float64`` says that ``enlarge`` takes float64, and loses nothing to an offset itself.
    """
    is_wide = plane.dtype == np.float64
    needs_offsets = is_wide and not keeps_float64
    has_tiny = is_wide and ((np.abs(plane) < 1 / _ORDINARY) & (plane != 0)).any()
    if not (needs_offsets or has_tiny) and max(plane.max(), -plane.min()) < _ORDINARY:
        return enlarge(plane, wanted)

    low, high = (f(plane, halo)[wanted.slices] for f in (lowest_around, highest_around))
    gains = (np.frexp(np.maximum(-low, high))[1] + _GAIN_BITS // 2) // _GAIN_BITS * _GAIN_BITS
    gains = gains if is_wide else gains.clip(0)
    low, high = np.ldexp(low, -gains), np.ldexp(high, -gains)
    # The offset is the nearest multiple of a step. It is then the same for all that a pixel sees,
    # with the multiples either as they are or moved by half a step.
    steps = (np.frexp(high - low)[1] // _OFFSET_BITS + 1) * _OFFSET_BITS + 1
    steps = np.ldexp(1.0, steps) * (needs_offsets & (high > low))
    steps[np.maximum(-low, high) < np.ldexp(high - low, _OFFSET_BITS)] = 0
    with np.errstate(all="ignore"):
        is_moved = (steps > 0) & (np.rint(low / steps) != np.rint(high / steps))
    choices = gains + 1j * np.where(is_moved, -steps, steps)

    result = None
    for choice in np.unique(choices):
        gain, step, phase = int(choice.real), abs(choice.imag), (choice.imag < 0) / 2
        with np.errstate(over="ignore"):  # Where another gain applies.
            scaled = np.ldexp(plane, -gain).clip(-4 * _ORDINARY, 4 * _ORDINARY)
            shown = scaled - (np.rint(scaled / step + phase) - phase) * step if step else scaled
            shown = shown.astype(np.float32) if needs_offsets else shown
            enlarged = enlarge(shown, wanted)
            scale = len(enlarged) // wanted.shape[0]
            enlarged = enlarged + repeat_pixels((scaled - shown)[wanted.slices], scale)
            enlarged = np.nan_to_num(np.ldexp(enlarged, gain))
        is_chosen = repeat_pixels(choices == choice, scale)
        result = enlarged if result is None else np.where(is_chosen, enlarged, result)
    assert result is not None
    return result
