"""Resamples an image through a chain of transforms, once."""

import logging
import math

import numpy as np

from medkernels.background import background
from medkernels.device import CpuDevice
from medkernels.errors import InputError
from medkernels.volume import Volume
from medkernels.warp.chain import Chain, within

INTERPOLATIONS = ("nearest", "linear", "cubic")
CHUNK_VALUES = 1 << 15  # so that a chunk's points stay in the cache from step to step
SAMPLED_LINES = 2000
FEW_LABELS = 16


def is_label_map(volume: Volume) -> bool:
    """Whether it holds whole numbers: a few on a plain background, or any number in flat regions."""
    array = _with_components(volume)
    if array.dtype.kind == "f" and any(((plane != np.rint(plane)) & ~np.isnan(plane)).any() for plane in array):
        return False
    are_few, are_flat = True, True
    for axis in np.flatnonzero(np.array(array.shape[:3]) > 1):
        lines = np.moveaxis(array, axis, 2)
        if lines.shape[0] * lines.shape[1] > SAMPLED_LINES:
            lines = lines[tuple(np.random.default_rng(0).integers(lines.shape[:2], size=(SAMPLED_LINES, 2)).T)]
        found, counts = np.unique(lines, return_counts=True)
        before, after = lines[..., :-1, :], lines[..., 1:, :]
        is_subject = (before != found[counts.argmax()]) & np.isfinite(before)
        are_few &= len(found) <= FEW_LABELS and counts.max() > lines.size / 3
        are_flat &= bool(2 * np.count_nonzero(is_subject & (before == after)) >= np.count_nonzero(is_subject))
    return bool(are_few or are_flat)


def check_outside(outside: float, dtype: np.dtype) -> None:
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (low <= outside <= high and outside == round(outside)):
            raise InputError(f"an image of type {dtype} cannot hold the outside value {outside:g}")


def without_overshoot(warped: np.ndarray, source: np.ndarray, outside: float | np.ndarray) -> np.ndarray:
    """Held to the source's range, which cubic interpolation leaves at edges: an MR image would turn negative."""
    return np.where(warped == outside, warped, warped.clip(np.nanmin(source), np.nanmax(source)))


def warp(
    volume: Volume, chain: Chain, like: Volume, interpolation: str | None, outside: float | None, quiet: bool = False
) -> Volume:
    """`volume` in its own type on the grid of `like`, whose points `chain` maps into it."""
    if interpolation not in (None, *INTERPOLATIONS):
        raise InputError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}, not {interpolation!r}")
    array, are_labels = _with_components(volume), is_label_map(volume)
    interpolation = interpolation or ("nearest" if are_labels else "linear")
    if outside is not None:
        check_outside(outside, array.dtype)
    elif are_labels and not volume.is_vector and (array == 0).any():
        outside = 0  # though a label may fill most of the border
    result = np.empty((math.prod(like.shape), array.shape[3]), array.dtype)
    result[:] = background(volume) if outside is None else outside
    sampler = _Sampler(array, "nearest" if array.dtype == bool else interpolation)
    chain = Chain(like.lps_from_index, chain, np.linalg.inv(volume.lps_from_index))
    shape = (1, *like.shape)[-3:]
    rows, width = shape[0] * shape[1], shape[2]
    chunk = max(1, CHUNK_VALUES // width)

    def fill(start: int) -> tuple[int, int, int]:
        points = np.empty((min(chunk, rows - start), width, 3))
        points[..., 2], points[..., 1] = np.divmod(start + np.arange(len(points))[:, None], shape[1])
        points[..., 0] = np.arange(width)
        uncovered = np.zeros(len(points) * width, bool)
        indices = chain.map(points.reshape(-1, 3), uncovered)
        inside = within(indices, array.shape[2::-1])
        sampler.sample(indices, inside, result[start * width :][: len(indices)])
        return inside.sum(), (uncovered & inside).sum(), np.isnan(indices[:, 0]).sum()

    chunks = math.ceil(rows / chunk)
    counts = CpuDevice().run(lambda first, last: [fill(n * chunk) for n in range(first, last)], chunks, pieces=chunks)
    if not quiet:
        _warn(*np.concatenate(counts).sum(axis=0))
    result = result.reshape(*like.shape, -1)
    return like.with_array(result if volume.is_vector else result[..., 0], is_vector=volume.is_vector)


def _warn(landed: int, unmoved: int, unsolved: int) -> None:
    warn = logging.getLogger("medkernels").warning
    if not landed:
        warn("none of the image lands on the reference grid: check the order and the direction of the transforms")
    if unmoved > 0.02 * landed:
        warn("%.0f%% of the result lies beyond a displacement field, which moves nothing there", 100 * unmoved / landed)
    if unsolved:
        warn("%d voxels have no source, as where a transform folds, and were given the outside value", unsolved)


class _Sampler:
    """Beside a missing voxel only the nearest has a value, so that holes neither grow nor close."""

    def __init__(self, array: np.ndarray, interpolation: str) -> None:
        self._array, self._cubic, self._values = array, interpolation == "cubic", None
        if interpolation == "nearest":
            return
        self._values = np.array(array, np.result_type(array.dtype, np.float32), order="C")
        missing = ~np.isfinite(self._values)
        self._has_holes = bool(missing.any())
        if self._cubic:
            from scipy import ndimage

            # The prefilter reaches everywhere, so holes first take their nearest values.
            for component in np.flatnonzero(missing.any(axis=(0, 1, 2))):
                nearest = ndimage.distance_transform_edt(
                    missing[..., component], return_distances=False, return_indices=True
                )
                self._values[..., component] = self._values[..., component][tuple(nearest)]
            for axis in range(3):
                ndimage.spline_filter1d(self._values, 3, axis, self._values, "mirror")

    def sample(self, indices: np.ndarray, inside: np.ndarray, out: np.ndarray) -> None:
        if self._values is None:
            out[inside] = self._nearest(indices[inside])
            return
        from medkernels.warp import kernels

        values = np.zeros(out.shape)
        kernels.interpolate(self._values, self._cubic, indices, inside, values)
        if self._has_holes:
            nearest, blended = self._nearest(indices[inside]), values[inside]
            values[inside] = np.where(np.isfinite(blended) & np.isfinite(nearest), blended, nearest)
        if out.dtype.kind != "f":
            limits = np.iinfo(out.dtype)
            values = np.rint(values).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        np.copyto(out, values, "unsafe", where=inside[:, None])

    def _nearest(self, indices: np.ndarray) -> np.ndarray:
        return self._array[
            tuple((indices + 0.5).astype(np.intp).clip(max=np.array(self._array.shape[2::-1]) - 1).T[::-1])
        ]


def _with_components(volume: Volume) -> np.ndarray:
    """[z, y, x, component], whatever the volume has of those."""
    return np.asarray(volume.array).reshape(*(1, *volume.shape)[-3:], -1)
