"""Reads a moving image where a transform sends the fixed voxels."""

from __future__ import annotations

import numpy as np

from medkernels.registration.backend import EXCLUDED, MAPPING, Array, Backend, Masks, SamplerKernels, Sampling, filtered
from medkernels.registration.models.positions import Positions
from medkernels.registration.pyramid import Level

_FOURTH = np.array([[3, 1]], np.float32)  # the band that picks a sample's value


class Sampler:
    """`samples` gets the (gradient, value) of the level's moving image at `matrix @ (x + spline)`.

    Derivatives are carried back into `forces`. Samplers that take turns may share both, and the positions.
    """

    sampling: Sampling

    def __init__(self, backend: Backend, positions: Positions, level: Level, samples: Array, forces: Array) -> None:
        self._backend, self.positions, self.level, self.samples, self.forces = (
            backend,
            positions,
            level,
            samples,
            forces,
        )
        self._kernels: SamplerKernels = backend.kernels("sampler")
        self.marks, self.count = backend.empty(samples.shape[:3], np.uint8), 0
        self._matrix: np.ndarray | None = None
        self.is_fresh = False
        """Whether the samples are those of the present positions. A metric that takes them itself sets it."""

    @property
    def extents_per_mm(self) -> np.ndarray:
        """The 3x3 matrix from a displacement to shares of the moving image's extent."""
        return (self.sampling.mapping["per_mm"][:, :3] / self.level.moving.size).T

    @property
    def backward(self) -> Sampling:
        return self.sampling._replace(rows=self.forces)

    def select(self, matrix: np.ndarray, masks: Masks | None = None, within: Sampler | None = None) -> None:
        """Set the affine part. Mark, and count, the unmasked voxels that land in the moving image: only these are read.

        `masks` stand in for the level's own, and only voxels that `within` reads can count.
        """
        if matrix is not self._matrix:
            self._place(matrix)
        if within is not None:
            self._backend.copy(self.marks, within.marks)
        self.count = self._kernels.select(self.sampling, masks or self.level.masks, self.marks, within is not None)

    def read(self) -> Array:
        """The samples, which are taken once however many metrics ask."""
        if not self.is_fresh:
            self._kernels.sample(self.sampling, self.level.spline, self.marks, self.samples)
            self.is_fresh = True
        return self.samples

    def carry_back(self, slopes: Array, add: bool) -> None:
        """Take a cost's derivative by each value to the forces."""
        self._kernels.carry_back(self.backward, self.marks, self.samples, slopes, add)

    def image(self) -> tuple[np.ndarray, np.ndarray]:
        """On the host: the value at every voxel, edges repeated; and which voxels take part."""
        backend = self._backend
        self._kernels.sample(self.sampling, self.level.spline, backend.zeros(self.marks.shape, np.uint8), self.samples)
        values = filtered(backend, self.samples, [None, None, None, _FOURTH])
        return backend.download(values)[..., 0], backend.download(self.marks) != EXCLUDED

    def _place(self, matrix: np.ndarray) -> None:
        fixed, moving, positions = self.level.fixed, self.level.moving, self.positions
        index_from_lps = np.linalg.inv(moving.lps_from_index) @ matrix
        if moving.size[2] == 1:
            index_from_lps[2] = 0
        moving_from_fixed = (index_from_lps @ fixed.lps_from_index)[:3]
        mapping = MAPPING(
            per_mm=(index_from_lps[:3, :3] @ positions.lattice.fixed.volume.direction).T,
            per_voxel=moving_from_fixed[:, :3].T,
            origin=moving_from_fixed[:, 3],
            last=np.subtract(moving.size, 1),
        )
        self._matrix, self.sampling = (
            matrix,
            Sampling(positions.rows, positions.along_x, positions.cell_starts, mapping),
        )
