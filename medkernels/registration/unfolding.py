"""Turns a fitted spline into a `Transform`. The penalty only discourages folds, so every voxel is checked here."""

from collections.abc import Callable

import numpy as np

from medkernels.registration.backend import Array, Backend
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.outputs import Evaluator, Extremes
from medkernels.registration.transform import Transform

LEAST_JACOBIAN = 0.03  # of the spline; less is treated as a fold


def unfolded(
    backend: Backend, matrix: np.ndarray, lattice: Lattice, coefficients: Array, heartbeat: Callable[[], None]
) -> tuple[Evaluator, Extremes, Array]:
    """The transform with any fold smoothed away, and its coefficients. `matrix` is 3x3 in 2D."""
    least, rounds = LEAST_JACOBIAN * abs(np.linalg.det(matrix)), 0
    while True:
        evaluator = Evaluator(backend, Transform(matrix, lattice.exported(backend, coefficients, len(matrix) - 1)))
        extremes, squeezed = evaluator.extremes(lattice.fixed.volume, least)
        if not len(squeezed):
            return evaluator, extremes, coefficients
        # A fold that will not go is smoothed more widely and more often; at worst the spline ends up flat.
        smoothed = backend.download(coefficients)
        for _ in range(1 + rounds // 2):
            smoothed = lattice.smoothed_near(smoothed, squeezed, 1 + rounds // 4)
        coefficients, rounds = backend.upload(smoothed), rounds + 1
        heartbeat()
