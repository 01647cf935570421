"""Reading and writing the chunks of a Zarr array on the calling thread.

Zarr hands every chunk to one event loop and from there to a pool of threads. That holds the GIL
for longer than the codec takes, so the usual chains of codecs are called directly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO, Any

import numcodecs
import numpy as np

from dasksr.formats.recent import Recent

Position = tuple[int, ...]
#: In a shard's index, the offset and the length of a chunk that is left out.
_ABSENT = 2**64 - 1
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")


@dataclass(frozen=True)
class _Chain:
    """From an array of one shape to bytes, and back."""

    shape: Position
    dtype: np.dtype
    codecs: list[Any]

    @classmethod
    def of(cls, shape: Position, dtype: Any, codecs: list[dict[str, Any]]) -> _Chain:
        """From the codecs of Zarr 3. Any but the usual ones raise `NotImplementedError`."""
        first, *others = codecs
        if first["name"] != "bytes":
            raise NotImplementedError
        is_big = first.get("configuration", {}).get("endian") == "big"
        return cls(shape, np.dtype(dtype).newbyteorder("<>"[is_big]), [*map(_codec, others)])

    def encode(self, values: np.ndarray) -> bytes:
        data = np.ascontiguousarray(values, self.dtype)
        for codec in self.codecs:
            data = codec.encode(data)
        return bytes(data)

    def decode(self, data: Any) -> np.ndarray:
        for codec in reversed(self.codecs):
            data = codec.decode(data)
        return np.frombuffer(data, self.dtype).reshape(self.shape)


class _Checksum(numcodecs.CRC32C):
    def encode(self, buf: Any) -> bytes:
        """With one copy of a chunk under the GIL, in place of three."""
        return (data := bytes(buf)) + self.checksum(data).to_bytes(4, "little")


def _codec(stated: dict[str, Any]) -> Any:
    name, given = stated["name"], stated.get("configuration", {})
    if name == "blosc":
        shuffle = _SHUFFLES.index(given["shuffle"])
        return numcodecs.Blosc(given["cname"], given["clevel"], shuffle, given["blocksize"])
    if name == "crc32c":
        return _Checksum()
    if name not in ("zstd", "gzip"):
        raise NotImplementedError
    return numcodecs.get_codec({"id": name, **given})


class Chunks:
    """How an array is stored. It raises `NotImplementedError` for what only Zarr can decode."""

    def __init__(self, header: Any) -> None:
        """``header`` is Zarr's own metadata object."""
        self._header, self.dtype = header, header.dtype.to_native_dtype()
        self.fill = 0 if header.fill_value is None else header.fill_value
        #: Of the values in one file.
        self.shape: Position = header.shards or header.chunks
        self._index: _Chain | None = None
        if header.zarr_format == 2:
            if header.filters or header.order != "C":
                raise NotImplementedError
            self._chain = _Chain(self.shape, self.dtype, [*filter(None, [header.compressor])])
            return
        codecs = [codec.to_dict() for codec in header.codecs]
        if header.storage_transformers:
            raise NotImplementedError
        if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
            given = codecs[0]["configuration"]
            counts = np.floor_divide(self.shape, header.chunks).tolist()
            self._index = _Chain.of((*counts, 2), np.uint64, given["index_codecs"])
            self._index_size = len(self._index.encode(np.zeros(self._index.shape)))
            self._index_is_last, codecs = given["index_location"] == "end", given["codecs"]
        self._chain = _Chain.of(header.chunks, self.dtype, codecs)

    def name(self, position: Position) -> str:
        return self._header.encode_chunk_key(position)

    def encode(self, values: np.ndarray) -> bytes:
        """One file of an output, so a shard's index is last. Values may stop short at an edge."""
        if not self._index:
            return self._encode_chunk(values)
        index, parts, at = np.full(self._index.shape, _ABSENT, np.uint64), [], 0
        whole = [slice(0, length) for length in values.shape]
        for position, _, part in _overlaps(whole, self._chain.shape):
            parts.append(data := self._encode_chunk(values[part]))
            index[position], at = (at, len(data)), at + len(data)
        return b"".join([*parts, self._index.encode(index)])

    def _encode_chunk(self, values: np.ndarray) -> bytes:
        if values.shape != self._chain.shape:
            padded = np.full(self._chain.shape, self.fill, self.dtype)
            padded[*map(slice, values.shape)], values = values, padded
        return self._chain.encode(values)

    def read(self, folder: Path, recent: Recent, key: tuple[slice, ...]) -> np.ndarray:
        spans = [slice(*s.indices(n)[:2]) for s, n in zip(key, self._header.shape, strict=True)]
        values = np.empty([span.stop - span.start for span in spans], self.dtype)
        for position, inside, part in _overlaps(spans, self._chain.shape):
            try:
                chunk = recent.get(position, partial(self._decode, folder, recent, position))
            except FileNotFoundError, NotADirectoryError:
                values[part] = self.fill
            else:
                values[part] = chunk[inside]
        return values

    def _decode(self, folder: Path, recent: Recent, position: Position) -> np.ndarray:
        counts = self._index.shape[:-1] if self._index else (1,) * len(position)
        outer, inner = zip(*map(divmod, position, counts, strict=True), strict=True)
        with open(f"{folder}/{(name := self.name(outer))}", "rb") as file:  # noqa: PTH123
            if not self._index:
                return self._chain.decode(file.read())
            offset, size = recent.get(name, partial(self._read_index, file))[inner].tolist()
            if offset == _ABSENT:
                raise FileNotFoundError
            file.seek(offset)
            return self._chain.decode(file.read(size))

    def _read_index(self, file: IO[bytes]) -> np.ndarray:
        assert self._index
        if (end := file.seek(0, 2)) < self._index_size:
            raise ValueError("a shard is cut short")
        file.seek(end - self._index_size if self._index_is_last else 0)
        return self._index.decode(file.read(self._index_size))


def _overlaps(spans: list[slice], shape: Position) -> Iterator[Any]:
    """For each chunk that ``spans`` touch: its position, their part of it, and its part of them."""

    def along(span: slice, side: int) -> Iterator[tuple[int, slice, slice]]:
        for number in range(span.start // side, -(-span.stop // side)):
            edge = number * side
            first, last = max(span.start, edge), min(span.stop, edge + side)
            yield (
                number,
                slice(first - edge, last - edge),
                slice(first - span.start, last - span.start),
            )

    return (zip(*axes, strict=True) for axes in product(*map(along, spans, shape, strict=True)))


@dataclass(frozen=True)
class LocalArray:
    chunks: Chunks
    folder: Path
    recent: Recent

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self.chunks.read(self.folder, self.recent, key)
