"""The penalty that keeps parts rigid."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.cpu.backend import Array
from medkernels.registration.cpu.interpolation import apply, dot
from medkernels.registration.cpu.penalty import Tiled, add_to_tally, pull_slopes, slopes_at
from medkernels.registration.cpu.simd import quad
from medkernels.registration.terms.rigidity import VOLUME_WEIGHT


@jit
def _node(z: int, y: int, x: int, weight: float, spline: Array, settings: Any, gradient: Array) -> float:
    at, reaches, (a, b, c) = slopes_at(spline, settings, z, y, x)
    a, b, c = a + quad(1, 0, 0, 0), b + quad(0, 1, 0, 0), c + quad(0, 0, 1, 0)
    p, q, r = apply(settings.metric, a), apply(settings.metric, b), apply(settings.metric, c)
    xx, yy, zz, xy, xz, yz = dot(a, p) - 1, dot(b, q) - 1, dot(c, r) - 1, dot(a, q), dot(a, r), dot(b, r)
    trace = xx + yy + zz
    swell, scale = VOLUME_WEIGHT * trace, 4 * weight
    first, second = p * (xx + swell) + q * xy + r * xz, p * xy + q * (yy + swell) + r * yz
    third = p * xz + q * yz + r * (zz + swell)
    pull_slopes(gradient, settings, at, reaches, (first * scale, second * scale, third * scale))
    return weight * (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz) + swell * trace)


@jit
def penalize(
    start: int, stop: int, tiles: Array, spline: Array, settings: Any, gradient: Array, cost: Array, weights: Array
) -> None:
    for tile in tiles[start:stop]:
        total = 0.0
        for layer, row, x in np.ndindex(tile[1] - tile[0], tile[3] - tile[2], spline.shape[2]):
            z, y = tile[0] + layer, tile[2] + row
            if weights[z, y, x]:
                total += _node(z, y, x, weights[z, y, x], spline, settings, gradient)
        add_to_tally(total, cost)


class Kernels(Tiled):
    penalize = staticmethod(penalize)
