"""Classic NetCDF by SciPy, and the rest by h5py, as variables of one kind."""

import math
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py
import numpy as np

from dasksr.core.axes import letter_of
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location, Url
from dasksr.core.metadata.ifd import decode_text
from dasksr.core.metadata.netcdf import Variable

#: Attributes in which HDF5 and NetCDF keep their own records.
_INTERNAL = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "_Netcdf4", "_NCProp", "_nc3_strict")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
#: Attributes that have the type of the values.
TYPED = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
TYPED |= {"flag_values", "flag_masks"}
#: What NetCDF leaves where nothing was written, unless a variable has a _FillValue.
DEFAULT_FILLS = dict.fromkeys(("float32", "float64"), 9.969209968386869e36)
DEFAULT_FILLS |= {"int16": -32767, "int32": -(2**31) + 1, "uint16": 65535, "uint32": 2**32 - 1}


@dataclass(frozen=True)
class Stored:
    """A variable's values, which stay in their file until they are sliced."""

    location: Location
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None = None
    default_fill: float | None = None
    #: Why they cannot be read.
    problem: str = ""

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A function from a key to values."""
        if self.problem:
            raise InputError(f"{self.location}: {self.path} {self.problem}")
        with _opening(self.location) as file:
            is_hdf5 = isinstance(file, h5py.File)
            # No name is bound to SciPy's array, which would keep its map of the file open.
            yield lambda key: np.array(
                (file[self.path] if is_hdf5 else file.variables[self.path].data)[key], self.dtype
            )

    def __getitem__(self, key: Any) -> np.ndarray:
        with blaming(self.location, f"its {self.path} is damaged"), self.open() as read:
            return read(key)


class Contents(NamedTuple):
    #: By path, in the file's order.
    variables: dict[str, Variable]
    attributes: dict[str, Any]
    unlimited: tuple[str, ...]
    is_netcdf: bool


@contextmanager
def _opening(location: Location) -> Iterator[Any]:
    with ExitStack() as closing:
        stream = closing.enter_context(location.open("rb"))
        is_classic, _ = stream.read(3) == b"CDF", stream.seek(0)
        if not is_classic:
            source = stream if isinstance(location, Url) else location
            yield closing.enter_context(h5py.File(source, "r", locking="best-effort"))
        elif isinstance(location, Url):
            raise InputError(f"{location}: classic NetCDF is not read at a URL; download it")
        else:
            yield closing.enter_context(_classic(stream))


def _classic(stream: Any) -> Any:
    from scipy.io import netcdf_file

    # After an error, its traceback still refers to the map, which closes when that is gone.
    warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap")
    return netcdf_file(stream, mmap=True)


def _plain(value: Any) -> Any:
    """Text, a list of texts, a number or an array of numbers. None for what NetCDF lacks."""
    array = np.asarray(value)
    if array.dtype.kind in "uifb":
        dtype = {"b1": "i1", "f2": "f4"}.get(array.dtype.str[1:], array.dtype.newbyteorder("="))
        return array.astype(dtype).ravel()[0 if array.size == 1 else slice(None)]
    items = array.ravel().tolist()
    if not items or not all(isinstance(item, str | bytes) for item in items):
        return None
    encoded = (i if isinstance(i, bytes) else i.encode(errors="surrogateescape") for i in items)
    texts = [decode_text(item).replace("\0", "") for item in encoded]
    return texts if len(texts) > 1 else texts[0]


def _attributes(stored: Any) -> dict[str, Any]:
    plain = {name: _plain(stored[name]) for name in stored if not name.startswith(_INTERNAL)}
    return {name: value for name, value in plain.items() if value is not None}


def _variable(
    location: Location, path: str, array: Any, dims: Any, attributes: dict[str, Any], **facts: Any
) -> Variable:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if str(attributes.pop("_Unsigned", "")).lower() == "true" and dtype.kind == "i":
        signed, dtype, facts["default_fill"] = dtype, np.dtype(f"u{dtype.itemsize}"), None
        for name in TYPED:
            if np.asarray(attributes.get(name)).dtype == signed:
                attributes[name] = attributes[name].astype(dtype)
    return Variable(tuple(dims), attributes, Stored(location, path, array.shape, dtype, **facts))


def read_contents(location: Location) -> Contents:
    location = location.absolute()
    with _opening(location) as file:
        return (_of_hdf5 if isinstance(file, h5py.File) else _of_classic)(location, file)


def _of_classic(location: Location, file: Any) -> Contents:
    variables = {
        name: _variable(
            location,
            name,
            each.data,
            each.dimensions,
            _attributes(each._attributes),  # SciPy has no public list of them.
            default_fill=DEFAULT_FILLS.get(each.data.dtype.name),
        )
        for name, each in file.variables.items()
    }
    unlimited = tuple(name for name, length in file.dimensions.items() if length is None)
    return Contents(variables, _attributes(file._attributes), unlimited, True)


def _datasets(group: Any, seen: set[Any]) -> Iterator[Any]:
    """Links are not followed, since they may lead to other files."""
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.HardLink) and group[name] not in seen:
            seen.add(node := group[name])
            if isinstance(node, h5py.Group):
                yield from _datasets(node, seen)
            elif isinstance(node, h5py.Dataset) and node.shape is not None:
                yield node


def _problem(dataset: Any) -> str:
    if dataset.is_virtual or dataset.external:
        return "draws on other files; gather it with h5repack -l CHUNK=512x512"
    settings = dataset.id.get_create_plist()
    for code, *_, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return (
                f"needs HDF5's filter {code} {name[:20]!r}; recompress it with h5repack -f GZIP=1"
            )
    return ""


def _dims(dataset: Any, lines: dict[Any, str]) -> list[str]:
    """The names of a dataset's axes, from its dimension scales or labels.

    Failing those, they come from coordinates of the same lengths in its group.
    """
    if dataset.is_scale and dataset.ndim == 1:
        return [posixpath.basename(dataset.name)]
    names = [posixpath.basename(dim[0].name) if len(dim) else dim.label for dim in dataset.dims]
    folder = posixpath.dirname(dataset.name)
    if dataset.ndim == 1 and letter_of(name := posixpath.basename(dataset.name), "YX"):
        return [names[0] or name]
    if dataset.ndim > 1 and not any(names):
        for order in ("YX", "XY"):
            found = [lines.get((folder, *e)) for e in zip(order, dataset.shape[-2:], strict=True)]
            if all(found) and not any(names):
                names[-2:] = found
    return names


def _of_hdf5(location: Location, file: Any) -> Contents:
    datasets, variables = list(_datasets(file, {file["/"]})), {}
    lines = {
        (posixpath.dirname(each.name), letter_of(name, "YX"), math.prod(each.shape)): name
        for each in datasets
        if each.ndim == 1 and (name := posixpath.basename(each.name))
    }
    for each in datasets:
        if not (each.is_scale and _BARE_DIMENSION in str(each.attrs.get("NAME"))):
            fill = DEFAULT_FILLS.get(each.dtype.name)
            variables[each.name[1:]] = _variable(
                location,
                each.name,
                each,
                _dims(each, lines),
                _attributes(each.attrs),
                chunks=each.chunks,
                default_fill=fill if fill and each.fillvalue == fill else None,
                problem=_problem(each),
            )
    unlimited = (e.name for e in datasets if e.is_scale and e.maxshape == (None,))
    is_netcdf = "_NCProperties" in file.attrs or any("_Netcdf4Dimid" in e.attrs for e in datasets)
    names = tuple(map(posixpath.basename, unlimited))
    return Contents(variables, _attributes(file.attrs), names, is_netcdf)
