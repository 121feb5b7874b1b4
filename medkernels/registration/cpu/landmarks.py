"""The pull of landmarks."""

from typing import Any

import numpy as np

from medkernels.registration.backend import MOST_COST, TALLY_ONE
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.terms.landmarks import LandmarkKernels, Sparse


class Kernels(CpuKernels, LandmarkKernels):
    def measure(
        self, settings: Any, pairs: Array, reading: Sparse, coefficients: Array, forces: Array, cost: Array
    ) -> None:
        gaps = pairs["gap"] + _product(reading, coefficients)[:, :3] @ settings["of_shift"]
        lengths = np.linalg.norm(gaps, axis=1)
        excess = np.maximum(lengths - pairs["tolerance"], 0) / settings["knee"]
        root = np.sqrt(1 + excess**2)
        cost += int(np.fmin(pairs["weight"] @ (excess**2 / (1 + root)), MOST_COST) * TALLY_ONE)
        pulls = pairs["weight"] * excess / (root * settings["knee"] * np.maximum(lengths, pairs["tolerance"]))
        forces[:, :3], forces[:, 3] = pulls[:, None] * gaps @ settings["of_shift"].T, 0

    def add_gradient(self, nodes: Array, adjoint: Sparse, forces: Array, gradient: Array) -> None:
        gradient.reshape(-1, 4)[nodes] += _product(adjoint, forces)


def _product(matrix: Sparse, vectors: Array) -> Array:
    return np.add.reduceat(vectors.reshape(-1, 4)[matrix.columns] * matrix.weights[:, None], matrix.starts[:-1])
