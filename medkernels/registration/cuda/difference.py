"""Squared differences."""

from types import MappingProxyType

from medkernels.device import DeviceArray as Array
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cuda.backend import CudaKernels
from medkernels.registration.terms.difference import DifferenceKernels


class Kernels(CudaKernels, DifferenceKernels):
    defines = MappingProxyType({"EXCLUDED": EXCLUDED, "FIXED_POINT_ONE": FIXED_POINT_ONE})

    def compare(self, fixed: Array, marks: Array, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        self.each("compare", fixed.size, fixed, marks, samples, scale, fixed.size, total, slopes)
