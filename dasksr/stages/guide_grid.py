"""Where the pixels of guides lie on the source's: by georeferencing, or else by their shapes."""

from dasksr.core.errors import InputError
from dasksr.core.grid import Grid, Span
from dasksr.core.guide import Guide
from dasksr.core.image import Image
from dasksr.core.options import MOST_SCALE, Options
from dasksr.stages import places


def guide_spans(source: Image, options: Options) -> tuple[Span, Span]:
    first, *others = (_grid_of(source, guide, options) for guide in options.guide)
    for guide, grid in zip(options.guide[1:], others, strict=True):
        if not is_same(first, grid):
            raise InputError(
                f"{guide.name}: is on another grid than {options.guide[0].name}; "
                "all guides must have the same pixels' size and the same extent"
            )
    return first.rows, first.columns


def is_same(first: Grid, second: Grid, only_scales: bool = False) -> bool:
    """To a hundredth of a pixel. Scales alone may differ by what rounding a length makes."""
    pairs = (first.rows, second.rows), (first.columns, second.columns)
    if only_scales:
        return all(abs(a.scale - b.scale) * a.source_length <= max(a.scale, 1) for a, b in pairs)
    return first.shape == second.shape and all(
        abs(a.to_output(b.start + edge / b.scale) - edge) < 0.01
        for a, b in pairs
        for edge in (0, a.length)
    )


def _grid_of(source: Image, guide: Guide, options: Options) -> Grid:
    def refuse(problem: str) -> InputError:
        return InputError(f"{guide.name}: {problem}")

    if source.metadata.pages:
        raise InputError(f"{source.name}: its pages differ, so one guide cannot serve them all")
    is_placed = bool(guide.place and places.transform_of(source))
    if guide.place and is_placed:
        own = places.place_of(source, "a guide")
        places.check_same_system(guide.name, guide.place.crs, source.name, own.crs)
        spans = own.spans_of(guide.place)
    elif max(guide.metadata.orientation, 1) == max(source.metadata.orientation, 1):
        lengths = zip(guide.layout.bounds.shape, source.layout.bounds.shape, strict=True)
        rows, columns = (Span(fine / coarse, 0, fine, coarse) for fine, coarse in lengths)
        spans = rows, columns
    else:
        spans = None
    if not spans:
        raise refuse(f"is turned or mirrored against {source.name}; warp one first")
    grid, (least, most) = Grid(*spans), sorted(span.scale for span in spans)
    if least < 1 or most < 1.001:
        kind = "coarser" if least < 0.999 else "no finer"
        raise refuse(f"is {kind} than {source.name}, and a guide must have smaller pixels")
    if 0 in grid.over(source.layout.bounds).shape:
        raise refuse(f"does not overlap {source.name}")
    if most > MOST_SCALE:
        raise refuse(f"is {most:.4g} times as fine as {source.name}, and the most is {MOST_SCALE}")
    is_stretched = (most - least) * min(source.layout.bounds.shape) > most
    if is_stretched and not (is_placed or options.scale or options.size):
        raise refuse(
            f"has other proportions than {source.name}, so it may show another area; "
            "georeference both, crop them alike, or confirm it with a scale as Y,X"
        )
    return grid
