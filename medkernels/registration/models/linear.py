"""What the rigid and the affine model share. Their few parameters drive a spline of one cell."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from medkernels.device.structs import Struct
from medkernels.registration.backend import Array, Backend
from medkernels.registration.sampler import Sampler
from medkernels.registration.support import Support

# A weak prior against moving by much of the moving image's extent, which the frozen overlap would not notice.
TETHER = 0.5
GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)

SETTINGS = Struct("Linear", prior=("float", 12, 12), levers=("float", 3), spacing=("float", 3), is_rigid="int")
"""The prior costs `m @ prior @ m / 2` for the flattened `motion` m. `spacing` is the cell's."""


class LinearKernels(Protocol):
    def forward(self, settings: Any, parameters: Array, coefficients: Array) -> None:
        """Each node's displacement under the `motion`."""

    def backward(self, settings: Any, parameters: Array, forces: Array, gradient: Array, cost: Array) -> None:
        """From the derivative by the nodes to that by the parameters, with the prior."""


def cross_matrix(vectors: np.ndarray) -> np.ndarray:
    """The matrices [..., 3, 3] of the cross product with each vector."""
    return (vectors @ GENERATORS).reshape(*vectors.shape, 3)


def motion(settings: Any, parameters: np.ndarray) -> np.ndarray:
    """The 3x4 matrix from an offset from the centre to its displacement.

    The parameters are three rows of shape and a shift. A rigid model turns about the first row by Cayley's formula,
    which needs no trigonometry.
    """
    change = parameters[:3, :3].astype(float) / settings["levers"]
    if settings["is_rigid"]:
        change = 2 * (np.linalg.inv(np.eye(3) - cross_matrix(change[0] / 2)) - np.eye(3))
    return np.column_stack([change, parameters[3, :3]])


class Linear(abc.ABC):
    """Refines the matrix of `sampler`. Each of its parameters moves voxels by about 1 mm.

    `supports`, with their axes along the fixed image's, restrain what the masks leave undetermined.
    """

    is_rigid: ClassVar[bool]

    def __init__(self, backend: Backend, sampler: Sampler, supports: Sequence[Support] = ()) -> None:
        lattice = sampler.positions.lattice
        self._backend, self._fixed, extent = backend, lattice.fixed, lattice.fixed.extent_mm
        self._kernels: LinearKernels = backend.kernels("linear")
        tether = TETHER * sampler.extents_per_mm.T @ sampler.extents_per_mm
        prior = tether[:, None, :, None] * np.diag([*extent**2 / 12, 1])[:, None]
        prior[:, :3, :, :3] += self.stiffness(supports).reshape(3, 3, 3, 3)
        levers = self.levers(np.maximum(extent, extent.max() / 8) / np.sqrt(12))
        self._settings = SETTINGS(
            prior=prior.reshape(12, 12), levers=levers, spacing=lattice.spacing, is_rigid=self.is_rigid
        )
        self.coefficients, self.by_coefficients = backend.empty(lattice.shape), backend.empty(lattice.shape)
        self.parameters = backend.zeros((4, 4))
        self.gradient = self.direction = backend.empty((4, 4))

    @abc.abstractmethod
    def levers(self, spread: np.ndarray) -> np.ndarray:
        """What each column of the shape is divided by, where voxels lie this far from the centre along each axis."""

    @abc.abstractmethod
    def stiffness(self, supports: Sequence[Support]) -> np.ndarray:
        """The model's own prior, as a 9x9 weight on the flattened change of the matrix."""

    def forward(self) -> None:
        self._kernels.forward(self._settings, self.parameters, self.coefficients)

    def backward(self, cost: Array) -> None:
        self._kernels.backward(self._settings, self.parameters, self.by_coefficients, self.gradient, cost)

    def matrix(self, parameters: Array) -> np.ndarray:
        """The LPS matrix to apply before that of the sampler."""
        lps_from_local, local = np.eye(4), np.eye(4)
        lps_from_local[:3, :3], lps_from_local[:3, 3] = self._fixed.volume.direction, self._fixed.centre
        local[:3] += motion(self._settings, self._backend.download(parameters))
        return lps_from_local @ local @ np.linalg.inv(lps_from_local)
