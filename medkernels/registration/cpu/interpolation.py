"""Spline and linear interpolation on quads, inlined into the CPU kernels."""

from typing import Any

import numpy as np

from medkernels.device.jit import jit
from medkernels.registration.cpu.simd import lane, load, quad, sums


@jit
def weights(t: float) -> Any:
    """The cubic B-spline's four weights."""
    cubic, square = quad(-1 / 6, 0.5, -0.5, 1 / 6), quad(0.5, -1.0, 0.5, 0.0)
    return ((cubic * t + square) * t + quad(-0.5, 0.0, 0.5, 0.0)) * t + quad(1 / 6, 2 / 3, 1 / 6, 0.0)


@jit
def slopes(t: float) -> Any:
    """Their derivatives."""
    return (quad(-0.5, 1.5, -1.5, 0.5) * t + quad(1.0, -2.0, 1.0, 0.0)) * t + quad(-0.5, 0.0, 0.5, 0.0)


@jit
def mix(w: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four quads weighted by the lanes of `w`."""
    return a * lane(w, 0) + b * lane(w, 1) + c * lane(w, 2) + d * lane(w, 3)


@jit
def mix_line(w: Any, array: np.ndarray, at: int, step: int) -> Any:
    """`mix` of four quads that lie `step` apart."""
    return mix(w, load(array, at), load(array, at + step), load(array, at + 2 * step), load(array, at + 3 * step))


@jit
def apply(columns: np.ndarray, vector: Any) -> Any:
    """A 3x3 matrix, stored as quads of columns, times a quad."""
    return load(columns, 0) * lane(vector, 0) + load(columns, 4) * lane(vector, 1) + load(columns, 8) * lane(vector, 2)


@jit
def dot(a: Any, b: Any) -> float:
    """Over the first three lanes."""
    product = a * b
    return lane(product, 0) + lane(product, 1) + lane(product, 2)


@jit
def cross(a: Any, b: Any) -> Any:
    """Over the first three lanes."""
    a0, a1, a2, b0, b1, b2 = lane(a, 0), lane(a, 1), lane(a, 2), lane(b, 0), lane(b, 1), lane(b, 2)
    return quad(a1, a2, a0, 0) * quad(b2, b0, b1, 0) - quad(a2, a0, a1, 0) * quad(b1, b2, b0, 0)


@jit(inline=True)
def tricubic(spline: np.ndarray, at: int, row: int, plane: int, t: Any) -> Any:
    """(d/dx, d/dy, d/dz, value) at fraction `t` of the 4x4x4 coefficients that start at `at`."""
    wy, sy, wz = weights(lane(t, 1)), slopes(lane(t, 1)), weights(lane(t, 2))
    a, b = mix_line(wy, spline, at, row), mix_line(wy, spline, at + plane, row)
    c, d = mix_line(wy, spline, at + 2 * plane, row), mix_line(wy, spline, at + 3 * plane, row)
    along_y = mix(
        wz,
        mix_line(sy, spline, at, row),
        mix_line(sy, spline, at + plane, row),
        mix_line(sy, spline, at + 2 * plane, row),
        mix_line(sy, spline, at + 3 * plane, row),
    )
    line, along_z, wx = mix(wz, a, b, c, d), mix(slopes(lane(t, 2)), a, b, c, d), weights(lane(t, 0))
    return sums(line * slopes(lane(t, 0)), along_y * wx, along_z * wx, line * wx)
