"""Mutual information, fused with the sampler."""

from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE, TALLY_ONE, Sampling
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.cpu.interpolation import weights
from medkernels.registration.cpu.sampler import carry_back_row, row_count, sample_row
from medkernels.registration.cpu.simd import clamp, lane, load, spread, whole
from medkernels.registration.terms.information import InformationKernels


class Kernels(CpuKernels, InformationKernels):
    def classify(self, fixed: Array, marks: Array, bins: int, classes: Array) -> None:
        self.run(classify, fixed.size, fixed.size / 20, fixed.ravel(), marks.ravel(), bins, classes.ravel())

    def sample(self, sampling: Sampling, spline: Array, classes: Array, samples: Array, histogram: Array) -> None:
        arguments = spline, classes.ravel(), samples.reshape(-1, 4), len(histogram), histogram.ravel()
        self.run(
            sample, row_count(classes), classes.size, sampling.rows, sampling.along_x, sampling.mapping, *arguments
        )

    def tabulate(self, histogram: Array, normalized: bool, scale: float, slopes: Array, tally: Array) -> None:
        total = histogram.sum()
        counts = histogram, histogram.sum(axis=1), histogram.sum(axis=0)
        logs = [np.log(np.maximum(count, 1) / total) for count in counts]
        joint, fixed, moving = (-(count * log).sum() / total for count, log in zip(counts, logs, strict=True))
        if normalized:
            value = (fixed + moving) / joint
            table = (value * logs[0] - logs[2]) * (scale / joint)
        else:
            value = fixed + moving - joint
            table = (logs[0] - logs[2]) * scale
        tally[0] = value * TALLY_ONE
        a, b, c, d = table[:, :-3], table[:, 1:-2], table[:, 2:-1], table[:, 3:]
        slopes[:, :-3, :3] = np.stack([(c - a) / 2, a - 2 * b + c, (d - a + 3 * (b - c)) / 2], axis=-1)
        histogram[...] = 0

    def carry_back(self, sampling: Sampling, classes: Array, samples: Array, slopes: Array, add: bool) -> None:
        arguments = *sampling, classes.ravel(), samples.reshape(-1, 4), slopes, add
        self.run(carry_back, row_count(classes), classes.size / 4, *arguments)


@jit
def classify(start: int, stop: int, fixed: Array, marks: Array, bins: int, classes: Array) -> None:
    for at in range(np.uint64(start), np.uint64(stop)):
        classes[at] = EXCLUDED if marks[at] == EXCLUDED else min(int(fixed[at] * bins), bins - 1)


@jit
def sample(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    mapping: Any,
    spline: Array,
    classes: Array,
    samples: Array,
    bins: int,
    total: Array,
) -> None:
    width = len(along_x)
    positions, histogram = np.empty((width, 4), np.float32), np.zeros(bins * bins, np.int64)
    gain, top = np.float32(bins - 4), np.float32(bins - 3.001)
    for row in range(start, stop):
        sample_row(row, rows, along_x, mapping, spline, classes, samples, positions)
        for at in range(np.uint64(row * width), np.uint64(row * width + width)):
            if classes[at] != EXCLUDED:
                place = clamp(spread(load(samples, 4 * at), 3) * gain + 0.5, 0.0, top)
                corner, cell = whole(place)
                shares = whole(weights(place - corner) * FIXED_POINT_ONE + 0.5)[1]
                for k in range(4):
                    histogram[np.uint64(classes[at] * bins + cell[0] + k)] += shares[k]
    for at in range(len(histogram)):
        if histogram[at]:
            atomic_add(total, at, histogram[at])


@jit(inline=True)
def _tabulated_slope(slopes: Array, at: int, fixed_bin: int, value: float) -> Any:
    bins, slope = len(slopes), np.float32(0)
    place = value * np.float32(bins - 4) + np.float32(0.5)
    if np.float32(0) <= place <= np.float32(bins - 3.001):
        cell = np.int32(place)
        t, poly = place - np.float32(cell), load(slopes, 4 * (fixed_bin * bins + cell))
        slope = lane(poly, 0) + t * (lane(poly, 1) + t * lane(poly, 2))
    return slope


@jit
def carry_back(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    cell_starts: Array,
    mapping: Any,
    classes: Array,
    samples: Array,
    slopes: Array,
    add: bool,
) -> None:
    for row in range(start, stop):
        carry_back_row(row, rows, along_x, cell_starts, mapping, classes, samples, _tabulated_slope, slopes, add)
