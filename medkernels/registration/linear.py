"""The rigid and affine stages' problem. Its few parameters live on the host, and drive a spline of one cell."""

from __future__ import annotations

import numpy as np

from medkernels.registration.optimizers import RING, Trial
from medkernels.registration.similarity import Similarity

# Two weak priors, which matter only where the images say next to nothing, as across a thin slab.
STIFFNESS = 0.5  # against scale and shear
TETHER = 0.5  # against moving by much of the moving image's extent, which the frozen overlap would not notice


def cross_matrix(vectors: np.ndarray) -> np.ndarray:
    """The matrices [..., 3, 3] of the cross product with each vector."""
    return (vectors @ _GENERATORS).reshape(*vectors.shape, 3)


_GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)


class LinearProblem:
    """Refines a frozen similarity's matrix. Each parameter moves the image's voxels by about a millimetre."""

    def __init__(self, similarity: Similarity, rigid: bool) -> None:
        backend, lattice = similarity.backend, similarity.lattice
        self._similarity, self._rigid = similarity, rigid
        self._offsets = lattice.offsets_mm.reshape(-1, 3)
        spread = np.maximum(lattice.fixed.extent_mm, lattice.fixed.extent_mm.max() / 8) / np.sqrt(12)
        self._radii = np.sqrt(spread @ spread - spread**2) if rigid else spread
        self._tether = TETHER * similarity.extents_per_mm.T @ similarity.extents_per_mm
        self._variances = np.append(lattice.fixed.extent_mm**2 / 12, 1)
        self._rows = np.zeros((2 * RING, 6 if rigid else 12))
        self._base = self._trial = np.zeros(self._rows.shape[1])
        self._nodes, self._forces = nodes, forces = backend.mailbox(lattice.shape), backend.mailbox(lattice.shape)
        coefficients = backend.empty(lattice.shape)

        def evaluate() -> None:
            backend.copy(coefficients, nodes)
            similarity.enqueue(coefficients, forces)

        self._evaluate = backend.repeatable(evaluate)

    def attempt(self, weights: np.ndarray, keep: bool, step_row: int, direction_row: int) -> Trial:
        self._base = self._trial if keep else self._base
        self._rows[step_row] = weights @ self._rows
        self._trial = self._base + self._rows[step_row]
        change = self._change(self._trial)
        self._nodes.reshape(-1, 4)[:, :3] = self._offsets @ change.T + self._trial[:3]
        self._evaluate()
        metric = self._similarity.metric
        cost = -self._similarity.gain * metric
        forces = self._forces.reshape(-1, 4)[:, :3].astype(np.float64)
        motion = np.column_stack([change, self._trial[:3]])
        pull = self._tether @ motion * self._variances
        cost += (pull * motion).sum() / 2
        by_change, by_shift = forces.T @ self._offsets + pull[:, :3], forces.sum(axis=0) + pull[:, 3]
        if self._rigid:
            half = change / 2 + np.eye(3)  # the inverse of 1 - K in Cayley's formula
            by_shape = _GENERATORS @ (half.T @ by_change @ half.T).ravel() / self._radii
        else:
            cost += STIFFNESS * (change**2).sum() / 2
            by_shape = ((by_change + STIFFNESS * change) / self._radii).ravel()
        gradient = self._rows[direction_row] = np.concatenate([by_shift, by_shape])
        return Trial(cost, metric, self._rows @ gradient, np.abs(gradient).max())

    def correction(self, keep: bool) -> np.ndarray:
        """The LPS matrix to apply before the frozen one."""
        values, fixed = self._trial if keep else self._base, self._similarity.lattice.fixed
        lps_from_local, local = np.eye(4), np.eye(4)
        lps_from_local[:3, :3], lps_from_local[:3, 3] = fixed.volume.direction, fixed.centre
        local[:3, :3] += self._change(values)
        local[:3, 3] = values[:3]
        return lps_from_local @ local @ np.linalg.inv(lps_from_local)

    def _change(self, values: np.ndarray) -> np.ndarray:
        """The 3x3 matrix less the identity."""
        if self._rigid:
            return 2 * (np.linalg.inv(np.eye(3) - cross_matrix(values[3:] / self._radii / 2)) - np.eye(3))
        return values[3:].reshape(3, 3) / self._radii
