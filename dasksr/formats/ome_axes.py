"""The limit that OME's formats share."""

from dasksr.core.axes import letter_of
from dasksr.core.metadata import ome
from dasksr.formats.output import Output


def fit_axes(output: Output) -> Output:
    layout, metadata = output.layout, output.metadata
    letters = ome.frame_letters(layout, metadata)
    if any(not letter and n > 1 for letter, n in zip(letters, layout.frames, strict=True)):
        raise output.cannot_hold(f"shape {layout.shape}, which has axes beyond T, C, Z, Y and X")
    # An axis name of one letter, as TIFF files have, is not worth a warning.
    if any(len(n) > 1 and not letter_of(n, "TCZ") for n in layout.frame_names(metadata.axes)):
        return output.dropping("the names of axes other than T, C and Z")
    return output
