"""Squared differences."""

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.terms.difference import DifferenceKernels


class Kernels(CpuKernels, DifferenceKernels):
    def compare(self, fixed: Array, marks: Array, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        arguments = fixed.ravel(), marks.ravel(), samples.reshape(-1, 4), scale, total, slopes.ravel()
        self.run(compare, fixed.size, fixed.size / 8, *arguments)


@jit
def compare(
    start: int, stop: int, fixed: Array, marks: Array, samples: Array, scale: float, total: Array, slopes: Array
) -> None:
    part = 0
    for at in range(start, stop):
        gap = 0.0 if marks[at] == EXCLUDED else fixed[at] - samples[at, 3]
        slopes[at] = 2 * scale * gap
        part += int(gap * gap * FIXED_POINT_ONE + 0.5)
    atomic_add(total, 0, part)
