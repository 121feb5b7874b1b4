"""Local cross-correlation."""

from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration import splines
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE, filter_along_axes
from medkernels.registration.cpu import bands
from medkernels.registration.cpu.backend import NOTHING, Array
from medkernels.registration.terms.correlation import VARIANCE_FLOOR, CorrelationKernels, Windows


class Kernels(bands.Kernels, CorrelationKernels):
    def prepare(self, shape: tuple[int, ...], radius: int) -> Windows:
        return _Planes(self, shape, radius)


class _Planes(Windows):
    """Each buffer is three planes, and the boxes are banded filters."""

    def __init__(self, kernels: Kernels, shape: tuple[int, ...], radius: int) -> None:
        self._kernels, self._boxes = kernels, [splines.convolving(n, (1,) * (radius + 1)) for n in shape]
        self._fixed_sums, self._first, self._second = np.empty((3, 3, *shape), np.float32)

    def describe(self, marks: Array, fixed: Array) -> None:
        self._marks, self._fixed = marks.ravel(), fixed.ravel()
        self._each(products, 1, self._fixed, self._marks, NOTHING.reshape(-1, 4), self._first.reshape(3, -1))
        filter_along_axes(self._kernels, self._first, self._boxes, 1, self._fixed_sums)

    def compare(self, samples: Array, scale: float, total: Array) -> Array:
        samples, first = samples.reshape(-1, 4), self._first.reshape(3, -1)
        self._each(products, 1, self._fixed, self._marks, samples, first)
        filter_along_axes(self._kernels, self._first, self._boxes, 1, self._second)
        self._each(correlate, 2, self._marks, self._fixed_sums.reshape(3, -1), self._second.reshape(3, -1), total)
        filter_along_axes(self._kernels, self._second, self._boxes, 1, self._first)
        self._each(correlation_slopes, 1, self._fixed, samples, scale, first)
        return self._first[0]

    def _each(self, kernel: Any, cost: float, *args: Any) -> None:
        self._kernels.run(kernel, len(self._marks), cost * len(self._marks) / 8, *args)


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
