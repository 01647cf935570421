"""NetCDF, and the HDF5 on which its version 4 is built."""

from dataclasses import replace

from dasksr.core.location import Location
from dasksr.formats.output import Output
from dasksr.formats.record import ALPHAS, COLORS, Format, Limits

_NUMBERS = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")
#: It may follow a block of 512 bytes, as in MATLAB's files.
_HDF5 = rb"(.{512})?\x89HDF\r\n\x1a\n"


def _fit(output: Output) -> Output:
    from dasksr.formats.netcdf.conversion import described

    if output.metadata.netcdf:
        return output
    output, description = described(output)
    return replace(output, metadata=replace(output.metadata, netcdf=description))


def _is_named_netcdf(location: Location) -> bool:
    """One reader serves both, so this decides only what an error calls the file."""
    return not location.name.lower().endswith(HDF5.suffixes)


NETCDF = Format(
    "NetCDF",
    (".nc", ".nc4"),
    rb"CDF[\x01\x02]|" + _HDF5,
    recognizes=_is_named_netcdf,
    reader="dasksr.formats.netcdf.reader:VariableImage",
    reader_options=("series", "series_name", "channel_axis"),
    writer="dasksr.formats.netcdf.writer:NetcdfWriter",
    limits=Limits(
        dtypes=_NUMBERS,
        colors=COLORS,
        alphas=ALPHAS,
        stacks=True,
        keeps=("netcdf", "geo_tags", "nodata", "grid", "channels", "zarr_attributes"),
        options={"compression": "deflate"},
        compressions=("deflate", "none"),
    ),
    fit=_fit,
)
HDF5 = Format(
    "HDF5",
    (".h5", ".hdf5", ".he5"),
    NETCDF.signature,
    reader=NETCDF.reader,
    reader_options=NETCDF.reader_options,
    becomes=".nc",
)
CDF5 = Format("NetCDF with 64-bit data", (), rb"CDF\x05", advice="convert it with nccopy -k nc4")
HDF4 = Format("HDF4", (".hdf",), rb"\x0e\x03\x13\x01", advice="convert it with h4toh5")
