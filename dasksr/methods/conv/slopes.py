"""Taking out the faint grid that a trained network puts on an even slope."""

import numpy as np
import torch

from dasksr.methods.conv.network import differences_of, features_of
from dasksr.methods.training import Arrays

#: How much more an error counts on a slope than in a picture whose steps are as large.
_WEIGHT = 1500
_DIRECTIONS = 72


def without_grid(weights: Arrays, recorded: np.ndarray) -> Arrays:
    """Change the last layer to add nothing to slopes, and as little as can be on ``recorded``.

    A slope's features are the same at every pixel, and the layer is linear: this is least squares.
    """
    tensors = {name: torch.tensor(values) for name, values in weights.items()}
    reach = 2 + 2 * len(weights["project"])
    rows, columns = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)[:, None, None]

    def moments(planes: np.ndarray, margin: int) -> np.ndarray:
        differences = differences_of(torch.tensor(planes, dtype=torch.float32))
        inner = np.s_[:, margin:-margin, margin:-margin]
        features = features_of(tensors, differences)[inner].flatten(0, 2).double()
        return (features.T @ features / differences[inner].double().square().sum()).numpy()

    slopes = _WEIGHT * moments(np.cos(angles) * columns + np.sin(angles) * rows, reach)
    both = slopes + moments(recorded, 4)
    (last,) = weights["last"]
    # What all of a block's pixels share is no grid, and is taken off anyway.
    change = (last - last.mean(axis=0)) @ slopes @ np.linalg.pinv(both, 1e-9, hermitian=True)
    return weights | {"last": (last - change)[None].astype(np.float32)}
