"""An image and its certainty as the filters read them, and the few figures that are taken of them first."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from medkernels.errors import InputError

# Larger voxels are missing, as NaN and infinity are: they mark "no data", and their squares would overflow.
MAX_SIGNAL = 1e18
# A lower certainty is zero, which keeps the sums clear of slow denormal numbers.
MIN_CERTAINTY = 1e-15
# Interpolation, and adding a small floor, leave certainties this far outside 0..1.
CERTAINTY_SLACK = 0.002
MASK_LEVEL = 255
PROBES = 2048
MIN_TRUSTED_PROBES = 8


@dataclass(frozen=True)
class Samples:
    """Arrays indexed [z, y, x], on the host or the GPU, in their stored types."""

    signal: Any
    certainty: Any | None
    scale: float
    """Brings the certainty to 0..1."""
    offset: float
    """A typical trusted value. Sums are taken around it, to keep float32's digits, and it stands where no sample is."""
    spread: float
    """About the range of the trusted values."""
    top: float
    """About the highest certainty."""


def probe_step(size: int) -> int:
    """The stride, modulo `size`, that spreads the probes evenly and lands on no voxel twice."""
    step = int(size * (math.sqrt(5) - 1) / 2)
    while math.gcd(step, size) != 1:
        step += 1
    return step


def survey(signal: np.ndarray, certainty: np.ndarray | None) -> Samples:
    """Check the certainty, and take the figures of host arrays."""
    scale = 1.0 if certainty is None else certainty_scale(certainty)
    flat_index = np.arange(min(PROBES, signal.size), dtype=np.int64) * probe_step(signal.size) % signal.size
    index = np.unravel_index(flat_index, signal.shape)
    values, weights = trusted(signal[index], None if certainty is None else certainty[index], scale)
    if len(values) < MIN_TRUSTED_PROBES:
        values, weights = _search(signal, certainty, scale)
    return summarised(signal, certainty, scale, values, weights)


def trusted(values: np.ndarray, certainty: np.ndarray | None, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The voxels that count, and their certainties."""
    values = values.astype(np.float64)
    weights = np.ones(values.shape) if certainty is None else certainty.astype(np.float64) * scale
    counts = (np.abs(values) <= MAX_SIGNAL) & (weights > MIN_CERTAINTY)
    return values[counts], weights[counts]


def summarised(signal: Any, certainty: Any, scale: float, values: np.ndarray, weights: np.ndarray) -> Samples:
    """The samples, given some of their trusted voxels."""
    values = np.sort(values)
    median, spread = float(values[len(values) // 2]), float(values[-1] - values[0])
    return Samples(signal, certainty, scale, median, spread, float(weights.max()))


def certainty_scale(certainty: np.ndarray) -> float:
    """1 for a certainty in 0..1 and 1/255 for a mask of 0 and 255. Anything else is an error."""
    low, high = float(np.fmin.reduce(certainty, axis=None)), float(np.fmax.reduce(certainty, axis=None))
    if not (low < -CERTAINTY_SLACK or high > 1 + CERTAINTY_SLACK):
        return 1.0
    if low >= 0 and high == MASK_LEVEL and not any(((rows > 0) & (rows < MASK_LEVEL)).any() for rows in certainty):
        return 1 / MASK_LEVEL
    if math.isinf(low) or math.isinf(high):
        remedy = "replace its infinite values"
    elif low < -CERTAINTY_SLACK:
        remedy = "clip it at 0" if low == high else f"add {-low:g} and divide by {high - low:g}"
    else:
        remedy = f"divide it by {high:g}, or use it as a label map if it is one"
    raise InputError(
        f"certainty must lie between 0 and 1, but this one spans {low:g} to {high:g}: rescale it ({remedy})"
    )


def exact_type(dtype: np.dtype) -> type:
    """The narrowest float that holds voxels of this type."""
    return np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64


def _search(signal: np.ndarray, certainty: np.ndarray | None, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Trusted voxels that the probes missed, slice by slice."""
    found = []
    for z, plane in enumerate(signal):
        if certainty is None:
            values, weights = trusted(plane, None, scale)
        else:
            marked = certainty[z] > 0
            values, weights = trusted(plane[marked], certainty[z][marked], scale)
        found.append(np.stack([values, weights])[:, :: len(values) // PROBES + 1].copy())
    values, weights = np.hstack(found)
    if not len(values):
        where = "" if certainty is None else " where its certainty is above 0"
        raise InputError(f"nothing is trusted: the image has no finite voxel under {MAX_SIGNAL:g}{where}")
    return values, weights
