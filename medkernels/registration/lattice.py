"""The B-spline's control points: a grid along the fixed image's axes, with a knot at its centre."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from medkernels.errors import InputError
from medkernels.registration import splines
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters
from medkernels.volume import Volume

MAX_NODES = 2**23
MAX_FADE = 24
T = dict(cells=28, gv=4.0)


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
            voxels = min(max(fixed.width_mm / fixed.voxel_mm / T["cells"], 2.5), T["gv"]) * 2**halvings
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

    def evaluation(self, axis: int, voxels: int) -> np.ndarray:
        """The band from nodes to the centres of `voxels` that span the image along `axis` (0 is x)."""
        offsets = ((np.arange(voxels) + 0.5) / voxels - 0.5) * self.fixed.extent_mm[axis]
        return splines.evaluation(offsets / self.spacing[axis] + (self.size[axis] - 1) / 2, self.size[axis])

    def exported(self, coefficients: np.ndarray, ndim: int) -> Volume:
        """The coefficients as a `Transform` holds them.

        Extra nodes fade the displacement out gently beyond the image, so the map stays continuous and invertible.
        """
        values = np.repeat(coefficients, 5, axis=0) if self.fixed.is_flat and ndim == 3 else coefficients
        first = -(np.array(values.shape[2::-1]) - 1) / 2
        faces = [np.abs(np.take(values, [0, -1], axis)).max() for axis in (2, 1, 0)]
        for axis in range(ndim):
            fade = min(math.ceil(3 * faces[axis] / self.spacing[axis]), MAX_FADE)
            ramp = np.float32([0, 0, *np.arange(fade + 1) / (fade + 1)]).reshape(-1, 1, 1, 1)
            along = np.moveaxis(values, 2 - axis, 0)
            wider = np.empty([n + 2 * len(ramp) * (k == 2 - axis) for k, n in enumerate(values.shape)], np.float32)
            np.concatenate([ramp * along[0], along, ramp[::-1] * along[-1]], out=np.moveaxis(wider, 2 - axis, 0))
            values, first[axis] = wider, first[axis] - len(ramp)
        direction = self.fixed.volume.direction
        origin = self.fixed.centre + direction @ (first * self.spacing)
        array = (values.reshape(-1, 4)[:, :ndim] @ direction[:ndim, :ndim].T).reshape(*values.shape[3 - ndim : 3], ndim)
        return Volume(array, self.spacing[:ndim], origin[:ndim], direction[:ndim, :ndim], is_vector=True)
