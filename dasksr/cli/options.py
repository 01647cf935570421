"""Options that several subcommands share, in the groups that their help shows."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

Images = Annotated[list[Path], Argument(help="Sharp images, or folders of them.")]
_MODEL_HELP = "general, best, clean, fast, neighbor, sparse, lanczos, bicubic, nearest, or a path."
ModelName = Annotated[str, Option(help=_MODEL_HELP)]
ModelNames = Annotated[
    list[str] | None, Option(help=f"{_MODEL_HELP} Repeat it for several. [default: general]")
]
Scale = Annotated[int | None, Option(help="[default: 2, or a trained model's own]")]
Factors = Annotated[
    str | None,
    Option("--scale", metavar="S|Y,X|Z,Y,X", help="From 1 to 16. [default: 2, or the model's own]"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the destination if it exists.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
PSF_HELP = (
    "bicubic, area, gaussian:SIGMA, mtf:0.3, fwhm:2.1, taps:1,2,1, a kernel's file, "
    "or a chain joined by +."
)

#: Under each heading: an option's name, its type and its help. A plain bool is a flag.
_GROUPS: dict[str, dict[str, tuple[Any, str]]] = {
    "The output's grid": {
        "size": (str, "In pixels as displayed: WxH, Wx or xH."),
        "resolution": (str, "A pixel's size, in the CRS's units or as 0.1um or 600dpi."),
        "like": (str, "A raster whose grid and extent are taken."),
        "guide": (
            list[str],
            "A sharper image of the scene, to take its grid and detail. Repeatable.",
        ),
        "isotropic": (bool, "Add planes until their spacing is a pixel's size."),
        "mosaic": (bool, "A folder's georeferenced tiles take halos from their neighbours."),
    },
    "What the source holds": {
        "region": (str, "X,Y,W,H: only this window, in input pixels."),
        "series": (str, "Which image of a file that holds several: a name, or a number from 0."),
        "bands": (str, "Only these bands, counted from 1, such as 4,3,2."),
        "channel_axis": (int, "The channel axis of a bare Zarr array."),
        "alpha": (bool, "A Zarr array's last channel is alpha."),
        "no_alpha": (bool, "A file's alpha is a band like any other."),
        "color": (str, "rgb joins three channels, and bands keeps them apart."),
        "labels": (bool | None, "The values are classes, to be repeated. [default: judged]"),
        "nodata": (str, "The value that marks missing data."),
        "range": (str, "LOW,HIGH: keep the values within these."),
        "psf": (str, f"The blur of its optics, to be undone: {PSF_HELP}"),
        "noise": (float, "With --psf: the noise's standard deviation. [default: measured]"),
        "dtype": (str, "Convert to uint8, float32 or the like."),
    },
    "Tuning the model": {
        "ibp_iterations": (int, "Back-projection iterations. [default: the model's]"),
        "ibp_tolerance": (float, "Use the fewest iterations that reach this RMS error."),
        "boundary_iterations": (int, "Iterations of boundary-blur correction; 0 turns it off."),
        "weights": (str, "neighbor: nnls, or lle to sum to one. [default: nnls]"),
        "search": (str, "neighbor: graph, or exact (slow). [default: graph]"),
        "halo": (int, "Your network: how far it looks, in input pixels. [default: probed]"),
        "white_level": (
            float,
            "Your network: the value that it sees as 1. [default: by the dtype]",
        ),
    },
    "How the output is stored": {
        "compression": (str, "TIFF: deflate, zstd, lzw, jpeg or none. Zarr: zstd, lz4 or none."),
        "quality": (int, "1 to 100, for lossy formats. [default: 95 for JPEG; else lossless]"),
        "pyramid": (bool | None, "Add reduced levels. [default: on for COG and OME]"),
        "cog": (bool, "Make a .tif a Cloud Optimized GeoTIFF."),
        "ome_version": (str, "Of OME-Zarr: 0.5 or 0.4. [default: 0.5]"),
        "shard": (bool, "Pack a Zarr store's chunks into fewer files."),
        "strip_metadata": (bool, "Keep only what shows or measures the image."),
    },
    "Where the work runs": {
        "device": (str, "cpu, cuda for all GPUs, cuda:N, or auto for the faster. [default: cpu]"),
        "workers": (int, "Local cores to use. [default: all]"),
        "scheduler": (str, "The address of a running `dask scheduler`."),
        "dashboard": (bool, "Run on a local Dask cluster, to watch its dashboard."),
        "tile": (int, "The side of a tile, in input pixels. It changes no pixel."),
    },
}
GRID, SOURCE, MODEL, OUTPUT, RUNNING = map(tuple, _GROUPS.values())


def taking(*names: str) -> Callable[[Any], Any]:
    """Give a command these shared options, which it receives in its ``**keywords``."""

    def parameter(heading: str, name: str, kind: Any, text: str) -> inspect.Parameter:
        flag = [f"--{name.replace('_', '-')}"] if kind is bool else []
        option = Option(*flag, help=text, show_default=False, rich_help_panel=heading)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            parameter(h, n, *about)
            for h, g in _GROUPS.items()
            for n, about in g.items()
            if n in names
        ]
        command.__signature__ = inspect.Signature(own + shared)
        command.__annotations__ |= {each.name: each.annotation for each in shared}
        return command

    return decorate


class GroupedCommand(TyperCommand):
    """typer shows headings only in its boxed style, which is slow to start."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {}
        for each in self.get_params(ctx):
            plain = "Arguments" if each.param_type_name == "argument" else "Options"
            heading = getattr(each, "rich_help_panel", None) or plain
            sections.setdefault(heading, []).append(each.get_help_record(ctx))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl([*filter(None, records)])


def given(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A command's ``locals()``, as keywords for the Python function that does its work."""
    return {
        {"scheduler": "client", "dashboard": "processes"}.get(name, name): value
        for name, value in (arguments | arguments.get("keywords", {})).items()
        if value is not None and name not in (*left_out, "keywords")
    }
