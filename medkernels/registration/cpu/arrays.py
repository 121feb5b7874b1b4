"""CPU kernels over whole arrays: banded filters, local contrast and the optimiser's vectors."""

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.backend import DETAIL_CEILING, DETAIL_FLOOR, DETAIL_KNEE
from medkernels.registration.cpu.simd import load, store

Array = np.ndarray


@jit
def filter_rows(start: int, stop: int, source: Array, band: Array, target: Array) -> None:
    """Apply a band along the last axis of [outer, n] arrays."""
    taps = np.uint64(band.shape[1] - 1)
    for outer in range(start, stop):
        line = source[outer]
        for i in range(len(band)):
            first, row, total = np.uint64(band[i, 0]), band[i, 1:], np.float32(0)
            for tap in range(taps):
                total += row[tap] * line[first + tap]
            target[outer, i] = total


@jit
def filter_lines(start: int, stop: int, source: Array, band: Array, target: Array) -> None:
    """Apply a band along the middle axis of [outer, n, inner] arrays; the range counts output lines."""
    _, size, inner = source.shape
    for line in range(start, stop):
        outer, i = divmod(line, len(band))
        first = int(band[i, 0])
        if inner == 4:
            at = 4 * (outer * size + first)
            total = load(source, at) * band[i, 1]
            for tap in range(1, band.shape[1] - 1):
                total = total + load(source, at + 4 * tap) * band[i, 1 + tap]
            store(target, 4 * line, total)
            continue
        out = target[outer, i]
        for x in range(inner):
            out[x] = 0
        for tap in range(band.shape[1] - 1):
            weight, values = band[i, 1 + tap], source[outer, first + tap]
            for x in range(inner):
                out[x] += weight * values[x]


@jit
def squared_detail(start: int, stop: int, image: Array, mean: Array, out: Array) -> None:
    for at in range(np.uint64(start), np.uint64(stop)):
        out[at] = (image[at] - mean[at]) * (image[at] - mean[at])


@jit
def enhance(start: int, stop: int, image: Array, mean: Array, variance: Array, share: float, out: Array) -> None:
    """The twin of kernels/contrast.cu."""
    half, knee, floor = np.float32(0.5), np.float32(DETAIL_KNEE**2), np.float32(DETAIL_FLOOR)
    for at in range(np.uint64(start), np.uint64(stop)):
        detail = image[at] - mean[at]
        fade = np.float32(DETAIL_CEILING) / (np.float32(DETAIL_CEILING) + variance[at])
        normalised = half + half * fade * detail / np.sqrt(knee * (variance[at] + floor) + detail * detail)
        out[at] = image[at] + share * (normalised - image[at])


@jit
def advance(start: int, stop: int, control: Array, vectors: Array, base: Array, trial: Array) -> None:
    """See `Backend.advance`; the range counts elements."""
    count = len(vectors)
    here, there, step = base[start:stop], trial[start:stop], np.zeros(stop - start, np.float32)
    for row in range(count):
        weight, values = control[row], vectors[row, start:stop]
        if weight != 0:
            for i in range(len(step)):
                step[i] += weight * values[i]
    keep, slot = control[count] != 0, vectors[int(control[count + 1]), start:stop]
    for i in range(len(step)):
        here[i] = there[i] if keep else here[i]
        there[i] = here[i] + step[i]
        slot[i] = step[i]


@jit
def project(
    start: int, stop: int, control: Array, gradient: Array, smoothed: Array, energy: Array, vectors: Array, out: Array
) -> None:
    """See `Backend.project`; the range counts rows of `out`, each of which sums a fixed share of the nodes."""
    count = len(vectors)
    for part in range(start, stop):
        first, last = part * len(energy) // len(out), (part + 1) * len(energy) // len(out)
        g, direction = gradient[4 * first : 4 * last], smoothed[4 * first : 4 * last]
        slot, largest, total = vectors[int(control[count + 2]), 4 * first : 4 * last], np.float32(0), 0.0
        for i in range(len(g)):
            slot[i] = direction[i]
            largest = max(largest, abs(direction[i]))
        for row in range(count):
            values, product = vectors[row, 4 * first : 4 * last], np.float32(0)
            for i in range(len(g)):
                product += g[i] * values[i]
            out[part, row] = product
        for node in range(first, last):
            total += energy[node]
        out[part, count], out[part, count + 1] = total, largest
