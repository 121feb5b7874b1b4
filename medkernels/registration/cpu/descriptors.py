"""Self-similarity descriptors, eight voxels at a time.

Each quantity is a flat plane for each axis. A row ends in a spare voxel, a slice in a spare row, and a plane has
margins, so no loop meets an edge. `links` is 1 where the next voxel along an axis also takes part. `steps` holds the
offsets to the next voxels along x, y and z, then the margin. Ranges count twins, or else rows of the level.
"""

from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.cpu.simd import clamp, load_flags, load_twin, root, store, whole
from medkernels.registration.terms.descriptors import NOISE, PATCH, PLAIN, Comparison, DescriptorKernels

MIDDLE, SIDE = PATCH
STRETCH = 64  # twins that are blurred together, within the first cache


class Kernels(CpuKernels, DescriptorKernels):
    def prepare(self, shape: tuple[int, ...]) -> Comparison:
        return _Planes(self, shape)


class _Planes(Comparison):
    def __init__(self, kernels: Kernels, shape: tuple[int, ...]) -> None:
        depth, height, width = self._shape = shape
        row, plane = width + 1, (width + 1) * (height + 1)
        self._kernels, self._twins = kernels, -(-depth * plane // 8)
        up = plane if depth > 1 else 0
        self._steps = np.array([1, row, up, 8 * ((up + row) // 8 + 2)])
        length = 8 * self._twins + 2 * self._steps[3]
        self._links, self._values = np.zeros((3, length), np.uint8), np.zeros(length, np.float32)
        self._fixed, self._first, self._second, self._third = (np.zeros((n, length), np.float32) for n in (6, 3, 3, 3))

    def describe(self, marks: Array, fixed: Array) -> None:
        used = np.zeros(len(self._values), np.uint8)
        self._inner(used)[...] = marks != EXCLUDED
        for links, step in zip(self._links, self._steps[:3], strict=True):
            if step:
                links[:-step] = used[:-step] & used[step:]
        self._inner(self._values)[...] = fixed
        self._measure_distances()
        self._each(describe, 0.1, self._links, self._second, self._fixed)

    def compare(self, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        self._each_row(take_values, samples, self._values)
        self._measure_distances()
        self._each(compare, 0.15, self._links, self._second, self._fixed, self._first, self._third, total)
        self._each(fold, 0.05, self._first, self._third)
        self._each(blur, 0.1, self._first, self._second)
        self._each_row(descriptor_slopes, slopes, self._links, self._values, self._second, scale)

    def _measure_distances(self) -> None:
        self._each(squares, 0.05, self._links, self._values, self._first)
        self._each(blur, 0.1, self._first, self._second)

    def _inner(self, plane: Array) -> Array:
        depth, height, width = self._shape
        return plane[self._steps[3] :][: depth * (height + 1) * (width + 1)].reshape(depth, height + 1, -1)[:, :-1, :-1]

    def _each(self, kernel: Any, work: float, *args: Any) -> None:
        self._kernels.run(kernel, self._twins, 8 * work * self._twins, self._steps, *args)

    def _each_row(self, kernel: Any, voxels: Array, *args: Any) -> None:
        self._kernels.run(kernel, len(voxels) * voxels.shape[1], self._twins, self._steps, voxels, *args)


@jit
def take_values(start: int, stop: int, steps: Array, samples: Array, values: Array) -> None:
    _, height, width, _ = samples.shape
    for row in range(start, stop):
        source, target = samples[row // height, row % height], values[steps[3] + (row + row // height) * steps[1] :]
        for x in range(width):
            target[x] = source[x, 3]


@jit
def squares(start: int, stop: int, steps: Array, links: Array, values: Array, out: Array) -> None:
    for axis in range(3 if steps[2] else 2):
        step, plane = steps[axis], axis * len(values)
        for at in range(steps[3] + 8 * start, steps[3] + 8 * stop, 8):
            change = load_twin(values, at + step) - load_twin(values, at)
            store(out, plane + at, change * change * load_flags(links, plane + at))


@jit
def _blurred(array: Array, at: int, step: int) -> Any:
    return load_twin(array, at) * MIDDLE + (load_twin(array, at - step) + load_twin(array, at + step)) * SIDE


@jit
def blur(start: int, stop: int, steps: Array, source: Array, target: Array) -> None:
    """It is its own adjoint."""
    row, up, line = steps[1], steps[2], np.empty(8 * STRETCH + 16, np.float32)
    for axis in range(3 if up else 2):
        for twin in range(start, stop, STRETCH):
            first, count = axis * source.shape[1] + steps[3] + 8 * twin, 8 * min(STRETCH, stop - twin)
            for x in range(0, count + 8, 8):
                at = first + x - 1
                value = _blurred(source, at, row) * MIDDLE
                if up:
                    value = value + (_blurred(source, at - up, row) + _blurred(source, at + up, row)) * SIDE
                store(line, x, value)
            for x in range(0, count, 8):
                store(target, first + x, _blurred(line, x + 1, 1))


@jit
def _twins(x: Array, a: int, b: int, c: int, d: int, e: int, f: int) -> Any:
    return load_twin(x, a), load_twin(x, b), load_twin(x, c), load_twin(x, d), load_twin(x, e), load_twin(x, f)


@jit
def _flags(x: Array, a: int, b: int, c: int, d: int, e: int, f: int) -> Any:
    return load_flags(x, a), load_flags(x, b), load_flags(x, c), load_flags(x, d), load_flags(x, e), load_flags(x, f)


@jit
def _total(six: Any) -> Any:
    return six[0] + six[1] + six[2] + six[3] + six[4] + six[5]


@jit
def _times(a: Any, b: Any) -> Any:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3], a[4] * b[4], a[5] * b[5]


@jit
def _less(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5]


@jit
def _all(a: Any) -> Any:
    return a, a, a, a, a, a


@jit(inline=True)
def _described(at: int, steps: Array, links: Array, distances: Array) -> Any:
    """Six twins each, for the next voxels and those before: which exist, their likenesses and the descriptor. Then
    1 / their count, V, and what the descriptor was scaled by."""
    n = links.shape[1]
    places = at, at + n, at + 2 * n, at - 1, at + n - steps[1], at + 2 * n - steps[2]
    has, far = _flags(links, *places), _twins(distances, *places)
    share = 1 / clamp(_total(has), 1, 6)
    v = _total(_times(has, far)) * share + NOISE
    like = v / (v + far[0]), v / (v + far[1]), v / (v + far[2]), v / (v + far[3]), v / (v + far[4]), v / (v + far[5])
    pattern = _times(has, _less(like, _all(_total(_times(has, like)) * share)))
    shrink = 1 / root(_total(_times(pattern, pattern)) + PLAIN)
    return has, like, _times(pattern, _all(shrink)), share, v, shrink


@jit
def describe(start: int, stop: int, steps: Array, links: Array, distances: Array, descriptors: Array) -> None:
    for at in range(steps[3] + 8 * start, steps[3] + 8 * stop, 8):
        for entry, value in enumerate(_described(at, steps, links, distances)[2]):
            store(descriptors, entry * links.shape[1] + at, value)


@jit
def compare(
    start: int,
    stop: int,
    steps: Array,
    links: Array,
    distances: Array,
    fixed: Array,
    ahead: Array,
    behind: Array,
    total: Array,
) -> None:
    """Write the metric's derivative by the distances each way."""
    part, n = 0, links.shape[1]
    for at in range(steps[3] + 8 * start, steps[3] + 8 * stop, 8):
        has, like, unit, share, v, shrink = _described(at, steps, links, distances)
        gap = _less(_twins(fixed, at, at + n, at + 2 * n, at + 3 * n, at + 4 * n, at + 5 * n), unit)
        by_like = _times(_less(gap, _times(unit, _all(_total(_times(unit, gap))))), like)
        direct = _times(by_like, like)
        by_spread = (_total(by_like) - _total(direct)) * share
        slope = _times(_times(has, _less(_all(by_spread), direct)), _all(shrink / v))
        for axis in range(3):
            store(ahead, axis * n + at, slope[axis])
            store(behind, axis * n + at, slope[3 + axis])
        for square in whole(_total(_times(gap, gap)) * FIXED_POINT_ONE + 0.5)[1]:
            part += square
    atomic_add(total, 0, part)


@jit
def fold(start: int, stop: int, steps: Array, ahead: Array, behind: Array) -> None:
    """Add to `ahead` what the next voxel holds in `behind`, which is of the same distance."""
    for axis in range(3 if steps[2] else 2):
        step, first = steps[axis], axis * ahead.shape[1] + steps[3]
        for at in range(first + 8 * start, first + 8 * stop, 8):
            store(ahead, at, load_twin(ahead, at) + load_twin(behind, at + step))


@jit
def descriptor_slopes(
    start: int, stop: int, steps: Array, out: Array, links: Array, values: Array, by_square: Array, scale: float
) -> None:
    _, height, width = out.shape
    line = np.empty(width + 8, np.float32)
    for row in range(start, stop):
        first = steps[3] + (row + row // height) * steps[1]
        for at in range(first, first + width, 8):
            own = load_twin(values, at)
            total = own * 0
            for axis in range(3):
                for sign in (-1, 1):
                    link = axis * len(values) + at + min(sign, 0) * steps[axis]
                    weight = load_flags(links, link) * load_twin(by_square, link)
                    total = total + (own - load_twin(values, at + sign * steps[axis])) * weight
            store(line, at - first, total * (2 * scale))
        target = out[row // height, row % height]
        for x in range(width):
            target[x] = line[x]
