"""Reading an ONNX file into one self-contained graph that takes windows of any size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from dasksr.core.errors import InputError, blaming
from dasksr.methods.base import check_size

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def read_graphs(path: Path) -> Iterator[bytes]:
    """The graph, once for each count and axis of channels that its input leaves open.

    Weights in other files are taken in, so that the hash covers them and workers get them.
    """
    with blaming(path, "is damaged or is not an ONNX file"):
        _check_size(path, [path])
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it holds no graph")
        outside = list(external_tensors(model))
    with blaming(path, "its external weights cannot be read"):
        _check_size(path, [path, *{_weights_file(path, tensor) for tensor in outside}])
        for tensor in outside:
            load_external_data_for_tensor(tensor, str(path.parent))
    sides = _input_sides(path, model.graph)
    # Exporters fix the size of the sample that they traced, though few networks depend on it.
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    for channel_axis, channels in _channel_choices(path, [side.dim_value for side in sides]):
        for axis, side in enumerate(sides):
            side.dim_param = f"dasksr_axis_{axis}"
        sides[channel_axis].dim_value = channels
        yield model.SerializeToString()


def _check_size(path: Path, files: list[Path]) -> None:
    check_size(path, sum(file.stat().st_size for file in files))


def external_tensors(part: Any) -> Iterator[Any]:
    """At any depth: in subgraphs, functions, attributes and sparse tensors too."""
    if isinstance(part, onnx.TensorProto):
        yield from [part] * uses_external_data(part)
        return
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from external_tensors(child)


def _weights_file(path: Path, tensor: Any) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}["location"]
    file = (path.parent / location).resolve()
    if not file.is_relative_to(path.parent.resolve()):
        raise InputError(f"{path}: points at {location}, which is outside its own folder")
    return file


def _input_sides(path: Path, graph: Any) -> Any:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value.type.tensor_type for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or len(inputs[0].shape.dim) != 4 or inputs[0].elem_type not in _FLOATS:
        raise InputError(f"{path}: is not an upscaler: it must take one 4-D tensor of floats")
    return inputs[0].shape.dim


def _channel_choices(path: Path, shape: list[int]) -> list[tuple[int, int]]:
    """Axes and counts, the likeliest first. A symbolic side has a length of 0 or less."""
    if fixed := [(axis, shape[axis]) for axis in (1, 3) if shape[axis] in (1, 3)]:
        return fixed[:1]
    is_open = [side <= 0 for side in shape]
    # Channels come last only if the two sides before them are alike.
    axes = [1] * is_open[1] + [3] * (is_open[3] and is_open[1] == is_open[2])
    if not axes:
        raise InputError(f"{path}: is not an upscaler: its input must have 1 or 3 channels")
    return [(axis, channels) for axis in axes for channels in (3, 1)]
