"""Bending energy."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.cpu.backend import Array
from medkernels.registration.cpu.interpolation import dot
from medkernels.registration.cpu.penalty import Tiled, add_to_tally, kneed, neighbours, pull_edge
from medkernels.registration.cpu.simd import load, quad


@jit
def _tile(tile: Array, coefficients: Array, settings: Any, gradient: Array) -> float:
    depth, height, width, _ = coefficients.shape
    per_x, per_y, per_z = settings.per_mm[0], settings.per_mm[1], settings.per_mm[2]
    total = 0.0
    for layer, row, x in np.ndindex(tile[1] - tile[0], tile[3] - tile[2], width):
        z, y = tile[0] + layer, tile[2] + row
        at = 4 * ((z * height + y) * width + x)
        (left, right), (front, back) = neighbours(x, width, 4), neighbours(y, height, 4 * width)
        below, above = neighbours(z, depth, 4 * width * height)
        centre, curvature = load(coefficients, at), quad(0, 0, 0, 0)
        axes = ((left, right, per_x), (front, back, per_y), (below, above, per_z))
        for before, after, per_mm in axes:
            if before and after:
                second = load(coefficients, at + before) + load(coefficients, at + after) - centre * 2.0
                curvature = curvature + second * (per_mm * per_mm)
        energy, slope = kneed(dot(curvature, curvature), settings)
        total += energy
        for before, after, per_mm in axes:
            if before and after:
                force = curvature * (slope * per_mm * per_mm)
                pull_edge(gradient, at, before, force)
                pull_edge(gradient, at, after, force)
    return total


@jit
def penalize(start: int, stop: int, tiles: Array, spline: Array, settings: Any, gradient: Array, cost: Array) -> None:
    for tile in tiles[start:stop]:
        add_to_tally(_tile(tile, spline, settings, gradient), cost)


class Kernels(Tiled):
    penalize = staticmethod(penalize)
