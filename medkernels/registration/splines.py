"""Cubic B-splines, and the banded matrices that smooth, shrink, prefilter and refine along one axis.

A band is float32 [outputs, 1 + taps]: each row holds the first input that it reads, then its weights.
"""

import functools
from typing import NamedTuple

import numpy as np

CACHED = 256  # bands of each kind: a run asks for the same ones many times, and so does a cohort
PREFILTER_POLE = np.sqrt(3) - 2
PREFILTER_RADIUS = 9  # the pole to this power is 7e-6


def cubic_weights(t: np.ndarray) -> np.ndarray:
    """The weights of knots -1, 0, 1 and 2 at `t` in [0, 1], along a new last axis."""
    s = 1 - t
    return np.stack([s * s * s, 4 - 3 * t * t * (1 + s), 4 - 3 * s * s * (1 + t), t * t * t], axis=-1) / 6


def band(inputs: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """The band whose row i sums `weights[i]` times the inputs numbered `inputs[i]`, out of `size`."""
    first = inputs.min(axis=1)
    taps = int((inputs.max(axis=1) - first).max()) + 1
    first = np.minimum(first, size - taps)
    cells = inputs + (np.arange(len(inputs)) * (taps + 1) + 1 - first)[:, None]
    result = np.bincount(cells.ravel(), np.broadcast_to(weights, cells.shape).ravel(), len(inputs) * (taps + 1))
    result[:: taps + 1] = first
    return result.reshape(-1, taps + 1).astype(np.float32)


def dense(matrix: np.ndarray, size: int) -> np.ndarray:
    """A band over `size` inputs as an ordinary matrix."""
    result = np.zeros((len(matrix), size), np.float32)
    np.put_along_axis(result, matrix[:, :1].astype(int) + np.arange(matrix.shape[1] - 1), matrix[:, 1:], 1)
    return result


def interpolating(positions: np.ndarray, size: int) -> np.ndarray:
    """Linear interpolation; the end values repeat."""
    below, beyond = np.divmod(positions.clip(0, size - 1), 1)
    return band((below.astype(int)[:, None] + np.arange(2)).clip(0, size - 1), np.c_[1 - beyond, beyond], size)


def mixing(matrix: np.ndarray) -> np.ndarray:
    """A small dense matrix as a band."""
    return np.concatenate([np.zeros((len(matrix), 1)), matrix], axis=1, dtype=np.float32)


@functools.lru_cache(CACHED)
def fading(nodes: int, repeats: int, fade: int) -> np.ndarray:
    """Widens a lattice: its end nodes fall to zero over `fade` more, and three zeros follow. Each node is repeated."""
    ramp = np.append([0, 0], np.arange(fade + 1) / (fade + 1))
    inputs = np.concatenate([np.zeros(len(ramp)), np.arange(nodes).repeat(repeats), np.full(len(ramp), nodes - 1)])
    return np.stack([inputs, np.concatenate([ramp, np.ones(nodes * repeats), ramp[::-1]])], axis=1).astype(np.float32)


def transposed(matrix: np.ndarray, size: int) -> np.ndarray:
    """The adjoint of a band over `size` inputs, whose first inputs never decrease."""
    first, taps, outputs = matrix[:, 0].astype(int), matrix.shape[1] - 1, np.arange(size)
    starts, stops = np.searchsorted(first, outputs - taps, "right"), np.searchsorted(first, outputs, "right")
    width = max(1, (stops - starts).max())
    rows = np.minimum(starts, len(matrix) - width)[:, None] + np.arange(width)
    tap = outputs[:, None] - first[rows]
    weights = matrix[rows, 1 + tap.clip(0, taps - 1)] * ((tap >= 0) & (tap < taps))
    return np.concatenate([rows[:, :1], weights], axis=1, dtype=np.float32)


def evaluation(positions: np.ndarray, nodes: int) -> np.ndarray:
    """Evaluates a spline of `nodes` coefficients at `positions`, which count nodes. One node is a constant."""
    if nodes == 1:
        return mixing(np.ones((len(positions), 1)))
    cell = np.floor(positions).clip(1, nodes - 3)
    return np.concatenate([cell[:, None] - 1, cubic_weights(positions - cell)], axis=1, dtype=np.float32)


class Span(NamedTuple):
    """A band that evaluates a spline; its adjoint; and for each node, the first output that reads from it onwards."""

    band: np.ndarray
    adjoint: np.ndarray
    cell_starts: np.ndarray


@functools.lru_cache(CACHED)
def spanning(voxels: int, cells: float, nodes: int) -> Span:
    """At the centres of `voxels` that together are `cells` long, and lie about the middle of the nodes."""
    forward = evaluation(((np.arange(voxels) + 0.5) / voxels - 0.5) * cells + (nodes - 1) / 2, nodes)
    starts = np.searchsorted(forward[:, 0], np.arange(nodes + 1)).astype(np.int32)
    return Span(forward, transposed(forward, nodes), starts)


def _gaussian(size: int, centres: np.ndarray, sigma: float) -> np.ndarray:
    radius = int(np.ceil(2.5 * sigma))
    inputs = np.floor(centres).astype(int)[:, None] + np.arange(-radius, radius + 1 + (centres % 1).any())
    weights = np.exp(-0.5 * ((inputs - centres[:, None]) / sigma) ** 2)
    return band(inputs.clip(0, size - 1), weights / weights.sum(axis=1, keepdims=True), size)


@functools.lru_cache(CACHED)
def blurring(size: int, sigma: float) -> np.ndarray:
    """A Gaussian of `sigma` voxels; the end voxels repeat."""
    return _gaussian(size, np.arange(size), sigma)


@functools.lru_cache(CACHED)
def shrinking(size: int, smaller: int) -> np.ndarray:
    """Resamples to fewer voxels over the same extent, so that the blur stays at half a voxel."""
    ratio = size / smaller
    sigma = max(0.5 * np.sqrt(ratio**2 - 1), 0.55)  # a narrower Gaussian would shift voxels towards the old ones
    return _gaussian(size, (np.arange(smaller) + 0.5) * ratio - 0.5, sigma)


@functools.lru_cache(CACHED)
def ends(size: int) -> np.ndarray:
    """Picks the first and the last."""
    return np.array([[0, 1], [size - 1, 1]], np.float32)


@functools.lru_cache(CACHED)
def averaging(size: int) -> np.ndarray:
    """The mean of each voxel and its two neighbours; the end voxels repeat."""
    return band((np.arange(size)[:, None] + np.arange(-1, 2)).clip(0, size - 1), np.full(3, 1 / 3), size)


def repeating(size: int, larger: int) -> np.ndarray:
    """Resamples to more voxels over the same extent, each of which takes the nearest."""
    return np.stack([(np.arange(larger) + 0.5) * size // larger, np.ones(larger)], axis=1).astype(np.float32)


@functools.lru_cache(CACHED)
def prefiltering(size: int, blur: float = 0, multiple: int = 1) -> np.ndarray:
    """Turns voxels into the spline coefficients -1 to size + 1, mirrored about the end voxels.

    With `blur`, the spline passes through the voxels after each has taken that share from either neighbour. More
    coefficients follow, up to a `multiple`.
    """
    offsets = np.arange(-PREFILTER_RADIUS, PREFILTER_RADIUS + 1)
    weights = np.convolve(PREFILTER_POLE ** np.abs(offsets), [blur, 1 - 2 * blur, blur], "same")
    period = max(2 * size - 2, 1)
    inputs = (np.arange(-1, size + 2 + -(size + 3) % multiple)[:, None] + offsets) % period
    return band(np.minimum(inputs, period - inputs), weights / weights.sum(), size)


@functools.lru_cache(CACHED)
def refining(nodes: int, finer: int) -> np.ndarray:
    """The same spline on knots half as far apart. The middle knots of the two coincide."""
    if nodes == 1:
        return mixing(np.ones((1, 1)))
    halves = np.arange(finer) - finer // 2 + 2 * (nodes // 2)
    weights = np.array([[1, 6, 1], [0, 4, 4]])[halves % 2] / 8
    return band((halves[:, None] // 2 + np.arange(-1, 2)).clip(0, nodes - 1), weights, nodes)


@functools.lru_cache(CACHED)
def convolving(size: int, half: tuple[float, ...]) -> np.ndarray:
    """Convolves with the even kernel whose centre and right side are `half`; zero beyond the ends, so symmetric."""
    offsets = np.arange(1 - len(half), len(half))
    inputs = np.arange(size)[:, None] + offsets
    return band(inputs.clip(0, size - 1), np.take(half, np.abs(offsets)) * ((inputs >= 0) & (inputs < size)), size)
