"""What the terms on the lattice alone share."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from medkernels.registration.backend import Array, Backend
from medkernels.registration.sampler import Sampler


class PenaltyKernels(Protocol):
    def prepare(self, shape: tuple[int, ...], settings: Any, *more: Array) -> Callable[[Array, Array, Array], None]:
        """`Term.enqueue` for coefficients of this shape."""


class Penalty:
    """A term that is all in its kernels."""

    def __init__(self, backend: Backend, stage: str, sampler: Sampler, settings: Any, *more: Array) -> None:
        kernels: PenaltyKernels = backend.kernels(stage)
        self._enqueue = kernels.prepare(sampler.positions.lattice.shape, settings, *more)

    def enqueue(self, coefficients: Array, gradient: Array, cost: Array) -> None:
        self._enqueue(coefficients, gradient, cost)


def node_share(sampler: Sampler) -> float:
    """A node's cell over the volume that takes part. The metric is a mean over that, so penalties are too."""
    lattice, level = sampler.positions.lattice, sampler.positions.level
    return np.prod((lattice.spacing / level.fixed.spacing)[: 2 if lattice.fixed.is_flat else 3]) / sampler.count
