"""Motion models. Each turns its parameters into a spline's coefficients, which `Positions` takes to every voxel."""

from typing import Protocol

from medkernels.registration.backend import Array


class Model(Protocol):
    """`forward` and `backward` only enqueue work, which is recorded once."""

    parameters: Array
    coefficients: Array
    by_coefficients: Array
    """The terms' derivative."""
    gradient: Array
    """That by the parameters."""
    direction: Array
    """The gradient, preconditioned."""

    def forward(self) -> None:
        """Write the coefficients."""

    def backward(self, cost: Array) -> None:
        """Write the gradient and the direction, and add the model's own prior to the tally `cost`."""
