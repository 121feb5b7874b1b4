"""Checks an image against the limits, and brings what belongs to it onto its grid."""

import math
from typing import Any

import numpy as np

from medkernels.convolution.parameters import MAX_SIDE, MAX_SLICE_VOXELS, MAX_VOXELS
from medkernels.convolution.samples import certainty_scale
from medkernels.errors import InputError
from medkernels.resample import resample
from medkernels.series import Series
from medkernels.volume import Volume, as_volume

Image = Volume | Series
# A bare 4D array whose last axis is no longer than this may as well be a vector image.
MAX_AMBIGUOUS_COMPONENTS = 4


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def first_of(image: Image) -> Volume:
    return image.grid if isinstance(image, Series) else image


def as_image(source: Any, name: str) -> Any:
    """A SimpleITK image or a 4D array as a `Volume` or a `Series`. Anything else is left as it is."""
    try:
        if hasattr(source, "GetPixelID"):
            return (Series if source.GetDimension() == 4 else Volume).from_sitk(source)
        if isinstance(source, np.ndarray) and source.ndim == 4:
            if source.shape[-1] <= MAX_AMBIGUOUS_COMPONENTS:
                raise InputError(
                    f"say what shape {source.shape} is, with Volume(array, is_vector=True) or Series(array)"
                )
            return Series(source)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return source


def checked_input(source: Any) -> Image:
    """A scalar or vector image, or a series of them."""
    image = as_image(source, "the image")
    if not isinstance(image, Image):
        return checked_image(image)
    if image.is_vector and not image.array.shape[-1]:
        raise InputError("the image has no components")
    checked_image(blank(image))
    return image


def blank(image: Image) -> Volume:
    """A scalar volume on the image's grid, which takes no memory."""
    grid = first_of(image)
    return grid.with_array(np.broadcast_to(np.float32(0), grid.shape))


def time_points(source: Any, name: str, image: Image) -> list[Any] | None:
    """What belongs to each time point of a series, if `source` changes with time."""
    if isinstance(image, Series) and isinstance(source, np.ndarray) and source.ndim > image.grid.ndim:
        if source.shape[1:] != image.grid.shape:
            raise InputError(f"{name} has shape {source.shape}, which fits neither a time point nor the whole series")
        source = Series(source, image.grid.spacing, image.grid.origin, image.grid.direction)
    if not isinstance(source := as_image(source, name), Series):
        return None
    count = len(image) if isinstance(image, Series) else 1
    if len(source) != count:
        raise InputError(f"{name} has {len(source)} time points, but the image has {count}")
    return [source[t] for t in range(count)]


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


def on_host(volume: Image, name: str) -> np.ndarray:
    if is_on_gpu(volume.array):
        raise InputError(f"{name} is on the GPU, where it can only be filtered on its own grid: copy it to the host")
    return volume.array


def on_grid(volume: Volume, name: str, image: Volume, *, nearest: bool) -> np.ndarray:
    """`volume` as float32 on the image's grid, with NaN where it does not reach."""
    values = np.asarray(on_host(volume, name), np.float32)
    try:
        if not volume.same_grid(image):  # only then is SciPy worth its import
            values = resample(volume.with_array(values), blank(image), nearest=nearest, outside=np.nan).array
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if np.isnan(values).all():
        raise InputError(f"{name} covers no voxel of the image: check that both are in the same space")
    return values


def checked_certainty(certainty: Any, image: Image) -> tuple[Any, tuple[str, ...]]:
    """The certainty's array on the image's grid, and any warning. Its range is checked when it is surveyed.

    For a series it has time as a first axis, unless it is the same throughout.
    """
    if certainty is None:
        return None, ()
    certainty = as_image(certainty, "the certainty") if hasattr(certainty, "GetPixelID") else certainty
    if (frames := time_points(certainty, "the certainty", image)) is None:
        return _checked_frame(certainty, first_of(image))
    arrays, warnings = zip(*(_checked_frame(frame, first_of(image)) for frame in frames), strict=True)
    return np.stack(arrays) if isinstance(image, Series) else arrays[0], max(warnings)


def _checked_frame(certainty: Any, image: Volume) -> tuple[Any, tuple[str, ...]]:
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
