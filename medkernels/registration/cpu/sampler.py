"""Sampling the moving image, and carrying derivatives back. The ranges count rows of the fixed level."""

from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, MASK_THRESHOLD, SamplerKernels, Sampling
from medkernels.registration.cpu.backend import NOTHING, Array, CpuKernels
from medkernels.registration.cpu.interpolation import apply, bicubic, dot, mix, tricubic, twin_line
from medkernels.registration.cpu.simd import clamp, lane, load, quad, store, twin


class Kernels(CpuKernels, SamplerKernels):
    def select(self, sampling: Sampling, masks: tuple[Array | None, Array | None], marks: Array, narrow: bool) -> int:
        flat_masks, count = (NOTHING if mask is None else mask.ravel() for mask in masks), np.zeros(1, np.int64)
        arguments = sampling.rows, sampling.along_x, sampling.mapping, *flat_masks, marks.ravel(), narrow, count
        self.run(select, row_count(marks), marks.size / 2, *arguments)
        return int(count[0])

    def sample(self, sampling: Sampling, spline: Array, marks: Array, samples: Array) -> None:
        arguments = sampling.rows, sampling.along_x, sampling.mapping, spline, marks.ravel(), samples.reshape(-1, 4)
        self.run(sample, row_count(marks), marks.size, *arguments)

    def carry_back(self, sampling: Sampling, marks: Array, samples: Array, slopes: Array, add: bool) -> None:
        arguments = *sampling, marks.ravel(), samples.reshape(-1, 4), slopes.ravel(), add
        self.run(carry_back, row_count(marks), marks.size / 4, *arguments)


def row_count(array: Array) -> int:
    return array.shape[0] * array.shape[1]


@jit
def _row_positions(row: int, rows: Array, along_x: Array, mapping: Any, positions: Array) -> None:
    _, height, nodes, _ = rows.shape
    origin = apply(mapping.per_voxel, quad(0, row % height, row // height, 0)) + load(mapping.origin, 0)
    step, per_mm = load(mapping.per_voxel, 0), mapping.per_mm
    width = len(along_x)
    for even in range(0, width, 2):
        x = min(even, width - 2)
        cells = int(along_x[np.uint64(x), 0]), int(along_x[np.uint64(x + 1), 0])
        shift = mix(
            twin(load(along_x, 5 * x + 1), load(along_x, 5 * x + 6)),
            *twin_line(rows, 4 * (row * nodes + cells[0]), 4 * (row * nodes + cells[1]), 4),
        )
        store(positions, 4 * x, twin(origin, origin + step) + step * x + apply(per_mm, shift))


@jit
def select(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    mapping: Any,
    fixed_mask: Array,
    moving_mask: Array,
    marks: Array,
    narrow: bool,
    total: Array,
) -> None:
    """Mark the fixed voxels that take part, and add their count to `total`. An empty mask array stands for none."""
    width, count = len(along_x), 0
    positions = np.empty((width, 4), np.float32)
    last = mapping.last
    for row in range(start, stop):
        _row_positions(row, rows, along_x, mapping, positions)
        for x in range(width):
            at = row * width + x
            used = (len(fixed_mask) == 0 or fixed_mask[at] > MASK_THRESHOLD) and not (narrow and marks[at] == EXCLUDED)
            nearest = 0
            for axis in range(2, -1, -1):
                used = used and -0.5 <= positions[x, axis] < last[axis] + 0.5
                nearest = nearest * int(last[axis] + 1) + min(int(positions[x, axis] + 0.5), int(last[axis]))
            used = used and (len(moving_mask) == 0 or moving_mask[nearest] > MASK_THRESHOLD)
            marks[at] = 0 if used else EXCLUDED
            count += used
    atomic_add(total, 0, count)


@jit(inline=True)
def sample_row(
    row: int, rows: Array, along_x: Array, mapping: Any, spline: Array, marks: Array, samples: Array, positions: Array
) -> None:
    """`positions` is room for a row of vectors."""
    width, last = len(along_x), load(mapping.last, 0)
    _row_positions(row, rows, along_x, mapping, positions)
    first, is_flat = row * width, mapping.last[2] == 0
    for even in range(0, width, 2):
        x = min(even, width - 2)
        if marks[np.uint64(first + x)] & marks[np.uint64(first + x + 1)] != EXCLUDED:
            position = clamp(twin(load(positions, 4 * x), load(positions, 4 * x + 4)), 0.0, last)
            store(samples, 4 * (first + x), bicubic(spline, position) if is_flat else tricubic(spline, position))


@jit
def sample(
    start: int, stop: int, rows: Array, along_x: Array, mapping: Any, spline: Array, marks: Array, samples: Array
) -> None:
    positions = np.empty((len(along_x), 4), np.float32)
    for row in range(start, stop):
        sample_row(row, rows, along_x, mapping, spline, marks, samples, positions)


@jit(inline=True)
def carry_back_row(
    row: int,
    rows: Array,
    along_x: Array,
    cell_starts: Array,
    mapping: Any,
    marks: Array,
    samples: Array,
    slope_of: Any,
    slopes: Array,
    add: bool,
) -> None:
    """Sum a row's forces onto its control points. `slope_of(slopes, voxel, mark, value)` is a sample's derivative."""
    width, nodes, zero = len(along_x), rows.shape[2], quad(0, 0, 0, 0)
    per_x, per_y, per_z = load(mapping.per_mm, 0), load(mapping.per_mm, 4), load(mapping.per_mm, 8)
    a = b = c = d = zero
    for node in range(nodes):
        for x in range(cell_starts[node], cell_starts[node + 1]):
            at = np.uint64(row * width + x)
            if marks[at] == EXCLUDED:
                continue
            value = load(samples, 4 * at)
            force, w = value * slope_of(slopes, at, marks[at], lane(value, 3)), load(along_x, 5 * x + 1)
            a, b = a + force * lane(w, 0), b + force * lane(w, 1)
            c, d = c + force * lane(w, 2), d + force * lane(w, 3)
        target, per_mm = 4 * (row * nodes + node), quad(dot(per_x, a), dot(per_y, a), dot(per_z, a), 0)
        store(rows, target, per_mm + load(rows, target) if add else per_mm)
        a, b, c, d = b, c, d, zero


@jit(inline=True)
def _stored_slope(slopes: Array, at: int, mark: int, value: float) -> float:
    return slopes[at]


@jit
def carry_back(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    cell_starts: Array,
    mapping: Any,
    marks: Array,
    samples: Array,
    slopes: Array,
    add: bool,
) -> None:
    for row in range(start, stop):
        carry_back_row(row, rows, along_x, cell_starts, mapping, marks, samples, _stored_slope, slopes, add)
