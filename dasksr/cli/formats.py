"""The arguments that say how files are read and written."""

from typing import Annotated

from typer import Argument, Option

# Text, because a Path would turn the two slashes of a URL into one.
Destination = Annotated[
    str,
    Argument(help="Ends in .png, .jpg, .webp, .tif, .cog.tif, .ome.tif, .zarr or .ome.zarr."),
]
Alpha = Annotated[bool, Option("--alpha", help="A Zarr array's last channel is alpha.")]
NoAlpha = Annotated[bool, Option("--no-alpha", help="A file's alpha is a band like any other.")]
Color = Annotated[
    str | None,
    Option(
        help="rgb joins three channels, and bands keeps them apart. [default: rgb for pictures]"
    ),
]
Range = Annotated[str | None, Option(metavar="LOW,HIGH", help="Keep the values within these.")]
Nodata = Annotated[str | None, Option(metavar="V", help="The value that marks missing data.")]
Bands = Annotated[str | None, Option(metavar="N,N", help="Only these bands, counted from 1.")]
Labels = Annotated[
    bool | None,
    Option(
        help="The values are classes: enlarge by nearest neighbour. "
        "[default: as the file declares, or as a sample of it shows]",
        show_default=False,
    ),
]
Region = Annotated[
    str | None, Option(metavar="X,Y,W,H", help="Enlarge only this window, in input pixels.")
]
Series = Annotated[int | None, Option(help="Which image of a file that holds several, from 0.")]
Dtype = Annotated[str | None, Option(help="Such as uint8 or float32. [default: the source's]")]
Compression = Annotated[
    str | None,
    Option(help="TIFF: deflate (default), zstd, lzw, jpeg, none. Zarr: zstd (default), lz4, none."),
]
Quality = Annotated[
    int | None, Option(help="1 to 100, for JPEG [default: 95] and WebP [default: lossless].")
]
Pyramid = Annotated[
    bool | None,
    Option(help="Add reduced levels. [default: on for COG and OME]", show_default=False),
]
Cog = Annotated[bool, Option("--cog", help="Make a .tif a Cloud Optimized GeoTIFF.")]
OmeVersion = Annotated[str | None, Option(help="Of OME-Zarr: 0.5 or 0.4. [default: 0.5]")]
Shard = Annotated[bool, Option("--shard", help="Pack a Zarr store's chunks into fewer files.")]
StripMetadata = Annotated[
    bool, Option("--strip-metadata", help="Keep only what shows or measures the image.")
]
