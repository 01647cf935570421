"""Weights as PyTorch saved them before 1.6, which PyTorch itself now opens only unsafely.

Many ESRGAN networks have that form. It is five pickles: three of a header, the content, and the
keys of its storages. Then comes each storage, as a count and its elements.
"""

import pickle
import struct
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Unpickler(pickle.Unpickler):
    """It can make only plain data, and views of storages that fit in the file."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, torch.Tensor] = {}
        self._bytes_left = size

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda data, at, shape, steps, *_: torch.as_strided(data, shape, steps, at)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _DTYPES:
                return _DTYPES[name]
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")  # As PyTorch words it.

    def persistent_load(self, record: Any) -> Any:
        _, dtype, key, _, count, view = record
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("it is cut short")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        if view is not None:
            raise ValueError("it is from before PyTorch 0.4")
        return self.storages[key]


def load(path: Path) -> Any:
    size = path.stat().st_size
    with path.open("rb") as file:
        if _Unpickler(file, 0).load() != _MAGIC:
            raise ValueError("torch.save did not write it")
        for _ in ("its version", "its machine"):
            _Unpickler(file, 0).load()
        content = (reader := _Unpickler(file, size)).load()
        for key in _Unpickler(file, 0).load():
            storage = reader.storages.pop(key)
            (count,) = struct.unpack("<q", file.read(8))
            filled = file.readinto(storage.view(torch.uint8).numpy().data)
            if (count, filled) != (len(storage), storage.nbytes):
                raise ValueError("it is cut short")
        if reader.storages:
            raise ValueError("some of its tensors are missing")
    return content
