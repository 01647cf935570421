"""Deciding what an output will be: its format, options and metadata. No file is touched."""

import math
from dataclasses import dataclass, replace

from dasksr.core.destination import Draft
from dasksr.core.errors import InputError, check_choice
from dasksr.core.image import Layout
from dasksr.core.location import Location
from dasksr.core.metadata import ngff, ome
from dasksr.core.metadata.record import SAMPLES, Metadata, resolution_of
from dasksr.core.options import Options
from dasksr.formats import pyramid, registry
from dasksr.formats.losses import held_by
from dasksr.formats.record import Format
from dasksr.formats.writer import Writer

#: The options that only some formats take.
_WRITING = ("cog", "compression", "quality", "pyramid", "ome_version", "shard")


@dataclass(frozen=True)
class Output:
    location: Location
    format: Format
    layout: Layout
    #: Without what the format cannot hold.
    metadata: Metadata
    #: With the format's defaults filled in.
    options: Options
    #: What the source has and the output lacks, in words.
    dropped: tuple[str, ...] = ()
    #: Whether many planes of a block are made at once, as they are where z is enlarged.
    is_deep: bool = False

    @classmethod
    def plan(
        cls, location: Location, layout: Layout, metadata: Metadata, options: Options
    ) -> Output:
        """This refuses an image that the format cannot hold."""
        named = registry.format_of(location)
        chosen = (named.variant and named.variant(layout, metadata, options)) or named
        if chosen.missing:
            raise InputError(f"{location}: {chosen.missing}")
        options = _with_defaults(location, chosen, options)
        output = cls(location, chosen, layout, _prepared(metadata, chosen, options), options)
        output._check_limits()
        output = chosen.fit(output) if chosen.fit else output
        if output.options.quality and (layout.labels or layout.class_bands):
            raise InputError(
                f"{location}: lossy compression would make new classes; "
                "write .png or .tif, or give --no-labels"
            )
        held, lost = held_by(output.format.limits, output.layout, output.metadata)
        unread = dict.fromkeys(held.unread)  # Two readers may note the same.
        return replace(output, metadata=held, dropped=(*lost, *output.dropped, *unread))

    def _check_limits(self) -> None:
        limits, layout, metadata = self.format.limits, self.layout, self.metadata
        keeps, channels = limits.keeps, layout.color_channels
        if metadata.pages and "pages" not in keeps:
            raise self.cannot_hold("pages that differ in size or kind", "write .tif instead")
        if metadata.is_georeferenced and not ("geo_tags" in keeps or self.options.strip_metadata):
            instead = "write .tif instead, or drop it with --strip-metadata"
            raise self.cannot_hold("georeferencing", instead)
        if 262 in metadata.tiff_color_tags and "photometric" not in keeps:
            raise self.cannot_hold("min-is-white measurements or ICC Lab", "write .tif instead")
        if self.is_stack and not (limits.stacks or (metadata.timing and "timing" in keeps)):
            raise self.cannot_hold(f"a stack of shape {layout.shape}")
        if limits.dtypes and layout.dtype.name not in limits.dtypes:
            dtype = "float32" if "float32" in limits.dtypes else limits.dtypes[0]
            instead = f"write .tif or .zarr, or give --dtype {dtype}"
            raise self.cannot_hold(f"{layout.dtype.name} pixels", instead)
        is_grey = layout.color == "bands" and "grey" in limits.colors
        has_more = limits.is_picture and channels != SAMPLES[layout.color]
        if has_more and layout.color == "bands":
            instead = "write .tif or .zarr, or pick one or three with --bands"
            raise self.cannot_hold(f"{channels} bands that are not colours", instead)
        if has_more or not (is_grey or layout.color in limits.colors):
            raise self.cannot_hold(f"{channels} channels of {layout.color}")
        if layout.alpha and layout.alpha not in limits.alphas:
            raise self.cannot_hold("a mask" if layout.alpha == "mask" else f"{layout.alpha} alpha")
        if limits.max_side and max(layout.bounds.shape) > limits.max_side:
            raise self.cannot_hold(f"more than {limits.max_side:,} pixels a side")

    def cannot_hold(self, what: str, instead: str = "write .tif or .zarr instead") -> InputError:
        return InputError(f"{self.location}: {self.format.name} cannot hold {what}; {instead}")

    def keeping(self, **fields: object) -> Output:
        """With these added to the format's `Limits.keeps` if true, and taken out if false."""
        fields = dict.fromkeys(self.format.limits.keeps, True) | fields
        limits = replace(self.format.limits, keeps={name for name in fields if fields[name]})
        return replace(self, format=replace(self.format, limits=limits))

    def dropping(self, what: str) -> Output:
        """With one more loss to report."""
        return replace(self, dropped=(*self.dropped, what))

    @property
    def is_store(self) -> bool:
        return self.format.is_store

    @property
    def is_stack(self) -> bool:
        return math.prod(self.layout.frames) > 1

    @property
    def levels(self) -> int:
        return pyramid.count_levels(self.layout) if self.options.pyramid else 1

    @property
    def block_side(self) -> int:
        """Larger blocks leave less of a pyramid for the end, and cost more memory."""
        if self.is_deep:
            return pyramid.SMALLEST
        return 1024 if self.layout.channels * self.layout.dtype.itemsize <= 8 else 512

    @property
    def keeps_orientation(self) -> bool:
        return "orientation" in self.format.limits.keeps

    @property
    def has_mask_band(self) -> bool:
        """Whether the output has a mask band. Without one, a source's mask becomes alpha."""
        can_have = "mask_band" in self.format.limits.keeps and not self.is_stack
        return can_have and self.layout.alpha == "mask"

    @property
    def shape(self) -> tuple[int, ...]:
        """Without a mask band."""
        shape, axis = list(self.layout.shape), self.layout.channel_axis
        if self.has_mask_band and axis is not None:
            shape[axis : axis + 1] = [shape[axis] - 1] if shape[axis] > 2 else []
        return tuple(shape)

    def disk_bytes(self, stored: float) -> int:
        """At the peak, with temporary files, if the finished output takes ``stored`` bytes."""
        limits, raw = self.format.limits, self.layout.nbytes
        scratch = raw if limits.spools else raw // 12 if self.levels > 1 else 0
        return round(stored * (1 + limits.copies) + scratch)

    def open(self, draft: Draft) -> Writer:
        """On a new draft, or on one that an earlier writer left."""
        return self.format.load(self.format.writer, self.location)(self, draft)


def _prepared(metadata: Metadata, chosen: Format, options: Options) -> Metadata:
    """Stripped if that is asked for, and with a resolution that says what the grid does."""
    if options.strip_metadata:  # A label image is stripped later, as an output of its own.
        xml, own = ome.stripped(metadata.ome_xml), ngff.stripped(metadata.ngff)
        metadata = replace(metadata.stripped(), ome_xml=xml, ngff=own)
    # ImageJ's resolution has its unit in the description.
    stated, keeps = metadata.resolution, chosen.limits.keeps
    if "resolution" not in keeps or (stated and (stated.per_inch or "imagej" in keeps)):
        return metadata
    return replace(metadata, resolution=resolution_of(metadata.grid) or stated)


def _with_defaults(location: Location, chosen: Format, options: Options) -> Options:
    defaults = chosen.limits.options
    for option in _WRITING:
        if getattr(options, option) and option not in defaults:
            takers = (each for each in registry.built_in() if option in each.limits.options)
            raise InputError(
                f"{location}: {option} does not apply to {chosen.name}; "
                f"for that, the name must end in {registry.endings_in_words(takers)}"
            )
    unset = {name: value for name, value in defaults.items() if getattr(options, name) is None}
    options = replace(options, **unset)
    if options.compression:
        check_choice(f"{location}: compression", options.compression, chosen.limits.compressions)
    return options
