"""Zarr arrays and OME-Zarr."""

from dataclasses import replace

from dasksr.core.destination import is_zarr
from dasksr.core.errors import InputError
from dasksr.core.image import Layout
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Metadata
from dasksr.core.options import Options
from dasksr.formats.ome_axes import fit_axes
from dasksr.formats.output import Output
from dasksr.formats.record import ALPHAS, COLORS, Format, Limits

_KEPT = ("zarr_attributes", "bits", "nodata")


def _variant(_layout: Layout, metadata: Metadata, options: Options) -> Format | None:
    return OME_ZARR if metadata.ngff or options.ome_version or options.pyramid else None


def _fit_ome(output: Output) -> Output:
    if output.options.shard and output.options.ome_version == "0.4":
        raise InputError(f"{output.location}: shard does not apply to OME-Zarr 0.4")
    output = fit_axes(output)
    if "C" in ome.frame_letters(output.layout, output.metadata) and output.layout.channels > 1:
        raise output.cannot_hold(
            "channels that each have several samples", "write .ome.tif instead"
        )
    return output


ZARR = Format(
    "Zarr",
    (".zarr",),
    recognizes=is_zarr,
    reader="dasksr.formats.zarr.reader:ZarrImage",
    reader_options=("series", "channel_axis"),
    writer="dasksr.formats.zarr.writer:ZarrWriter",
    limits=Limits(
        colors=COLORS,
        alphas=ALPHAS,
        stacks=True,
        keeps=(*_KEPT, "geo_tags"),
        options={"compression": "zstd", "pyramid": False, "shard": False},
        compressions=("zstd", "lz4", "none"),
        spools=False,
    ),
    variant=_variant,
    becomes=".zarr",
    is_store=True,
)
OME_ZARR = replace(
    ZARR,
    name="OME-Zarr",
    suffixes=(".ome.zarr",),
    recognizes=None,  # It is read as Zarr.
    limits=replace(
        ZARR.limits,
        colors=("bands", "rgb"),
        keeps=(*_KEPT, "label_images", "channels", "grid"),
        options={**ZARR.limits.options, "pyramid": True, "ome_version": "0.5"},
    ),
    fit=_fit_ome,
    variant=None,
)
