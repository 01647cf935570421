"""The grid that the options ask for: by a scale, a size, a resolution, a raster or a guide."""

import math
from dataclasses import replace

from dasksr.core.axes import letter_of
from dasksr.core.errors import InputError
from dasksr.core.grid import TOLERANCE, Grid, Place, Span
from dasksr.core.image import Image
from dasksr.core.metadata.record import Axis, Metadata, Resolution
from dasksr.core.metadata.units import UNITS
from dasksr.core.options import MOST_SCALE, Options
from dasksr.core.window import Window
from dasksr.stages import places
from dasksr.stages.guide_grid import guide_spans, is_same


def plan_grid(source: Image, options: Options, usual: float) -> tuple[Grid, Window]:
    """A grid over the source, and the output's window on it. ``usual`` is the default scale.

    A region is a window on the grid of the whole, so its pixels are those of a full run. Only
    another raster's extent can reach beyond the grid.
    """
    area, (height, width) = area_of(source, options), source.layout.bounds.shape
    if options.guide:
        grid, window = guided_grid(source, options)
        return grid, grid.over(area) if options.region else window
    if options.like:
        spans = _like(source, options)
    elif options.size:
        spans = _sized(source, area, *options.size)
    elif options.resolution:
        scales = _scales_for(source, *options.resolution)
        _check_resolution(source, options, scales)
        spans = [
            Span.covering(n, s)._replace(scale=s).tidied()
            for n, s in zip((height, width), scales, strict=True)
        ]
    else:
        down, across = (options.scale or (usual, usual))[-2:]
        spans = [Span.covering(height, down), Span.covering(width, across)]
    sides = ("width", "height") if source.metadata.orientation >= 5 else ("height", "width")
    for span, side in zip(spans, sides, strict=True):
        _check_scale(source, span.scale, side)
    wanted = Grid(spans[0], spans[1])
    wanted = wanted._replace(depth=_depth(source, options, wanted))
    if not (options.like or options.size):
        return wanted, wanted.over(area) if area != source.layout.bounds else Window.covering(
            wanted.shape
        )
    if 0 in wanted.over(source.layout.bounds).shape:
        raise InputError(f"{source.name}: does not overlap the raster that it is to be like")
    return _over_the_source(wanted)


def guided_grid(source: Image, options: Options) -> tuple[Grid, Window]:
    """As :func:`plan_grid`, with the window that the guides cover. Other options must agree."""
    wanted = Grid(*guide_spans(source, options))
    for name in ("scale", "size", "resolution", "like"):
        if getattr(options, name):
            asked, window = plan_grid(source, replace(options, guide=(), region=None), 0)
            if not is_same(wanted, asked.cut(window), only_scales=name in ("scale", "resolution")):
                width, height = source.metadata.displayed(wanted.shape)
                raise InputError(
                    f"{options.guide[0].name}: its grid, of {width} x {height} "
                    f"pixels at x{wanted.columns.scale:.4g}, contradicts {name}; leave that out"
                )
    return _over_the_source(wanted)


def like_of(source: Image, options: Options) -> Place | None:
    """The raster whose georeferencing the output takes, to the last digit."""
    if options.guide and not options.region and places.transform_of(source):
        return options.guide[0].place
    return options.like


def _over_the_source(wanted: Grid) -> tuple[Grid, Window]:
    """Carry the grid on over the whole source, so that its pixels do not depend on its extent."""
    spans, starts = [], []
    for span in (wanted.rows, wanted.columns):
        first, last = (
            math.floor(span.to_output(edge) + 0.5 - 1e-9) for edge in (0, span.source_length)
        )
        spans.append(span.cut(slice(first, last)).tidied())
        starts.append(-first)
    return Grid(spans[0], spans[1], wanted.depth), Window.covering(wanted.shape).moved(*starts)


def area_of(source: Image, options: Options) -> Window:
    bounds = source.layout.bounds
    if not options.region:
        return source.focus or bounds
    left, top, width, height = options.region
    if (area := Window(top, left, top + height, left + width)).clipped(bounds) != area:
        size = f"{bounds.right} x {bounds.bottom} pixels"
        turned = ", as they are stored, before they are turned" * (source.metadata.orientation >= 5)
        raise InputError(f"{source.name}: the region reaches outside its {size}{turned}")
    if source.metadata.pages:
        raise InputError(f"{source.name}: its pages differ, so one region cannot serve them all")
    return area


def _check_scale(source: Image, scale: float, side: str) -> None:
    if scale < 1 - 1e-9:
        raise InputError(
            f"{source.name}: the result would be smaller than the source, at x{scale:.4g} in "
            f"{side}; dasksr only enlarges, so reduce it with another program"
        )
    if scale > MOST_SCALE * (1 + TOLERANCE):
        raise InputError(
            f"{source.name}: that needs a scale of {scale:.4g} in {side}, and the most is "
            f"{MOST_SCALE}; ask for fewer pixels, or enlarge it twice"
        )


def _check_resolution(source: Image, options: Options, scales: list[float]) -> None:
    """Far off, it is probably in another unit than was meant, as metres are for degrees."""
    size, unit = options.resolution
    if not all(0.5 < scale < 2 * MOST_SCALE for scale in scales):
        own = min(scales) * size
        fault = "smaller than the source" if own < size else "too large"
        if unit == "inch":
            raise InputError(
                f"{source.name}: has {1 / own:.5g} dpi, so {1 / size:.5g} would make it {fault}; "
                f"give a resolution from {1 / own:.5g}dpi to {MOST_SCALE / own:.5g}dpi"
            )
        raise InputError(
            f"{source.name}: its pixels measure {own:.4g} {unit or 'in its own units'}, so "
            f"{size:.4g} would make it {fault}; "
            f"give a resolution from {own / MOST_SCALE:.4g} to {own:.4g}"
        )


def _like(source: Image, options: Options) -> list[Span]:
    assert options.like
    own, other = places.place_of(source, "like"), "the raster that it is to be like"
    places.check_same_system(source.name, own.crs, other, options.like.crs)
    if not (spans := own.spans_of(options.like)):
        raise InputError(f"{source.name}: is turned or mirrored against {other}; warp one first")
    return list(spans)


def _sized(source: Image, area: Window, width: int | None, height: int | None) -> list[Span]:
    if source.metadata.pages:
        raise InputError(
            f"{source.name}: its pages differ, so one size cannot serve them all; give a scale"
        )
    if source.metadata.orientation >= 5:  # It is shown turned.
        width, height = height, width
    scale = width / area.shape[1] if width else (height or 0) / area.shape[0]
    lengths = (
        given or Span.covering(n, scale).length
        for given, n in zip((height, width), area.shape, strict=True)
    )
    return [
        Span(length / part, start, length, whole)
        for length, part, start, whole in zip(
            lengths, area.shape, area[:2], source.layout.bounds.shape, strict=True
        )
    ]


def _metres(axis: Axis | None) -> float | None:
    return abs(axis.step) * UNITS[axis.unit][1] if axis and axis.unit in UNITS else None


def _as_meant(metadata: Metadata) -> Metadata:
    """PNG and BMP count whole pixels to the metre, so they store 150 dpi as 150.012."""
    if not (per_inch := metadata.resolution and metadata.resolution.per_inch):
        return metadata
    across, down = (round(n) if abs(n - round(n)) < min(0.0254, n) else n for n in per_inch)
    return replace(metadata, resolution=Resolution(across, down))


def _scales_for(source: Image, size: float, unit: str | None) -> list[float]:
    if len({page.resolution for page in source.metadata.pages}) > 1:
        raise InputError(
            f"{source.name}: its pages differ in resolution, and all get one scale; give a scale"
        )
    axes = [_as_meant(source.metadata).pixel_grid()[letter] for letter in "YX"]
    has_units = all(map(_metres, axes))
    if (transform := places.transform_of(source)) and not (
        unit and has_units and not source.metadata.is_georeferenced
    ):
        size *= UNITS[unit][1] / places.metres_per_unit(source) if unit else 1
        return [math.hypot(*transform[column::3]) / size for column in (1, 0)]
    if not has_units:
        raise InputError(
            f"{source.name}: states no size of a pixel and no dpi; give a scale or a size instead"
        )
    if not unit and "X" not in source.metadata.grid:
        raise InputError(f"{source.name}: give the resolution with a unit, such as 600dpi or 40um")
    return [(_metres(axis) or 0) / (size * UNITS[unit or axis.unit or ""][1]) for axis in axes]


def depth_axis(source: Image) -> int | None:
    """Which axis of an `Index` is z: the one named so, or else the last that has no meaning."""
    layout, metadata = source.layout, source.metadata
    names = layout.frame_names(metadata.axes)
    if own := metadata.netcdf:  # Its reader has chosen the dimension whose coordinates can move.
        names = layout.frame_names(own.dims)
        return names.index(own.gridded["Z"]) if own.gridded.get("Z") in names else None
    unnamed = [at for at, name in enumerate(names) if len(name) < 2 and not letter_of(name)]
    is_stack = not (metadata.timing or metadata.pages)
    found = [at for at, name in enumerate(names) if letter_of(name) == "Z"] or unnamed * is_stack
    return found[-1] if found else None


def _depth(source: Image, options: Options, grid: Grid) -> Span | None:
    scale = options.scale[0] if len(options.scale or ()) == 3 else 1
    if scale == 1 and not options.isotropic:
        return None
    if (axis := depth_axis(source)) is None:
        raise InputError(
            f"{source.name}: has no z axis, and time and channels are never enlarged; "
            "give a scale for Y,X alone"
        )
    planes = source.layout.frames[axis]
    if not options.isotropic:
        return Span.covering(planes, scale)
    z, *across = (source.metadata.grid.get(letter) for letter in "ZYX")
    if not z or not all(across) or len({bool(_metres(each)) for each in (z, *across)}) > 1:
        raise InputError(
            f"{source.name}: states no spacing along z, y and x, which isotropic needs; "
            "give --scale Z,Y,X instead"
        )
    spacing, *sizes = (_metres(each) or abs(each.step) for each in (z, *across) if each)
    scale = spacing / min(
        size / span.scale for size, span in zip(sizes, grid[:2], strict=True) if span
    )
    if not 1 - TOLERANCE <= scale <= MOST_SCALE * (1 + TOLERANCE):
        across_at = min(grid.rows.scale, grid.columns.scale)
        raise InputError(
            f"{source.name}: at x{across_at:.4g} across, isotropic needs x{scale:.4g} along z, and "
            f"the range is 1 to {MOST_SCALE}; give a {'larger' if scale < 1 else 'smaller'} scale, "
            "or --scale Z,Y,X instead"
        )
    scale = max(scale, 1)
    span = Span.covering(planes, scale)._replace(scale=scale).tidied()
    return None if span.scale == 1 else span
