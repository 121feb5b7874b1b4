"""Local cross-correlation: the mean over voxels of the squared correlation in a box around each."""

from typing import Protocol

from medkernels.registration import splines
from medkernels.registration.backend import FIXED_POINT_ONE, Array, Backend, BandKernels, filter_along_axes
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.sampler import Sampler

VARIANCE_FLOOR = 1e-4  # local contrast under 1% of the intensity window is mostly noise


class CorrelationKernels(Protocol):
    """`moments` is three planes of the fixed level's shape; cuda/correlation.cu has the formulas."""

    def products(self, fixed: Array, marks: Array, samples: Array | None, moments: Array) -> None:
        """Write (m, mm, fm), or (1, f, ff) without samples; zero where excluded."""

    def correlate(self, marks: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
        """Turn window sums into the derivative's terms, and add the fixed-point sum of correlations to `total`."""

    def slopes(self, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
        """From the window sums of those terms, leave the derivative by each moving value in the first plane."""


class Correlation:
    gain = 2.0

    def __init__(self, backend: Backend, sampler: Sampler, parameters: RegistrationParameters) -> None:
        self._sampler, self._fixed = sampler, sampler.level.fixed.values
        self._kernels: CorrelationKernels = backend.kernels("correlation")
        self._bands: BandKernels = backend.kernels("bands")
        shape = self._fixed.shape
        self._boxes = [backend.constant(splines.convolving(n, (1,) * (parameters.window_radius + 1))) for n in shape]
        self._fixed_sums, self._first, self._second = (backend.empty((3, *shape)) for _ in range(3))

    def freeze(self) -> None:
        self._kernels.products(self._fixed, self._sampler.marks, None, self._first)
        self._sum_windows(self._first, self._fixed_sums)

    def measure(self, scale: float, tally: Array) -> None:
        marks, samples = self._sampler.marks, self._sampler.read()
        self._kernels.products(self._fixed, marks, samples, self._first)
        self._sum_windows(self._first, self._second)
        self._kernels.correlate(marks, self._fixed_sums, self._second, tally)
        self._sum_windows(self._second, self._first)
        self._kernels.slopes(self._fixed, samples, scale, self._first)

    def carry_back(self, add: bool) -> None:
        self._sampler.carry_back(self._first[0], add)

    @property
    def unit(self) -> float:
        return 1 / FIXED_POINT_ONE / self._sampler.count

    def _sum_windows(self, source: Array, target: Array) -> None:
        """Overwrites `source` too."""
        filter_along_axes(self._bands, source, self._boxes, 1, target)
