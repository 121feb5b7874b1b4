"""Puts a mask or certainty on the grid of the image that it belongs to."""

import numpy as np

from medkernels.errors import InputError
from medkernels.volume import Volume

# Grids that drift apart by less than this over the whole image are parallel.
PARALLEL_VOXELS = 1e-3


def resample(volume: Volume, like: Volume, *, nearest: bool = False, outside: float = 0.0) -> Volume:
    """`volume` as float32 on the grid of `like`, interpolated linearly or from the `nearest` voxel.

    A voxel reaches half a step past its centre, so a volume of one slice covers that slice's thickness.
    A 2D image and a volume of one slice are taken to lie in the same plane.
    """
    from scipy import ndimage

    values = np.asarray(volume.array, np.float32)
    if volume.same_grid(like):
        return like.with_array(values)
    source, target = (volume, like) if volume.ndim == like.ndim else (_as_plane(volume), _as_plane(like))
    values = values.reshape(source.shape)
    source_from_target = np.linalg.inv(source.lps_from_index) @ target.lps_from_index
    matrix, shift = source_from_target[-2::-1, -2::-1], source_from_target[-2::-1, -1]
    fallback = outside if nearest else np.nan
    if np.abs((matrix - np.diag(np.diag(matrix))) * target.shape).max() < PARALLEL_VOXELS:
        result = _nearest_along_axes(values, np.diag(matrix), shift, target.shape, fallback)
    else:
        result = ndimage.affine_transform(
            values, matrix, shift, target.shape, order=0, mode="grid-constant", cval=fallback
        )
    if not nearest:
        blended = ndimage.affine_transform(values, matrix, shift, target.shape, order=1, mode="nearest")
        # Beside a NaN only the nearest voxel has a value.
        np.copyto(result, blended, where=~(np.isnan(result) | np.isnan(blended)))
        result[np.isnan(result)] = outside
    return like.with_array(result.reshape(like.shape))


def _nearest_along_axes(
    values: np.ndarray, steps: np.ndarray, shift: np.ndarray, shape: tuple[int, ...], outside: float
) -> np.ndarray:
    """Most masks lie parallel to their image, and picking whole rows is many times faster than picking voxels."""
    for axis in reversed(range(values.ndim)):
        index = np.floor(shift[axis] + steps[axis] * np.arange(shape[axis]) + 0.5).astype(np.int64)
        beyond = (index < 0) | (index >= values.shape[axis])
        values = values.take(index, axis, mode="clip")
        np.moveaxis(values, axis, 0)[beyond] = outside
    return values


def _as_plane(volume: Volume) -> Volume:
    if volume.ndim == 2:
        return volume
    if volume.shape[0] != 1:
        raise InputError(f"a 2D image has no place among the {volume.shape[0]} slices of a volume: give both in 3D")
    # A 2D image has no third coordinate, so only an axial slice can share its frame.
    is_axial = np.abs(volume.direction[2, :2]).max() < 1e-4
    if not is_axial:
        raise InputError("a 2D image has no place in a slice that is not axial: give both in 3D")
    return Volume(volume.array[0], volume.spacing[:2], volume.origin[:2], volume.direction[:2, :2])
