"""What the terms on the lattice share. They scatter where the GPU gathers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from medkernels.device.jit import atomic_add, jit
from medkernels.registration.backend import MOST_COST, TALLY_ONE
from medkernels.registration.cpu.backend import Array, CpuKernels
from medkernels.registration.cpu.simd import load, store
from medkernels.registration.terms.penalty import PenaltyKernels

TILE_LAYERS, TILE_ROWS = 2, 8


class Tiled(CpuKernels, PenaltyKernels):
    """`penalize(start, stop, tiles, coefficients, settings, gradient, cost, *more)` works on a range of tiles.

    A tile is the (first, last) layer and row of its nodes. Each node adds to its neighbours' gradient, so tiles go in
    four turns, and those of one turn lie apart. The sums then have one order, on any number of threads.
    """

    penalize: Any

    def prepare(self, shape: tuple[int, ...], settings: Any, *more: Array) -> Callable[[Array, Array, Array], None]:
        depth, height, width, _ = shape
        turns = [
            np.array([(z, min(z + TILE_LAYERS, depth), y, min(y + TILE_ROWS, height)) for z in layers for y in rows])
            for layers in (range(first, depth, 2 * TILE_LAYERS) for first in (0, TILE_LAYERS))
            for rows in (range(first, height, 2 * TILE_ROWS) for first in (0, TILE_ROWS))
            if layers and rows
        ]

        def enqueue(coefficients: Array, gradient: Array, cost: Array) -> None:
            for tiles in turns:
                work = depth * height * width / len(turns)
                self.run(self.penalize, len(tiles), work, tiles, coefficients, settings, gradient, cost, *more)

        return enqueue


@jit
def add_to_tally(energy: float, cost: Array) -> None:
    atomic_add(cost, 0, int((energy if energy < MOST_COST else MOST_COST) * TALLY_ONE))


@jit
def slopes_at(coefficients: Array, settings: Any, z: int, y: int, x: int) -> Any:
    """A node's place, the offsets to the next nodes, and the slopes towards them."""
    depth, height, width, _ = coefficients.shape
    at = 4 * ((z * height + y) * width + x)
    right, back = neighbours(x, width, 4)[1], neighbours(y, height, 4 * width)[1]
    above, centre = neighbours(z, depth, 4 * width * height)[1], load(coefficients, at)
    a = (load(coefficients, at + right) - centre) * settings.per_mm[0]
    b = (load(coefficients, at + back) - centre) * settings.per_mm[1]
    return at, (right, back, above), (a, b, (load(coefficients, at + above) - centre) * settings.per_mm[2])


@jit
def pull_slopes(gradient: Array, settings: Any, at: int, reaches: Any, by_slopes: Any) -> None:
    for axis in range(3):
        if reaches[axis]:
            pull_edge(gradient, at, reaches[axis], by_slopes[axis] * settings.per_mm[axis])


@jit
def neighbours(place: int, size: int, stride: int) -> tuple[int, int]:
    """The offsets to the nodes before and after along one axis; 0 where the lattice ends."""
    return -stride * (place > 0), stride * (place < size - 1)


@jit
def kneed(square: float, settings: Any) -> tuple[float, float]:
    """The energy of a vector of this squared length, and what turns the vector into the energy's derivative by it."""
    root = np.sqrt(1 + square / (settings.knee * settings.knee))
    return 2 * settings.weight * square / (1 + root), 2 * settings.weight / root


@jit
def pull_edge(gradient: Array, at: int, reach: int, force: Any) -> None:
    store(gradient, at + reach, load(gradient, at + reach) + force)
    store(gradient, at, load(gradient, at) + force * -1.0)
