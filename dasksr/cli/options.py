"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Images = Annotated[list[Path], Argument(help="Sharp images, or folders of them.")]
_MODEL_HELP = "general, clean, fast, neighbor, sparse, a trained model, or an .onnx file."
ModelName = Annotated[str, Option(help=_MODEL_HELP)]
ModelNames = Annotated[
    list[str] | None, Option(help=f"{_MODEL_HELP} Repeat it for several. [default: general]")
]
Scale = Annotated[int | None, Option(help="[default: 2, or a trained model's own]")]
Workers = Annotated[int | None, Option(help="Local cores to use. [default: all]")]
Scheduler = Annotated[str | None, Option(help="The address of a running `dask scheduler`.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the destination if it exists.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
ChannelAxis = Annotated[int | None, Option(help="The channel axis of a bare Zarr array.")]
IbpIterations = Annotated[
    int | None, Option(help="Back-projection iterations. [default: the model's]")
]
BoundaryIterations = Annotated[
    int | None, Option(help="Iterations of boundary-blur correction; 0 turns it off.")
]
Weights = Annotated[
    str | None, Option(help="neighbor: nnls, or lle to sum to one. [default: nnls]")
]
Search = Annotated[str | None, Option(help="neighbor: graph, or exact (slow). [default: graph]")]
Halo = Annotated[
    int | None, Option(help="ONNX: how far the network looks, in input pixels. [default: probed]")
]
WhiteLevel = Annotated[
    float | None,
    Option(help="ONNX: the pixel value that it sees as 1. [default: the dtype's largest, or 1.0]"),
]
PSF_HELP = "bicubic, area, gaussian:SIGMA, taps:1,2,1, a kernel's file, or a chain joined by +."


def given(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A command's ``locals()``, as keywords for the Python function that does its work."""
    return {
        {"scheduler": "client", "dashboard": "processes"}.get(name, name): value
        for name, value in arguments.items()
        if value is not None and name not in left_out
    }
