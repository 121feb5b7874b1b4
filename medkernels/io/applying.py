"""Carries images and points through saved transforms."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from medkernels.errors import InputError
from medkernels.io.paths import existing_file
from medkernels.io.placement import saved_from_stated
from medkernels.io.transforms import read_transform, warn_of_ants_order
from medkernels.io.volumes import as_series, read_grid, read_whole
from medkernels.series import Series
from medkernels.volume import Volume
from medkernels.warp import Chain, warp


def apply_transforms(
    image: Any,
    transforms: Any,
    like: Any,
    *,
    invert: bool = False,
    interpolation: str | None = None,
    outside: float | None = None,
) -> Any:
    """Carry `image` through one transform or a list of them, and resample it once onto the grid of `like`.

    Images are paths, `Volume`s or SimpleITK images, and give a `Volume`, with any colours or time points along its last
    axis. A `Series` gives a `Series`, and so does a SimpleITK image of four dimensions.
    Transforms are paths, SimpleITK transforms, `Transform`s or results of `register`. Each carries its moving image
    onto its fixed one, and the first acts first; `invert` runs the whole chain backwards. By default a label map is
    sampled from the nearest voxel and all else linearly, and `outside` is the image's own background.
    """
    image, like = (Series.from_sitk(each) if _is_4d(each) else each for each in (image, like))
    grid = read_grid(like) if _is_path(like) else like.grid if isinstance(like, Series) else _as_volume(like, "like")
    if not isinstance(image, Series):
        volume = read_whole(image).volume if _is_path(image) else _as_volume(image, "image")
        return carry((image, volume), transforms, (like, grid), invert, interpolation, outside)
    # Time points go as components, so that the points are mapped once.
    own = image.grid
    stacked = np.moveaxis(image.array, 0, own.ndim)
    volume = own.with_array(stacked.reshape(*own.shape, -1), is_vector=True)
    result = carry((image, volume), transforms, (like, grid), invert, interpolation, outside)
    frames = np.moveaxis(result.array.reshape(*grid.shape, *stacked.shape[own.ndim :]), own.ndim, 0)
    return as_series(result, (image.time_origin, image.time_step), np.ascontiguousarray(frames))


def carry(
    image: tuple[Any, Volume],
    transforms: Any,
    like: tuple[Any, Volume],
    invert: bool,
    interpolation: str | None,
    outside: float | None,
) -> Volume:
    """`apply_transforms` for images that are already read, each given with its source."""
    if image[1].ndim != like[1].ndim:
        raise InputError(f"the image is {image[1].ndim}D, but the reference is {like[1].ndim}D")
    transforms = _listed(transforms)
    chain = _chain(transforms, image[1].ndim, "the images are")
    fixed, moving = (image, like) if invert else (like, image)
    chain = Chain(_placed(transforms[-1], *fixed), chain, np.linalg.inv(_placed(transforms[0], *moving)))
    return warp(image[1], chain.inverse() if invert else chain, like[1], interpolation, outside)


def transform_points(points: ArrayLike, transforms: Any, *, invert: bool = False) -> np.ndarray:
    """Carry LPS points [..., 2 or 3] the way that `apply_transforms` carries their image: from moving to fixed.

    With `invert` they go from fixed to moving, as in ITK's `TransformPoint`. A point that has no image is NaN.
    """
    given = np.asarray(points, np.float64)
    if given.shape[-1:] not in ((2,), (3,)):
        raise InputError(f"points must have 2 or 3 coordinates each, but their shape is {given.shape}")
    n = given.shape[-1]
    chain = _chain(_listed(transforms), n, "the points are")
    listed = given.reshape(-1, n)
    moved = (chain if invert else chain.inverse()).map(listed, uncovered := np.zeros(len(listed), bool))
    if not invert:
        chain.map(np.nan_to_num(moved), uncovered)
    if uncovered.any():
        logging.getLogger("medkernels").warning("%d of the points lie beyond a displacement field", uncovered.sum())
    return moved.reshape(given.shape)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_4d(image: Any) -> bool:
    return hasattr(image, "GetPixelID") and image.GetDimension() == 4


def _placed(transform: Any, source: Any, volume: Volume) -> np.ndarray:
    are_files = _is_path(transform) and _is_path(source)
    return saved_from_stated(existing_file(transform), source, volume) if are_files else np.eye(4)


def _as_volume(image: Any, name: str) -> Volume:
    if hasattr(image, "GetPixelID"):
        return Volume.from_sitk(image)
    if not isinstance(image, Volume) or not isinstance(image.array, np.ndarray):
        raise InputError(
            f"{name} must be a path, a SimpleITK image or a Volume in host memory, which say where they lie"
        )
    return image


def _listed(transforms: Any) -> Sequence[Any]:
    listed = transforms if isinstance(transforms, list | tuple) else [transforms]
    if not listed:
        raise InputError("give at least one transform")
    warn_of_ants_order(list(filter(_is_path, listed)))
    return listed


def _chain(transforms: Sequence[Any], ndim: int, whose: str) -> Chain:
    """From the last fixed image's points to the first moving image's."""
    steps = []
    for number, given in enumerate(transforms, 1):
        transform = read_transform(given) if _is_path(given) else getattr(given, "transform", given)
        transform = transform.to_sitk() if hasattr(transform, "to_sitk") else transform
        try:
            if not hasattr(transform, "TransformPoint"):
                raise InputError("give a path, a SimpleITK transform, a Transform or a result of register")
            if transform.GetDimension() != ndim:
                raise InputError(f"it is {transform.GetDimension()}D, but {whose} {ndim}D")
            steps.append(Chain.from_sitk(transform))
        except InputError as error:
            raise InputError(f"cannot use {given if _is_path(given) else f'transform {number}'}: {error}") from None
    return Chain(*reversed(steps))
