"""The CPU twins of kernels/search.cu: scoring rigid poses, and matching blocks."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from medkernels.device.jit import jit
from medkernels.registration.backend import BLOCK, DESCRIPTOR_BITS, DESCRIPTOR_FLOOR, POSE_BINS
from medkernels.registration.cpu.interpolation import apply
from medkernels.registration.cpu.simd import clamp, lane, load, quad, whole

Array = np.ndarray


@intrinsic
def _set_bits(typing: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@jit
def _entropy(counts: Array, total: int) -> float:
    result = 0.0
    for count in counts:
        if count:
            result -= count / total * np.log(count / total)
    return result


@jit
def score_poses(start: int, stop: int, points: Array, moving: Array, poses: Array, out: Array) -> None:
    """See `Backend.score_poses`."""
    depth, height, width = moving.shape
    last = quad(width - 2, height - 2, depth - 2, 0)
    joint, first, second = (
        np.empty(POSE_BINS**2, np.int64),
        np.empty(POSE_BINS, np.int64),
        np.empty(POSE_BINS, np.int64),
    )
    for index in range(start, stop):
        joint[:] = first[:] = second[:] = 0
        pose, count = poses[index], 0
        for point in range(len(points)):
            position = apply(pose, load(points, 4 * point)) + load(pose, 12)
            held = clamp(position, 0.0, last)
            beyond = (position - held) * (position - held)
            if max(lane(beyond, 0), lane(beyond, 1), lane(beyond, 2)) > 0.25:
                continue
            corner, (i, j, k, _) = whole(held)
            t, at = held - corner, (k * height + j) * width + i
            near, far = load(moving, at), load(moving, at + height * width)
            near = near + (load(moving, at + width) - near) * lane(t, 1)
            far = far + (load(moving, at + height * width + width) - far) * lane(t, 1)
            pair = near + (far - near) * lane(t, 2)
            value = lane(pair, 0) + (lane(pair, 1) - lane(pair, 0)) * lane(t, 0)
            if value == value:
                place = int(value * np.float32(256 * (POSE_BINS - 1.001)))
                at = min(int(points[point, 3] * POSE_BINS), POSE_BINS - 1) * POSE_BINS + (place >> 8)
                joint[at] += 256 - (place & 255)
                joint[at + 1] += place & 255
                count += 1
        for at in range(POSE_BINS**2):
            first[at // POSE_BINS] += joint[at]
            second[at % POSE_BINS] += joint[at]
        out[index, 0], out[index, 1] = count, _entropy(first, 256 * count)
        out[index, 2], out[index, 3] = _entropy(second, 256 * count), _entropy(joint, 256 * count)


@jit
def describe(start: int, stop: int, padded: Array, pairs: Array, out: Array) -> None:
    """See `Backend.describe`; the range counts slices, and `pairs` holds offsets in `padded`."""
    _, height, width = out.shape
    row, values = padded.shape[2], padded.ravel()
    plane, distances = row * padded.shape[1], np.empty((len(pairs), width), np.float32)
    for line in range(start * height, stop * height):
        z, y = divmod(line, height)
        distances[:] = 0
        for channel in range(len(pairs)):
            for tap in range(27):
                at = (z + 1 + tap // 9) * plane + (y + 1 + tap // 3 % 3) * row + 1 + tap % 3
                first, second = values[at + pairs[channel, 0] :], values[at + pairs[channel, 1] :]
                for x in range(width):
                    distances[channel, x] += (first[x] - second[x]) * (first[x] - second[x])
        for x in range(width):
            least, mean, bits = distances[0, x], np.float32(0), 0
            for channel in range(len(pairs)):
                least, mean = min(least, distances[channel, x]), mean + distances[channel, x] / len(pairs)
            for channel in range(len(pairs)):
                likeness = np.exp((least - distances[channel, x]) / (mean - least + DESCRIPTOR_FLOOR))
                bits = bits << 5 | (1 << int(5 * likeness + 0.5)) - 1
            out[z, y, x] = bits


@jit
def block_costs(start: int, stop: int, fixed: Array, moving: Array, costs: Array) -> None:
    """See `Backend.block_costs`."""
    rows, columns = fixed.shape[1] // BLOCK, fixed.shape[2] // BLOCK
    _, depth, height, width = costs.shape
    totals = np.empty((depth, height, width), np.uint64)
    for block in range(start, stop):
        totals[:] = 0
        for voxel in range(BLOCK**3):
            z = block // (rows * columns) * BLOCK + voxel // BLOCK**2
            y, x = block // columns % rows * BLOCK + voxel // BLOCK % BLOCK, block % columns * BLOCK + voxel % BLOCK
            descriptor = fixed[z, y, x]
            if descriptor >> np.uint64(DESCRIPTOR_BITS):
                continue
            for k in range(np.uint64(depth)):
                for j in range(np.uint64(height)):
                    for i in range(np.uint64(width)):
                        other = moving[np.uint64(z) + k, np.uint64(y) + j, np.uint64(x) + i]
                        totals[k, j, i] += _set_bits(descriptor ^ other)
        for k in range(depth):
            for j in range(height):
                for i in range(width):
                    costs[block, k, j, i] = totals[k, j, i]


@jit
def best_shifts(start: int, stop: int, costs: Array, priors: Array, best: Array) -> None:
    """See `Backend.best_shifts`."""
    _, depth, height, width = costs.shape
    for block in range(start, stop):
        x, y, z = priors[block, 0] + width // 2, priors[block, 1] + height // 2, priors[block, 2] + depth // 2
        least = np.inf
        for k in range(depth):
            for j in range(height):
                for i in range(width):
                    cost = costs[block, k, j, i] + priors[block, 3] * ((i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2)
                    if cost < least:
                        least, best[block] = cost, (k * height + j) * width + i
