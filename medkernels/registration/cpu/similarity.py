"""CPU kernels that sample the moving image and carry the metric's gradient back to the control points.

They follow kernels/similarity.cu and kernels/correlation.cu, where the layouts and formulas are described.
Each works on rows `start` to `stop` of the fixed level; `mapping` is `Sampling.mapping`.
"""

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import EXCLUDED, HISTOGRAM_UNIT, MASK_THRESHOLD, VARIANCE_FLOOR
from medkernels.registration.cpu.interpolation import apply, dot, mix, tricubic, twin_line, weights
from medkernels.registration.cpu.simd import clamp, lane, load, quad, spread, store, twin, whole

Array = np.ndarray


@jit
def _row_positions(row: int, rows: Array, along_x: Array, mapping: Array, positions: Array) -> None:
    _, height, nodes, _ = rows.shape
    origin, step = apply(mapping[3:], quad(0, row % height, row // height, 0)) + load(mapping, 24), load(mapping, 12)
    width = len(along_x)
    for even in range(0, width, 2):
        x = min(even, width - 2)
        cells = int(along_x[np.uint64(x), 0]), int(along_x[np.uint64(x + 1), 0])
        shift = mix(
            twin(load(along_x, 5 * x + 1), load(along_x, 5 * x + 6)),
            *twin_line(rows, 4 * (row * nodes + cells[0]), 4 * (row * nodes + cells[1]), 4),
        )
        store(positions, 4 * x, twin(origin, origin + step) + step * x + apply(mapping, shift))


@jit
def classify(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    mapping: Array,
    fixed: Array,
    fixed_mask: Array,
    moving_mask: Array,
    bins: int,
    classes: Array,
    total: Array,
) -> None:
    """Bin the fixed voxels that take part, and add their count to `total`. An empty mask array stands for none."""
    width, count = len(along_x), 0
    positions = np.empty((width, 4), np.float32)
    last = mapping[7]
    for row in range(start, stop):
        _row_positions(row, rows, along_x, mapping, positions)
        for x in range(width):
            at = row * width + x
            used = len(fixed_mask) == 0 or fixed_mask[at] > MASK_THRESHOLD
            nearest = 0
            for axis in range(2, -1, -1):
                used = used and -0.5 <= positions[x, axis] < last[axis] + 0.5
                nearest = nearest * int(last[axis] + 1) + min(int(positions[x, axis] + 0.5), int(last[axis]))
            used = used and (len(moving_mask) == 0 or moving_mask[nearest] > MASK_THRESHOLD)
            classes[at] = min(int(fixed[at] * bins), bins - 1) if used else EXCLUDED
            count += used
    atomic_add(total, 0, count)


@jit
def sample(
    start: int,
    stop: int,
    rows: Array,
    along_x: Array,
    mapping: Array,
    spline: Array,
    classes: Array,
    bins: int,
    samples: Array,
    total: Array,
) -> None:
    """Store the moving image's gradient and value at each voxel; add to the joint histogram `total`, if `bins`."""
    width = len(along_x)
    positions = np.empty((width, 4), np.float32)
    histogram = np.zeros(bins * bins, np.int64)
    last, gain, top = load(mapping, 28), np.float32(bins - 4), np.float32(bins - 3.001)
    for row in range(start, stop):
        _row_positions(row, rows, along_x, mapping, positions)
        first = row * width
        for even in range(0, width, 2):
            x = min(even, width - 2)
            if classes[np.uint64(first + x)] & classes[np.uint64(first + x + 1)] != EXCLUDED:
                position = clamp(twin(load(positions, 4 * x), load(positions, 4 * x + 4)), 0.0, last)
                store(samples, 4 * (first + x), tricubic(spline, position))
        for at in range(np.uint64(first), np.uint64(first + width * (bins > 0))):
            if classes[at] != EXCLUDED:
                place = clamp(spread(load(samples, 4 * at), 3) * gain + 0.5, 0.0, top)
                corner, cell = whole(place)
                shares = whole(weights(place - corner) * HISTOGRAM_UNIT + 0.5)[1]
                for k in range(4):
                    histogram[np.uint64(classes[at] * bins + cell[0] + k)] += shares[k]
    for at in range(len(histogram)):
        if histogram[at]:
            atomic_add(total, at, histogram[at])


@jit
def pull(
    start: int,
    stop: int,
    along_x: Array,
    cell_starts: Array,
    mapping: Array,
    classes: Array,
    samples: Array,
    bins: int,
    slopes: Array,
    rows: Array,
) -> None:
    """Sum each row's forces onto its control points. `slopes` is the table by bin, or per voxel if `bins` is 0."""
    width, nodes = len(along_x), rows.shape[2]
    zero, gain, top = quad(0, 0, 0, 0), np.float32(bins - 4), np.float32(bins - 3.001)
    for row in range(start, stop):
        a = b = c = d = zero
        for node in range(nodes):
            for x in range(cell_starts[node], cell_starts[node + 1]):
                at = np.uint64(row * width + x)
                if classes[at] == EXCLUDED:
                    continue
                value = load(samples, 4 * at)
                if bins:
                    place = lane(value, 3) * gain + np.float32(0.5)
                    if not np.float32(0) <= place <= top:
                        continue
                    cell = np.int32(place)
                    t, poly = place - np.float32(cell), load(slopes, 4 * (classes[at] * bins + cell))
                    force = value * (lane(poly, 0) + t * (lane(poly, 1) + t * lane(poly, 2)))
                else:
                    force = value * slopes[at]
                w = load(along_x, 5 * x + 1)
                a, b = a + force * lane(w, 0), b + force * lane(w, 1)
                c, d = c + force * lane(w, 2), d + force * lane(w, 3)
            per_mm = quad(dot(load(mapping, 0), a), dot(load(mapping, 4), a), dot(load(mapping, 8), a), 0)
            store(rows, 4 * (row * nodes + node), per_mm)
            a, b, c, d = b, c, d, zero


@jit
def products(start: int, stop: int, fixed: Array, classes: Array, samples: Array, moments: Array) -> None:
    """(1, f, ff) for voxels `start` to `stop`, or (m, mm, fm) if there are samples."""
    for at in range(start, stop):
        f = fixed[at]
        if classes[at] == EXCLUDED:
            moments[0, at] = moments[1, at] = moments[2, at] = 0
        elif len(samples):
            m = samples[at, 3]
            moments[0, at], moments[1, at], moments[2, at] = m, m * m, f * m
        else:
            moments[0, at], moments[1, at], moments[2, at] = 1, f, f * f


@jit
def correlate(start: int, stop: int, classes: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
    """Replace window sums by the terms of the derivative; add the squared correlations to `total` in fixed point."""
    part = 0
    for at in range(start, stop):
        if classes[at] == EXCLUDED:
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
        part += int(ratio * covariance * HISTOGRAM_UNIT + 0.5)
    atomic_add(total, 0, part)


@jit
def correlation_slopes(start: int, stop: int, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
    """Put the cost's derivative by each moving value in the first plane of the filtered terms."""
    for at in range(start, stop):
        moments[0, at] = scale * (fixed[at] * moments[0, at] - samples[at, 3] * moments[1, at] + moments[2, at])
