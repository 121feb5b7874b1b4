"""Labels that should coincide, as a few pairs of binary images.

Labels that lie far apart share an image, so a hundred cost no more than `MOST_IMAGES`.
"""

from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.registration.images import Image, both, host_volume, laid_out
from medkernels.registration.steering.points import Pairs
from medkernels.resample import resample
from medkernels.volume import Volume

MOST_LABELS, MOST_IMAGES = 1000, 6
SAMPLES = 48  # of each label, to judge how close two are
CENTRE_TOLERANCE = 0.1  # of the image's width: shapes differ, and a field of view can cut an organ


def read_labels(labels: Any, name: str, image: Volume) -> np.ndarray:
    """Whole numbers on the image's grid. Beyond the map they are 0, since a segmentation is often cropped."""
    volume = host_volume(labels, name, image)
    if volume.ndim != image.ndim:
        raise InputError(f"{name} is {volume.ndim}D, but its image is {image.ndim}D")
    array = np.nan_to_num(volume.array)
    if array.dtype.kind == "f" and (array % 1).any():
        raise InputError(f"{name} is no label map: it must hold whole numbers")
    if not array.any():
        raise InputError(f"{name} is empty")
    if not volume.same_grid(image):
        # By their ranks, which float32 holds exactly.
        values = np.union1d(array, np.zeros(1, array.dtype))
        zero = int(np.searchsorted(values, 0))
        ranks = volume.with_array(np.searchsorted(values, array))
        array = values[resample(ranks, image, nearest=True, outside=zero).array.astype(int)]
        if not array.any():
            raise InputError(f"{name} lies outside its image")
    return array


def read_guides(
    labels: Any, volumes: tuple[Volume, Volume], pair: tuple[Image, Image]
) -> tuple[list[tuple[Image, Image]], Pairs | None, tuple[str, ...]]:
    """The binary images, the labels' centres, and warnings."""
    if labels is None:
        return [], None, ()
    sides = zip(both(labels, "guide_labels"), ("fixed", "moving"), volumes, strict=True)
    maps = [laid_out(image.with_array(read_labels(side, f"the {role} guide", image))) for side, role, image in sides]
    fixed, moving = map(_places, maps)
    if not (shared := sorted(fixed.keys() & moving.keys())):
        raise InputError("the guides have no label in common: labels that should coincide need the same number")
    lone = ", ".join(f"{label:.0f}" for label in sorted(fixed.keys() ^ moving.keys()))
    warnings = (f"labels that only one of the guides has were left out: {lone}",) * bool(lone)
    images = []
    for group in _groups([fixed[label] for label in shared]):
        first, second = (each.with_array(np.isin(each.array, np.take(shared, group)).view(np.uint8)) for each in maps)
        images.append((Image(first, 0, 1, None), Image(second, 0, 1, None)))
    here, there = (np.array([side[label].mean(axis=0) for label in shared]) for side in (fixed, moving))
    return images, Pairs.of(here, there, CENTRE_TOLERANCE * pair[0].width_mm), warnings


def _places(labels: Volume) -> dict[float, np.ndarray]:
    """For each label, LPS points that are spread evenly through it."""
    voxels = np.flatnonzero(labels.array)
    voxels = voxels[np.argsort(labels.array.flat[voxels], kind="stable")]
    values, starts, counts = np.unique(labels.array.flat[voxels], return_index=True, return_counts=True)
    if len(values) > MOST_LABELS:
        raise InputError(f"a guide has {len(values):,} different values, but a label map may have {MOST_LABELS:,}")
    chosen = voxels[starts[:, None] + ((np.arange(SAMPLES) + 0.5) / SAMPLES * counts[:, None]).astype(int)]
    index = np.stack(np.unravel_index(chosen, labels.shape)[::-1], axis=-1)
    return dict(zip(values.tolist(), index @ labels.lps_from_index[:3, :3].T + labels.origin, strict=True))


def _groups(places: list[np.ndarray]) -> list[list[int]]:
    """Each label joins the group that it is furthest from."""
    groups = [[number] for number in range(min(len(places), MOST_IMAGES))]
    for number in range(len(groups), len(places)):
        others = (np.concatenate([places[other] for other in group]) for group in groups)
        gaps = [np.square(places[number][:, None] - points).sum(axis=-1).min() for points in others]
        groups[int(np.argmax(gaps))].append(number)
    return groups
