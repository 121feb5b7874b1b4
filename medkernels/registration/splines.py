"""Cubic B-splines, and the banded matrices that filter, resample and refine along one axis."""

import numpy as np


def cubic_weights(t: np.ndarray) -> np.ndarray:
    """The weights of knots -1, 0, 1 and 2 at `t` in [0, 1], along a new last axis."""
    s = 1 - t
    return np.stack([s**3, 4 - 3 * t**2 * (1 + s), 4 - 3 * s**2 * (1 + t), t**3], axis=-1) / 6
