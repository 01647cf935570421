"""The model format: a Zarr group of plain arrays, with a JSON header and a hash of both."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.core.destination import is_zarr, staged
from dasksr.core.errors import InputError, blaming
from dasksr.core.location import Location
from dasksr.methods.base import check_size
from dasksr.methods.training import Arrays

FORMAT_VERSION = 1
_KEY = "dasksr_model"


def content_hash(header: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True, default=int).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def write(path: Path, header: dict[str, Any], arrays: Arrays, overwrite: bool) -> None:
    import zarr
    from zarr.codecs import BloscCodec

    header = json.loads(json.dumps(header, default=int))
    stamp = {"format": FORMAT_VERSION, "hash": content_hash(header, arrays)}
    codec = BloscCodec(cname="zstd", clevel=7, shuffle="shuffle")
    with staged(path, overwrite) as draft, blaming(path, "cannot be written"):
        group = zarr.create_group(draft, zarr_format=3, attributes={_KEY: stamp | header})
        for name, array in arrays.items():
            group.create_array(name, data=array, chunks=array.shape, compressors=codec)


def holds_model(path: Location) -> bool:
    """Whether a path claims to be a model. Nothing is verified."""
    with blaming(path, "cannot be read"):
        return (path / "zarr.json").is_file() and _KEY.encode() in (path / "zarr.json").read_bytes()


@contextmanager
def reading(path: Path) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield a verified header and arrays. An error in the block is blamed on the model too."""
    if not holds_model(path):
        cause = "is damaged or holds no dasksr model" if is_zarr(path) else "is not a dasksr model"
        raise InputError(f"{path}: {cause}")
    with blaming(path, "the model is damaged"):
        header = json.loads((path / "zarr.json").read_bytes())["attributes"][_KEY]
        version, expected = header.pop("format"), header.pop("hash")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: the model has format version {version}, which is newer than this "
                f"dasksr reads ({FORMAT_VERSION}); upgrade dasksr"
            )
        nodes = {file.parent: json.loads(file.read_bytes()) for file in path.glob("*/**/zarr.json")}
        kinds = {
            folder: (np.dtype(node["data_type"]).newbyteorder("<"), node["shape"])
            for folder, node in nodes.items()
            if node["node_type"] == "array"
        }
        check_size(path, sum(dtype.itemsize * math.prod(shape) for dtype, shape in kinds.values()))
        arrays = {
            folder.relative_to(path).as_posix(): _read_array(folder, *kind)
            for folder, kind in kinds.items()
        }
        if content_hash(header, arrays) != expected:
            raise ValueError("its content does not match its hash")
        yield header, arrays


def _read_array(folder: Path, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    """The one chunk that `write` makes. Importing Zarr would be a quarter of a small job's time."""
    from imagecodecs import blosc_decode

    array, chunk = np.zeros(shape, dtype), folder.joinpath("c", *"0" * len(shape))
    if chunk.exists():  # Zarr stores no chunk of zeros.
        blosc_decode(chunk.read_bytes(), out=array.reshape(-1).view(np.uint8).data)
    return array
