"""The rigid and the affine model."""

from typing import Any

from medkernels.device import DeviceArray as Array
from medkernels.registration.cuda.backend import TALLY_DEFINES, WARP, CudaKernels
from medkernels.registration.models.linear import SETTINGS, LinearKernels


class Kernels(CudaKernels, LinearKernels):
    structs, defines = (SETTINGS,), TALLY_DEFINES

    def forward(self, settings: Any, parameters: Array, coefficients: Array) -> None:
        self.stream.launch(self.module["forward"], 1, coefficients.size // 4, settings, parameters, coefficients)

    def backward(self, settings: Any, parameters: Array, forces: Array, gradient: Array, cost: Array) -> None:
        arguments = settings, parameters, forces, forces.size // 4, gradient, cost
        self.stream.launch(self.module["backward"], 1, WARP, *arguments)
