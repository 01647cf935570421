"""Making a model of an ONNX file."""

import logging
from pathlib import Path

import numpy as np

from dasksr.core.errors import DasksrError, blaming
from dasksr.imaging.degradation import Degradation
from dasksr.methods.onnx.graph import read_graphs
from dasksr.methods.onnx.method import Network
from dasksr.methods.onnx.probe import WIDE_HALO, probe
from dasksr.models.model import Model

log = logging.getLogger(__name__)


def import_onnx(path: Path) -> Model:
    """Its degradation is taken to be bicubic, which only scoring and back-projection use."""
    errors = []
    for graph in read_graphs(path):
        try:
            return _import_graph(path, graph)
        except DasksrError as error:
            errors.append(error)
    raise errors[0]


def _import_graph(path: Path, graph: bytes) -> Model:
    with blaming(path, "ONNX Runtime cannot load it"):
        network = Network(graph)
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
    return Model(
        "onnx",
        Degradation.from_psf("bicubic", found.scale),
        {"halo": found.halo, "period": found.period},
        {"network": {"graph": np.frombuffer(graph, np.uint8)}},
        {"channels": network.channels, "finite_halo": not found.seams},
        path=path,
    )
