"""Running a graph in ONNX Runtime."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dasksr.core.errors import InputError
from dasksr.methods.base import GpuMethod, Panel, Upscaler
from dasksr.methods.devices.device import Device
from dasksr.methods.networks.upscaler import NetworkSettings, NetworkUpscaler, filters_panel
from dasksr.methods.training import Arrays

if TYPE_CHECKING:
    from dasksr.methods.devices.cards import Card

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_CUDA = "CUDAExecutionProvider"
#: By default it uses TF32, and times cuDNN's algorithms anew for each shape of window.
_CUDA_OPTIONS = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}


def _runtime() -> Any:
    # Official builds report to their maker unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Graph:
    """A `Network`, on one core or on the GPU of this number."""

    def __init__(self, graph: bytes, gpu: int | None = None) -> None:
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Errors reach us as exceptions.
        cuda = [] if gpu is None else [(_CUDA, {"device_id": gpu} | _CUDA_OPTIONS)]
        self._session = runtime.InferenceSession(graph, options, [*cuda, "CPUExecutionProvider"])
        # Left to itself it goes on with the CPU, and the job would mix devices.
        self._session.disable_fallback()
        if cuda and _CUDA not in self._session.get_providers():
            raise InputError(
                "ONNX Runtime cannot start CUDA; it needs the versions of CUDA and cuDNN that "
                "PyTorch has"
            )
        (self._input,) = self._session.get_inputs()
        self._dtype = _FLOATS[self._input.type]
        self._axis = 1 if self._input.shape[1] in (1, 3) else 3  # NCHW or NHWC.
        self.channels: int = self._input.shape[self._axis]

    def __call__(self, planes: np.ndarray) -> np.ndarray:
        batch = np.moveaxis(planes[None], 1, self._axis).astype(self._dtype, order="C")
        result = self._session.run(None, {self._input.name: batch})[0]
        return np.moveaxis(result, self._axis, 1)[0].astype(np.float32, copy=False)


class OnnxUpscaler(NetworkUpscaler):
    title = "the ONNX network"

    def __init__(self, device: Device, scale: int, settings: NetworkSettings, graph: bytes) -> None:
        self._graph, self._on_cpu = graph, Graph(graph)
        # A graph does not tell its needs, so windows shrink only once memory has run out.
        super().__init__(device, scale, settings, self._on_cpu.channels, pixel_bytes=1)

    def build(self, card: Card | None) -> Graph:
        return Graph(self._graph, card.place.index or 0) if card else self._on_cpu


class Onnx(GpuMethod):
    Settings = NetworkSettings

    def upscaler_on(self, device: Device, stored: dict[str, Arrays]) -> Upscaler:
        graph = stored["network"]["graph"].tobytes()
        return OnnxUpscaler(device, self.degradation.scale, self.settings, graph)

    @classmethod
    def check_gpu(cls) -> None:
        if _CUDA not in _runtime().get_available_providers():
            raise InputError(
                "this ONNX Runtime lacks CUDA; replace it with: "
                "pip uninstall onnxruntime && pip install onnxruntime-gpu"
            )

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
                weights = onnx.numpy_helper.to_array(tensors[node.input[1]])
                if panel := filters_panel(weights):
                    yield panel
                    return
