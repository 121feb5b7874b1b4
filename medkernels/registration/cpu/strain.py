"""Strain energy."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.cpu.backend import Array
from medkernels.registration.cpu.interpolation import dot
from medkernels.registration.cpu.penalty import Tiled, add_to_tally, kneed, pull_slopes, slopes_at
from medkernels.registration.cpu.simd import lane, quad


@jit
def _tile(tile: Array, coefficients: Array, settings: Any, gradient: Array) -> float:
    total = 0.0
    for layer, row, x in np.ndindex(tile[1] - tile[0], tile[3] - tile[2], coefficients.shape[2]):
        at, reaches, (a, b, c) = slopes_at(coefficients, settings, tile[0] + layer, tile[2] + row, x)
        first = (a + quad(lane(a, 0), lane(b, 0), lane(c, 0), 0)) * 0.5
        second = (b + quad(lane(a, 1), lane(b, 1), lane(c, 1), 0)) * 0.5
        third = (c + quad(lane(a, 2), lane(b, 2), lane(c, 2), 0)) * 0.5
        energy, slope = kneed(dot(first, first) + dot(second, second) + dot(third, third), settings)
        total += energy
        pull_slopes(gradient, settings, at, reaches, (first * slope, second * slope, third * slope))
    return total


@jit
def penalize(start: int, stop: int, tiles: Array, spline: Array, settings: Any, gradient: Array, cost: Array) -> None:
    for tile in tiles[start:stop]:
        add_to_tally(_tile(tile, spline, settings, gradient), cost)


class Kernels(Tiled):
    penalize = staticmethod(penalize)
