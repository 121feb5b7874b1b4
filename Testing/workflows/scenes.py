"""Series and cohorts whose motion is known, made with SimpleITK and SciPy."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from medkernels import Volume


def grid_points(grid):
    return np.indices(grid.size).T @ (grid.direction * grid.spacing).T + grid.origin


def centre(grid):
    return grid.to_sitk().TransformContinuousIndexToPhysicalPoint(((np.array(grid.size) - 1) / 2).tolist())


def euler(grid, degrees, shifts):
    kind = sitk.Euler3DTransform if grid.ndim == 3 else sitk.Euler2DTransform
    return kind(centre(grid), *np.radians(degrees).tolist(), list(map(float, shifts)))


def bend(grid, seed, voxels):
    """A smooth displacement of each voxel in millimetres, up to so many voxels long."""
    rng, n = np.random.default_rng(seed), grid.ndim
    waves = rng.normal(size=(n, 4))
    waves *= 2 * np.pi * rng.uniform(0.7, 1.5, 4) / (grid.spacing * grid.size).max() / np.linalg.norm(waves, axis=0)
    field = np.sin(grid_points(grid) @ waves + rng.uniform(0, 7, 4)) @ rng.normal(size=(4, n))
    return field * voxels * grid.spacing.mean() / np.linalg.norm(field, axis=-1).max()


def as_transform(grid, field):
    return sitk.DisplacementFieldTransform(grid.with_array(field, is_vector=True).to_sitk())


def seen_through(image, transform):
    """What is at a point is what `image` has where `transform` sends it."""
    source = image.with_array(image.array.astype(np.float32)).to_sitk()
    return Volume.from_sitk(sitk.Resample(source, transform, sitk.sitkBSpline, float(image.array.min())))


def enhancing(image, labels, transforms, seed=0):
    """Each tissue takes up contrast at its own time and rate, so their order of brightness changes."""
    rng, frames = np.random.default_rng(seed), []
    peaks, gains = rng.uniform(0.2, 1, (2, labels.array.max() + 1))
    bright = np.quantile(image.array, 0.99)
    for time, transform in zip(np.linspace(0, 1, len(transforms)), transforms, strict=True):
        uptake = gains * (time / peaks) ** 2 * np.exp(2 - 2 * time / peaks) * (np.arange(len(gains)) > 0)
        frame = image.with_array(image.array + bright * ndimage.gaussian_filter(uptake[labels.array], 0.5))
        values = seen_through(frame, transform).array + rng.normal(0, 0.02 * bright, image.shape)
        frames.append(image.with_array(values.astype(np.float32)))
    return frames


def cohort(image, count, voxels, seed=0):
    """Subjects whose deformations average to nothing, each with its own gain and noise, and those deformations."""
    rng = np.random.default_rng(seed)
    fields = np.array([bend(image, [seed, number], voxels) for number in range(count)])
    transforms = [as_transform(image, field) for field in fields - fields.mean(axis=0)]
    noise = rng.normal(0, 0.01 * np.quantile(image.array, 0.99), (count, *image.shape))
    arrays = (rng.uniform(0.5, 2) * (seen_through(image, t).array + n) for t, n in zip(transforms, noise, strict=True))
    return [image.with_array(array.astype(np.float32)) for array in arrays], transforms


def round_trip_voxels(found, known, image, inside):
    """For each pair of transforms, the mean distance that is left after one and then the other."""
    points = grid_points(image)[inside]
    points = points[:: len(points) // 300 + 1]
    trips = [
        [back.TransformPoint(out.TransformPoint(p)) for p in points.tolist()]
        for out, back in zip(found, known, strict=True)
    ]
    return np.linalg.norm((trips - points) @ image.direction / image.spacing, axis=-1).mean(axis=1)


def stained(image):
    """A grey image as a slide: uint8 RGB, white around the subject."""
    shade = np.clip(image.array[..., None] / 800, 0, 1)
    return image.with_array((255 - shade * (60, 200, 110)).astype(np.uint8), is_vector=True)
