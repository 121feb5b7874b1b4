"""The optimiser."""

from types import MappingProxyType

import numpy as np

from medkernels.device import DeviceArray as Array
from medkernels.registration import optimizers
from medkernels.registration.cuda.backend import WARP, CudaKernels
from medkernels.registration.optimizers import ENTRY, STATE, SUMS, DescentKernels

CONSTANTS = "RING", "PATIENCE", "SUFFICIENT_DECREASE", "BACKTRACKS", "LEAST_CURVATURE", "GROWTH", "SHRINKAGE"


class Kernels(CudaKernels, DescentKernels):
    structs, defines = (STATE, SUMS, ENTRY), MappingProxyType({name: getattr(optimizers, name) for name in CONSTANTS})

    def take_step(self, state: Array, rows: Array, base: Array, trial: Array) -> None:
        self.each("take_step", base.size // 4, state, base.size // 4, rows, base, trial, threads=128)

    def measure_direction(self, state: Array, gradient: Array, direction: Array, rows: Array, sums: Array) -> None:
        arguments = state, gradient, direction, gradient.size // 4, rows, sums
        self.stream.launch(self.module["measure_direction"], len(sums), (WARP, len(rows) + 1), *arguments)

    def advance(self, state: Array, sums: Array, tally: Array, worth: Array, log: np.ndarray) -> None:
        arguments = state, sums, len(sums), tally, worth, len(tally), log, len(log)
        self.stream.launch(self.module["advance"], 1, (WARP, min(len(sums), 16)), *arguments)
