"""Cost terms. Each declares its own kernels, which `cpu` and `cuda` supply in files of the same name."""

from typing import Protocol

from medkernels.registration.backend import Array


class Term(Protocol):
    """A cost of the spline's coefficients."""

    def enqueue(self, coefficients: Array, gradient: Array, cost: Array) -> None:
        """Add the cost to an int64 tally, in units of TALLY_ONE, and its derivative to `gradient`. Allocate nothing."""


class Metric(Protocol):
    """A likeness of sampled values to fixed ones; higher is better. `Similarity` makes a term of one or several."""

    gain: float
    """The cost is -gain * value. Gains make the metrics about equally steep, so that one smoothness suits all."""

    def freeze(self) -> None:
        """Prepare for the voxels that the sampler has just selected."""

    @property
    def unit(self) -> float:
        """The value of 1 in its tally."""

    def measure(self, scale: float, tally: Array) -> None:
        """Enqueue the value, into an int64 that holds 0, and `scale` times its sum's derivative by each sample."""

    def carry_back(self, add: bool) -> None:
        """Enqueue `Sampler.carry_back` for that derivative."""
