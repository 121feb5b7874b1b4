"""Launches a file that builds on penalty.cuh."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from medkernels.device import DeviceArray as Array
from medkernels.device.structs import xyz
from medkernels.registration.cuda.backend import TALLY_DEFINES, CudaKernels
from medkernels.registration.terms.penalty import PenaltyKernels

THREADS = 128


class TwoPasses(CudaKernels, PenaltyKernels):
    """`measure` leaves `work_bytes` for each node, which `add_gradient` gathers."""

    defines = TALLY_DEFINES
    work_bytes: ClassVar[int]

    def prepare(self, shape: tuple[int, ...], settings: Any, *more: Array) -> Callable[[Array, Array, Array], None]:
        nodes = math.prod(shape[:3])
        work = self.stream.empty(nodes * self.work_bytes, np.uint8)

        def enqueue(coefficients: Array, gradient: Array, cost: Array) -> None:
            arguments = coefficients, xyz(shape), settings, work
            self.each("measure", nodes, *arguments, cost, *more, threads=THREADS)
            self.each("add_gradient", nodes, *arguments, gradient, threads=THREADS)

        return enqueue
