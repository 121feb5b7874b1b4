"""The B-spline stage's problem: similarity, bending and folding, with every vector on the device."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Array
from medkernels.registration.optimizers import RING, Trial
from medkernels.registration.similarity import Similarity

# The weights at a smoothness of 1, with lengths in voxels so that the unit of length does not matter.
BENDING, KNEE, FOLDING = 2.0, 0.1, 6.0
PRECONDITIONER = 0.45 ** np.arange(6)  # smoothing the gradient moves regions together, and converges sooner
NODES_PER_PART, MAX_PARTS = 256, 256  # how sums over the nodes are shared out


class Penalties(NamedTuple):
    """Multiples of the usual weights, and the voxel that they refer to. `stiffness` raises bending and its knee."""

    smoothness: float
    stiffness: float
    folding: float
    voxel_mm: float


class DeformableProblem:
    """Starts from `coefficients`, which it overwrites, under a frozen similarity."""

    def __init__(self, similarity: Similarity, coefficients: Array, penalties: Penalties, preconditioned: bool) -> None:
        backend, lattice, level = similarity.backend, similarity.lattice, similarity.level
        self._similarity, self._trial = similarity, coefficients
        self._base = base = backend.zeros(lattice.shape)
        nodes, axes = math.prod(lattice.size), 2 if lattice.fixed.is_flat else 3
        # The metric is a mean over the voxels that take part, so the penalties are taken per that volume too.
        share = np.prod((lattice.spacing / level.fixed.spacing)[:axes]) / similarity.count
        smoothness, stiffness, folding, unit = penalties
        bending = BENDING * smoothness * stiffness * unit**2
        weights = share * bending, KNEE * stiffness / unit, share * folding * FOLDING
        settings = np.array([*(1 / lattice.spacing), *weights], np.float32)
        gradient, smoothed, work = (backend.empty(lattice.shape) for _ in range(3))
        vectors, energy = backend.zeros((2 * RING, 4 * nodes)), backend.zeros((nodes,))
        self._control, control = backend.mailbox((2 * RING + 3,)), backend.empty((2 * RING + 3,))
        self._sums = backend.mailbox((min(-(-nodes // NODES_PER_PART), MAX_PARTS), 2 * RING + 2), np.float64)
        blurs = [backend.upload(splines.convolving(n, PRECONDITIONER)) for n in lattice.size[::-1] if preconditioned]
        request, sums = self._control, self._sums

        def evaluate() -> None:
            backend.copy(control, request)
            backend.advance(control, vectors, base, coefficients)
            similarity.enqueue(coefficients, gradient)
            if smoothness or folding:
                backend.penalize(coefficients, settings, gradient, work, energy)
            source = gradient
            for axis, blur in enumerate(blurs):
                target = (smoothed, work, smoothed)[axis]
                backend.filter(source, blur, axis, target)
                source = target
            backend.project(control, gradient, source, energy, vectors, sums)

        self._evaluate = backend.repeatable(evaluate)

    def attempt(self, weights: np.ndarray, keep: bool, step_row: int, direction_row: int) -> Trial:
        self._control[:-3], self._control[-3:] = weights, (keep, step_row, direction_row)
        self._evaluate()
        metric, totals = self._similarity.metric, self._sums.sum(axis=0)
        return Trial(totals[-2] - self._similarity.gain * metric, metric, totals[:-2], self._sums[:, -1].max())

    def coefficients(self, keep: bool) -> Array:
        return self._trial if keep else self._base
