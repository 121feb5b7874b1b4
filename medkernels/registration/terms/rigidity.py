"""Keeps parts rigid: w (|C|^2 + VOLUME_WEIGHT trace(C)^2) at each node, with C = F'F - 1.

F is the whole transform's Jacobian matrix, from the differences to the next nodes. So any turn is free, and within the
parts the spline must undo the stretch of the affine stage.
"""

import numpy as np

from medkernels.device.structs import Struct
from medkernels.registration.backend import MATRIX, Backend
from medkernels.registration.sampler import Sampler
from medkernels.registration.terms.penalty import Penalty, node_share

VOLUME_WEIGHT = 1.0  # three stretches that are each allowed must not add up to a change of volume
SETTINGS = Struct("Settings", metric=MATRIX, per_mm=("float", 3))


def rigidity(backend: Backend, sampler: Sampler, matrix: np.ndarray, weights: np.ndarray) -> Penalty:
    """`weights` has a number for each node."""
    lattice = sampler.positions.lattice
    columns = matrix[:3, :3] @ lattice.fixed.volume.direction
    metric = columns.T @ columns
    if lattice.fixed.is_flat:
        metric[2] = metric[:, 2] = 0, 0, 1
    settings = SETTINGS(metric=metric, per_mm=1 / lattice.spacing)
    return Penalty(backend, "rigidity", sampler, settings, backend.upload(weights * np.float32(node_share(sampler))))
