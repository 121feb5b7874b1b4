"""The rigid and the affine model."""

import functools
from typing import Any

import numpy as np

from medkernels.registration.backend import TALLY_ONE
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.models.linear import GENERATORS, LinearKernels, motion


class Kernels(CpuKernels, LinearKernels):
    def forward(self, settings: Any, parameters: Array, coefficients: Array) -> None:
        nodes = coefficients.reshape(-1, 4)
        nodes[:, :3], nodes[:, 3] = (
            _offsets(len(coefficients), *settings["spacing"]) @ motion(settings, parameters).T,
            0,
        )

    def backward(self, settings: Any, parameters: Array, forces: Array, gradient: Array, cost: Array) -> None:
        matrix = motion(settings, parameters)
        pull = (settings["prior"] @ matrix.ravel()).reshape(3, 4)
        cost += round((pull * matrix).sum() / 2 * TALLY_ONE)
        by_motion = forces.reshape(-1, 4)[:, :3].T @ _offsets(len(forces), *settings["spacing"]) + pull
        gradient[...], gradient[3, :3] = 0, by_motion[:, 3]
        if settings["is_rigid"]:
            half = matrix[:, :3] / 2 + np.eye(3)  # the inverse of 1 - K
            gradient[0, :3] = GENERATORS @ (half.T @ by_motion[:, :3] @ half.T).ravel() / settings["levers"]
        else:
            gradient[:3, :3] = by_motion[:, :3] / settings["levers"]


@functools.lru_cache(4)
def _offsets(layers: int, *spacing: float) -> Array:
    """(x, y, z, 1) of each of a cell's nodes, from its centre."""
    size = 4, 4, layers
    return np.column_stack(
        [(np.indices(size).T.reshape(-1, 3) - np.subtract(size, 1) / 2) * spacing, np.ones(16 * layers)]
    )
