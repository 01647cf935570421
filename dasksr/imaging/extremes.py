"""The least and the greatest value around each pixel."""

import numpy as np


def lowest_around(plane: np.ndarray, radius: int) -> np.ndarray:
    return _around(np.minimum, plane, radius)


def highest_around(plane: np.ndarray, radius: int) -> np.ndarray:
    return _around(np.maximum, plane, radius)


def _around(pick: np.ufunc, plane: np.ndarray, radius: int) -> np.ndarray:
    """Over a square. Each step doubles the length of the runs that have been compared."""
    plane = np.pad(plane, radius, "edge")
    for _ in range(2):
        run = 1
        while step := min(run, 2 * radius + 1 - run):
            plane, run = pick(plane[step:], plane[:-step]), run + step
        plane = plane.T
    return plane
