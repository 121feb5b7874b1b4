"""The B-spline, whose parameters are its coefficients."""

from medkernels.registration import splines
from medkernels.registration.backend import Array, Backend, BandKernels
from medkernels.registration.models.lattice import Lattice

PRECONDITIONER = tuple(0.45**n for n in range(6))  # smoothing the gradient moves regions together, and converges sooner


class Spline:
    """Starts from `coefficients`."""

    def __init__(self, backend: Backend, lattice: Lattice, coefficients: Array, preconditioned: bool) -> None:
        self._bands: BandKernels = backend.kernels("bands")
        self.parameters = self.coefficients = backend.empty(lattice.shape)
        backend.copy(self.parameters, coefficients)
        self.gradient = self.by_coefficients = self.direction = backend.empty(lattice.shape)
        self._passes = []
        spare = [backend.empty(lattice.shape) for _ in range(2 * preconditioned)]
        for axis, side in enumerate(lattice.size[::-1] if preconditioned else ()):
            blur = backend.constant(splines.convolving(side, PRECONDITIONER))
            self._passes.append((self.direction, blur, axis, spare[axis % 2]))
            self.direction = spare[axis % 2]

    def forward(self) -> None:
        """There is nothing to do."""

    def backward(self, cost: Array) -> None:
        for arguments in self._passes:
            self._bands.filter(*arguments)
