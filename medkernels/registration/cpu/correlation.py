"""Local cross-correlation. As on the GPU, one pass sums each box within its slice, and the next finishes it along z."""

import math
from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cpu.backend import NOTHING, Array, CpuKernels
from medkernels.registration.cpu.simd import load_twin, store
from medkernels.registration.terms.correlation import VARIANCE_FLOOR, CorrelationKernels, Windows

STRIP = 64  # rows of a slice that one thread sums at a time
FIXED, PRODUCTS, TERMS = range(3)  # what is summed
u64 = np.uint64  # an index that cannot be negative needs no check, which lets loops vectorise


class Kernels(CpuKernels, CorrelationKernels):
    def prepare(self, shape: tuple[int, ...], radius: int) -> Windows:
        return _Strips(self, shape, radius)


class _Strips(Windows):
    """Buffers are [z, y, 3, x]. The kernels get every array flat, which compiles in half the time."""

    def __init__(self, kernels: Kernels, shape: tuple[int, ...], radius: int) -> None:
        self._kernels, self._shape, self._radius, self._size = kernels, shape, radius, math.prod(shape)
        self._fixed_sums, self._sums, self._terms = (np.empty(3 * self._size, np.float32) for _ in range(3))

    def describe(self, marks: Array, fixed: Array) -> None:
        self._marks, self._fixed = marks.ravel(), fixed.ravel()
        self._pass(FIXED, NOTHING, self._fixed_sums, 0.0, np.zeros(1, np.int64))

    def compare(self, samples: Array, scale: float, total: Array) -> Array:
        for what in PRODUCTS, TERMS:
            self._pass(what, samples.ravel(), self._terms, scale, total)
        return self._terms[: self._size].reshape(self._shape)

    def _pass(self, what: int, samples: Array, out: Array, scale: float, total: Array) -> None:
        (depth, height, _), work = self._shape, self._size * self._radius / 5
        shared = what, self._shape, self._radius, self._fixed, self._marks, samples, self._sums
        self._kernels.run(sum_in_slices, depth * -(-height // STRIP), work, *shared, self._terms)
        self._kernels.run(finish, depth * height, work, *shared, self._fixed_sums, out, scale, total)


@jit
def _sum_lines(total: Array, at: int, length: int, lines: Array, first: int, count: int, step: int) -> None:
    """A stretch of `total` becomes the sum of `count` stretches of `lines`."""
    if length < 16:
        for x in range(length):
            total[at + x] = lines[first + x]
            for n in range(1, count):
                total[at + x] += lines[first + x + n * step]
        return
    for start in range(0, length, 16):
        x = min(start, length - 16)
        left, right = load_twin(lines, first + x), load_twin(lines, first + x + 8)
        for n in range(1, count):
            left = left + load_twin(lines, first + x + n * step)
            right = right + load_twin(lines, first + x + n * step + 8)
        store(total, at + x, left)
        store(total, at + x + 8, right)


@jit
def sum_in_slices(
    start: int,
    stop: int,
    what: int,
    shape: Any,
    radius: int,
    fixed: Array,
    marks: Array,
    samples: Array,
    sums: Array,
    terms: Array,
) -> None:
    """The range counts strips. It sums (1, f, ff), (m, mm, fm) or the terms; zero where excluded."""
    _, height, width = shape
    strips, padded, line = -(-height // STRIP), width + 2 * radius, 3 * width
    row, across = np.zeros(3 * padded, np.float32), np.empty((STRIP + 2 * radius) * line, np.float32)
    for strip in range(start, stop):
        above, top = strip // strips * height, strip % strips * STRIP
        first = max(top - radius, 0)
        for y in range(first, min(top + STRIP + radius, height)):
            for x in range(width):
                at = (above + y) * width + x
                if what == TERMS:
                    own = (above + y) * line + x
                    a, b, c = terms[u64(own)], terms[u64(own + width)], terms[u64(own + 2 * width)]
                else:
                    used = np.float32(marks[u64(at)] != EXCLUDED)
                    f = used * fixed[u64(at)]
                    a = used * samples[u64(4 * at + 3)] if what == PRODUCTS else used
                    b, c = (a * a, f * a) if what == PRODUCTS else (f, f * f)
                row[u64(radius + x)], row[u64(padded + radius + x)], row[u64(2 * padded + radius + x)] = a, b, c
            for k in range(3):
                _sum_lines(across, (y - first) * line + k * width, width, row, k * padded, 2 * radius + 1, np.int64(1))
        for y in range(top, min(top + STRIP, height)):
            low, high = max(y - radius, 0), min(y + radius + 1, height)
            _sum_lines(sums, (above + y) * line, line, across, (low - first) * line, high - low, line)


@jit
def finish(
    start: int,
    stop: int,
    what: int,
    shape: Any,
    radius: int,
    fixed: Array,
    marks: Array,
    samples: Array,
    sums: Array,
    fixed_sums: Array,
    out: Array,
    scale: float,
    total: Array,
) -> None:
    """The range counts rows. From whole boxes it makes the fixed sums, the terms and the metric, or the slopes."""
    depth, height, width = shape
    line, part, gain, floor = 3 * width, 0, np.float32(scale), np.float32(VARIANCE_FLOOR)
    box = np.empty(line, np.float32)
    for number in range(start, stop):
        y, z = number // depth, number % depth  # along z, so that the box's other rows are still in the cache
        low, high, row = max(z - radius, 0), min(z + radius + 1, depth), z * height + y
        target, place = (out, row * line) if what == FIXED else (box, 0)
        _sum_lines(target, place, line, sums, (low * height + y) * line, high - low, height * line)
        for x in range(width * (what == PRODUCTS)):
            one, two, three = u64(row * line + x), u64(row * line + width + x), u64(row * line + 2 * width + x)
            share = np.float32(1) / fixed_sums[one] if marks[u64(row * width + x)] != EXCLUDED else np.float32(0)
            mean_f, mean_m = fixed_sums[two] * share, box[u64(x)] * share
            spread_f = fixed_sums[three] * share - mean_f * mean_f + floor
            spread_m = box[u64(width + x)] * share - mean_m * mean_m + floor
            covariance = box[u64(2 * width + x)] * share - mean_f * mean_m
            ratio = covariance / (spread_f * spread_m)
            a = (ratio + ratio) * share
            b = a * covariance / spread_m
            out[one], out[two], out[three] = a, b, b * mean_m - a * mean_f
            part += int(np.int32(ratio * covariance * np.float32(FIXED_POINT_ONE) + np.float32(0.5)))
        for x in range(width * (what == TERMS)):
            at = row * width + x
            moved = samples[u64(4 * at + 3)] * box[u64(width + x)]
            out[u64(at)] = gain * (fixed[u64(at)] * box[u64(x)] - moved + box[u64(2 * width + x)])
    atomic_add(total, 0, part)
