"""Running a network that was trained elsewhere."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np

from dasksr.core.errors import InputError, blaming, check_range
from dasksr.core.window import Window
from dasksr.imaging.color import luma
from dasksr.methods.base import MOST_SHOWN, Method, Panel, Settings, Upscaler
from dasksr.methods.training import Arrays

MAX_HALO, MAX_PERIOD = 1024, 128
_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


@dataclass(frozen=True)
class OnnxSettings(Settings):
    halo: int = 0
    #: The sides and the position of a window are multiples of this.
    period: int = 1
    #: The pixel value that the network is shown as 1. Zero means the dtype's largest, or 1.0.
    white_level: float = 0

    RUN_TIME: ClassVar[tuple[str, ...]] = ("halo", "white_level")

    def __post_init__(self) -> None:
        check_range("halo", self.halo, 0, MAX_HALO)
        check_range("period", self.period, 1, MAX_PERIOD)
        if not isinstance(self.white_level, Real) or not 0 <= self.white_level < math.inf:
            raise InputError(f"white_level must be a positive number, not {self.white_level!r}")


class Network:
    """A graph as a function of (channels, rows, columns) arrays, on one core."""

    def __init__(self, graph: bytes) -> None:
        # Official builds report to their maker unless this is set before they load.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Errors reach us as exceptions.
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        (self._input,) = self._session.get_inputs()
        self._dtype = _FLOATS[self._input.type]
        self._axis = 1 if self._input.shape[1] in (1, 3) else 3  # NCHW or NHWC.

    def __call__(self, planes: np.ndarray) -> np.ndarray:
        batch = np.moveaxis(planes[None], 1, self._axis).astype(self._dtype, order="C")
        result = self._session.run(None, {self._input.name: batch})[0]
        return np.moveaxis(result, self._axis, 1)[0].astype(np.float32, copy=False)

    @property
    def channels(self) -> int:
        return self._input.shape[self._axis]


class OnnxUpscaler(Upscaler):
    takes_any_range = False

    def __init__(self, settings: OnnxSettings, scale: int, stored: dict[str, Arrays]) -> None:
        self.halo, self.period = settings.halo, settings.period
        self._white_level, self._scale = settings.white_level, scale
        self._network = Network(stored["network"]["graph"].tobytes())
        self.takes_rgb = self._network.channels == 3

    def unit(self, dtype: np.dtype) -> float:
        return self._white_level or (1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max))

    def __call__(self, recorded: np.ndarray, wanted: Window) -> np.ndarray:
        """The network sees the edges of an image as they are, and pads them in its own way."""
        planes = np.broadcast_to(recorded, (self._network.channels, *recorded.shape[-2:]))
        padding = [(0, 0), *((0, -side % self.period) for side in planes.shape[1:])]
        planes = np.pad(planes, padding, "symmetric")
        with blaming("the ONNX network", f"failed on a window of {planes.shape[1:]} pixels"):
            result = self._network(planes)
            if result.shape[1:] != tuple(side * self._scale for side in planes.shape[1:]):
                raise ValueError(f"it gave {result.shape[1:]}")
            if not np.isfinite(result).all():
                raise ValueError("it gave values that are not finite; check --white-level")
        result = result[:, *wanted.scaled(self._scale).slices]
        if recorded.ndim == 3:
            return result
        return luma(np.moveaxis(result, 0, -1)) if self.takes_rgb else result[0]


class Onnx(Method):
    Settings = OnnxSettings

    def upscaler(self, stored: dict[str, Arrays]) -> Upscaler:
        return OnnxUpscaler(self.settings, self.degradation.scale, stored)

    def panels(self, stored: dict[str, Arrays]) -> Iterator[Panel]:
        import onnx

        graph = onnx.load_from_string(stored["network"]["graph"].tobytes()).graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                tensors[node.output[0]] = node.attribute[0].t
            elif node.op_type in ("Cast", "Identity") and node.input[0] in tensors:
                tensors[node.output[0]] = tensors[node.input[0]]
            elif node.op_type == "Conv" and node.input[1] in tensors:
                weights = onnx.numpy_helper.to_array(tensors[node.input[1]]).astype(np.float32)
                if weights.ndim == 4 and weights[0, 0].size > 1:  # 1 x 1 only mixes colours.
                    count, inputs, rows, columns = weights.shape
                    shown = weights[:MOST_SHOWN, : 3 if inputs == 3 else 1]
                    title = f"{len(shown)} of {count} first filters, {rows} x {columns}"
                    title += f", on the first of {inputs} inputs" * (inputs not in (1, 3))
                    yield title, np.moveaxis(shown, 1, -1)
                    return
