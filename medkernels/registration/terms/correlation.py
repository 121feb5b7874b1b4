"""Local cross-correlation: the mean over voxels of the squared correlation in a box around each."""

from typing import Protocol

from medkernels.registration.backend import FIXED_POINT_ONE, Array, Backend
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.sampler import Sampler

VARIANCE_FLOOR = 1e-4  # local contrast under 1% of the intensity window is mostly noise


class Windows(Protocol):
    """The boxes of one level. Each device lays out its own buffers; cuda/correlation.cu has the formulas."""

    def describe(self, marks: Array, fixed: Array) -> None:
        """Keep each box's count, and its sums of the fixed values and their squares."""

    def compare(self, samples: Array, scale: float, total: Array) -> Array:
        """Add the fixed-point sum of the correlations to `total`, and return `scale` times the derivative of that sum
        by each moving value. This must allocate nothing."""


class CorrelationKernels(Protocol):
    def prepare(self, shape: tuple[int, ...], radius: int) -> Windows: ...


class Correlation:
    gain = 2.0

    def __init__(self, backend: Backend, sampler: Sampler, parameters: RegistrationParameters) -> None:
        kernels: CorrelationKernels = backend.kernels("correlation")
        self._sampler, self._windows = sampler, kernels.prepare(sampler.marks.shape, parameters.window_radius)

    def freeze(self) -> None:
        self._windows.describe(self._sampler.marks, self._sampler.level.fixed.values)

    @property
    def unit(self) -> float:
        return 1 / FIXED_POINT_ONE / self._sampler.count

    def measure(self, scale: float, tally: Array) -> None:
        self._slopes = self._windows.compare(self._sampler.read(), scale, tally)

    def carry_back(self, add: bool) -> None:
        self._sampler.carry_back(self._slopes, add)
