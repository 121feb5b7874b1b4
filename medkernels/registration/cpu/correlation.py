"""Local cross-correlation."""

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cpu.backend import NOTHING, Array, CpuKernels
from medkernels.registration.terms.correlation import VARIANCE_FLOOR, CorrelationKernels


class Kernels(CpuKernels, CorrelationKernels):
    def products(self, fixed: Array, marks: Array, samples: Array | None, moments: Array) -> None:
        flat = (NOTHING if samples is None else samples).reshape(-1, 4)
        arguments = fixed.ravel(), marks.ravel(), flat, moments.reshape(3, -1)
        self.run(products, fixed.size, fixed.size / 8, *arguments)

    def correlate(self, marks: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
        arguments = marks.ravel(), fixed_sums.reshape(3, -1), moments.reshape(3, -1), total
        self.run(correlate, marks.size, marks.size / 4, *arguments)

    def slopes(self, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
        arguments = fixed.ravel(), samples.reshape(-1, 4), scale, moments.reshape(3, -1)
        self.run(correlation_slopes, fixed.size, fixed.size / 8, *arguments)


@jit
def products(start: int, stop: int, fixed: Array, marks: Array, samples: Array, moments: Array) -> None:
    """(1, f, ff) for voxels `start` to `stop`, or (m, mm, fm) if there are samples."""
    for at in range(start, stop):
        f = fixed[at]
        if marks[at] == EXCLUDED:
            moments[0, at] = moments[1, at] = moments[2, at] = 0
        elif len(samples):
            m = samples[at, 3]
            moments[0, at], moments[1, at], moments[2, at] = m, m * m, f * m
        else:
            moments[0, at], moments[1, at], moments[2, at] = 1, f, f * f


@jit
def correlate(start: int, stop: int, marks: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
    """Replace window sums by the terms of the derivative; add the squared correlations to `total` in fixed point."""
    part = 0
    for at in range(start, stop):
        if marks[at] == EXCLUDED:
            moments[0, at] = moments[1, at] = moments[2, at] = 0
            continue
        share = 1.0 / fixed_sums[0, at]
        mean_f, mean_m = fixed_sums[1, at] * share, moments[0, at] * share
        spread_f = fixed_sums[2, at] * share - mean_f * mean_f + VARIANCE_FLOOR
        spread_m = moments[1, at] * share - mean_m * mean_m + VARIANCE_FLOOR
        covariance = moments[2, at] * share - mean_f * mean_m
        ratio = covariance / (spread_f * spread_m)
        a = 2 * ratio * share
        b = a * covariance / spread_m
        moments[0, at], moments[1, at], moments[2, at] = a, b, b * mean_m - a * mean_f
        part += int(ratio * covariance * FIXED_POINT_ONE + 0.5)
    atomic_add(total, 0, part)


@jit
def correlation_slopes(start: int, stop: int, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
    """Put the cost's derivative by each moving value in the first plane of the filtered terms."""
    for at in range(start, stop):
        moments[0, at] = scale * (fixed[at] * moments[0, at] - samples[at, 3] * moments[1, at] + moments[2, at])
