"""Scenes that photographs lack, each of which keeps a network from one kind of artefact.

They are (count, rows, columns), in a range of about 0 to 255, on the training device.
"""

import math

import torch


def uniform(like: torch.Tensor, low: float = 0, high: float = 1) -> torch.Tensor:
    """One random number for each plane."""
    return low + (high - low) * torch.rand(len(like), 1, 1, device=like.device)


def _positions(like: torch.Tensor, scale: int) -> torch.Tensor:
    """Of the centres of a row's pixels, in input pixels."""
    return (torch.arange(like.shape[-1], device=like.device) + 0.5) / scale


def softened(sharp: torch.Tensor) -> torch.Tensor:
    """Soft in themselves, with a little grain, as scans are. Sharpening them would be wrong."""
    squares = torch.fft.fftfreq(sharp.shape[-1], device=sharp.device) ** 2
    squares = squares[:, None] + squares[: len(squares) // 2 + 1]

    def blurred(planes: torch.Tensor, low: float, high: float) -> torch.Tensor:
        gains = torch.exp(-2 * (math.pi * uniform(sharp, low, high)) ** 2 * squares)
        return torch.fft.rfft2(planes) * gains

    grain = uniform(sharp, 0, 1.6) ** 2 * torch.randn_like(sharp)
    return torch.fft.irfft2(blurred(sharp, 0.4, 1.4) + blurred(grain, 0.2, 0.9), sharp.shape[1:])


def shot_noise(planes: torch.Tensor) -> torch.Tensor:
    """Its standard deviation, which is about one at a level of 100."""
    return (planes.clamp(min=0) / 100 + uniform(planes, 0.3, 1) ** 3).sqrt()


def grainy(sharp: torch.Tensor) -> torch.Tensor:
    """With noise of their own, as in a micrograph. Smoothing it away would be wrong."""
    grain = uniform(sharp, 1, 5) ** 2 * shot_noise(sharp) * torch.randn_like(sharp)
    return (sharp + grain).clamp(0, 255)


def surfaces(like: torch.Tensor, scale: int) -> torch.Tensor:
    """Slopes and smooth hills, on which a grid of the network's own would show."""
    along = _positions(like, scale)

    def ramp(steepest: float) -> torch.Tensor:
        across, down = (uniform(like, -steepest, steepest) for _ in range(2))
        return across * along + down * along[:, None]

    hills = sum(torch.sin(ramp(0.3) + uniform(like, 0, 7)) for _ in range(3))
    return ramp(12) + 40 * uniform(like) ** 2 * hills


def hairlines(like: torch.Tensor, scale: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Lines of one pixel as a computer draws them, and the smooth ones that they stand for.

    ``like`` has the size of the second. No blur gives such lines, so a network that has not seen
    them rings.
    """
    slope, spacing = uniform(like, -1.4, 1.4).clamp(-1, 1), uniform(like, 9, 18).round()
    contrast, is_turned = uniform(like, -120, 120), uniform(like) < 0.5

    def drawn(along: torch.Tensor, steepness: float) -> torch.Tensor:
        distances = ((along[:, None] - slope * along + 0.5) % spacing - 0.5 - spacing // 2).abs()
        lines = 128 + contrast * ((0.5 - distances) * steepness + 0.5).clamp(0, 1)
        return torch.where(is_turned, lines.mT, lines)

    return drawn(_positions(like[..., ::scale], 1), 1e4), drawn(_positions(like, scale), scale)
