"""The registration's operations on the CPU; `Backend` describes each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device import CpuDevice
from medkernels.device.team import Team
from medkernels.registration.backend import BLOCK, Sampling
from medkernels.registration.cpu import arrays, outputs, penalty, search, similarity

Array = np.ndarray

# Work is counted in cubic samples, of about 20 ns each.
WORK_PER_THREAD = 2_000  # less is not worth waking a thread for
WORK_PER_HEARTBEAT = 8_000_000  # for each thread
NUMPY_VOXELS_PER_THREAD = 200_000  # threads that run Python cost more
_NO_MASK = np.zeros(0, np.float32)


class CpuBackend:
    def __init__(self, device: CpuDevice, heartbeat: Callable[[], None]) -> None:
        self._device, self._heartbeat, self._team = device, heartbeat, Team(device.threads)

    def close(self) -> None:
        self._team.close()

    def _run(self, kernel: Callable[..., None], count: int, work: float, *args: Any) -> None:
        for start, stop in self._rounds(count, work):
            self._team.run(kernel, start, stop, args, int(work / WORK_PER_THREAD))

    def _rounds(self, count: int, work: float) -> Iterator[tuple[int, int]]:
        """Ranges that cover `count`, with a heartbeat after each if the work is long."""
        rounds = min(count, math.ceil(work / (WORK_PER_HEARTBEAT * self._device.threads)))
        for turn in range(rounds):
            yield count * turn // rounds, count * (turn + 1) // rounds
            if work > WORK_PER_HEARTBEAT / 8:
                self._heartbeat()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.zeros(shape, dtype)

    mailbox = zeros

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> Array:
        return array.copy()

    def copy(self, target: Array, source: Array) -> None:
        target[...] = source

    def repeatable(self, operations: Callable[[], None]) -> Callable[[], None]:
        return operations

    def rescale(self, image: Array, low: float, high: float) -> Array:
        result = np.empty(image.shape, np.float32)
        exact = np.result_type(image.dtype, np.float32).type

        def slices(start: int, stop: int, first: int) -> None:
            for z in range(first + start, first + stop):
                scaled = (image[z] - exact(low)) * exact(1 / (high - low))
                np.minimum(np.fmax(scaled, 0, out=scaled), 1, out=result[z], casting="same_kind")

        for start, stop in self._rounds(len(image), image.size / 8):
            self._device.run(slices, stop - start, start, threads=1 + image.size // NUMPY_VOXELS_PER_THREAD)
        return result

    def filter(self, source: Array, band: Array, axis: int, target: Array) -> None:
        outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
        work = target.size * band.shape[1] / 100
        if inner == 1:
            self._run(arrays.filter_rows, outer, 4 * work, source.reshape(outer, -1), band, target.reshape(outer, -1))
        else:
            shape = outer, -1, inner
            self._run(arrays.filter_lines, outer * len(band), work, source.reshape(shape), band, target.reshape(shape))

    def squared_detail(self, image: Array, mean: Array, out: Array) -> None:
        self._run(arrays.squared_detail, image.size, image.size / 20, image.ravel(), mean.ravel(), out.ravel())

    def enhance(self, image: Array, mean: Array, variance: Array, share: float, out: Array) -> None:
        flat = image.ravel(), mean.ravel(), variance.ravel()
        self._run(arrays.enhance, image.size, image.size / 10, *flat, np.float32(share), out.ravel())

    def classify(
        self, sampling: Sampling, fixed: Array, masks: tuple[Array | None, Array | None], bins: int, classes: Array
    ) -> int:
        flat_masks = (_NO_MASK if mask is None else mask.ravel() for mask in masks)
        where = sampling.rows, sampling.along_x, sampling.mapping
        count = np.zeros(1, np.int64)
        arguments = *where, fixed.ravel(), *flat_masks, bins, classes.ravel(), count
        self._run(similarity.classify, _row_count(classes), classes.size / 2, *arguments)
        return int(count[0])

    def sample(
        self, sampling: Sampling, spline: Array, classes: Array, bins: int, samples: Array, histogram: Array | None
    ) -> None:
        where = sampling.rows, sampling.along_x, sampling.mapping
        if histogram is None:
            bins, histogram = 0, np.zeros(0, np.int64)
        arguments = *where, spline, classes.ravel(), bins, samples.reshape(-1, 4), histogram.ravel()
        self._run(similarity.sample, _row_count(classes), classes.size, *arguments)

    def information(self, histogram: Array, normalized: bool, scale: float, slopes: Array, metric: Array) -> None:
        total = histogram.sum()
        counts = histogram, histogram.sum(axis=1), histogram.sum(axis=0)
        logs = [np.log(np.maximum(count, 1) / total) for count in counts]
        joint, fixed, moving = (-(count * log).sum() / total for count, log in zip(counts, logs, strict=True))
        if normalized:
            metric[0] = (fixed + moving) / joint
            table = (metric[0] * logs[0] - logs[2]) * (scale / joint)
        else:
            metric[0] = fixed + moving - joint
            table = (logs[0] - logs[2]) * scale
        a, b, c, d = table[:, :-3], table[:, 1:-2], table[:, 2:-1], table[:, 3:]
        slopes[:, :-3, :3] = np.stack([(c - a) / 2, a - 2 * b + c, (d - a + 3 * (b - c)) / 2], axis=-1)
        histogram[...] = 0

    def products(self, fixed: Array, classes: Array, samples: Array | None, moments: Array) -> None:
        flat = (_NO_MASK if samples is None else samples).reshape(-1, 4)
        arguments = fixed.ravel(), classes.ravel(), flat, moments.reshape(3, -1)
        self._run(similarity.products, fixed.size, fixed.size / 8, *arguments)

    def correlate(self, classes: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
        total[0] = 0
        arguments = classes.ravel(), fixed_sums.reshape(3, -1), moments.reshape(3, -1), total
        self._run(similarity.correlate, classes.size, classes.size / 4, *arguments)

    def correlation_slopes(self, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
        arguments = fixed.ravel(), samples.reshape(-1, 4), scale, moments.reshape(3, -1)
        self._run(similarity.correlation_slopes, fixed.size, fixed.size / 8, *arguments)

    def pull(self, sampling: Sampling, classes: Array, samples: Array, bins: int, slopes: Array) -> None:
        where = sampling.along_x, sampling.cell_starts, sampling.mapping
        arguments = *where, classes.ravel(), samples.reshape(-1, 4), bins, slopes.ravel(), sampling.rows
        self._run(similarity.pull, _row_count(classes), classes.size / 4, *arguments)

    def penalize(self, coefficients: Array, settings: Array, gradient: Array, work: Array, energy: Array) -> None:
        penalty.penalize(coefficients, settings, gradient, energy)

    def advance(self, control: Array, vectors: Array, base: Array, trial: Array) -> None:
        self._run(arrays.advance, base.size, base.size / 8, control, vectors, base.ravel(), trial.ravel())

    def project(
        self, control: Array, gradient: Array, smoothed: Array, energy: Array, vectors: Array, out: Array
    ) -> None:
        arguments = control, gradient.ravel(), smoothed.ravel(), energy, vectors, out
        self._run(arrays.project, len(out), gradient.size / 8, *arguments)

    def score_poses(self, points: Array, moving: Array, poses: Array) -> Array:
        out = np.empty((len(poses), 4), np.float32)
        self._run(search.score_poses, len(poses), len(poses) * len(points) / 2, points, moving, poses, out)
        return out

    def describe(self, padded: Array, pairs: Array) -> Array:
        out = np.empty([size - 4 for size in padded.shape], np.uint64)
        self._run(search.describe, len(out), out.size * 10, padded, pairs, out)
        return out

    def block_costs(self, fixed: Array, moving: Array, reach: tuple[int, ...]) -> Array:
        blocks, shifts = [size // BLOCK for size in fixed.shape], [2 * r + 1 for r in reach]
        costs = np.empty((math.prod(blocks), *shifts), np.float32)
        self._run(search.block_costs, len(costs), costs.size * 2, fixed, moving, costs)
        return costs.reshape(*blocks, -1)

    def best_shifts(self, costs: Array, reach: tuple[int, ...], priors: Array) -> Array:
        cubes = costs.reshape(-1, *[2 * r + 1 for r in reach])
        best = np.empty(len(cubes), np.int32)
        self._run(search.best_shifts, len(cubes), costs.size / 10, cubes, priors.reshape(-1, 4), best)
        return best.reshape(costs.shape[:3])

    def map_voxels(
        self, job: str, shape: tuple[int, ...], geometry: Array, spline: Array | None, image: Array | None
    ) -> Array:
        kernel, arguments, out = outputs.plan(job, shape, image)
        lattice = np.zeros((0, 0, 0, 4), np.float32) if spline is None else spline
        work = math.prod(shape) * (8 if job == "inverse" else 2)
        self._run(kernel, shape[0] * shape[1], work, shape, geometry, lattice, *arguments)
        return out


def _row_count(array: Array) -> int:
    return array.shape[0] * array.shape[1]
