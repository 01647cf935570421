"""Making a model of a network that was trained elsewhere.

Its degradation is taken to be bicubic, which only scoring and back-projection use. It is always
probed on the CPU, so that no device alters its settings or its hash.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from dasksr.core.errors import DasksrError, blaming
from dasksr.imaging.degradation import Degradation
from dasksr.methods.networks.probe import WIDE_HALO, Findings, probe
from dasksr.methods.networks.upscaler import Network
from dasksr.methods.onnx.method import Graph
from dasksr.methods.spandrel.method import require_spandrel
from dasksr.models.model import Model

log = logging.getLogger(__name__)


def import_onnx(path: Path) -> Model:
    from dasksr.methods.onnx.graph import read_graphs

    errors = []
    for graph in read_graphs(path):
        try:
            with blaming(path, "ONNX Runtime cannot load it"):
                network = Graph(graph)
            found = _probed(path, network)
            return _model(path, "onnx", found, {"graph": graph}, {}, {"channels": network.channels})
        except DasksrError as error:
            errors.append(error)
    raise errors[0]


def import_weights(path: Path) -> Model:
    require_spandrel(f"{path}: a file of PyTorch weights")
    with blaming(path, "spandrel cannot be imported; torchvision must match the version of torch"):
        from dasksr.methods.spandrel.network import Built
        from dasksr.methods.spandrel.weights import read_weights

    weights = read_weights(path)
    with blaming(path, "its weights are incomplete, or do not fit their architecture"):
        network = Built.checked(path, weights)
        settings = {"channels": network.channels, "pixel_bytes": network.pixel_bytes()}
    found, facts = _probed(path, network), {"architecture": network.architecture}
    return _model(path, "spandrel", found, {"weights": weights}, settings, facts)


#: By a file's suffix.
IMPORTERS = {".onnx": import_onnx} | dict.fromkeys(
    (".pth", ".pt", ".ckpt", ".safetensors"), import_weights
)


def _probed(path: Path, network: Network) -> Findings:
    found = probe(path, network)
    if found.seams:
        log.warning(
            "warning: %s has no finite halo or no regular grid, so its pixels depend on the "
            "tiling. On a test picture, seams reach %.2g levels of 255 with the default --halo %d, "
            "and %.2g with %d",
            path,
            255 * found.seams[0],
            found.halo,
            255 * found.seams[1],
            WIDE_HALO,
        )
    return found


def _model(
    path: Path,
    method: str,
    found: Findings,
    stored: dict[str, bytes],
    settings: dict[str, Any],
    facts: dict[str, Any],
) -> Model:
    return Model(
        method,
        Degradation.from_psf("bicubic", found.scale),
        {"halo": found.halo, "period": found.period} | settings,
        {"network": {name: np.frombuffer(content, np.uint8) for name, content in stored.items()}},
        facts | {"finite_halo": not found.seams},
        path=path,
    )
