"""The network in PyTorch, for training and for GPUs. The kernel beside it computes the same."""

from functools import cache

import torch
from torch.nn import functional

from dasksr.methods.conv.kernel import RADIUS, SIDE
from dasksr.methods.conv.layers import MIDDLE, bicubic_filters


@cache
def _bicubic(scale: int, device: torch.device) -> torch.Tensor:
    return torch.tensor(bicubic_filters(scale).T, dtype=torch.float32, device=device)


def _convolve(features: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """3 x 3, with channels last in both."""
    filters = filters.view(len(filters), 3, 3, -1).permute(0, 3, 1, 2)
    return functional.conv2d(features.permute(0, 3, 1, 2), filters, padding=1).permute(0, 2, 3, 1)


def _smooth(planes: torch.Tensor) -> torch.Tensor:
    planes = functional.pad(planes, (1, 1, 1, 1), "replicate")
    planes = planes[:, :-2] + 2 * planes[:, 1:-1] + planes[:, 2:]
    return (planes[..., :-2] + 2 * planes[..., 1:-1] + planes[..., 2:]) / 16


def differences_of(recorded: torch.Tensor) -> torch.Tensor:
    """For each pixel of (count, rows, columns) planes, how those around it differ from it."""
    padded = functional.pad(recorded, (RADIUS,) * 4, "replicate")
    windows = padded.unfold(1, SIDE, 1).unfold(2, SIDE, 1).flatten(3)
    around = torch.cat([windows[..., :MIDDLE], windows[..., MIDDLE + 1 :]], -1)
    return around - recorded[..., None]


def features_of(weights: dict[str, torch.Tensor], differences: torch.Tensor) -> torch.Tensor:
    """What the last layer sees, computed in the dtype of ``differences``."""
    (first,), projects, expands = (
        weights[name].to(differences.dtype) for name in ("first", "project", "expand")
    )
    codes, stream = (differences @ first.T).relu_(), None
    for project, expand in zip(projects, expands, strict=True):
        update = _convolve(codes, project)
        stream = update if stream is None else stream + update
        codes = _convolve(stream, expand).relu_()
    assert stream is not None
    return torch.cat([codes, stream], -1)


def enlarge(
    weights: dict[str, torch.Tensor],
    recorded: torch.Tensor,
    dtype: torch.dtype = torch.float32,
    margin: int = 0,
) -> torch.Tensor:
    """Enlarge (count, rows, columns) planes, less a ``margin``. Without one, the edges are rough.

    The layers compute in ``dtype``. Pixel values, which need every digit, keep their own.
    """
    differences, (last,) = differences_of(recorded).float(), weights["last"].to(dtype)
    details = (features_of(weights, differences.to(dtype)) @ last.T).float()
    inner = slice(margin, -margin or None)
    recorded, differences, details = (t[:, inner, inner] for t in (recorded, differences, details))
    scale = int(len(last) ** 0.5)
    level = recorded - _smooth(details.mean(-1))  # The details add no brightness.
    blocks = level[..., None] + differences @ _bicubic(scale, recorded.device) + details
    return functional.pixel_shuffle(blocks.permute(0, 3, 1, 2), scale)[:, 0]
