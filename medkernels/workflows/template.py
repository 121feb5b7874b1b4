"""Averages images in their mean shape, which favours none of them.

Each round registers every image to the last average. The mean of those transforms is how that average's shape
differs from the cohort's, so its inverse goes into the next one (Guimond, Meunier and Thirion, 2000).
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from medkernels.background import background
from medkernels.device import Device, select_device
from medkernels.errors import InputError
from medkernels.parameters import changed
from medkernels.progress import Progress, silent, span
from medkernels.registration import RegistrationParameters, Transform
from medkernels.registration.engine import Fixed, register
from medkernels.volume import Volume, as_volume
from medkernels.warp import Chain, warp, without_overshoot
from medkernels.workflows.poses import centre, moved, nearest_rotation, rigid_fit, subject_points

ROUNDS = 4
SHAPE_STEP_VOXELS = 2  # the mean of smooth transforms needs no finer a field


@dataclasses.dataclass(frozen=True)
class Template:
    """The average, and for each image the transform from points of the average to points of that image.

    The average of grey images is float32, and that of colour pictures is RGB in their own type.
    """

    image: Volume
    transforms: tuple[Transform, ...]
    warnings: tuple[str, ...]


def build_template(
    images: Sequence[Any],
    *,
    rounds: int = ROUNDS,
    preset: str = "default",
    device: str | Device = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Template:
    """Average two or more images of one contrast. `preset` and `options` are those of `register`."""
    volumes = [as_volume(image, f"image {number}", colour=True) for number, image in enumerate(images, 1)]
    plan = schedule(changed(RegistrationParameters.preset(preset), options), rounds)
    grid, template, device = common_grid(volumes), volumes[0], select_device(device)
    marks = iter(np.linspace(0, 1, rounds * len(volumes), endpoint=False))
    for turn, parameters in enumerate(plan, 1):
        transforms, warnings, prepared = [], [], Fixed(template)
        for number, volume in enumerate(volumes, 1):
            step = span(progress or silent, start := next(marks), start + 1 / (rounds * len(volumes)))
            try:
                result = register(prepared, volume, parameters=parameters, device=device, progress=step)
            except InputError as error:
                raise InputError(f"image {number} cannot be registered to the template: {error}") from None
            transforms.append(result.transform)
            warnings += [f"image {number}: {text}" for text in result.warnings]
        saved = [transform.to_sitk() for transform in transforms]
        template = average(template, volumes, saved, grid, reshape=turn < rounds)
    return Template(template, tuple(transforms), tuple(warnings))


def schedule(parameters: RegistrationParameters, rounds: int) -> list[RegistrationParameters]:
    """The first round is to one of the images, so it is at most affine: that image's details must leave no mark."""
    if not isinstance(rounds, int | np.integer) or rounds < 2:
        raise InputError(f"a template needs at least 2 rounds, not {rounds}")
    first = dataclasses.replace(parameters, model="affine") if parameters.model == "bspline" else parameters
    return [first] + [parameters] * (rounds - 1)


def common_grid(images: Sequence[Volume]) -> Volume:
    """Along the first image's axes, with the median spacing and the largest extent, about the mean centre.

    It has the type and the components that the average will have.
    """
    if len(images) < 2:
        raise InputError("a template needs two images or more")
    first = images[0]
    if other := next((number for number, image in enumerate(images, 1) if image.ndim != first.ndim), None):
        raise InputError(f"image 1 is {first.ndim}D, but image {other} is {images[other - 1].ndim}D")
    if other := next((number for number, image in enumerate(images, 1) if _kind(image) != _kind(first)), None):
        raise InputError(f"image 1 is {_kind(first)}, but image {other} is {_kind(images[other - 1])}")
    nearest = [np.abs(first.direction.T @ image.direction).argmax(axis=1) for image in images]
    spacings = np.array([image.spacing[axes] for image, axes in zip(images, nearest, strict=True)])
    sizes = np.array([np.take(image.size, axes) for image, axes in zip(images, nearest, strict=True)])
    spacing = np.median(spacings, axis=0)
    size = np.rint((spacings * sizes).max(axis=0) / spacing).astype(int)
    origin = np.mean([centre(image) for image in images], axis=0) - first.direction @ (spacing * (size - 1) / 2)
    shape, dtype = ((*size[::-1], 3), first.array.dtype) if first.is_vector else (size[::-1], np.float32)
    return Volume(
        np.broadcast_to(np.zeros((), dtype), shape), spacing, origin, first.direction, is_vector=first.is_vector
    )


def _kind(image: Volume) -> str:
    return f"in {image.array.dtype} colours" if image.is_vector else "grey"


def average(
    template: Volume, images: Iterable[Volume], transforms: Sequence[Any], grid: Volume, reshape: bool
) -> Volume:
    """The next template, from SimpleITK transforms of the last one to each image. Each is resampled once."""
    from_mean = _mean_transform(template, transforms).inverse() if reshape else Chain()
    total, count = np.zeros(grid.array.shape), np.zeros(grid.array.shape, np.int32)
    levels, backgrounds = [], []
    for image, transform in zip(images, transforms, strict=True):
        voxels = image.array[..., :3] if image.is_vector else image.array
        image = image.with_array(voxels.astype(np.float32), is_vector=image.is_vector)
        levels.append(level := 1.0 if image.is_vector else _brightness(image))
        backgrounds.append(background(image) / level)
        chain = Chain(from_mean, Chain.from_sitk(transform))
        values = warp(image, chain, grid, "cubic", np.nan, quiet=True).array
        known = np.isfinite(values)
        total += np.where(known, without_overshoot(values, image.array, np.nan) / level, 0)
        count += known
    mean = np.where(count > 0, total / np.maximum(count, 1), np.median(backgrounds, axis=0)) * np.median(levels)
    mean = mean if grid.array.dtype.kind == "f" else np.rint(mean)
    return grid.with_array(mean.astype(grid.array.dtype), is_vector=grid.is_vector)


def _brightness(image: Volume) -> float:
    """What an image is divided by, so that each counts alike. CT is on an absolute scale, and mostly negative."""
    values = image.array[np.isfinite(image.array)]
    mean = values.mean(dtype=np.float64)
    low, high = np.quantile(values[:: values.size // 50_000 + 1], [0.05, 0.99])
    return 1.0 if mean <= 0 or low < -0.25 * high else float(values[values >= mean].mean(dtype=np.float64))


def _mean_transform(template: Volume, transforms: Sequence[Any]) -> Chain:
    """Poses are averaged apart from shapes, since the plain mean of turned points shrinks."""
    n, size = template.ndim, np.array(template.size)
    counts = (size - 1 + SHAPE_STEP_VOXELS - 1) // SHAPE_STEP_VOXELS + 1
    field = Volume(
        np.zeros((*counts[::-1], n)),
        SHAPE_STEP_VOXELS * template.spacing,
        template.origin,
        template.direction,
        is_vector=True,
    )
    nodes, subject = moved(field.lps_from_index, np.indices(tuple(counts)).T.reshape(-1, n)), subject_points(template)
    middle, shifts = subject.mean(axis=0), field.array.reshape(-1, n)
    poses = []
    for chain in map(Chain.from_sitk, transforms):
        poses.append(pose := rigid_fit(subject, chain.map(subject)))
        shifts += (moved(np.linalg.inv(pose), chain.map(nodes)) - nodes) / len(transforms)
    mean = np.mean(poses, axis=0)
    pose = np.eye(n + 1)
    pose[:n, :n] = nearest_rotation(mean[:n, :n])
    pose[:n, n] = moved(mean, middle) - pose[:n, :n] @ middle
    return Chain(Chain.from_lattice(field, cubic=False), pose)
