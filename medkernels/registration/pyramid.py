"""The two images on the device, at resolutions that halve from level to level."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.images import Image

COARSEST_WIDTH = 14  # voxels; fewer leave too little structure to align
LEAST_SHRINK = 1.3  # a smaller ratio blurs more than it saves


class Layer(NamedTuple):
    """One image at one resolution, over its whole extent. `values` run from 0 to 1."""

    values: Array
    mask: Array | None
    spacing: np.ndarray
    lps_from_index: np.ndarray

    @property
    def size(self) -> tuple[int, ...]:
        return self.values.shape[::-1]


@dataclasses.dataclass(frozen=True)
class Level:
    """`spline` holds the moving layer's cubic coefficients. `halvings` is 0 at the fixed image's own resolution."""

    halvings: int
    resolution_mm: float
    fixed: Layer
    moving: Layer
    spline: Array


def automatic_levels(fixed: Image, moving: Image) -> int:
    """As many as keep the smaller image recognisable."""
    width = min(fixed.width_mm, moving.width_mm) / _finest_mm(fixed)
    return 1 + max(0, int(np.log2(width / (COARSEST_WIDTH * (2 if fixed.is_flat else 1)))))


def build(backend: Backend, fixed: Image, moving: Image, count: int, skipped: int) -> list[Level]:
    """`count` levels, coarsest first, less the `skipped` finest. The coarsest is always kept."""
    fixed_layer, moving_layer = _layer(backend, fixed), _layer(backend, moving)
    levels = []
    for halvings in range(count):
        resolution = _finest_mm(fixed) * 2**halvings
        if halvings:
            fixed_layer = _shrunk(backend, fixed_layer, resolution)
        moving_layer = _shrunk(backend, moving_layer, resolution if halvings else resolution / 2)
        if halvings >= min(skipped, count - 1):
            spline = filtered(backend, moving_layer.values, [splines.prefiltering(n) for n in moving_layer.size[::-1]])
            levels.append(Level(halvings, resolution, fixed_layer, moving_layer, spline))
    return levels[::-1]


def _finest_mm(fixed: Image) -> float:
    spacing = fixed.volume.spacing
    return float(spacing[:2].min() if fixed.is_flat else np.median(spacing))


def _layer(backend: Backend, image: Image) -> Layer:
    values = backend.rescale(image.volume.array, image.low, image.high)
    mask = None if image.mask is None else backend.rescale(image.mask.view(np.uint8), 0, 1)
    return Layer(values, mask, image.volume.spacing, image.volume.lps_from_index)


def _shrunk(backend: Backend, layer: Layer, resolution_mm: float) -> Layer:
    size = np.array(layer.size)
    smaller = np.maximum(np.round(size * layer.spacing / resolution_mm).astype(int), 4)
    smaller = np.where(size >= LEAST_SHRINK * smaller, smaller, size)
    bands = [splines.shrinking(n, m) if m < n else None for n, m in zip(size[::-1], smaller[::-1], strict=True)]
    ratio = size / smaller
    larger_from_smaller = np.diag([*ratio, 1])
    larger_from_smaller[:3, 3] = (ratio - 1) / 2
    values, mask = (None if array is None else filtered(backend, array, bands) for array in (layer.values, layer.mask))
    return Layer(values, mask, layer.spacing * ratio, layer.lps_from_index @ larger_from_smaller)
