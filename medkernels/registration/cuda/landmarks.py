"""The pull of landmarks."""

from typing import Any

from medkernels.device import DeviceArray as Array
from medkernels.registration.cuda.backend import TALLY_DEFINES, CudaKernels
from medkernels.registration.terms.landmarks import PAIR, SETTINGS, LandmarkKernels, Sparse


class Kernels(CudaKernels, LandmarkKernels):
    structs, defines = (SETTINGS, PAIR), TALLY_DEFINES

    def measure(
        self, settings: Any, pairs: Array, reading: Sparse, coefficients: Array, forces: Array, cost: Array
    ) -> None:
        self.each("measure", len(pairs), settings, pairs, len(pairs), *reading, coefficients, forces, cost, threads=32)

    def add_gradient(self, nodes: Array, adjoint: Sparse, forces: Array, gradient: Array) -> None:
        self.each("add_gradient", len(nodes), nodes, len(nodes), *adjoint, forces, gradient, threads=64)
