"""The penalty on squeezed cells."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.cpu.backend import Array
from medkernels.registration.cpu.interpolation import cross, dot
from medkernels.registration.cpu.penalty import Tiled, add_to_tally, neighbours, pull_edge
from medkernels.registration.cpu.simd import load, quad
from medkernels.registration.terms.folding import MARGIN


@jit
def _tile(tile: Array, coefficients: Array, settings: Any, gradient: Array) -> float:
    depth, height, width, _ = coefficients.shape
    per_x, per_y, per_z = settings.per_mm[0], settings.per_mm[1], settings.per_mm[2]
    weight, total = settings.weight, 0.0
    for layer, row, x in np.ndindex(tile[1] - tile[0], tile[3] - tile[2], width):
        z, y = tile[0] + layer, tile[2] + row
        at = 4 * ((z * height + y) * width + x)
        (left, right), (front, back) = neighbours(x, width, 4), neighbours(y, height, 4 * width)
        below, above = neighbours(z, depth, 4 * width * height)
        centre = load(coefficients, at)
        for to_z, scale_z in ((below, -per_z), (above, per_z)):
            c = quad(0, 0, 1, 0) + (load(coefficients, at + to_z) - centre) * scale_z
            for to_y, scale_y in ((front, -per_y), (back, per_y)):
                b = quad(0, 1, 0, 0) + (load(coefficients, at + to_y) - centre) * scale_y
                normal = cross(b, c)
                for to_x, scale_x in ((left, -per_x), (right, per_x)):
                    a = quad(1, 0, 0, 0) + (load(coefficients, at + to_x) - centre) * scale_x
                    lack = MARGIN - dot(a, normal)
                    if lack > 0:
                        total += weight * lack * lack
                        slope = -2 * weight * lack
                        pull_edge(gradient, at, to_x, normal * (slope * scale_x))
                        pull_edge(gradient, at, to_y, cross(c, a) * (slope * scale_y))
                        pull_edge(gradient, at, to_z, cross(a, b) * (slope * scale_z))
    return total


@jit
def penalize(start: int, stop: int, tiles: Array, spline: Array, settings: Any, gradient: Array, cost: Array) -> None:
    for tile in tiles[start:stop]:
        add_to_tally(_tile(tile, spline, settings, gradient), cost)


class Kernels(Tiled):
    penalize = staticmethod(penalize)
