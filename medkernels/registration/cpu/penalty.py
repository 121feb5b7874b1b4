"""The CPU twin of kernels/penalty.cu, which gives the formulas. It scatters on one thread where the GPU gathers."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.backend import FOLD_MARGIN
from medkernels.registration.cpu.interpolation import cross, dot
from medkernels.registration.cpu.simd import load, quad, store

Array = np.ndarray


@jit
def _add(array: Array, at: int, value: Any) -> None:
    store(array, at, load(array, at) + value)


@jit
def _pull_edge(gradient: Array, at: int, reach: int, force: Any) -> None:
    _add(gradient, at + reach, force)
    _add(gradient, at, force * -1.0)


@jit
def penalize(coefficients: Array, settings: Array, gradient: Array, energy: Array) -> None:
    """Add the penalties' gradient, and store each node's energy."""
    depth, height, width, _ = coefficients.shape
    per_x, per_y, per_z, bending, knee, folding = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
        settings[4],
        settings[5],
    )
    row, plane = 4 * width, 4 * width * height
    for node in range(len(energy)):
        at, x, y, z = 4 * node, node % width, node // width % height, node // (width * height)
        left, right = -4 * (x > 0), 4 * (x < width - 1)
        front, back = -row * (y > 0), row * (y < height - 1)
        below, above = -plane * (z > 0), plane * (z < depth - 1)
        centre, curvature = load(coefficients, at), quad(0, 0, 0, 0)
        axes = ((left, right, per_x), (front, back, per_y), (below, above, per_z))
        for before, after, per_mm in axes:
            if before and after:
                second = load(coefficients, at + before) + load(coefficients, at + after) - centre * 2.0
                curvature = curvature + second * (per_mm * per_mm)
        square = dot(curvature, curvature)
        root = np.sqrt(1 + square / (knee * knee))
        total = 2 * bending * square / (1 + root)
        for before, after, per_mm in axes:
            if before and after:
                force = curvature * (2 * bending * per_mm * per_mm / root)
                _pull_edge(gradient, at, before, force)
                _pull_edge(gradient, at, after, force)
        for to_z, scale_z in ((below, -per_z), (above, per_z)):
            c = quad(0, 0, 1, 0) + (load(coefficients, at + to_z) - centre) * scale_z
            for to_y, scale_y in ((front, -per_y), (back, per_y)):
                b = quad(0, 1, 0, 0) + (load(coefficients, at + to_y) - centre) * scale_y
                normal = cross(b, c)
                for to_x, scale_x in ((left, -per_x), (right, per_x)):
                    a = quad(1, 0, 0, 0) + (load(coefficients, at + to_x) - centre) * scale_x
                    lack = FOLD_MARGIN - dot(a, normal)
                    if lack > 0:
                        total += folding * lack * lack
                        slope = -2 * folding * lack
                        _pull_edge(gradient, at, to_x, normal * (slope * scale_x))
                        _pull_edge(gradient, at, to_y, cross(c, a) * (slope * scale_y))
                        _pull_edge(gradient, at, to_z, cross(a, b) * (slope * scale_z))
        energy[node] = total
