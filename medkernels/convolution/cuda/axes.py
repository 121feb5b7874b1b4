"""A separable plan's weights along each axis, as `separable.cuh` takes them."""

import bisect
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from medkernels.convolution.parameters import MAX_RADIUS
from medkernels.convolution.plan import Plan, Separable
from medkernels.device.structs import Struct

Z, Y, X = range(3)
# Radii are rounded up to these with zero weights, so that dragging sigma compiles only a few kernels.
COMPILED_RADII = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, MAX_RADIUS)
# Two axes' weights may be divided by this, and the third's multiplied, within float32's range.
MIN_UNIT_WEIGHT = 1e-6


@dataclass(frozen=True)
class Axes:
    """For z, y and x: the compiled radius, the struct of weights, and its record."""

    radii: tuple[int, ...]
    structs: tuple[Struct, ...]
    weights: tuple[Any, ...]
    defines: dict[str, int]


def compiled_radii(plan: Plan) -> tuple[int, ...]:
    return tuple(COMPILED_RADII[bisect.bisect_left(COMPILED_RADII, radius)] for radius in plan.radii)


@functools.lru_cache(maxsize=8)
def axes_of(plan: Plan, passes: tuple[int, ...]) -> Axes:
    """For kernels that sum along these axes in turn."""
    assert isinstance(plan.sums, Separable)
    radii, fields = compiled_radii(plan), list(zip(plan.sums.certainty, plan.sums.signal, strict=True))
    # Only a reweighted filter weighs r s otherwise than r.
    alike = all(np.array_equal(certainty[: len(signal)], signal) for certainty, signal in fields)
    tables = [(field[0] if alike else np.vstack(field))[:, r:] for field, r in zip(fields, plan.radii, strict=True)]
    nearest = {axis: tables[axis][0, 1] for axis in passes[1:] if radii[axis]}
    if is_unit := alike and all(weight >= MIN_UNIT_WEIGHT for weight in nearest.values()):
        for axis, weight in nearest.items():
            tables[axis], tables[passes[0]] = tables[axis] / weight, tables[passes[0]] * weight
    structs = tuple(_struct(f"Along{name}", len(tables[0]), r) for name, r in zip("ZYX", radii, strict=True))
    weights = tuple(
        struct(weights=np.pad(table, ((0, 0), (0, radius + 1 - table.shape[1]))))
        for struct, table, radius in zip(structs, tables, radii, strict=True)
    )
    defines = {"UNIT_WEIGHTS": is_unit, "SIGNAL_WEIGHTS": 0 if alike else 2 * plan.order + 1}
    return Axes(radii, structs, weights, defines)


@functools.cache
def _struct(name: str, rows: int, radius: int) -> Struct:
    """Weights by power, at distances 0..radius. At negative distances even powers repeat them and odd ones negate."""
    return Struct(name, weights=("float", rows, radius + 1))
