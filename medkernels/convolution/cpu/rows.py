"""The CPU's inner loops. Each works along a row of voxels, so that it runs in vector instructions.

All rows lie in one float32 array, `work`, and are named by where they start. What to do is data (see
`program.py`), so that one compiled function serves every order, radius, basis and voxel type. Indices are unsigned,
since Numba's test for negative ones would stop a loop from being vectorised.
"""

import numpy as np
from numba import float32, uint64

from medkernels.convolution.plan import DROPPED_SHARE, MIN_PIVOT, MIN_PIVOT_SHARE
from medkernels.convolution.samples import MAX_SIGNAL, MIN_CERTAINTY
from medkernels.device.jit import jit

ZERO, ONE = np.float32(0), np.float32(1)
# Taps that one pass over a row sums: 7 and 4 make the common widths 3, 7 and 11 with little to spare.
WIDE, NARROW = 7, 4
# The kinds of step. PIVOT gives 1 / D for a function that is kept and 0 for one that is dropped, by the rule in
# plan.py. SCORE multiplies one function's share into the output certainty, and LENGTH is a vector's.
MULTIPLY, SUBTRACT_ONE, SUBTRACT_TWO, PIVOT, SCORE, LENGTH = range(6)


@jit
def weigh(certainty: np.ndarray, signal: np.ndarray, scale: np.float32, shift: np.float32) -> None:
    """Turn r and s into r and r (s - shift) in place, with zero for whatever is missing."""
    for i in range(uint64(len(signal))):
        r, s = certainty[i] * scale, signal[i] - shift
        counts = (r > float32(MIN_CERTAINTY)) & (abs(s) <= float32(MAX_SIGNAL))
        certainty[i] = r if counts else ZERO
        signal[i] = r * s if counts else ZERO


@jit
def _run_sums(
    work: np.ndarray, sums: np.ndarray, offsets: np.ndarray, weights: np.ndarray, y: int, block_at: int, width: int
) -> None:
    """For each row of `sums`, write a weighted sum of shifted rows. Taps come padded to whole passes."""
    for row in range(len(sums)):
        target = uint64(sums[row, 0] + y * sums[row, 1])
        source = sums[row, 2] + y * sums[row, 3] + block_at * sums[row, 4]
        first, stop, count = sums[row, 5], sums[row, 6], uint64(width + sums[row, 7])
        for t in range(first, stop, WIDE):
            a, b = uint64(source + offsets[t]), uint64(source + offsets[t + 1])
            c, d = uint64(source + offsets[t + 2]), uint64(source + offsets[t + 3])
            wa, wb, wc, wd = weights[t], weights[t + 1], weights[t + 2], weights[t + 3]
            # Four loops, since one with a test inside is not vectorised.
            if stop - t == NARROW and t == first:
                for i in range(count):
                    work[target + i] = wa * work[a + i] + wb * work[b + i] + wc * work[c + i] + wd * work[d + i]
            elif stop - t == NARROW:
                for i in range(count):
                    work[target + i] += wa * work[a + i] + wb * work[b + i] + wc * work[c + i] + wd * work[d + i]
            else:
                e, f = uint64(source + offsets[t + 4]), uint64(source + offsets[t + 5])
                g = uint64(source + offsets[t + 6])
                we, wf, wg = weights[t + 4], weights[t + 5], weights[t + 6]
                if t == first:
                    for i in range(count):
                        total = wa * work[a + i] + wb * work[b + i] + wc * work[c + i] + wd * work[d + i]
                        work[target + i] = total + we * work[e + i] + wf * work[f + i] + wg * work[g + i]
                else:
                    for i in range(count):
                        total = wa * work[a + i] + wb * work[b + i] + wc * work[c + i] + wd * work[d + i]
                        work[target + i] += total + we * work[e + i] + wf * work[f + i] + wg * work[g + i]


@jit
def _run_steps(work: np.ndarray, steps: np.ndarray, factors: np.ndarray, limits: np.ndarray, width: int) -> None:
    """The solve and what follows it. A step never writes a row that it reads: the vector loops test for overlap."""
    count = uint64(width)
    spread_squared, easing = limits[0], limits[1]
    for step in range(len(steps)):
        kind, to = steps[step, 0], steps[step, 1]
        a, b, c, d = steps[step, 2], steps[step, 3], steps[step, 4], steps[step, 5]
        e, f, g, h = steps[step, 6], steps[step, 7], steps[step, 8], steps[step, 9]
        if kind == MULTIPLY:
            for i in range(count):
                work[to + i] = work[a + i] * work[b + i]
        elif kind == SUBTRACT_ONE:
            for i in range(count):
                work[to + i] = work[a + i] - work[b + i] * work[c + i]
        elif kind == SUBTRACT_TWO:
            for i in range(count):
                work[to + i] = work[a + i] - work[b + i] * work[c + i] - work[d + i] * work[e + i]
        elif kind == PIVOT:
            safe_leverage = factors[step]
            for i in range(count):
                pivot, diagonal, minus_effect, projection = work[a + i], work[b + i], work[c + i], work[d + i]
                coverage, parent, other_parent = work[e + i], work[f + i], work[g + i]
                inverse = ONE / pivot
                gain = -minus_effect * inverse
                leverage, change_squared = coverage * (work[h + i] + gain), projection * inverse * projection * gain
                determined = (pivot > float32(MIN_PIVOT_SHARE) * diagonal) & (pivot > float32(MIN_PIVOT))
                safe = safe_leverage * (ONE + easing * coverage)
                calm = (leverage <= safe) | (change_squared * leverage <= spread_squared)
                work[to + i] = inverse if determined & calm & (parent > ZERO) & (other_parent > ZERO) else ZERO
        elif kind == SCORE:
            inverse_full_pivot = factors[step]
            for i in range(count):
                kept, dropped = work[c + i] * inverse_full_pivot, work[d + i] * float32(DROPPED_SHARE)
                share = min(kept if work[b + i] > ZERO else dropped, ONE)
                # Fourth roots keep a product of ten within float32.
                work[to + i] = work[a + i] * np.sqrt(np.sqrt(share))
        else:
            for i in range(count):
                work[to + i] = np.sqrt(
                    work[a + i] * work[a + i] + work[b + i] * work[b + i] + work[c + i] * work[c + i]
                )


@jit
def _store(work: np.ndarray, row: int, shift: np.float32, out: np.ndarray, start: int, stride: int, width: int) -> None:
    source, to = uint64(row), uint64(start)
    if stride == 1:
        for i in range(uint64(width)):
            out[to + i] = work[source + i] + shift
    else:
        for i in range(uint64(width)):
            out[to + i * uint64(stride)] = work[source + i] + shift


@jit
def filter_block(
    work: np.ndarray, tables: tuple, limits: np.ndarray, shifts: np.ndarray, outputs: tuple, layout: np.ndarray
) -> int:
    """Filter the block that lies weighed in `work` into flat `outputs`; return how many voxels had no sample."""
    depth_sums, moment_sums, offsets, weights, steps, factors, map_sums, last_steps, stores = tables
    depth, height, width, margin_rows, plane = layout[0], layout[1], layout[2], layout[3], layout[4]
    coverage, first_voxel, out_plane, out_row = uint64(layout[5]), layout[6], layout[7], layout[8]
    empty = 0
    for z in range(depth):
        for y in range(-margin_rows, height):
            _run_sums(work, depth_sums, offsets, weights, y + margin_rows, z * plane, width)
            if y < 0:
                continue
            _run_sums(work, moment_sums, offsets, weights, y, z * plane, width)
            _run_steps(work, steps, factors, limits, width)
            _run_sums(work, map_sums, offsets, weights, y, z * plane, width)
            _run_steps(work, last_steps, factors, limits, width)
            for i in range(uint64(width)):
                empty += work[coverage + i] <= float32(MIN_PIVOT)
            voxel = first_voxel + z * out_plane + y * out_row
            for k in range(len(stores)):
                row, component, stride = stores[k, 1], stores[k, 2], stores[k, 3]
                _store(work, row, shifts[k], outputs[stores[k, 0]], voxel * stride + component, stride, width)
    return empty
