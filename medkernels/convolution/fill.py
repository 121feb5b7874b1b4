"""Fills holes of any width from coarser scales.

Normalized averages are taken over ever larger cells, and then handed back down. At each scale the untrusted cells relax
towards their neighbours, so a hole is spanned by a smooth membrane that never leaves the range of the trusted values.
The estimate joins the samples at a low certainty, and the filter then runs as usual, which gives every output.
"""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from medkernels.convolution.plan import Grid
from medkernels.convolution.samples import MAX_SIGNAL, MIN_CERTAINTY, Samples
from medkernels.progress import Progress

# Both are shares of the highest certainty. A hole is a voxel with nothing above HOLE_BELOW in it or beside it.
HOLE_BELOW = 0.01
FILLED_CERTAINTY = 0.05
# An axis is only halved while its cells are not much longer than the shortest, so cells become cubes.
MAX_CELL_ASPECT = 1.5
# Jacobi steps that go the whole way to the neighbours' mean leave a chequerboard.
DAMPING = 0.8
# Coarse scales cost little, and their errors are the ones that finer scales cannot remove.
FINEST_SWEEPS, COARSER_SWEEPS = 4, 32

Steps = tuple[int, ...]
"""1 or 2 fine cells to a coarse one, along z, y and x."""


class Pyramid(Protocol):
    """Operations on float32 arrays indexed [z, y, x]."""

    def split(self, samples: Samples) -> tuple[Any, Any]:
        """New arrays of value and certainty, both 0 where a voxel is missing."""

    def coarsen(self, value: Any, trust: Any, steps: Steps, floor: float, gain: float, empty: float) -> tuple[Any, Any]:
        """Each cell's mean over the voxels above `floor`, or `empty`; and its summed trust times `gain`, up to 1."""

    def refine(self, estimate: Any, steps: Steps, shape: tuple[int, ...]) -> Any:
        """Interpolate linearly between the centres of cells."""

    def relax(self, estimate: Any, value: Any, trust: Any, rates: tuple[float, ...], sweeps: int) -> Any:
        """Diffuse at these rates along z, y and x, going back to `value` as far as it is trusted."""

    def complete(self, value: Any, trust: Any, estimate: Any, reach: Steps, floor: float, filled: float) -> Any:
        """Write the estimate into `value` where no trust within `reach` is above `floor`; return the new certainty."""


def filled(pyramid: Pyramid, samples: Samples, grid: Grid, slice_by_slice: bool, progress: Progress) -> Samples:
    """The samples with every hole filled."""
    reach = tuple(int(not flat) for flat in grid.flat(slice_by_slice))
    floor = HOLE_BELOW * samples.top
    progress(0.0, "Filling holes")
    levels, all_steps, spacings = [pyramid.split(samples)], list[Steps](), [np.array(grid.spacing_mm)]
    while (open_axes := np.logical_and(reach, np.greater(levels[-1][0].shape, 1))).any():
        progress(0.2, "Filling holes")
        halved = open_axes & (spacings[-1] < MAX_CELL_ASPECT * spacings[-1][open_axes].min())
        steps = tuple((1 + halved).tolist())
        # A cell that is half trusted counts in full.
        limits = (0.0, 2 / math.prod(steps)) if all_steps else (floor, 2 / math.prod(steps) / samples.top)
        levels.append(pyramid.coarsen(*levels[-1], steps, *limits, samples.offset))
        all_steps.append(steps)
        spacings.append(spacings[-1] * steps)
    estimate = levels[-1][0]
    for level in reversed(range(len(all_steps))):
        progress(0.3 + 0.6 / (1 + level), "Filling holes")
        levels.pop()
        value, trust = levels[level]
        estimate = pyramid.refine(estimate, all_steps[level], value.shape)
        if level:
            stiffness = np.logical_and(reach, np.greater(value.shape, 1)) / spacings[level] ** 2
            rates = tuple((DAMPING / 2 * stiffness / stiffness.sum()).tolist())
            estimate = pyramid.relax(estimate, value, trust, rates, FINEST_SWEEPS if level == 1 else COARSER_SWEEPS)
    value, trust = levels[0]
    progress(0.95, "Filling holes")
    certainty = pyramid.complete(value, trust, estimate, reach, floor, FILLED_CERTAINTY * samples.top)
    return replace(samples, signal=value, certainty=certainty, scale=1.0, offset=float(np.float32(samples.offset)))


class HostPyramid:
    """The operations in NumPy: for the CPU, and for volumes whose pyramid does not fit the GPU."""

    def split(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        value, trust = (np.zeros(samples.signal.shape, np.float32) for _ in range(2))
        with np.errstate(all="ignore"):
            for z, plane in enumerate(samples.signal):
                s = plane.astype(np.float32)
                r = np.float32(samples.scale) * (1 if samples.certainty is None else samples.certainty[z])
                counts = (np.abs(s) <= MAX_SIGNAL) & (r > MIN_CERTAINTY)
                np.copyto(value[z], s, where=counts)
                np.copyto(trust[z], r, where=counts, casting="unsafe")
        return value, trust

    def coarsen(
        self, value: np.ndarray, trust: np.ndarray, steps: Steps, floor: float, gain: float, empty: float
    ) -> tuple[np.ndarray, np.ndarray]:
        weight = trust * (trust > floor)
        total, weight = _cell_sums(weight * value, steps), _cell_sums(weight, steps)
        mean = np.divide(total, weight, out=np.full_like(total, empty), where=weight > 0)
        return mean, np.minimum(weight * np.float32(gain), 1)

    def refine(self, estimate: np.ndarray, steps: Steps, shape: tuple[int, ...]) -> np.ndarray:
        for axis in reversed(range(3)):
            if steps[axis] == 2:
                fine = np.empty((*estimate.shape[:axis], 2 * estimate.shape[axis], *estimate.shape[axis + 1 :]), "f4")
                coarse, halves = np.moveaxis(estimate, axis, 0), np.moveaxis(fine, axis, 0)
                quarter = (coarse[1:] - coarse[:-1]) * np.float32(0.25)
                halves[0], halves[-1] = coarse[0], coarse[-1]
                np.add(coarse[:-1], quarter, out=halves[1:-1:2])
                np.subtract(coarse[1:], quarter, out=halves[2:-1:2])
                estimate = fine
        return estimate[tuple(map(slice, shape))]

    def relax(
        self, estimate: np.ndarray, value: np.ndarray, trust: np.ndarray, rates: tuple[float, ...], sweeps: int
    ) -> np.ndarray:
        held, free = trust * value, 1 - trust
        for _ in range(sweeps):
            diffused = estimate.copy()
            for axis in np.flatnonzero(rates):
                before, after = np.moveaxis(estimate, axis, 0), np.moveaxis(diffused, axis, 0)
                flow = (before[1:] - before[:-1]) * np.float32(rates[axis])
                after[:-1] += flow
                after[1:] -= flow
            diffused *= free
            estimate = np.add(diffused, held, out=diffused)
        return estimate

    def complete(
        self, value: np.ndarray, trust: np.ndarray, estimate: np.ndarray, reach: Steps, floor: float, filled: float
    ) -> np.ndarray:
        hole = trust <= floor
        for axis in np.flatnonzero(reach):
            wider, hole = np.moveaxis(hole, axis, 0), hole.copy()
            narrower = np.moveaxis(hole, axis, 0)
            narrower[1:] &= wider[:-1]
            narrower[:-1] &= wider[1:]
        np.copyto(value, estimate, where=hole)
        np.copyto(trust, np.float32(filled), where=hole)
        return trust


def _cell_sums(array: np.ndarray, steps: Steps) -> np.ndarray:
    for axis in np.flatnonzero(np.equal(steps, 2)):
        fine = np.moveaxis(array, axis, 0)
        coarse = fine[::2].copy(order="K")
        coarse[: len(fine) // 2] += fine[1::2]
        array = np.moveaxis(coarse, 0, axis)
    return array
