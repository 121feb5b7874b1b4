"""Normalized convolution on the CPU: threads take blocks that are small enough to be filtered within the cache."""

import itertools
import math
import operator
import queue
import time
from dataclasses import replace
from typing import Any

import numpy as np

from medkernels.convolution import fill, samples
from medkernels.convolution.backend import Box, Fitted
from medkernels.convolution.cpu.fill import HostPyramid
from medkernels.convolution.cpu.program import Program
from medkernels.convolution.cpu.rows import filter_block, weigh
from medkernels.convolution.cpu.workspace import HostWorkspace
from medkernels.convolution.plan import EASING, Direct, Grid, Plan, Separable
from medkernels.convolution.result import OUTPUTS
from medkernels.convolution.samples import Samples, exact_type
from medkernels.device import CpuDevice
from medkernels.progress import Progress

# Rows of 1 KB keep a solve in the first cache level, and 64 of them keep the planes of z sums in the second.
BLOCK_SHAPE = 20, 64, 256
# A block of direct sums is cut down to this many multiplications, so that Cancel is heard in time.
MAX_BLOCK_WORK = 2e9
SECONDS_BETWEEN_REPORTS = 0.1
# Shorter rows spend more time between vector loops than in them.
MIN_ROW = 32


class CpuBackend:
    def __init__(self, device: CpuDevice) -> None:
        self._device = device

    def keep(self, array: np.ndarray) -> np.ndarray:
        return array[None] if array.ndim == 2 else array

    def survey(self, signal: np.ndarray, certainty: np.ndarray | None) -> Samples:
        return samples.survey(signal, certainty)

    def fill(self, samples: Samples, grid: Grid, slice_by_slice: bool, progress: Progress) -> Samples:
        return fill.filled(HostPyramid(), samples, grid, slice_by_slice, progress)

    def workspace(self) -> HostWorkspace:
        return HostWorkspace(self._device)

    def fit(self, samples: Samples, plan: Plan, box: Box, on_device: bool, progress: Progress) -> Fitted:
        # A sagittal plane has rows of one voxel, so it is filtered along its columns instead.
        if len(box[2]) < min(len(box[1]), MIN_ROW):
            turned = self.fit(*_swap_x_and_y(samples, plan, box), on_device, progress)
            return replace(turned, arrays={name: array.swapaxes(1, 2).copy() for name, array in turned.arrays.items()})
        job = _Job(samples, plan, box)
        done, empty, batch = 0, 0, self._device.threads
        while done < len(job.blocks):
            progress(done / len(job.blocks), "Filtering")
            started, count = time.perf_counter(), min(batch, len(job.blocks) - done)
            empty += sum(self._device.run(job.run, count, done, pieces=count))
            done += count
            if time.perf_counter() - started < SECONDS_BETWEEN_REPORTS / 2:
                batch *= 2
        return Fitted(job.arrays, lambda: empty > 0)


class _Job:
    """One run's outputs, cut into blocks."""

    def __init__(self, samples: Samples, plan: Plan, box: Box) -> None:
        self._samples, self._plan, self._box = samples, plan, box
        shape = _block_shape(plan, box)
        cuts = ([axis[i : i + side] for i in range(0, len(axis), side)] for axis, side in zip(box, shape, strict=True))
        self.blocks = list(itertools.product(*cuts))
        self.arrays = {name: np.empty((*map(len, box), n), np.float32) for name, n in plan.components.items()}
        # Always as many outputs, so that one compiled function serves.
        self._flat = tuple(itertools.islice(itertools.cycle(a.reshape(-1) for a in self.arrays.values()), len(OUTPUTS)))
        self._program = Program(plan, shape)
        self._limits = np.array([samples.spread**2, EASING / samples.top], np.float32)
        self._shifts = (self._program.constant_shares * samples.offset).astype(np.float32)
        self._idle_work: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()

    def run(self, start: int, stop: int, first: int) -> int:
        try:
            work = self._idle_work.get_nowait()
        except queue.Empty:
            work = self._program.new_work()
        with np.errstate(all="ignore"):  # whatever overflows here is missing
            empty = sum(self._filter(block, work) for block in self.blocks[first + start : first + stop])
        self._idle_work.put(work)
        return empty

    def _filter(self, block: Box, work: np.ndarray) -> int:
        plan, program = self._plan, self._program
        certainty, signal = work[: 2 * program.field_size].reshape(2, *program.block_shape)
        self._load(block, certainty, signal)
        place = tuple(slice(b.start - a.start, b.stop - a.start) for a, b in zip(self._box, block, strict=True))
        width = len(self._box[2])
        strides = len(self._box[1]) * width, width
        first = place[0].start * strides[0] + place[1].start * width + place[2].start
        layout = np.array([*map(len, block), 2 * plan.radii[1], program.plane, program.coverage, first, *strides])
        empty = filter_block(work, program.tables, self._limits, self._shifts, self._flat, layout)
        if "certainty" in self.arrays and (count := np.count_nonzero(plan.inverse_pivots)) != 4:
            self.arrays["certainty"][place] **= np.float32(4 / count)
        if plan.keep_trusted:
            trust = certainty[tuple(slice(r, r + len(axis)) for r, axis in zip(plan.radii, block, strict=True))]
            given = self._samples.signal[tuple(slice(axis.start, axis.stop) for axis in block)].astype(np.float32)
            value = self.arrays["value"][place][..., 0]
            np.copyto(value, np.where(trust >= 1, given, value + trust * (given - value)), where=trust > 0)
        return empty

    def _load(self, block: Box, certainty: np.ndarray, signal: np.ndarray) -> None:
        """Copy a block and its margins from arrays of any type and layout; outside the image, certainty is zero."""
        samples = self._samples
        source: Any = ()
        target: Any = ()
        for axis, radius, side in zip(block, self._plan.radii, samples.signal.shape, strict=True):
            start, stop = max(axis.start - radius, 0), min(axis.stop + radius, side)
            inside = slice(start - axis.start + radius, stop - axis.start + radius)
            certainty[(*target, slice(inside.start))] = certainty[(*target, slice(inside.stop, None))] = 0
            source, target = (*source, slice(start, stop)), (*target, inside)
        certainty[target] = 1 if samples.certainty is None else samples.certainty[source]
        offset, shift = samples.offset, np.float32(0)
        if exact_type(samples.signal.dtype) is np.float32:
            signal[target], shift = samples.signal[source], np.float32(offset)
        else:
            np.subtract(samples.signal[source], offset, out=signal[target], dtype=np.float64, casting="unsafe")
        weigh(certainty.reshape(-1), signal.reshape(-1), np.float32(samples.scale), shift)


def _swap_x_and_y(samples: Samples, plan: Plan, box: Box) -> tuple[Samples, Plan, Box]:
    """The same fit, with the same functions in the same order, on transposed views."""
    order, sums = [0, 2, 1], plan.sums
    swap = operator.itemgetter(*order)
    if isinstance(sums, Direct):
        sums = replace(sums, offsets=sums.offsets[:, order])
    else:
        sums = Separable(swap(sums.certainty), swap(sums.signal))
    certainty = None if samples.certainty is None else samples.certainty.transpose(order)
    powers = None if plan.powers is None else plan.powers[:, order]
    return (
        replace(samples, signal=samples.signal.transpose(order), certainty=certainty),
        replace(plan, radii=swap(plan.radii), sums=sums, powers=powers),
        swap(box),
    )


def _block_shape(plan: Plan, box: Box) -> tuple[int, ...]:
    """Blocks of nearly one size that cover the box."""
    limit = list(BLOCK_SHAPE)
    if plan.dims == 2:
        limit[0] = 2
    while isinstance(plan.sums, Direct) and math.prod(limit) * plan.sums.table.size > MAX_BLOCK_WORK and limit[1] > 1:
        limit[0 if limit[0] > 1 else 1] //= 2
    return tuple(-(-len(axis) // -(-len(axis) // side)) for axis, side in zip(box, limit, strict=True))
