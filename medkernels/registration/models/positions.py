"""A spline at each voxel of a fixed level, and the way back for gradients."""

from medkernels.registration.backend import Array, Backend, BandKernels
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.pyramid import Level


class Positions:
    """No position is stored: the spline is evaluated along z and y into `rows`, and kernels finish it along x."""

    def __init__(self, backend: Backend, level: Level, lattice: Lattice) -> None:
        self.level, self.lattice = level, lattice
        self._bands: BandKernels = backend.kernels("bands")
        (_, height, depth), (nx, ny, _) = level.fixed.size, lattice.size
        x, y, z = (lattice.spanning(axis, voxels) for axis, voxels in enumerate(level.fixed.size))
        self.along_x, self.cell_starts = backend.constant(x.band), backend.constant(x.cell_starts)
        self._along_y, self._along_z = backend.constant(y.band), backend.constant(z.band)
        self._back_y, self._back_z = backend.constant(y.adjoint), backend.constant(z.adjoint)
        self._planes, self.rows = backend.empty((depth, ny, nx, 4)), backend.empty((depth, height, nx, 4))

    def expand(self, coefficients: Array) -> None:
        """Set the spline."""
        self._bands.filter(coefficients, self._along_z, 0, self._planes)
        self._bands.filter(self._planes, self._along_y, 1, self.rows)

    def gather(self, forces: Array, gradient: Array) -> None:
        """The adjoint of `expand`, for a derivative by the rows."""
        self._bands.filter(forces, self._back_y, 1, self._planes)
        self._bands.filter(self._planes, self._back_z, 0, gradient)
