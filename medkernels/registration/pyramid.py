"""The two images on the device, at resolutions that halve from level to level."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Array, Backend, ContrastKernels, Masks, filtered
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters

COARSEST_WIDTH = 14  # voxels; fewer leave too little structure to align
DETAIL_SIGMA = 2.0  # voxels of the level over which local contrast is measured
# Interpolation averages noise away most between voxels, and MI would move there for that alone. This much blur of the
# moving image evens the noise out; more shifts thin structures.
DENOISING_BLUR = 0.06
SMALL_VOXELS = 300_000  # a level of this size costs little, even on the host
SEARCH_VOXELS = 4_000_000  # the pose search has no use for a larger moving layer
GUIDE_SIGMA = 0.7  # voxels of the level: a label's steps would hold it to the voxels
ROW_FLOATS = 32  # a GPU samples a sixth faster when the spline's rows are whole cache lines
LEAST_SHRINK = 1.3  # a smaller ratio blurs more than it saves


class Layer(NamedTuple):
    """One image at one resolution, over its whole extent. `values` run from 0 to 1, or are None once dropped."""

    values: Array
    mask: Array | None
    size: tuple[int, ...]
    spacing: np.ndarray
    lps_from_index: np.ndarray


@dataclasses.dataclass(frozen=True)
class Level:
    """`spline` holds the moving layer's cubic coefficients. `halvings` is 0 at the fixed image's own resolution.

    The finest small level also has itself as `plain`, without the local contrast. `channels` and `guides` are further
    pairs on the same fixed grid.
    """

    halvings: int
    resolution_mm: float
    fixed: Layer
    moving: Layer
    spline: Array
    plain: Level | None = None
    channels: tuple[Level, ...] = ()
    guides: tuple[Level, ...] = ()

    @property
    def masks(self) -> Masks:
        return self.fixed.mask, self.moving.mask


def halvings_of(fixed: Image, moving: Image, parameters: RegistrationParameters) -> tuple[range, range]:
    """The levels to build, and those of them that the last stage uses. The coarsest is never skipped.

    Levels much finer than the moving image, as with PET against CT, are left out: it has nothing to match there.
    """
    width = min(fixed.width_mm, moving.width_mm) / _finest_mm(fixed)
    automatic = 1 + max(0, int(np.log2(width / (COARSEST_WIDTH * (2 if fixed.is_flat else 1)))))
    useless = min(max(0, int(np.log2(0.9 * _finest_mm(moving) / _finest_mm(fixed)))), automatic - 1)
    count = useless + parameters.levels if parameters.levels else automatic
    first = min(useless + parameters.skip_levels, count - 1)
    return range(first, max(count, automatic)), range(first, count)


def build(
    backend: Backend,
    fixed: Image,
    moving: Image,
    wanted: range,
    parameters: RegistrationParameters,
    kept: dict[object, Any] | None = None,
) -> list[Level]:
    """The `wanted` levels, coarsest first. The fixed layers are taken from `kept`, or else put there."""
    share, key = parameters.local_contrast, (wanted, parameters.local_contrast)
    fixed_layers: Iterable[tuple[Layer, Layer]] = (
        (layer, _enhanced(backend, layer, resolution, share))
        for _, resolution, layer in _halved(backend, fixed, fixed, wanted, False)
    )
    if kept is not None:
        fixed_layers = kept[key] = list(kept.get(key, fixed_layers))
    levels: list[Level] = []
    for (fixed_layer, first), (halvings, resolution, moving_layer) in zip(
        fixed_layers, _halved(backend, moving, fixed, wanted, True), strict=True
    ):
        second = _enhanced(backend, moving_layer, resolution, share)
        spline = _spline(backend, second, DENOISING_BLUR if parameters.denoise and halvings == wanted.start else 0)
        if math.prod(second.size) > SEARCH_VOXELS and halvings != wanted[-1]:
            second = second._replace(values=None)
        plain = None
        if parameters.metric == "auto" and first.values.size <= SMALL_VOXELS and not any(each.plain for each in levels):
            unblurred = _spline(backend, moving_layer)
            plain = Level(halvings, resolution, fixed_layer, moving_layer._replace(values=None), unblurred)
        levels.append(Level(halvings, resolution, first, second, spline, plain))
    return levels[::-1]


def steered(
    backend: Backend,
    levels: list[Level],
    channels: Sequence[tuple[Image, Image]],
    guides: Sequence[tuple[Image, Image]],
    parameters: RegistrationParameters,
) -> list[Level]:
    """The levels with those further pairs."""
    wanted = range(levels[-1].halvings, levels[0].halvings + 1)
    more = [build(backend, *pair, wanted, parameters) for pair in channels]
    labels = [_of_guide(backend, *pair, wanted) for pair in guides]
    return [
        dataclasses.replace(level, channels=tuple(each[n] for each in more), guides=tuple(each[n] for each in labels))
        for n, level in enumerate(levels)
    ]


def _of_guide(backend: Backend, fixed: Image, moving: Image, wanted: range) -> list[Level]:
    levels = []
    for (halvings, resolution, first), (*_, second) in zip(
        _halved(backend, fixed, fixed, wanted, False), _halved(backend, moving, fixed, wanted, True), strict=True
    ):
        first, second = (
            layer._replace(values=filtered(backend, layer.values, _blurs(layer, GUIDE_SIGMA * resolution)))
            for layer in (first, second)
        )
        levels.append(Level(halvings, resolution, first, second._replace(values=None), _spline(backend, second)))
    return levels[::-1]


def _halved(
    backend: Backend, image: Image, fixed: Image, wanted: range, is_moving: bool
) -> Iterator[tuple[int, float, Layer]]:
    """The halvings, the resolution and the plain layer of each level, finest first."""
    layer, finest_mm = _layer(backend, image), _finest_mm(fixed)
    for halvings in range(wanted.stop):
        resolution = finest_mm * 2**halvings
        # At the last level, detail finer than the fixed voxels still helps to place them.
        if halvings or is_moving:
            layer = _shrunk(backend, layer, resolution if halvings else resolution / 2)
        if halvings in wanted:
            yield halvings, resolution, layer


def _spline(backend: Backend, layer: Layer, blur: float = 0) -> Array:
    width, height, depth = layer.size
    along_x = splines.prefiltering(width, blur, ROW_FLOATS if width >= 4 * ROW_FLOATS else 1)
    return filtered(
        backend, layer.values, [splines.prefiltering(depth, blur), splines.prefiltering(height, blur), along_x]
    )


def _blurs(layer: Layer, sigma_mm: float) -> list[np.ndarray]:
    return [splines.blurring(n, sigma_mm / step) for n, step in zip(layer.size[::-1], layer.spacing[::-1], strict=True)]


def _finest_mm(image: Image) -> float:
    spacing = image.volume.spacing
    return float(spacing[:2].min() if image.is_flat else np.median(spacing))


def _layer(backend: Backend, image: Image) -> Layer:
    kernels: ContrastKernels = backend.kernels("contrast")
    values = kernels.rescale(image.volume.array, image.low, image.high)
    mask = None if image.mask is None else kernels.rescale(image.mask.view(np.uint8), 0, 1)
    return Layer(values, mask, image.volume.size, image.volume.spacing, image.volume.lps_from_index)


def _shrunk(backend: Backend, layer: Layer, resolution_mm: float) -> Layer:
    size = np.array(layer.size)
    smaller = np.maximum(np.round(size * layer.spacing / resolution_mm).astype(int), 4)
    smaller = np.where(size >= LEAST_SHRINK * smaller, smaller, size)
    bands = [splines.shrinking(n, m) if m < n else None for n, m in zip(size[::-1], smaller[::-1], strict=True)]
    ratio = size / smaller
    larger_from_smaller = np.diag([*ratio, 1])
    larger_from_smaller[:3, 3] = (ratio - 1) / 2
    values, mask = (None if array is None else filtered(backend, array, bands) for array in (layer.values, layer.mask))
    return Layer(
        values, mask, tuple(smaller.tolist()), layer.spacing * ratio, layer.lps_from_index @ larger_from_smaller
    )


def _enhanced(backend: Backend, layer: Layer, resolution_mm: float, share: float) -> Layer:
    """Mix in the detail divided by its local strength. Faint vessels then count beside bright fat, and shading less."""
    if not share:
        return layer
    blurs = _blurs(layer, DETAIL_SIGMA * resolution_mm)
    mean = filtered(backend, layer.values, blurs)
    result = backend.empty(mean.shape)
    kernels: ContrastKernels = backend.kernels("contrast")
    kernels.squared_detail(layer.values, mean, result)
    kernels.enhance(layer.values, mean, filtered(backend, result, blurs), share, result)
    return layer._replace(values=result)
