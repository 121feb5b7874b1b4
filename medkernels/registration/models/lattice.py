"""The B-spline's control points: a grid along the fixed image's axes, with a knot at its centre."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from medkernels.errors import InputError
from medkernels.registration import splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters
from medkernels.volume import Volume

MAX_NODES = 2**23
FADE_LENGTH, MAX_FADE = 3, 24  # times the displacement at the edge, and most nodes
# Voxels between control points at a width of 120 voxels, and at least. The spacing grows as the fourth root of the
# width, since more voxels mostly show the same motion again. A fifth more or less changes errors by a few percent.
AUTOMATIC_VOXELS, AUTOMATIC_WIDTH, LEAST_VOXELS = 3.0, 120, 2.5


@dataclasses.dataclass(frozen=True)
class Lattice:
    """Its coefficients are float32 [z, y, x, 4] displacements in millimetres along the fixed image's axes."""

    fixed: Image
    spacing: np.ndarray
    size: tuple[int, ...]

    @classmethod
    def covering(cls, fixed: Image, spacing: np.ndarray) -> Lattice:
        """The fewest nodes that cover the image. A single slice gets a single layer."""
        nx, ny, nz = (2 * math.ceil(half) + 3 for half in fixed.extent_mm / 2 / spacing)
        return cls(fixed, spacing, (nx, ny, 1 if fixed.is_flat else nz))

    @classmethod
    def finest(cls, fixed: Image, parameters: RegistrationParameters, halvings: int) -> Lattice:
        """The lattice that the parameters ask for, when the last level is after so many halvings."""
        if parameters.grid_spacing is not None:
            spacing = np.full(3, parameters.grid_spacing)
        elif parameters.grid_voxels is not None:
            spacing = parameters.grid_voxels * fixed.volume.spacing
        else:
            voxels = max(LEAST_VOXELS, AUTOMATIC_VOXELS * (fixed.width_mm / fixed.voxel_mm / AUTOMATIC_WIDTH) ** 0.25)
            voxels *= max(2**halvings, fixed.blur)
            voxels = max(voxels, (math.prod(fixed.volume.shape) / (MAX_NODES / 4)) ** (1 / (2 if fixed.is_flat else 3)))
            spacing = np.full(3, voxels * fixed.voxel_mm)
        lattice = cls.covering(fixed, spacing)
        if (nodes := math.prod(lattice.size)) > MAX_NODES:
            raise InputError(f"the grid would have {nodes:,} control points, over the limit of {MAX_NODES:,}: widen it")
        return lattice

    @classmethod
    def single_cell(cls, fixed: Image) -> Lattice:
        """Enough to hold any affine map."""
        return cls(fixed, fixed.extent_mm, (4, 4, 1 if fixed.is_flat else 4))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the coefficients."""
        return (*self.size[::-1], 4)

    @functools.cached_property
    def offsets_mm(self) -> np.ndarray:
        """Each node's place [z, y, x, 3] relative to the centre, along the fixed image's axes."""
        return (np.indices(self.size).T - (np.array(self.size) - 1) / 2) * self.spacing

    def coarser(self, halvings: int) -> Lattice:
        return Lattice.covering(self.fixed, self.spacing * 2**halvings)

    def spanning(self, axis: int, voxels: int) -> splines.Span:
        """From nodes to the centres of `voxels` that span the image along `axis` (0 is x)."""
        return splines.spanning(voxels, self.fixed.extent_mm[axis] / self.spacing[axis], self.size[axis])

    def offsets_of(self, points: np.ndarray) -> np.ndarray:
        """LPS points as `offsets_mm` has the nodes."""
        return (points - self.fixed.centre) @ self.fixed.volume.direction

    def taps(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each LPS point, the nodes that it reads and their weights. Beyond the image, those of its edge."""
        limit = self.fixed.extent_mm / 2
        places = self.offsets_of(points).clip(-limit, limit) / self.spacing + (np.array(self.size) - 1) / 2
        nodes, weights = np.zeros((len(points), 1), int), np.ones((len(points), 1), np.float32)
        for axis in 2, 1, 0:
            band = splines.evaluation(places[:, axis], self.size[axis])
            along = band[:, :1].astype(int) + np.arange(band.shape[1] - 1)
            nodes = (nodes[:, :, None] * self.size[axis] + along[:, None]).reshape(len(points), -1)
            weights = (weights[:, :, None] * band[:, None, 1:]).reshape(len(points), -1)
        return nodes, weights

    def shifts(self, coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
        """What host coefficients add to LPS points."""
        nodes, weights = self.taps(points)
        return (weights[..., None] * coefficients.reshape(-1, 4)[nodes, :3]).sum(axis=1) @ self.fixed.volume.direction.T

    def exported(self, backend: Backend, coefficients: Array, ndim: int) -> Volume:
        """Coefficients on the device, as a `Transform` holds them.

        Extra nodes fade the displacement out gently beyond the image, so the map stays continuous and invertible.
        """
        direction = self.fixed.volume.direction
        bands: list[np.ndarray | None] = [None] * (3 - ndim)
        for axis in reversed(range(ndim)):
            ends = filtered(backend, coefficients, [*[None] * (2 - axis), splines.ends(self.size[axis])])
            face = np.abs(backend.download(ends)).max()
            fade = min(math.ceil(FADE_LENGTH * face / self.spacing[axis]), MAX_FADE)
            bands.append(splines.fading(self.size[axis], 5 if self.size[axis] == 1 else 1, fade))
        in_lps = filtered(backend, coefficients, [None, None, None, splines.mixing(direction[:ndim])])
        array = backend.download(filtered(backend, in_lps, bands))
        origin = self.fixed.centre - direction @ ((np.array(array.shape[2::-1]) - 1) / 2 * self.spacing)
        geometry = self.spacing[:ndim], origin[:ndim], direction[:ndim, :ndim]
        return Volume(array.reshape(array.shape[3 - ndim :]), *geometry, is_vector=True)

    def smoothed_near(self, coefficients: np.ndarray, voxels: np.ndarray, radius: int) -> np.ndarray:
        """Host coefficients, those within `radius` nodes of the fixed voxels (x, y, z) smoothed once."""
        from scipy import ndimage

        grid, last = self.fixed.volume, np.array(self.size) - 1
        nodes = np.rint((voxels - (np.array(grid.size) - 1) / 2) * grid.spacing / self.spacing + last / 2).astype(int)
        near = np.zeros(self.shape[:3], bool)
        near[tuple(nodes.clip(0, last).T[::-1])] = True
        chosen = np.argwhere(ndimage.maximum_filter(near, 2 * radius + 1))
        total = coefficients[tuple(chosen.T)] * 6
        for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
            total += coefficients[tuple((chosen + step).clip(0, last[::-1]).T)]
        result = coefficients.copy()
        result[tuple(chosen.T)] = total / 12
        return result
