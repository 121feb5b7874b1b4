"""Parts of the moving image that stay rigid."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Backend, filtered
from medkernels.registration.images import laid_out
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.outputs import Evaluator
from medkernels.registration.sampler import Sampler
from medkernels.registration.steering.guides import read_labels
from medkernels.registration.terms.penalty import Penalty
from medkernels.registration.terms.rigidity import rigidity
from medkernels.registration.transform import Transform
from medkernels.volume import Volume

WEIGHT = 30.0
MOST_CHANGE = 0.02  # of the volume, over this share of the parts' voxels:
PROMISED, AIMED_AT = 0.95, 0.98
FIRMER, MOST_ROUNDS = 4.0, 5  # until that holds, the last fit goes on with so many times the weight


@dataclasses.dataclass(frozen=True)
class Parts:
    """`mask` is 1 in the parts. `firmness` multiplies the weight."""

    mask: Volume
    firmness: float = 1.0

    @classmethod
    def read(cls, labels: Any, moving: Volume) -> Parts:
        return cls(
            laid_out(moving.with_array((read_labels(labels, "the map of rigid parts", moving) != 0).view(np.uint8)))
        )

    def term(self, backend: Backend, sampler: Sampler, transform: Transform) -> Penalty:
        """Each node weighs as much as it moves the parts, where `transform` has them now."""
        lattice, layer = sampler.positions.lattice, sampler.level.fixed
        matrix = layer.lps_from_index
        grid = Volume(
            np.broadcast_to(0, layer.size[::-1]), layer.spacing, matrix[:3, 3], matrix[:3, :3] / layer.spacing
        )
        inside = Evaluator(backend, transform).warp(self.mask, grid, "nearest", 0).array
        bands = [_gathering(lattice, axis, layer.size[axis]) for axis in (2, 1, 0)]
        shares = backend.download(filtered(backend, backend.upload(inside.astype(np.float32)), bands))
        return rigidity(backend, sampler, transform.matrix, WEIGHT * self.firmness * shares)

    def share_kept(self, backend: Backend, transform: Transform, fixed: Volume) -> float:
        """Of the parts' voxels in the fixed image, those that keep their volume; NaN if there are none."""
        evaluator = Evaluator(backend, transform)
        jacobians = evaluator.jacobians(fixed).array[evaluator.warp(self.mask, fixed, "nearest", 0).array > 0]
        return float(np.mean(abs(jacobians - 1) <= MOST_CHANGE)) if jacobians.size else np.nan


def parts_warnings(share: float) -> list[str]:
    if np.isnan(share):
        return ["none of the rigid parts lands in the fixed image"]
    return [f"only {share:.0%} of the rigid parts keep their volume to {MOST_CHANGE:.0%}: try a finer grid"] * (
        share < PROMISED
    )


def _gathering(lattice: Lattice, axis: int, voxels: int) -> np.ndarray:
    """From voxels to their share in each node's cell, which lies towards the next nodes."""
    cells, nodes = lattice.fixed.extent_mm[axis] / lattice.spacing[axis], lattice.size[axis]
    places = ((np.arange(voxels) + 0.5) / voxels - 0.5) * cells + (nodes - 1) / 2 - 1 / 3
    band = splines.transposed(splines.evaluation(places, nodes), nodes)
    band[:, 1:] *= cells / voxels if nodes > 1 else 1
    return band
