"""Checks an input image, and finds its intensity window and the voxels that may take part."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from medkernels.errors import InputError
from medkernels.registration.support import Support
from medkernels.resample import resample
from medkernels.volume import Volume, as_volume

MAX_VOXELS = 2**30  # keeps voxel numbers within 32 bits, padding included
MAX_EDGE = 16384  # float32 positions are then good to a five-hundredth of a voxel
LEAST_VOXELS = 64
MOST_SIZE_RATIO = 50
BLUR_LINES = 300
WINDOW_SAMPLES = 40_000
WINDOW_TAIL = 0.002  # of the voxels at either end are clamped, so that metal cannot squeeze tissue into a few bins


class Padding(NamedTuple):
    """A filler that was left out, and how many voxels hold it."""

    value: float
    voxels: int


@dataclasses.dataclass(frozen=True)
class Image:
    """A 3D host image. A single slice always lies along z. `mask` is None if every voxel takes part."""

    volume: Volume
    low: float
    high: float
    mask: np.ndarray | None
    padding: Padding | None = None
    erased: Padding | None = None

    @property
    def is_flat(self) -> bool:
        return self.volume.shape[0] == 1

    @functools.cached_property
    def share(self) -> float:
        """Of the voxels, those that may take part."""
        return 1.0 if self.mask is None else np.count_nonzero(self.mask) / self.mask.size

    @functools.cached_property
    def support(self) -> Support:
        return Support.of(self.volume, self.mask)

    @functools.cached_property
    def extent_mm(self) -> np.ndarray:
        return self.volume.spacing * self.volume.size

    @functools.cached_property
    def centre(self) -> np.ndarray:
        return self.volume.origin + self.volume.direction @ (self.extent_mm - self.volume.spacing) / 2

    @functools.cached_property
    def voxel_mm(self) -> float:
        """The edge of a cube, or in one slice a square, as large as a voxel."""
        return float(np.exp(np.log(self.volume.spacing[: 2 if self.is_flat else 3]).mean()))

    @functools.cached_property
    def blur(self) -> float:
        """1 for an image with sharp edges, and up to 3 for one that is smooth over many voxels.

        Squared differences grow in proportion to distance across edges, but with its square in a smooth image. Their
        growth from 2 to 4 voxels over that from 1 to 2 is thus between 2 and 4, whatever the noise adds.
        """
        axis = 2 - int(np.argmin(self.volume.spacing[: 2 if self.is_flat else 3]))
        lines = np.moveaxis(self.volume.array, axis, -1)
        if lines.shape[-1] < 16:
            return 1.0
        z, y = np.random.default_rng(0).integers(lines.shape[:2], size=(BLUR_LINES, 2)).T
        lines = np.nan_to_num((lines[z, y].astype(float).clip(self.low, self.high) - self.low) / (self.high - self.low))
        one, two, four = (np.mean((lines[:, lag : lag + lines.shape[1] - 4] - lines[:, :-4]) ** 2) for lag in (1, 2, 4))
        return float(np.interp((four - two) / (two - one), (2.9, 3.3, 3.8), (1, 2, 3))) if two > 1.1 * one else 1.0

    @functools.cached_property
    def width_mm(self) -> float:
        """Likewise for the whole image. A thin slab counts as a quarter as thick as it is long."""
        extent = self.extent_mm[: 2 if self.is_flat else 3]
        return float(np.exp(np.log(np.maximum(extent, np.median(extent) / 4)).mean()))


def host_volume(image: Any, name: str, like: Volume | None = None, *, colour: bool = False) -> Volume:
    """`as_volume`, within the limits and in host memory. With `colour`, it may be RGB or RGBA."""
    if colour and hasattr(image, "GetPixelID"):
        image = Volume.from_sitk(image)
    is_colour = colour and isinstance(image, Volume) and image.is_vector and image.array.shape[-1] in (3, 4)
    volume = image if is_colour else as_volume(image, name, like=like)
    if math.prod(volume.shape) > MAX_VOXELS or max(volume.shape) > MAX_EDGE:
        raise InputError(
            f"{name} is {'x'.join(map(str, volume.size))} voxels: the limits are {MAX_VOXELS:,} in all and {MAX_EDGE}"
            " along an axis"
        )
    if not isinstance(volume.array, np.ndarray):
        raise InputError(f"{name} is on the GPU: copy it to the host first, as with cupy.asnumpy")
    return volume


def both(pair: Any, name: str) -> Any:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair: (fixed, moving)")
    return pair


def as_3d(volume: Volume) -> Volume:
    """A 2D image as the slice z = 0."""
    if volume.ndim == 3:
        return volume
    direction = np.eye(3)
    direction[:2, :2] = volume.direction
    spacing, origin = (*volume.spacing, volume.spacing.max()), (*volume.origin, 0)
    return Volume(volume.array[None], spacing, origin, direction, is_vector=volume.is_vector)


def computable(array: np.ndarray) -> np.ndarray:
    """The same values, contiguous, in a type that the kernels know."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    elif array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float32 if array.itemsize < 4 else np.float64)
    return np.ascontiguousarray(array)


def prepare(volume: Volume, mask: Any, role: str) -> Image:
    """`role` names it in errors: "fixed" or "moving"."""
    if sorted(volume.shape)[-2] < 4:
        raise InputError(f"the {role} image is too small: it needs 4 voxels along two axes, not {volume.size}")
    inside = None if mask is None else _on_grid(host_volume(mask, f"the {role} mask", volume), volume, role)
    volume = laid_out(volume)
    array = computable(volume.array)
    if inside is not None:
        inside = inside.reshape(array.shape)
    # A sum is the cheapest way to learn that all is finite.
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = array.dtype.kind == "f" and not np.isfinite(array.sum())
    if suspect:
        finite = np.isfinite(array)
        inside = finite if inside is None else inside & finite
        if not inside.any():
            raise InputError(f"the {role} image has no finite voxel{'' if mask is None else ' inside its mask'}")
        array = _patched(array, finite)
    if (count := array.size if inside is None else np.count_nonzero(inside)) < LEAST_VOXELS:
        raise InputError(f"the {role} image has only {count} usable voxels: it needs {LEAST_VOXELS}")
    values = _sorted_sample(array, inside)
    if values[0] == values[-1]:
        where = "" if mask is None else " inside its mask"
        raise InputError(f"the {role} image is constant{where}: every voxel is {values[0]:g}")
    padding = None
    if _is_padded(values):
        inside = array > values[0] if inside is None else inside & (array > values[0])
        padding = Padding(float(values[0]), int(count - np.count_nonzero(inside)))
        values = values[values > values[0]]
    return Image(volume.with_array(array), *_window(values), inside, padding)


def check_pair(fixed: Image, moving: Image) -> None:
    """Refuse two images that no transform could lay on each other."""
    if moving.is_flat and not fixed.is_flat:
        raise InputError("the moving image is one slice but the fixed image is a volume: swap them")
    if not 1 / MOST_SIZE_RATIO < fixed.width_mm / moving.width_mm < MOST_SIZE_RATIO:
        raise InputError(
            f"the images cannot overlap: the fixed one is about {fixed.width_mm:.3g} mm across and the moving one"
            f" {moving.width_mm:.3g} mm, so check the unit of their spacing"
        )


def laid_out(volume: Volume) -> Volume:
    """In 3D, with a single slice along z."""
    volume = as_3d(volume)
    if 1 not in volume.size[:2]:
        return volume
    order = [1, 2, 0] if volume.size[0] == 1 else [0, 2, 1]
    array = volume.array.reshape([volume.size[axis] for axis in order[::-1]])
    return Volume(array, volume.spacing[order], volume.origin, volume.direction[:, order])


def _on_grid(mask: Volume, image: Volume, role: str) -> np.ndarray:
    inside = (mask.array != 0) & (mask.array == mask.array)
    if not inside.any():
        raise InputError(f"the {role} mask is empty")
    if not mask.same_grid(image):
        inside = resample(mask.with_array(inside), image, nearest=True).array != 0
        if not inside.any():
            raise InputError(f"the {role} mask lies outside the {role} image")
    return inside


def _patched(array: np.ndarray, finite: np.ndarray) -> np.ndarray:
    """Missing voxels take their neighbours' mean, so that they do not darken what is interpolated beside them."""
    from scipy import ndimage

    sums = ndimage.uniform_filter(np.where(finite, array, 0), 3)
    share = ndimage.uniform_filter(finite.astype(np.float32), 3)
    return np.where(finite, array, sums / np.where(share > 0.01, share, np.nan))


def _sorted_sample(array: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    values = array.ravel() if inside is None else array[inside]
    if values.size > WINDOW_SAMPLES:
        sample = np.sort(values[np.random.default_rng(0).integers(values.size, size=WINDOW_SAMPLES)].astype(float))
        if sample[0] < sample[-50]:
            return sample
        # Nearly all is background, so the object must be sought among all the voxels.
        others = values[values != sample[0]]
        values = np.append(others[:: others.size // WINDOW_SAMPLES + 1], values[values == sample[0]][:1])
    return np.sort(values.astype(float))


def _is_padded(values: np.ndarray) -> bool:
    """Whether the least value is a negative filler far below a real image, like -3024 around a CT."""
    rest = values[values > values[0]]
    low, high = rest[int(WINDOW_TAIL * len(rest))], rest[int(0.99 * len(rest))]
    return bool(values[0] < 0 and low - values[0] > 0.3 * (high - low) and np.count_nonzero(np.diff(rest)) > 100)


def _window(values: np.ndarray) -> tuple[float, float]:
    """The range of the voxels between the extremes, which are often background or saturation, plus margins."""
    rest = values[(values > values[0]) & (values < values[-1])]
    if not rest.size or rest[0] == rest[-1]:
        return values[0], values[-1]
    places = np.array([WINDOW_TAIL, 0.01, 0.99, 1 - WINDOW_TAIL]) * (len(rest) - 1)
    low, lower, upper, high = np.interp(places, np.arange(len(rest)), rest)
    if upper > lower:
        low, high = max(low, lower - 2 * (upper - lower)), min(high, upper + 2 * (upper - lower))
    if high <= low:
        return values[0], values[-1]
    # A common extreme is a region of its own, and must keep its contrast with the rest.
    below, above = (0.25 if np.mean(values == end) > WINDOW_TAIL else 0.05 for end in (values[0], values[-1]))
    return max(values[0], low - below * (high - low)), min(values[-1], high + above * (high - low))
