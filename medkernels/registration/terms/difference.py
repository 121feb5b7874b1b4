"""Minus the mean squared difference, which compares the two images' guiding labels."""

from typing import Protocol

from medkernels.registration.backend import FIXED_POINT_ONE, Array, Backend
from medkernels.registration.sampler import Sampler


class DifferenceKernels(Protocol):
    def compare(self, fixed: Array, marks: Array, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        """Add the fixed-point sum of squares to `total`, and set `slopes` to `scale` times the metric's derivative."""


class Difference:
    gain = 10.0  # where labels and images disagree, the labels win

    def __init__(self, backend: Backend, sampler: Sampler) -> None:
        self._sampler, self._slopes = sampler, backend.empty(sampler.marks.shape)
        self._kernels: DifferenceKernels = backend.kernels("difference")

    def freeze(self) -> None:
        """There is nothing to prepare."""

    @property
    def unit(self) -> float:
        return -1 / FIXED_POINT_ONE / self._sampler.count

    def measure(self, scale: float, tally: Array) -> None:
        sampler = self._sampler
        self._kernels.compare(sampler.level.fixed.values, sampler.marks, sampler.read(), scale, tally, self._slopes)

    def carry_back(self, add: bool) -> None:
        self._sampler.carry_back(self._slopes, add)
