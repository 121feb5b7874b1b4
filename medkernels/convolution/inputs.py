"""Checks an image against the limits, and brings what belongs to it onto its grid."""

import math
from typing import Any

import numpy as np

from medkernels.convolution.parameters import MAX_SIDE, MAX_SLICE_VOXELS, MAX_VOXELS
from medkernels.convolution.samples import certainty_scale
from medkernels.errors import InputError
from medkernels.resample import resample
from medkernels.volume import Volume, as_volume


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def checked_image(image: Any) -> Volume:
    volume = as_volume(image, "the image")
    shape = volume.shape
    if max(shape) > MAX_SIDE or math.prod(shape[-2:]) > MAX_SLICE_VOXELS or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"the image has shape {shape}, past the limit of {MAX_SIDE:,} voxels a side, "
            f"{MAX_SLICE_VOXELS:,} a slice or {MAX_VOXELS:,} in all"
        )
    return volume


def companion(source: Any, name: str, image: Volume) -> Volume:
    """A mask or map that belongs to `image`. A bare array lies on its grid; one slice and 2D stand for each other."""
    if isinstance(source, np.ndarray) and (1, *source.shape)[-3:] == (1, *image.shape)[-3:] and source.ndim in (2, 3):
        source = source.reshape(image.shape)
    volume = as_volume(source, name, like=image)
    if volume.ndim != image.ndim and (1, *volume.shape)[-3:] == (1, *image.shape)[-3:]:
        return image.with_array(volume.array.reshape(image.shape))
    return volume


def on_host(volume: Volume, name: str) -> np.ndarray:
    if is_on_gpu(volume.array):
        raise InputError(f"{name} is on the GPU, where it can only be filtered on its own grid: copy it to the host")
    return volume.array


def on_grid(volume: Volume, name: str, image: Volume, *, nearest: bool) -> np.ndarray:
    """`volume` as float32 on the image's grid, with NaN where it does not reach."""
    on_host(volume, name)
    # Only the grid is needed, and the image itself may be on the GPU.
    grid = image.with_array(np.broadcast_to(np.float32(0), image.shape))
    try:
        values = resample(volume, grid, nearest=nearest, outside=np.nan).array
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if np.isnan(values).all():
        raise InputError(f"{name} covers no voxel of the image: check that both are in the same space")
    return values


def checked_certainty(certainty: Any, image: Volume) -> tuple[Any, tuple[str, ...]]:
    """The certainty's array on the image's grid, and any warning. Its range is checked when it is surveyed."""
    if certainty is None:
        return None, ()
    volume = companion(certainty, "the certainty", image)
    if volume.same_grid(image):
        return volume.array, ()
    array = on_host(volume, "the certainty")
    scale = certainty_scale(array)
    # Blending a mask would lend some trust to the very voxels that it excludes.
    is_mask = scale != 1 or not ((array > 0) & (array < 1)).any()
    values = on_grid(volume, "the certainty", image, nearest=is_mask) * np.float32(scale)
    covered = 1 - np.isnan(values).mean()
    warning = f"the certainty is on another grid and covers {covered:.0%} of the image: the rest counts as missing"
    return values, (warning,) * bool(covered < 0.995)
