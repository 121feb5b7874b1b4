"""Pulls fixed points to their moving partners: w (sqrt(1 + (e / k)^2) - 1) for each pair.

e is how far the pair's distance exceeds its tolerance. Past the knee k the pull grows no further, so the images can
resist a click that is far off.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from medkernels.device.structs import Struct
from medkernels.registration.backend import MATRIX, Array, Backend
from medkernels.registration.models.lattice import Lattice

SETTINGS = Struct("Settings", of_shift=MATRIX, knee="float")
PAIR = Struct("Pair", gap="float4", tolerance="float", weight="float")
"""`gap` is from the moving point to where the matrix alone takes the fixed one."""


class Sparse(NamedTuple):
    """A matrix by rows: row i sums `weights` times the vectors `columns`, from `starts[i]` up to `starts[i + 1]`."""

    starts: Array
    columns: Array
    weights: Array


class LandmarkKernels(Protocol):
    def measure(
        self, settings: Any, pairs: Array, reading: Sparse, coefficients: Array, forces: Array, cost: Array
    ) -> None:
        """`reading` gives the spline at each PAIR. Set `forces` to the derivative by that, and add to the tally."""

    def add_gradient(self, nodes: Array, adjoint: Sparse, forces: Array, gradient: Array) -> None:
        """Row i of `adjoint` goes to node `nodes[i]`."""


class Landmarks:
    """`points` are the fixed and the moving ones. `tolerances` and `weights` have a number for each pair."""

    def __init__(
        self,
        backend: Backend,
        lattice: Lattice,
        matrix: np.ndarray,
        points: tuple[np.ndarray, np.ndarray],
        tolerances: np.ndarray,
        weights: np.ndarray,
        knee: float,
    ) -> None:
        self._kernels: LandmarkKernels = backend.kernels("landmarks")
        fixed, moving = points
        pairs = np.zeros(len(fixed), PAIR.dtype)
        pairs["gap"][:, :3] = fixed @ matrix[:3, :3].T + matrix[:3, 3] - moving
        pairs["tolerance"], pairs["weight"] = tolerances, weights
        self._settings = SETTINGS(of_shift=(matrix[:3, :3] @ lattice.fixed.volume.direction).T, knee=knee)
        self._pairs, self._forces = backend.upload(pairs), backend.empty((len(pairs), 4))

        def sparse(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Sparse:
            return Sparse(*map(backend.upload, (starts.astype(np.int32), columns.astype(np.int32), values)))

        nodes, shares = lattice.taps(fixed)
        taps, order = nodes.shape[1], np.argsort(nodes, axis=None, kind="stable")
        touched, starts = np.unique(nodes.flat[order], return_index=True)
        self._reading = sparse(np.arange(len(pairs) + 1) * taps, nodes.ravel(), shares.ravel())
        self._adjoint = sparse(np.append(starts, nodes.size), order // taps, shares.flat[order])
        self._nodes = backend.upload(touched.astype(np.int32))

    def enqueue(self, coefficients: Array, gradient: Array, cost: Array) -> None:
        self._kernels.measure(self._settings, self._pairs, self._reading, coefficients, self._forces, cost)
        self._kernels.add_gradient(self._nodes, self._adjoint, self._forces, gradient)
