"""Local cross-correlation."""

from types import MappingProxyType

from medkernels.device import DeviceArray as Array
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cuda.backend import CudaKernels
from medkernels.registration.terms.correlation import VARIANCE_FLOOR, CorrelationKernels


class Kernels(CudaKernels, CorrelationKernels):
    defines = MappingProxyType(
        {"EXCLUDED": EXCLUDED, "FIXED_POINT_ONE": FIXED_POINT_ONE, "VARIANCE_FLOOR": VARIANCE_FLOOR}
    )

    def products(self, fixed: Array, marks: Array, samples: Array | None, moments: Array) -> None:
        self.each("products", fixed.size, fixed, marks, samples, fixed.size, moments)

    def correlate(self, marks: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
        self.each("correlate", marks.size, marks, fixed_sums, marks.size, moments, total)

    def slopes(self, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
        self.each("correlation_slopes", fixed.size, fixed, samples, scale, fixed.size, moments)
